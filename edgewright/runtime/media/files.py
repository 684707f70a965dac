"""What reading sound and reading pictures share."""

import importlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from edgewright.errors import EdgewrightError

File = str | os.PathLike[str] | bytes | bytearray
FILES = (str, os.PathLike, bytes, bytearray)


def library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EdgewrightError(f"this input needs {module}; install Edgewright with its [{extra}] extra") from error


def listed(path: str, listing: str | os.PathLike[str]) -> str:
    """A path that the file `listing` holds. A relative one starts beside it, or else in the current folder."""
    path = path.strip()
    beside = Path(listing).parent / path
    return str(beside) if os.path.isfile(beside) else path  # noqa: PTH113  (pathlib raises for a very long name)


@contextmanager
def opened(file: File) -> Iterator[tuple[BinaryIO, str]]:
    """The content of `file`, and its name for messages. Decoders get no path, so they never take one for an address."""
    if isinstance(file, bytes | bytearray):
        yield io.BytesIO(file), f"the input of {len(file):,} bytes"
        return
    name = os.fsdecode(file)
    if re.match(r"\w+://", name):
        raise EdgewrightError(f"{name} is an address, and Edgewright reads only files; download it first")
    try:
        stream = Path(name).expanduser().open("rb")
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise EdgewrightError(f"cannot read {name:.300}: {cause}; give the path of a file") from error
    with stream:
        yield stream if stream.seekable() else io.BytesIO(stream.read()), name
