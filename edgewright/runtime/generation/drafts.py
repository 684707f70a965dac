"""Guesses the next tokens from earlier text, so that one pass of the model can confirm several.

A guess never changes a result. The search chooses each token from the model's own scores, as it would without
guesses, and the pass counts only as far as the guesses agree with those choices.
"""

from collections.abc import Sequence

MOST = 7

# How often the token that followed the same last n tokens before will follow again, until a request shows otherwise.
_ODDS = {8: 0.85, 5: 0.75, 3: 0.6, 2: 0.4, 1: 0.2}
_MARGIN = 2.5  # over a token's cost in the products: attention and the step from one token to two cost more
_MEMORY = 12  # in effect, the guesses that each estimate looks back over


class Drafter:
    """For one request. It watches how its guesses would have fared, and offers only those that are likely to pay."""

    def __init__(self, known: Sequence[int], cost: float) -> None:
        """`known` is text to copy from. `cost` is that of one more token in a pass, as a share of the pass."""
        self._cost, self._odds = cost, dict(_ODDS)
        self._next: dict[tuple[int, ...], int] = {}
        self._learn(known, 1)
        self._seen = 0

    def propose(self, tokens: list[int], most: int) -> list[int]:
        """Up to `most` tokens that may follow `tokens`, which continue those of the last call."""
        if not self._seen:
            self._seen = len(tokens)
        for end in range(self._seen, len(tokens)):
            context = tokens[max(0, end - 8) : end + 1]
            if guess := self._guess(context[:-1]):
                length, token = guess
                self._odds[length] += ((token == tokens[end]) - self._odds[length]) / _MEMORY
            self._learn(context, len(context) - 1)
        self._seen = len(tokens)

        context, draft, chance = tokens[-8:], list[int](), 1.0
        while len(draft) < min(most, MOST) and (guess := self._guess(context + draft)):
            chance *= self._odds[guess[0]]
            if chance < _MARGIN * self._cost:
                break
            draft.append(guess[1])
        return draft

    def _guess(self, context: list[int]) -> tuple[int, int] | None:
        """The length of the longest ending of `context` that has occurred before, and what followed it last."""
        for length in _ODDS:
            if length <= len(context) and (token := self._next.get(tuple(context[-length:]))) is not None:
                return length, token
        return None

    def _learn(self, tokens: Sequence[int], start: int) -> None:
        for length in _ODDS:
            for end in range(max(start, length), len(tokens)):
                self._next[tuple(tokens[end - length : end])] = tokens[end]
