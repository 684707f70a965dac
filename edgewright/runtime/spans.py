"""Marks the stages of a request, for the profiler. While nothing records, a mark costs one lookup."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Span(NamedTuple):
    name: str
    start: float  # by time.perf_counter
    end: float
    thread: int
    amount: int = 0  # of whatever an instant counts


_spans: ContextVar[list[Span] | None] = ContextVar("spans", default=None)


@contextmanager
def recording() -> Iterator[list[Span]]:
    """The spans of the calls made inside, in the order in which they end. One may lie inside another."""
    spans: list[Span] = []
    before = _spans.set(spans)
    try:
        yield spans
    finally:
        _spans.reset(before)


def stage(name: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Counts a function's time under `name`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def marked(*values: P.args, **named: P.kwargs) -> T:
            return staged(name, function, *values, **named)

        return marked

    return decorate


def staged(name: str, function: Callable[P, T], /, *values: P.args, **named: P.kwargs) -> T:
    """One call of `function`, counted under `name`."""
    if (spans := _spans.get()) is None:
        return function(*values, **named)
    start = time.perf_counter()
    result = function(*values, **named)
    spans.append(Span(name, start, time.perf_counter(), threading.get_ident()))
    return result


def instant(name: str, amount: int) -> None:
    """Notes that `amount` of something came about just now."""
    if (spans := _spans.get()) is not None:
        now = time.perf_counter()
        spans.append(Span(name, now, now, threading.get_ident(), amount))
