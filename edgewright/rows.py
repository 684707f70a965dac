"""Reads a user's file of inputs: plain text with one input a line, or JSON Lines."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from edgewright.errors import EdgewrightError


class Row(NamedTuple):
    place: str  # for messages: the file and the line
    value: Any  # a string, or what the JSON holds

    @contextmanager
    def named(self) -> Iterator[None]:
        """An error inside says which row it is about."""
        try:
            yield
        except EdgewrightError as error:
            raise EdgewrightError(f"{self.place}: {error}") from error


def read_rows(path: str | os.PathLike[str]) -> Iterator[Row]:
    """The rows of a file, or of standard input for "-", as they come. Blank lines are passed over.

    The name decides between text (.txt) and JSON Lines (.jsonl, .ndjson); for any other, the first row does.
    """
    piped = str(path) == "-"
    name = "standard input" if piped else str(path)
    if Path(path).suffix.lower() in (".csv", ".tsv"):
        raise EdgewrightError(f"{name} is a table; save its column of inputs as .txt, or its rows as JSON Lines")
    is_json = {".txt": False, ".jsonl": True, ".ndjson": True, ".json": True}.get(Path(path).suffix.lower())
    try:
        source = sys.stdin.fileno() if piped else path
        with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=not piped) as lines:
            for number, line in enumerate(lines, 1):
                place = f"{name}, line {number}"
                if not line.strip():
                    continue
                if "\0" in line or not _is_unicode(line):
                    raise EdgewrightError(f"{place}: this is not UTF-8 text; save the file as UTF-8")
                if is_json is None:
                    is_json = bool(re.match(r'\s*{\s*"', line))
                yield Row(place, _parsed(line, place) if is_json else line.removesuffix("\n"))
    except OSError as error:
        raise EdgewrightError(f"cannot read {name}: {error.strerror}") from error


def _is_unicode(line: str) -> bool:
    with suppress(UnicodeEncodeError):
        return bool(line.encode())
    return False


def _parsed(line: str, place: str) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise EdgewrightError(
            f"{place}: not valid JSON ({error.msg} at column {error.pos + 1}); give one row a line"
        ) from None
