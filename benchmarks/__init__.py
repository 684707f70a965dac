"""Edgewright beside its peers, and against float. docs/speed.md and docs/quantization.md give the method."""
