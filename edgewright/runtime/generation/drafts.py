"""Guesses the next tokens from earlier text, so that one pass of the model can confirm several.

A guess never changes a result. The search chooses each token from the model's own scores, as it would without
guesses, and the pass counts only as far as the guesses agree with those choices.
"""

from collections.abc import Sequence

MOST = 7

# A token's record: it has followed the same few tokens once, twice running, or last but not the time before.
_ONCE, _AGAIN, _CHANGED = range(3)
# How often it will follow them next, by their number and its record, until a request shows otherwise.
_ODDS = {8: (0.9, 0.97, 0.35), 5: (0.8, 0.9, 0.35), 3: (0.7, 0.8, 0.35), 2: (0.5, 0.75, 0.3), 1: (0.25, 0.45, 0.1)}
_LONGEST = max(_ODDS)
_MARGIN = 3  # over a token's cost in the products: attention costs too, and slow processors pay more for each token
_MEMORY = 12  # in effect, the guesses that each estimate looks back over


def can_pay(cost: float) -> bool:
    """Whether even a sure guess would be offered. If not, looking for one is time lost."""
    return _MARGIN * cost < 1


class Drafter:
    """For one request. It watches how its guesses would have fared, and offers only those that are likely to pay."""

    def __init__(self, known: Sequence[int], cost: float) -> None:
        """`known` is text to copy from. `cost` is that of one more token in a pass, as a share of the pass."""
        self._cost, self._odds = cost, {length: list(odds) for length, odds in _ODDS.items()}
        self._next: dict[tuple[int, ...], tuple[int, int]] = {}  # the token that followed last, and its record
        self._learn(known, 1)
        self._seen = 0

    def propose(self, tokens: list[int], most: int) -> list[int]:
        """Up to `most` tokens that may follow `tokens`, which continue those of the last call."""
        if not self._seen:
            self._seen = len(tokens)
        for end in range(self._seen, len(tokens)):
            context = tokens[max(0, end - _LONGEST) : end + 1]
            if guess := self._guess(context[:-1]):
                odds, token, record = guess
                odds[record] += ((token == tokens[end]) - odds[record]) / _MEMORY
            self._learn(context, len(context) - 1)
        self._seen = len(tokens)

        context, draft, chance = tokens[-_LONGEST:], list[int](), 1.0
        while len(draft) < min(most, MOST) and (guess := self._guess(context + draft)):
            odds, token, record = guess
            chance *= odds[record]
            if chance < _MARGIN * self._cost:
                break
            draft.append(token)
        return draft

    def _guess(self, context: list[int]) -> tuple[list[float], int, int] | None:
        """For the longest ending of `context` that has occurred before: its odds, what followed, and that record."""
        for length, odds in self._odds.items():
            if length <= len(context) and (known := self._next.get(tuple(context[-length:]))):
                return odds, *known
        return None

    def _learn(self, tokens: Sequence[int], start: int) -> None:
        for length in _ODDS:
            for end in range(max(start, length), len(tokens)):
                known = self._next.get(key := tuple(tokens[end - length : end]))
                self._next[key] = tokens[end], _ONCE if not known else _AGAIN if known[0] == tokens[end] else _CHANGED
