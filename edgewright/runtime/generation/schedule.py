"""Which of a call's requests run together. It never depends on a clock, so a repeated call repeats."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgewright.runtime.generation.search import Search

ROWS_IN_FLIGHT = 64
TOKENS_IN_FLIGHT = 16_384
_USUAL_REPLY = 256  # tokens to make room for at first; the cache grows for more
_LANE_ROWS = 8  # with fewer, a lane would spend its time reading the weights
_MOST_LANES = 4  # more would wait for each other's Python


class Wave(NamedTuple):
    """Requests of like length, which take turns in the slots of one cache."""

    searches: list[Search]
    slots: int
    beams: int
    length: int


def lanes_for(searches: Sequence[Search], cores: int) -> int:
    """A lane for each core, if there is work enough for all."""
    rows = sum(len(search.rows) for search in searches)
    return cores if cores <= min(_MOST_LANES, rows // _LANE_ROWS, len(searches)) else 1


def dealt(searches: Sequence[Search], lanes: int) -> list[list[Search]]:
    """A like share for each lane. Each round of the deal starts where the last one ended."""
    ordered = sorted(searches, key=_tokens, reverse=True)
    return [ordered[lane :: 2 * lanes] + ordered[2 * lanes - 1 - lane :: 2 * lanes] for lane in range(lanes)]


def waves(searches: Sequence[Search], lanes: int) -> Iterator[Wave]:
    """Longest first. A slot is as long as its wave's longest request, so much shorter ones get a wave with more."""
    waiting = sorted(searches, key=_tokens, reverse=True)
    while waiting:
        beams, most = len(waiting[0].rows), _tokens(waiting[0])
        room = max(1, ROWS_IN_FLIGHT // beams // lanes)
        slots = max(1, min(room, TOKENS_IN_FLIGHT // most // lanes))
        count = max(slots, sum(slots == room or 2 * _tokens(search) > most for search in waiting))
        wave, waiting = waiting[:count], waiting[count:]
        yield Wave(wave, min(slots, len(wave)), beams, max(map(_length, wave)))


def _length(search: Search) -> int:
    return min(search.rules.max_length, search.rules.prompt_length + _USUAL_REPLY)


def _tokens(search: Search) -> int:
    return len(search.rows) * _length(search) + len(search.source or ())
