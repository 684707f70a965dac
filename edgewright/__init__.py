"""Export Hugging Face Transformers to fast, measured ONNX bundles, and run them without torch."""

from edgewright.api import attention, evaluate, export, load, pipeline, profile
from edgewright.errors import EdgewrightError

__all__ = ["EdgewrightError", "attention", "evaluate", "export", "load", "pipeline", "profile"]
