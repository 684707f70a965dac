"""The decode loop, for every search and for decoders with or without an encoder."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from edgewright.runtime.generation.cache import Cache, shared_prefix
from edgewright.runtime.generation.search import Search, Source
from edgewright.runtime.session import Array
from edgewright.runtime.spans import instant, stage, staged

PREFILL_CHUNK = 256  # bounds memory, and the wait for Ctrl-C

Encode = Callable[[Source], Sequence[Array]]


def decode(cache: Cache, searches: Sequence[Search], encode: Encode) -> Iterator[None]:
    """Run `searches` to their ends, pausing after each step. A slot that comes free goes to a waiting search."""
    waiting = sorted((s for s in searches if not s.done), key=lambda search: len(search.source or search.rows[0]))
    active: list[Search] = []  # the search in each slot
    while True:
        for slot in reversed(range(len(active))):
            if active[slot].done and waiting:
                active[slot] = _admit(cache, slot, waiting.pop(), encode)
            elif active[slot].done:
                last = active.pop()
                if slot < len(active):
                    cache.move(len(active), slot)
                    active[slot] = last
        while waiting and len(active) < cache.slots:
            active.append(_admit(cache, len(active), waiting.pop(), encode))
        if not active:
            return
        _step(cache, active)
        yield


def _admit(cache: Cache, slot: int, search: Search, encode: Encode) -> Search:
    """Fill a slot with a search's prompt, but for the end, which the next step feeds."""
    row, prompt = slot * cache.beams, search.rows[0]
    if search.source is None:
        # Attention rounds a lone token differently from several, so leaving two makes a repeated call repeat.
        lengths = [shared_prefix(tokens, prompt[:-2]) for tokens in cache.tokens]
        cache.copy(lengths.index(max(lengths)), row, max(lengths))
    else:
        cache.set_source(slot, encode(search.source))
    _catch_up(cache, row, prompt)
    for beam in range(1, cache.beams):
        cache.copy(row, row + beam)
    return search


def _catch_up(cache: Cache, row: int, tokens: list[int]) -> None:
    """Feed a row until one step can take the rest: a chunk if it is the only row, else a token."""
    cache.expect(row, len(tokens))
    left_for_step = PREFILL_CHUNK if len(cache.tokens) == 1 else 1
    while len(tokens) - (cached := len(cache.tokens[row])) > left_for_step:
        staged("prefill", cache.extend, row, [tokens[cached : min(cached + PREFILL_CHUNK, len(tokens) - 1)]])


def _step(cache: Cache, active: list[Search]) -> None:
    """One pass of the decoder: a token for every row, or a token and its drafts for a lone one."""
    rows = [tokens for search in active for tokens in search.rows]
    for row, tokens in enumerate(rows):
        if row % cache.beams and len(tokens) - len(cache.tokens[row]) > 1 and tokens == rows[row - 1]:
            cache.copy(row - 1, row)  # a search has lengthened the prompt of all its beams
        _catch_up(cache, row, tokens)
    draft = active[0].draft(cache.draft_cost)[: cache.room(len(rows[0]))] if len(rows) == 1 else []
    chunks = [tokens[len(cached) :] + draft for tokens, cached in zip(rows, cache.tokens, strict=False)]
    reads_prompt = len(rows) == 1 and len(rows[0]) == active[0].rules.prompt_length
    logits = staged("prefill" if reads_prompt else "decode", cache.extend, 0, chunks, keep=len(draft) + 1)
    accepted = _choose(cache, active, logits, draft)
    instant("tokens", len(active) + accepted)
    if draft:
        instant("drafted", len(draft))
        instant("accepted", accepted)


@stage("choose")
def _choose(cache: Cache, active: list[Search], logits: Array, draft: list[int]) -> int:
    """Advance every search. Returns how many of the drafted tokens held."""
    best = None if draft else cache.best()
    for slot, search in enumerate(active):
        first = slot * cache.beams
        if best and search.take(best[first]):
            continue  # its logits need not leave the device
        for beam, parent in enumerate(search.advance(np.asarray(logits[first : first + cache.beams, 0]))):
            if parent != beam:
                cache.copy(first + parent, first + beam)
    search, accepted = active[0], 0
    if draft:
        (tokens,) = search.rows
        while accepted < len(draft) and not search.done and tokens[-1] == draft[accepted]:
            accepted += 1
            search.advance(logits[:, accepted])
        del cache.tokens[0][len(tokens) - 1 :]
    return accepted
