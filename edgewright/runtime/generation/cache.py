"""The KV cache of the requests in flight, and the passes of the decoder that fill it in place."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgewright.bundle import Manifest
from edgewright.runtime.session import Array, Binding, Session


def step_feeds(
    chunks: Sequence[Sequence[int]], past: Sequence[int], keep: int, shifts: Sequence[int]
) -> dict[str, np.ndarray]:
    """The decoder's inputs for equally long `chunks` after `past` cached tokens, to get the last `keep` logits."""
    ids, start = np.array(chunks, np.int32), np.array(past, np.int32)
    width = ids.shape[1]
    return {
        "decoder_ids": ids,
        "positions": (start + np.array(shifts, np.int32))[:, None] + np.arange(width, dtype=np.int32),
        "last_positions": start + (width - 1),
        "total_length": np.array(max(past) + width, np.int32),
        "first_kept": np.array([width - keep], np.int64),
    }


def shift_for(geometry: dict[str, Any], length: int) -> int:
    """Where in the rotary tables a sequence of `length` starts. Some models rotate all of a long one more slowly."""
    return geometry["short_tokens"] if length > geometry["short_tokens"] else 0


def rotary_feeds(geometry: dict[str, Any], length: int) -> dict[str, np.ndarray]:
    """Rotary tables for up to `length` tokens. They are made to measure because a whole context's can be huge."""
    feeds, shift = dict[str, np.ndarray](), shift_for(geometry, length)
    for index, rotary in enumerate(geometry["rotary"]):
        spans = (
            [(shift, rotary["frequencies"]), (length, rotary["long"])] if shift else [(length, rotary["frequencies"])]
        )
        angles = np.vstack([np.outer(np.arange(rows, dtype=np.float32), np.float32(rates)) for rows, rates in spans])
        feeds |= {f"{wave.__name__}.{index}": wave(angles) * np.float32(rotary["scales"]) for wave in (np.cos, np.sin)}
    return feeds


