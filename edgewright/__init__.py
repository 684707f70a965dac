"""Export Hugging Face Transformers to fast, measured ONNX bundles, and run them without torch."""

from edgewright.api import evaluate, export, load, pipeline
from edgewright.errors import EdgewrightError

__all__ = ["EdgewrightError", "evaluate", "export", "load", "pipeline"]
