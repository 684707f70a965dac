"""Architectures with no builder of their own: traced through optimum-onnx, then treated like any other family."""