def shared_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    return next(
        (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


class Cache:
    """`slots` requests of `beams` rows each. The beams of a request share one copy of what the encoder gave."""

    def __init__(self, session: Session, manifest: Manifest, slots: int, beams: int, replayed: bool = False) -> None:
        """If `replayed`, one-token steps keep their shapes and addresses, so that a GPU can replay them."""
        self.slots, self.beams, self._replayed = slots, beams, replayed
        self.draft_cost = math.inf if replayed else manifest.draft_cost  # a draft would forgo the replay
        self.tokens: list[list[int]] = [[] for _ in range(slots * beams)]  # what each row holds
        self._shifts = [0] * (slots * beams)
        self._session, self._manifest = session, manifest
        tensors, heads, size = (manifest.cache[key] for key in ("tensors", "heads", "head_size"))
        self._dtype = session.inputs["past.0"]
        self._past = self._zeros(tensors, slots * beams, heads, 0, size)
        self._cross = self._zeros(0, slots, 0, 0, 0)  # (tensors, slots, heads, source tokens, head size)
        self._source_lengths = np.zeros(slots, np.int32)
        self._rotary: dict[str, Array] = {}
        self._bindings: dict[tuple[range, bool], Binding] = {}
        self._scratch = session.zeros([0])  # for logits
        self._outputs: dict[tuple[int, int], dict[str, Array]] = {}
        self._best: Array = None

    @property
    def nbytes(self) -> int:
        return self._past.nbytes + self._cross.nbytes

    def _zeros(self, *shape: int) -> Array:
        return self._session.zeros(shape, self._dtype)

    def reserve(self, length: int) -> None:
        """Make room for `length` tokens in every row."""
        tensors, rows, heads, capacity, size = self._past.shape
        if length <= capacity:
            return
        capacity = min(max(length, 2 * capacity), self._manifest.max_tokens["decoder"])
        grown = self._zeros(tensors, rows, heads, capacity, size)
        for row, tokens in enumerate(self.tokens):
            grown[:, row, :, : len(tokens)] = self._past[:, row, :, : len(tokens)]
        rotary = {}
        for name, table in rotary_feeds(self._manifest.cache, capacity).items():
            rotary[name] = self._zeros(*table.shape)
            rotary[name][...] = table
        self._past, self._rotary, self._bindings = grown, rotary, {}

    def expect(self, row: int, length: int) -> None:
        """Say how long a row's sequence now is. It is emptied if that changes how its positions rotate."""
        if (shift := shift_for(self._manifest.cache, length)) != self._shifts[row]:
            self.reserve(length)
            self.tokens[row], self._shifts[row] = [], shift

    def room(self, length: int) -> int:
        """How many tokens can join a sequence of `length` in one pass without that change."""
        short = self._manifest.cache["short_tokens"]
        return (short if length <= short else self._manifest.max_tokens["decoder"]) - length

    def extend(self, first_row: int, chunks: Sequence[Sequence[int]], keep: int = 1) -> Array:
        """Append a chunk to each row from `first_row` on: one token each, or any number to a single row.

        Returns the logits (rows, keep, vocabulary) of the last `keep` tokens, which the next call overwrites.
        """
        rows = range(first_row, first_row + len(chunks))
        past = [len(self.tokens[row]) for row in rows]
        self.reserve(max(past) + len(chunks[0]))
        feeds = step_feeds(chunks, past, keep, self._shifts[rows.start : rows.stop])
        feeds["source_lengths"] = self._source_lengths[self._slots(rows)]
        if steady := self._replayed and len(chunks[0]) == 1:
            feeds["total_length"][...] = self._past.shape[3]  # a replay cannot change it, and a bound will do
        binding = self._bindings.get((rows, steady)) or self._bindings.setdefault(
            (rows, steady), self._bind(rows, steady)
        )
        outputs = self._outputs.get((len(rows), keep)) or self._new_outputs(len(rows), keep)
        binding.bind({}, outputs)
        binding.run(feeds)
        for row, chunk in zip(rows, chunks, strict=True):
            self.tokens[row] += chunk
        self._best = outputs.get("best")
        return outputs["logits"]

    def best(self) -> list[int] | None:
        """Each row's likeliest next token after the last pass, where the graph finds it; -1 if it is not finite."""
        return None if self._best is None else np.asarray(self._best)[:, -1].tolist()

    def _new_outputs(self, rows: int, keep: int) -> dict[str, Array]:
        shape = (rows, keep, self._manifest.vocabulary)
        if self._scratch.size < math.prod(shape):
            self._scratch, self._outputs = self._session.zeros([math.prod(shape)]), {}
        outputs = self._outputs[rows, keep] = {"logits": self._scratch[: math.prod(shape)].reshape(shape)}
        if "best" in self._session.outputs:
            outputs["best"] = self._session.zeros([rows, keep], np.int32)
        return outputs

    def _slots(self, rows: range) -> slice:
        return slice(rows.start // self.beams, -(-rows.stop // self.beams))

    def _bind(self, rows: range, steady: bool) -> Binding:
        past = list(self._past[:, rows.start : rows.stop])
        inputs = {f"past.{index}": tensor for index, tensor in enumerate(past)}
        inputs |= {f"cross.{index}": tensor for index, tensor in enumerate(self._cross[:, self._slots(rows)])}
        binding = self._session.binding(steady)
        binding.bind(inputs | self._rotary, {f"present.{index}": tensor for index, tensor in enumerate(past)})
        return binding

    def copy(self, source: int, target: int, length: int | None = None) -> None:
        """Make row `target` hold the first `length` tokens of row `source`, moving only what differs."""
        tokens = self.tokens[source][:length]
        alike = self._shifts[source] == self._shifts[target]
        span = slice(shared_prefix(tokens, self.tokens[target]) if alike else 0, len(tokens))
        self._past[:, target, :, span] = self._past[:, source, :, span]
        self.tokens[target], self._shifts[target] = tokens, self._shifts[source]

    def clear(self, slot: int) -> None:
        for row in range(slot * self.beams, (slot + 1) * self.beams):
            self.tokens[row] = []

    def wipe(self) -> None:
        """Empty it, down to numbers that are not finite, which a mask would not hide."""
        self.tokens = [[] for _ in self.tokens]
        self._past.fill(0)
        self._cross.fill(0)

    def move(self, source: int, target: int) -> None:
        """Move a whole request to another slot."""
        self.clear(target)
        for beam in range(self.beams):
            self.copy(source * self.beams + beam, target * self.beams + beam)
        self._cross[:, target] = self._cross[:, source]
        self._source_lengths[target] = self._source_lengths[source]

    def set_source(self, slot: int, cross: Sequence[Array]) -> None:
        """Start a slot on the encoder's keys and values, each (1, heads, source tokens, head size)."""
        self.clear(slot)
        _, heads, length, size = cross[0].shape
        self._source_lengths[slot] = length
        longest, width = int(self._source_lengths.max()), self._cross.shape[3]
        if self._replayed:  # each new width needs a new capture
            longest = max(width, 1 << (longest - 1).bit_length())
        if not 0.8 * width < longest <= width:  # the CPU reads the whole width, so keep it near what is used
            resized = self._zeros(len(cross), self.slots, heads, longest, size)
            if width:
                resized[:, :, :, :width] = self._cross[:, :, :, :longest]
            self._cross, self._bindings = resized, {}
        for index, tensor in enumerate(cross):
            self._cross[index, slot, :, :length] = tensor[0]
