"""Arrays in, packed arrays out: the forms of a weight matrix, the choice among them, and measures of fidelity."""
