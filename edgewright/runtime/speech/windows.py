"""Cuts sound of any length into windows that an encoder can read, at pauses, so that no word is split."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgewright.runtime.spans import staged

_STEPS = 50  # a second, at which loudness is measured
_PAUSE = 12  # steps
_LEAST_SHARE = 2 / 3  # of a window, before a cut
_LEAST_REST = 0.1  # of a window, after one: a scrap of a sentence is often misheard


class Stretch(NamedTuple):
    start: int  # in samples
    samples: np.ndarray
    whole: bool = False  # whether it is all of the sound


def stretches(blocks: Iterator[np.ndarray], length: int, rate: int) -> Iterator[Stretch]:
    """All the samples of `blocks`, once each, at most `length` at a time."""
    start, held, rest = 0, np.empty(0, np.float32), int(_LEAST_REST * length)
    while True:
        parts = [held]
        while sum(map(len, parts)) <= length + rest and (block := staged("read", next, blocks, None)) is not None:
            parts.append(block)
        held = np.concatenate(parts)
        if len(held) <= length:
            yield Stretch(start, held, whole=not start)
            return
        cut = quietest(held, int(_LEAST_SHARE * length), min(length, len(held) - rest), rate)
        yield Stretch(start, held[:cut])
        start, held = start + cut, held[cut:]


def quietest(samples: np.ndarray, first: int, last: int, rate: int) -> int:
    """The middle of the deepest pause from `first` to `last`. Of pauses that are about as deep, the latest."""
    step = rate // _STEPS
    count = (min(last, len(samples)) - first) // step
    if count < _PAUSE:
        return (first + last) // 2
    power = samples[first : first + count * step].reshape(count, step).var(axis=1)
    smooth = np.convolve(power, np.ones(_PAUSE), "valid")
    return first + (int(np.flatnonzero(smooth <= 1.2 * smooth.min())[-1]) + _PAUSE // 2) * step
