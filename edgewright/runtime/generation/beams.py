"""Beam search, with the scores and the stopping rule of transformers."""

from collections.abc import Sequence

import numpy as np

from edgewright.runtime.generation.rules import Rules
from edgewright.runtime.generation.sampling import candidates, top
from edgewright.runtime.generation.search import Search, Source, check_best
from edgewright.scores import log_softmax


class BeamSearch(Search):
    def __init__(self, prompt: list[int], source: Source | None, rules: Rules, draw: int = 0) -> None:
        super().__init__(prompt, source, rules, draw)
        self._scores = np.full(len(self.rows), -1e9, np.float32)
        self._scores[0] = 0  # the rows start alike, so only one counts
        self._finished: list[tuple[float, list[int]]] = []

    def advance(self, logits: np.ndarray) -> Sequence[int]:
        width = len(self.rows)
        running: list[tuple[int, list[int], float]] = []
        for rank, (parent, token, score) in enumerate(self._candidates(logits)):
            tokens = [*self.rows[parent], token]
            if not self.rules.finished(tokens):
                running.append((parent, tokens, score))
                if len(running) == width:
                    break
            elif rank < width:
                self._finished.append((self._normalized(score, len(tokens)), tokens))
        self._finished = sorted(self._finished, key=lambda entry: -entry[0])[:width]
        self.done = not running or not self._can_improve(max(score for *_, score in running), len(running[0][1]))
        return range(width) if self.done else self._seat(running)

    def _candidates(self, logits: np.ndarray) -> list[tuple[int, int, float]]:
        """Row, token and total score of enough continuations to fill the beams, whichever of them end."""
        options = self.rules.options
        least = max(2, 1 + len(options.eos_token_id))
        scores = log_softmax(logits)
        for row, sequence in zip(scores, self.rows, strict=True):
            self.rules.apply(row, sequence)
            if options.samples:
                kept, warped = candidates(row, options, least)
                row[:] = -np.inf
                row[kept] = warped
        if options.renormalize_logits:
            scores = log_softmax(scores)
        totals = np.add(scores, self._scores[:, None], out=scores).ravel()
        check_best(totals.max())
        # The highest after Gumbel noise are a sample without replacement.
        best = top(totals + self.random.gumbel(size=totals.shape) if options.samples else totals, least * len(scores))
        rows, tokens = np.divmod(best, scores.shape[1])
        return list(zip(rows.tolist(), tokens.tolist(), totals[best].tolist(), strict=True))

    def _normalized(self, score: float, length: int) -> float:
        return score / (length - self.rules.prompt_length) ** self.rules.options.length_penalty

    def _can_improve(self, best: float, length: int) -> bool:
        options = self.rules.options
        if len(self._finished) < len(self.rows):
            return True
        if options.early_stopping == "never" and options.length_penalty > 0:
            length = self.rules.max_length
        return options.early_stopping is not True and self._normalized(best, length) > self._finished[-1][0]

    def _seat(self, running: list[tuple[int, list[int], float]]) -> list[int]:
        """Leave each parent's best child in the parent's row, so that the fewest cache rows are copied."""
        width = len(self.rows)
        running += [(*running[0][:2], -1e9)] * (width - len(running))
        free = sorted(set(range(width)) - {parent for parent, *_ in running})
        parents = [-1] * width
        for parent, tokens, score in running:
            row = parent if parents[parent] < 0 else free.pop()
            parents[row], self.rows[row], self._scores[row] = parent, tokens, score
        return parents

    def results(self) -> list[list[int]]:
        best = [tokens for _, tokens in self._finished] or self.rows
        return [tokens[self.rules.prompt_length :] for tokens in best[: self.rules.options.num_return_sequences]]
