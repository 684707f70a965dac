"""Cuts text that is longer than a model can read into windows that it can."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from edgewright.errors import EdgewrightError
from edgewright.runtime.tokenizer import Tokenizer, check_text

Text = str | tuple[str, str]


class Window(NamedTuple):
    """One row of model input, special tokens included."""

    ids: list[int]
    type_ids: list[int]


def windows(
    tokenizer: Tokenizer, texts: Sequence[Text], limit: int, truncation: bool = False, lead: int = 0
) -> list[list[Window]]:
    """For each text or pair, windows of at most `limit` tokens that hold all of it; with `truncation`, only one.

    The first `lead` tokens of a text are an instruction, which every window repeats.
    """
    inputs = [_checked(text) for text in texts]
    backend = tokenizer.backend
    encodings = backend.encode_batch_fast(inputs) if len(inputs) > 1 else [_encode(backend, text) for text in inputs]
    return [
        [Window(encoding.ids, encoding.type_ids)]
        if len(encoding) <= limit
        else _cut(backend, text, limit, truncation, lead)
        for text, encoding in zip(inputs, encodings, strict=True)
    ]


def _checked(text: Text) -> Text:
    if not isinstance(text, tuple):
        return check_text(text)
    first, second = map(check_text, text)
    return (first, second) if second else first  # as transformers reads an empty second text


def _encode(backend: Any, text: Text) -> Any:
    return backend.encode(text) if isinstance(text, str) else backend.encode(*text)


def _cut(backend: Any, text: Text, limit: int, truncation: bool, lead: int) -> list[Window]:
    encoding = _encode(backend, text)
    ids, type_ids, owners = encoding.ids, encoding.type_ids, encoding.sequence_ids
    sides = [[index for index, owner in enumerate(owners) if owner == side] for side in (0, 1)]
    fixed = [index for index, owner in enumerate(owners) if owner is None] + sides[0][:lead]
    del sides[0][:lead]
    room = limit - len(fixed)
    if room < (2 if sides[1] else 1):
        raise EdgewrightError(f"a limit of {limit} tokens leaves no room for text; raise max_length")

    # The shorter side keeps what it needs, up to half: the "longest first" rule of transformers.
    shorter = int(len(sides[0]) > len(sides[1]))
    share = min(len(sides[shorter]), room // 2)
    shares = [room - share, share] if shorter else [share, room - share]
    if truncation:
        first, second = ([side[:size]] for side, size in zip(sides, shares, strict=True))
    else:
        first, second = (even_pieces(side, size) for side, size in zip(sides, shares, strict=True))

    # Both sides move on in step, so the work grows with the length and not with its square.
    count = max(len(first), len(second))
    picks = [sorted(fixed + first[n * len(first) // count] + second[n * len(second) // count]) for n in range(count)]
    return [Window([ids[index] for index in pick], [type_ids[index] for index in pick]) for pick in picks]


def even_pieces(items: list[int], most: int) -> list[list[int]]:
    """The fewest pieces of at most `most` items, all of nearly one size, so that none is a scrap without context."""
    count = -(-len(items) // most) if items else 1
    return [items[n * len(items) // count : (n + 1) * len(items) // count] for n in range(count)]
