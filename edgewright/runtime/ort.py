"""Imports ONNX Runtime as a guest in a user's process."""

import ctypes
import functools
import os
import weakref
from typing import Any

from edgewright.errors import EdgewrightError

sessions: weakref.WeakSet[Any] = weakref.WeakSet()  # all that are alive


@functools.cache
def onnxruntime() -> Any:
    """The onnxruntime module, imported with its telemetry off unless the user has chosen otherwise."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime as ort
    except ImportError as error:
        raise EdgewrightError(
            "ONNX Runtime is not installed; install Edgewright with its [cpu] or [gpu] extra"
        ) from error
    if tuple(map(int, ort.__version__.split(".")[:2])) < (1, 32):
        raise EdgewrightError(f"ONNX Runtime {ort.__version__} is too old; install 1.32 or later")
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_never_destroy_inherited_sessions)
    return ort


def _never_destroy_inherited_sessions() -> None:
    """Destroying a session joins its threads. A forked child has none of them, and would hang or crash."""
    for session in sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
