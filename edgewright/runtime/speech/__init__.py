"""Speech to text: windows of sound, the search over each, and the segments that they give."""
