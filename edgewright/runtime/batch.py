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

Call = tuple[Row, Any, dict[str, Any]]  # a row, its input and its arguments


def results_for(pipe: Pipeline, rows: Iterable[Row], raw: bool = False, live: bool = False) -> Iterator[Any]:
    """One result a row. A bad row raises an error that names it, after the results of all the rows before it.

    Rows that are `live` come from another program, which may wait for a result before it writes more.
    """
    paced = _with_pauses(rows, pipe.rows_at_once) if live else rows
    calls = ((row, *_read(pipe, row, raw)) if row else None for row in paced)
    for chunk in _chunks(calls, pipe.rows_at_once):
        for arguments, group in itertools.groupby(chunk, lambda call: call[2]):
            alike = list(group)
            try:
                yield from pipe.each([item for _, item, _ in alike], **arguments)
            except EdgewrightError:
                for row, item, _ in alike:
                    with row.named():
                        yield from pipe.each([item], **arguments)


def _read(pipe: Pipeline, row: Row, raw: bool) -> tuple[Any, dict[str, Any]]:
    with row.named():
        return pipe.read_row(row.value, raw)


def _chunks(calls: Iterable[Call | None], size: int) -> Iterator[list[Call]]:
    """None ends a chunk early."""
    chunk, characters = list[Call](), 0
    try:
        for call in calls:
            if call:
                chunk.append(call)
                characters += len(str(call[0].value))
            if not call or len(chunk) == size or characters > _CHUNK_CHARACTERS:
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
