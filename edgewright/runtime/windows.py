"""Cuts text that is longer than a model can read into windows that it can."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.runtime.background import interruptibly
from edgewright.runtime.spans import stage
from edgewright.runtime.tokenizer import Tokenizer, check_text

Text = str | tuple[str, str]
_LONG_TEXT = 200_000  # characters; more would keep Ctrl-C waiting
_AT_ONCE = 1024  # texts; an encoding takes many times the memory of its ids


class Window(NamedTuple):
    """One row of model input, special tokens included."""

    ids: list[int]
    type_ids: list[int]
    places: Sequence[int] = ()  # of its tokens in the encoding of the whole text
    kept: Sequence[int] = ()  # the positions to compute, for a graph that asks


class Cutting(NamedTuple):
    limit: int  # tokens in a window
    truncation: bool = False  # whether to keep only the first window, as transformers would fill it
    lead: int = 0  # tokens at the start, such as an instruction or a question, that every window repeats
    overlap: int = 0  # tokens that neighbouring windows share, up to three quarters of a window's text

    def __call__(self, encoding: Any) -> list[Window]:
        """Windows that hold all of an encoded text or pair."""
        ids, type_ids = encoding.ids, encoding.type_ids
        if len(ids) <= self.limit:
            return [Window(ids, type_ids, range(len(ids)))]
        picks = self._places(encoding.sequence_ids)
        return [Window([ids[at] for at in pick], [type_ids[at] for at in pick], pick) for pick in picks]

    def _places(self, owners: list[int | None]) -> list[list[int]]:
        sides = [[at for at, owner in enumerate(owners) if owner == side] for side in (0, 1)]
        fixed = [at for at, owner in enumerate(owners) if owner is None] + sides[0][: self.lead]
        del sides[0][: self.lead]
        room = self.limit - len(fixed)
        if room < max(1, sum(map(bool, sides))):
            raise EdgewrightError(
                f"a window holds {self.limit} tokens, and {len(fixed)} go to the question, prompt or special tokens; "
                "shorten those, or raise the length"
            )
        # The shorter side keeps what it needs, up to half: the "longest first" rule of transformers.
        shorter = int(len(sides[0]) > len(sides[1]))
        share = min(len(sides[shorter]), room // 2)
        shares = [room - share, share] if shorter else [share, room - share]
        first, second = (self._pieces(side, size) for side, size in zip(sides, shares, strict=True))
        # Both sides move on in step, so the work grows with the length and not with its square.
        count = max(len(first), len(second))
        return [sorted(fixed + first[n * len(first) // count] + second[n * len(second) // count]) for n in range(count)]

    def _pieces(self, side: list[int], size: int) -> list[list[int]]:
        if self.truncation or len(side) <= size:
            return [side[:size]]
        if overlap := min(self.overlap, 3 * size // 4):
            return [side[start : start + size] for start in range(0, len(side) - overlap, size - overlap)]
        return even_pieces(side, size)


@stage("tokenize")
def encode(tokenizer: Tokenizer, texts: Sequence[Text], offsets: bool = False) -> list[Any]:
    """The encoding of each text or pair. Without `offsets` it is quicker."""
    inputs, backend = [_checked(text) for text in texts], tokenizer.backend
    characters = sum(len(text) if isinstance(text, str) else sum(map(len, text)) for text in inputs)
    if len(inputs) == 1 and characters < _LONG_TEXT:
        return [backend.encode(*inputs) if isinstance(inputs[0], str) else backend.encode(*inputs[0])]
    work = partial(backend.encode_batch if offsets else backend.encode_batch_fast, inputs)
    return interruptibly(work, characters >= _LONG_TEXT)


def windows(tokenizer: Tokenizer, texts: Sequence[Text], cutting: Cutting) -> list[list[Window]]:
    parts = (texts[start : start + _AT_ONCE] for start in range(0, len(texts), _AT_ONCE))
    return [cutting(encoding) for part in parts for encoding in encode(tokenizer, part)]


def best_views(cut: Sequence[Window]) -> dict[int, tuple[int, int]]:
    """For each place in a text, the window that has it furthest from an edge, and its position there."""
    best: dict[int, tuple[int, int, int]] = {}
    for number, window in enumerate(cut):
        for position, place in enumerate(window.places):
            margin = min(position, len(window.ids) - position)
            if place not in best or margin > best[place][0]:
                best[place] = (margin, number, position)
    best[cut[-1].places[-1]] = (0, len(cut) - 1, len(cut[-1].ids) - 1)
    return {place: (number, position) for place, (_, number, position) in sorted(best.items())}


def merged(cut: Sequence[Window], outputs: Sequence[np.ndarray]) -> np.ndarray:
    """One output for each token that was read, from the outputs (tokens, width) of overlapping windows."""
    if len(cut) == 1:
        return outputs[0]
    return np.stack([outputs[number][position] for number, position in best_views(cut).values()])


def even_pieces(items: list[int], most: int) -> list[list[int]]:
    """The fewest pieces of at most `most` items, all of nearly one size, so that none is a scrap without context."""
    count = -(-len(items) // most) if items else 1
    return [items[n * len(items) // count : (n + 1) * len(items) // count] for n in range(count)]


def _checked(text: Text) -> Text:
    if not isinstance(text, tuple):
        return check_text(text)
    first, second = map(check_text, text)
    return (first, second) if second else first  # as transformers reads an empty second text
