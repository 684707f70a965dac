"""Runs a pipeline over a stream of rows, many at a time, giving results in order."""

import itertools
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from edgewright.errors import EdgewrightError
from edgewright.rows import Row
from edgewright.runtime.pipelines.base import Pipeline

_CHUNK_CHARACTERS = 2_000_000
_PAUSE = 0.02  # seconds without a row, after which those that came are run


def results_for(pipe: Pipeline, rows: Iterable[Row], raw: bool = False, live: bool = False) -> Iterator[Any]:
    """One result a row. A bad row raises an error that names it, after the results of all the rows before it.

    Rows that are `live` come from another program, which may wait for a result before it writes more.
    """
    for chunk in _chunks(_with_pauses(rows, pipe.rows_at_once) if live else rows, pipe.rows_at_once):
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


def _chunks(rows: Iterable[Row | None], size: int) -> Iterator[list[Row]]:
    """None ends a chunk early."""
    chunk, characters = list[Row](), 0
    try:
        for row in rows:
            if row:
                chunk.append(row)
                characters += len(str(row.value))
            if not row or len(chunk) == size or characters > _CHUNK_CHARACTERS:
                yield chunk
                chunk, characters = [], 0
    except EdgewrightError:
        yield chunk
        raise
    yield chunk


def _with_pauses(rows: Iterable[Row], ahead: int) -> Iterator[Row | None]:
    """`rows`, with None wherever the next is slow to come."""
    arrived: queue.Queue[Row | Exception] = queue.Queue(ahead)

    def read() -> None:
        try:
            for row in rows:
                arrived.put(row)
            raise StopIteration
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=_PAUSE)
        except queue.Empty:
            yield None
            item = arrived.get()
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item
        yield item
