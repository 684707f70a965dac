"""Runs a pipeline over a stream of rows, many at a time, giving results in order."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from edgewright.errors import EdgewrightError
from edgewright.rows import Row
from edgewright.runtime.pipelines.base import Pipeline


def results_for(pipe: Pipeline, rows: Iterable[Row], raw: bool = False) -> Iterator[Any]:
    """One result a row. A bad row raises an error that names it, after the results of all the rows before it."""
    for chunk in _chunks(rows, pipe.rows_at_once):
        calls = [(row, *pipe.read_row(row.value, raw)) for row in chunk]
        for arguments, group in itertools.groupby(calls, lambda call: call[2]):
            alike = list(group)
            try:
                yield from pipe.each([item for _, item, _ in alike], **arguments)
            except EdgewrightError:
                for row, item, _ in alike:
                    try:
                        yield from pipe.each([item], **arguments)
                    except EdgewrightError as error:
                        raise EdgewrightError(f"{row.place}: {error}") from error


def _chunks(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    chunk: list[Row] = []
    try:
        for row in rows:
            chunk.append(row)
            if len(chunk) == size:
                yield chunk
                chunk = []
    except EdgewrightError:
        yield chunk
        raise
    yield chunk
