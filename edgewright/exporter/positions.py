"""How attention learns where tokens are: rotary embeddings and relative position biases."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgewright.exporter.config import Config
from edgewright.exporter.graph import Value, ints
from edgewright.exporter.weights import Weight


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # one for each pair of a head's dimensions
    scale: float = 1.0

    @classmethod
    def read(cls, config: Config, size: int, theta: float = 10000.0) -> "Rotary":
        """From `rope_parameters` (transformers 5), or from `rope_theta` and `rope_scaling` (transformers 4)."""
        stated = config.values.get("rope_scaling") or config.values.get("rope_parameters") or {}
        rope = Config({**config.values, "rope_type": stated.get("type"), **stated})
        rope.require(partial_rotary_factor=1.0)
        base = np.float32(rope.get("rope_theta", theta))
        plain = 1 / base ** (np.arange(0, size, 2, dtype=np.float32) / np.float32(size))
        frequencies, scale = rope.choice("rope_type", "default", _SCALINGS)(rope, plain)
        return cls(tuple(frequencies.astype(np.float32).tolist()), scale)


def _llama3(rope: Config, plain: np.ndarray) -> tuple[np.ndarray, float]:
    low, high = rope.get("low_freq_factor", 1.0), rope.get("high_freq_factor", 4.0)
    turns = rope.size("original_max_position_embeddings") * plain / (2 * math.pi)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return plain * (kept + (1 - kept) / rope.get("factor", 1.0)), 1.0


def _yarn(rope: Config, plain: np.ndarray) -> tuple[np.ndarray, float]:
    rope.require(mscale=None, mscale_all_dim=None, truncate=True)
    trained = rope.size("original_max_position_embeddings", rope.size("max_position_embeddings"))
    factor = rope.get("factor", rope.size("max_position_embeddings") / trained)

    def pair(turns: float) -> float:
        """The index of the frequency that makes `turns` turns over the trained context."""
        return math.log(trained / (turns * 2 * math.pi)) / -math.log(plain[1])

    low = max(math.floor(pair(rope.get("beta_fast", 32.0))), 0)
    high = min(math.ceil(pair(rope.get("beta_slow", 1.0))), 2 * len(plain) - 1)
    slowed = np.clip((np.arange(len(plain)) - low) / max(high - low, 1e-3), 0, 1)
    return plain * (1 - slowed + slowed / factor), rope.get("attention_factor", 0.1 * math.log(max(factor, 1)) + 1)


_SCALINGS: dict[str, Callable[[Config, np.ndarray], tuple[np.ndarray, float]]] = {
    "default": lambda rope, plain: (plain, 1.0),
    "dynamic": lambda rope, plain: (plain, 1.0),  # it differs only past max_position_embeddings, where a bundle stops
    "linear": lambda rope, plain: (plain / rope.get("factor", 1.0), 1.0),
    "llama3": _llama3,
    "yarn": _yarn,
}


@dataclass(frozen=True)
class RelativeBias:
    """A learned score for each head and bucket of distance, with wider buckets further away."""

    table: Weight  # (buckets, heads)
    reach: int  # distances beyond it share the last bucket
    two_sided: bool

    def __call__(self, queries: Value, keys: Value) -> Value:
        """(batch, heads, queries, keys), from positions (batch, queries) and (keys,)."""
        by_distance = self.table.map(lambda table: table[self._buckets()], (2 * self.reach + 1, self.table.shape[1]))
        distance = keys - queries.op("Unsqueeze", ints(-1))
        index = distance.op("Max", np.int32(-self.reach)).op("Min", np.int32(self.reach)) + np.int32(self.reach)
        return keys.graph.op("Gather", by_distance, index).op("Transpose", perm=[0, 3, 1, 2])

    def _buckets(self) -> np.ndarray:
        """The bucket of each distance from -reach to reach."""
        distance = np.arange(-self.reach, self.reach + 1)
        count = self.table.shape[0] // 2 if self.two_sided else self.table.shape[0]
        away = np.abs(distance) if self.two_sided else np.maximum(-distance, 0)
        exact = count // 2
        growth = np.log(np.maximum(away, exact).astype(np.float32) / exact) / np.float32(math.log(self.reach / exact))
        bucket = np.where(away < exact, away, np.minimum(exact + (growth * (count - exact)).astype(int), count - 1))
        return bucket + count * (distance > 0) * self.two_sided
