"""How attention learns where tokens are: rotary embeddings, relative position biases and sinusoids."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from edgewright.exporter.config import Config
from edgewright.exporter.graph import Value
from edgewright.exporter.weights import Weight


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # one for each pair of a head's dimensions that rotates
    scales: tuple[float, ...]
    interleaved: bool = False  # whether pairs are neighbours, or half the rotated width apart
    long: tuple[float, ...] = ()  # the frequencies for the whole of a sequence of more than `short_tokens`
    short_tokens: int = 0

    @classmethod
    def read(
        cls,
        config: Config,
        size: int,
        theta: float = 10000.0,
        layer_type: str = "",
        aliases: Mapping[str, str] | None = None,
    ) -> "Rotary":
        """From `rope_parameters` (transformers 5), or from `rope_theta` and `rope_scaling` (transformers 4)."""
        stated = config.values.get("rope_scaling") or config.values.get("rope_parameters") or {}
        stated = stated.get(layer_type, stated)
        kind = stated.get("rope_type") or stated.get("type")
        trained = config.values.get("original_max_position_embeddings") or stated.get(
            "original_max_position_embeddings"
        )
        rope = Config(
            {
                **config.values,
                **stated,
                "rope_type": (aliases or {}).get(kind, kind),
                "original_max_position_embeddings": trained,
            }
        )
        width = int(size * rope.get("partial_rotary_factor", 1.0))
        plain = 1 / np.float32(rope.get("rope_theta", theta)) ** (
            np.arange(0, width, 2, dtype=np.float32) / np.float32(width)
        )
        frequencies, scale = rope.choice("rope_type", "default", _SCALINGS)(rope, plain)
        short, *long = (tuple(row) for row in np.atleast_2d(frequencies).astype(np.float32).tolist())
        return cls(short, (scale,) * len(short), False, long[0] if long else (), trained or 0 if long else 0)

    def layout(self, size: int, wider: int) -> np.ndarray:
        """For a head of `wider` dimensions in two paired halves, which of these `size` goes where; `size` for none."""
        pairs = len(self.frequencies)
        turning = np.arange(2 * pairs).reshape(-1, 2).T if self.interleaved else np.arange(2 * pairs).reshape(2, -1)
        return np.hstack([turning, np.minimum(np.arange(2 * pairs, wider), size).reshape(2, -1)]).ravel()

    def covering(self, wider: int) -> "Rotary":
        """For a head in that layout."""
        still = (0.0,) * (wider // 2 - len(self.frequencies))
        return Rotary(
            self.frequencies + still,
            self.scales + (1.0,) * len(still),
            False,
            self.long and self.long + still,
            self.short_tokens,
        )


def _longrope(rope: Config, plain: np.ndarray) -> tuple[np.ndarray, float]:
    trained = rope.size("original_max_position_embeddings")
    factor = rope.get("factor", rope.size("max_position_embeddings") / trained)
    stretches = [rope.get(key, list[float]()) for key in ("short_factor", "long_factor")]
    if {len(stretch) for stretch in stretches} != {len(plain)}:
        rope.refuse("long_factor", f"{len(plain)} numbers here and in short_factor")
    return plain / np.array(stretches, np.float32), rope.get(
        "attention_factor", math.sqrt(1 + math.log(max(factor, 1), trained))
    )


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
    "longrope": _longrope,
    "yarn": _yarn,
}


@dataclass(frozen=True)
class RelativeBias:
    """A learned score for each head and bucket of distance, with wider buckets further away."""

    table: Weight  # (buckets, heads)
    reach: int  # distances beyond it share the last bucket
    two_sided: bool

    def __call__(self, distance: Value) -> Value:
        """(batch, heads, queries, keys), from each key's position less each query's (batch, queries, keys)."""
        by_distance = self.table.map(lambda table: table[self._buckets()], (2 * self.reach + 1, self.table.shape[1]))
        index = distance.op("Max", np.int32(-self.reach)).op("Min", np.int32(self.reach)) + np.int32(self.reach)
        return distance.graph.op("Gather", by_distance, index).op("Transpose", perm=[0, 3, 1, 2])

    def _buckets(self) -> np.ndarray:
        """The bucket of each distance from -reach to reach."""
        distance = np.arange(-self.reach, self.reach + 1)
        count = self.table.shape[0] // 2 if self.two_sided else self.table.shape[0]
        away = np.abs(distance) if self.two_sided else np.maximum(-distance, 0)
        exact = count // 2
        growth = np.log(np.maximum(away, exact).astype(np.float32) / exact) / np.float32(math.log(self.reach / exact))
        bucket = np.where(away < exact, away, np.minimum(exact + (growth * (count - exact)).astype(int), count - 1))
        return bucket + count * (distance > 0) * self.two_sided


def sinusoids(positions: np.ndarray, width: int, steps: int) -> Weight:
    """Sines, then cosines, at frequencies that fall from 1 to 1/10000 in `steps`."""
    angles = positions[:, None] * 1e4 ** -(np.arange(width // 2) / steps)
    return Weight(
        "sinusoids",
        (len(positions), width),
        lambda span: np.hstack([np.sin(angles), np.cos(angles)])[span].astype(np.float32),
    )
