"""Puts a new bundle in its place in one step. Killed, out of space or in a race, an export leaves a whole bundle."""

import ctypes
import errno
import glob
import json
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from edgewright.bundle import MANIFEST
from edgewright.errors import EdgewrightError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def staging(output: Path) -> Iterator[Path]:
    """Give an empty folder, which takes the place of `output` only if the block succeeds.

    Files are never rewritten in place, so a process that has the old bundle loaded is unharmed.
    """
    for work in abandoned(output.parent, glob.escape(output.name)):
        _tidy(work, output)
    _check_replaceable(output)
    with workspace(output) as new:
        yield new
        _check_replaceable(output)
        _replace(output, new.parent)


@contextmanager
def workspace(output: Path) -> Iterator[Path]:
    """An empty folder near `output`, which is removed afterwards, or else is found by `abandoned`."""
    work = output.with_name(f".{output.name}.{uuid.uuid4().hex[:8]}.partial")
    work.mkdir(parents=True)
    try:
        with FileLock(work / "lock"):
            (work / "new").mkdir()
            yield work / "new"
    finally:
        _tidy(work, output)


def abandoned(parent: Path, pattern: str = "*") -> Iterator[Path]:
    """The workspaces whose programs were killed. Each is the caller's alone until it asks for the next."""
    for new in parent.glob(f".{pattern}.{'[0-9a-f]' * 8}.partial/new"):
        with suppress(OSError), FileLock(new.with_name("lock"), timeout=0):
            yield new.parent


def _replace(output: Path, work: Path) -> None:
    try:
        (work / "new").rename(output)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        if not _exchanged(work / "new", output):  # between these two, the old bundle waits in `work`
            output.rename(work / "old")
            (work / "new").rename(output)


def _exchanged(first: Path, second: Path) -> bool:
    """Linux can swap two folders at once, on most file systems."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return swap is not None and swap(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def _tidy(work: Path, output: Path) -> None:
    if (work / "old").exists() and not output.exists():
        (work / "old").rename(output)
    shutil.rmtree(work, ignore_errors=True)


def _check_replaceable(output: Path) -> None:
    if not output.exists():
        return
    if not output.is_dir():
        raise EdgewrightError(f"{output} is a file; give a new folder for the bundle")
    if output == Path.cwd():
        raise EdgewrightError(f"{output} is the current folder, which an export would replace; give a folder inside it")
    try:
        ours = {MANIFEST, *json.loads((output / MANIFEST).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if others := sorted({file.name for file in output.iterdir()} - ours):
        raise EdgewrightError(
            f"{output} holds files that are no part of a bundle, such as {others[0]}; give a new folder"
        )
