"""What to measure, checked before anything is exported or loaded."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from edgewright.errors import EdgewrightError, check_count
from edgewright.rows import Row, read_rows
from edgewright.runtime.profiler import budget
from edgewright.runtime.threads import thread_count

Counts = int | Sequence[int] | None
Inputs = str | os.PathLike[str] | Sequence[Any] | None


class Plan(NamedTuple):
    threads: list[int]
    batches: list[int]
    lengths: list[int]
    rows: list[Row]
    file: str | os.PathLike[str] | None  # that holds them
    raw: bool
    seconds: float
    requests: int | None
    operators: bool
    budget: dict[str, float]

    @classmethod
    def of(
        cls,
        sweep: tuple[Counts, Counts, Counts],
        inputs: Inputs,
        raw: bool,
        seconds: float,
        requests: int | None,
        operators: bool,
        limits: Mapping[str, float] | None,
    ) -> "Plan":
        threads, batches, lengths = map(_counts, ("threads", "batch", "length"), sweep)
        if isinstance(inputs, str | os.PathLike):
            file, rows = inputs, list(read_rows(inputs))
        else:
            file, rows = None, [Row(f"input {number}", value) for number, value in enumerate(inputs or (), 1)]
        if inputs is not None and not rows:
            raise EdgewrightError("the inputs are empty; give one a line, or leave them out to have some generated")
        if rows and lengths:
            raise EdgewrightError("a length is for generated inputs, and yours have their own; leave it out")
        if not isinstance(seconds, int | float) or not 0 < seconds < 1e6:
            raise EdgewrightError(f"seconds must be a number above 0, not {seconds!r}")
        if requests is not None:
            check_count("requests", requests)
        threads, batches = threads or [thread_count()], batches or [1]
        return cls(
            threads, batches, lengths, rows, file, raw, seconds, requests, operators, budget.limits(limits or {})
        )


def _counts(name: str, value: Counts) -> list[int]:
    values: list[Any] = [] if value is None else list(value) if isinstance(value, list | tuple | range) else [value]
    for count in values:
        check_count(name, count)
    return list(dict.fromkeys(map(int, values)))
