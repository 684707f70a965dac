"""The requests that a profile sends: generated ones, or the user's own rows."""

import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from edgewright.bundle import Bundle
from edgewright.rows import Row
from edgewright.runtime.pipelines import PIPELINES
from edgewright.runtime.profiler.plan import Plan


class Load(ABC):
    """An endless run of inputs for one bundle. It is seeded, so bundles that are compared get the same ones."""

    unit: ClassVar[str | None] = None  # of an input's length

    def __init__(self, bundle: Bundle, task: str, plan: Plan, length: int | None, arguments: Mapping[str, Any]) -> None:
        """`arguments` are the user's own for the pipeline."""
        self._bundle, self._task, self._plan, self._given = bundle, task, plan, arguments
        self._length, self._random = length or 0, random.Random(0)
        self.restart()

    @classmethod
    def usual_length(cls, task: str, bundles: Sequence[Bundle]) -> int | None:
        """Of a typical input for the task, which every one of the models has room for."""
        return None

    def restart(self) -> None:
        """From here, each of the user's rows comes once before any comes again."""
        rows = self._plan.rows
        self._rows = self._shuffled([self._own(row) for row in rows]) if rows else self._generated()

    def take(self, count: int) -> list[Row]:
        return list(itertools.islice(self._rows, count))

    def length(self, value: Any) -> float:
        """Of the input in a row that the pipeline has accepted."""
        return 0

    def tokens(self, length: float) -> float:
        """How many of the cache's places an input of `length` takes."""
        return length

    @property
    def arguments(self) -> dict[str, Any]:
        """Generated replies have one length. A model that may not stop repeats itself, so drafts would flatter it."""
        given = dict(self._given)
        if self._plan.rows or not self._bundle.manifest.cache:
            return given
        if given.get("max_length") or given.get("json_schema"):
            return {"speculate": False, **given}
        usual = min(self._new_tokens(), self._bundle.manifest.max_tokens["decoder"] // 4)
        count = given.get("max_new_tokens", given.get("min_new_tokens") or usual)
        return {"speculate": False, "min_new_tokens": count, "max_new_tokens": count, **given}

    def cut_short(self, row: Row, tokens: int) -> Row:
        """The same row, with any reply ended after `tokens`."""
        value = dict(row.value) if isinstance(row.value, Mapping) else {"text": row.value}
        asked = self.arguments | value
        most = min(tokens, asked.get("max_new_tokens") or tokens)
        least = min(most, asked.get("min_new_tokens") or 0)
        changes = {"max_new_tokens": most, "min_new_tokens": least, "json_schema": None}
        return Row(
            row.place, value | {name: changes[name] for name in changes.keys() & PIPELINES[self._task].arguments}
        )

    def _shuffled(self, items: Sequence[Any]) -> Iterator[Any]:
        while True:
            yield from self._random.sample(items, len(items))

    def _generated(self) -> Iterator[Row]:
        while True:
            yield Row("a generated input", self._new_input())

    def _own(self, row: Row) -> Row:
        return row

    def _new_tokens(self) -> int:
        """In a typical reply."""
        return 0

    @abstractmethod
    def _new_input(self) -> dict[str, Any]: ...
