"""Sound and pictures, from what a caller holds to what a graph reads."""
