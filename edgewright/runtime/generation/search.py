"""The state of one request: greedy search or sampling here, beam search in beams.py."""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.runtime.generation.drafts import Drafter, can_pay
from edgewright.runtime.generation.rules import Rules
from edgewright.runtime.generation.sampling import sample
from edgewright.runtime.session import not_finite


class Source(Protocol):
    """What an encoder reads: as long as its output, and with any token ids that it has. A list of them is one."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[int]: ...


class Search:
    """Grows one sequence, a token at a time."""

    def __init__(self, prompt: list[int], source: Source | None, rules: Rules, draw: int = 0) -> None:
        """`draw` tells apart several samples of one prompt."""
        self.source, self.rules = source, rules
        self.rows = [list(prompt) for _ in range(rules.options.num_beams)]
        self.done = len(prompt) >= rules.max_length
        self._draw = draw
        self._drafter: Drafter | None = None
        self._random: np.random.Generator | None = None

    @property
    def random(self) -> "np.random.Generator":
        """This request's own generator, so that its neighbours in a batch change nothing."""
        if self._random is None:
            seed = self.rules.options.seed
            self._random = np.random.default_rng(None if seed is None else [seed, self._draw])
        return self._random

    def advance(self, logits: np.ndarray) -> Sequence[int]:
        """Add a token to each row, given `logits` (rows, vocabulary), which it may change.

        Returns, for each row, the row that it continues. A row that is continued at all continues itself.
        """
        (tokens,), (scores,) = self.rows, logits
        self.rules.apply(scores, tokens)
        token = int(scores.argmax())
        check_best(scores[token])
        tokens.append(sample(scores, self.rules.options, self.random) if self.rules.options.samples else token)
        self.done = self.rules.finished(tokens)
        return (0,)

    def take(self, best: int) -> bool:
        """Add the model's likeliest token, if that is sure to be the choice. A negative one is never."""
        tokens = self.rows[0]
        if best < 0 or len(self.rows) > 1 or self.rules.options.samples or not self.rules.leave_best(best, tokens):
            return False
        tokens.append(best)
        self.done = self.rules.finished(tokens)
        return True

    def draft(self, cost: float) -> list[int]:
        """Guesses at the next tokens. Checking one costs `cost` of a pass."""
        (tokens,) = self.rows
        first = len(tokens) == self.rules.prompt_length  # that token never waits
        if first or not can_pay(cost) or not self.rules.options.speculate:
            return []
        self._drafter = self._drafter or Drafter([*(self.source or ()), *tokens], cost)
        return self._drafter.propose(tokens, self.rules.max_length - len(tokens) - 1)

    def results(self) -> list[list[int]]:
        """The new tokens of each sequence to return, best first."""
        return [self.rows[0][self.rules.prompt_length :]]


def check_best(score: float) -> None:
    if score == -math.inf:
        raise EdgewrightError("the generation arguments forbid every token; ban fewer")
    if not math.isfinite(score):
        raise not_finite()
