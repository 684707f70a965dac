"""A checkpoint's tensors, read only when they are needed and a few rows at a time."""

import functools
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (it teaches NumPy bfloat16)
import numpy as np
import safetensors

from edgewright.errors import EdgewrightError
from edgewright.exporter.checkpoint import Checkpoint

CHUNK = 1 << 22  # values; a large token table is never held whole as floats


@dataclass(frozen=True, eq=False)
class Weight:
    name: str
    shape: tuple[int, ...]
    read: Callable[[slice], np.ndarray]  # some rows, as float32

    def load(self) -> np.ndarray:
        return self.read(slice(0, self.shape[0]))

    def spans(self) -> Iterator[slice]:
        """Ranges of rows that are small enough to hold."""
        step = max(1, CHUNK // math.prod(self.shape[1:]))
        return (slice(start, min(start + step, self.shape[0])) for start in range(0, self.shape[0], step))

    def map(self, function: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...] | None = None) -> "Weight":
        return Weight(self.name, shape or self.shape, lambda span: function(self.load())[span])

    def after(self, rows: int) -> "Weight":
        return self.map(lambda all_rows: all_rows[rows:], (self.shape[0] - rows, *self.shape[1:]))

    def transposed(self) -> "Weight":
        return self.map(np.transpose, self.shape[::-1])

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The rows with these ascending indices."""
        picks = ((span, rows[(span.start <= rows) & (rows < span.stop)]) for span in self.spans())
        return np.concatenate([self.read(span)[pick - span.start] for span, pick in picks if len(pick)])

    def only(self, rows: np.ndarray) -> "Weight":
        return Weight(self.name, (len(rows), *self.shape[1:]), lambda span: self.take(rows[span]))

    def same_as(self, other: "Weight") -> bool:
        return self.shape == other.shape and all(np.array_equal(self.read(s), other.read(s)) for s in self.spans())


def stacked(parts: Sequence[Weight]) -> Weight:
    """The rows of `parts`, one after another. `a.q.weight` and `a.k.weight` make `a.q+k.weight`."""
    words = zip(*(part.name.split(".") for part in parts), strict=False)
    starts = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()

    def read(span: slice) -> np.ndarray:
        cuts = [
            slice(max(span.start - at, 0), min(span.stop - at, p.shape[0]))
            for p, at in zip(parts, starts, strict=False)
        ]
        return np.concatenate([part.read(cut) for part, cut in zip(parts, cuts, strict=True) if cut.start < cut.stop])

    return Weight(".".join("+".join(dict.fromkeys(word)) for word in words), (starts[-1], *parts[0].shape[1:]), read)


@dataclass(frozen=True)
class Weights:
    """The tensors under one prefix. What is missing is noted, so that `check` can name all of it at once."""

    tensors: dict[str, Weight]
    prefix: str = ""
    missing: list[str] = field(default_factory=list)

    @classmethod
    def open(cls, checkpoint: Checkpoint, folder: str = "", stem: str = "model") -> "Weights":
        pickled = "pytorch_model.bin" if stem == "model" else f"{stem}.bin"
        for name, index in ((f"{stem}.safetensors", _index_safetensors), (pickled, _index_pickle)):
            single = checkpoint.file(folder + name)
            shards = {} if single else checkpoint.json(f"{folder}{name}.index.json").get("weight_map", {})
            if (
                files := [single]
                if single
                else [checkpoint.required(folder + shard) for shard in sorted({*shards.values()})]
            ):
                return cls({weight.name: weight for file in files for weight in index(file)})
        raise EdgewrightError(
            f"{checkpoint.name} has no {folder}{stem}.safetensors; save the model with save_pretrained"
        )

    def __truediv__(self, name: str | int) -> "Weights":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __contains__(self, name: str) -> bool:
        """Whether there is a tensor of this name, or any under it."""
        full = self.prefix + name
        return full in self.tensors or any(key.startswith(full + ".") for key in self.tensors)

    def base(self, name: str) -> "Weights":
        """The model's body: under `name` if it was saved with a head, else here."""
        return self / name if name in self else self

    def layers(self, name: str, count: int) -> list["Weights"]:
        if f"{name}.{count}" in self:
            raise EdgewrightError(
                f"config.json gives {count} layers and the weights hold more under {self.prefix}{name}"
            )
        return [self / name / index for index in range(count)]

    def get(self, name: str, *shape: int) -> Weight:
        full = self.prefix + name
        if full not in self.tensors:
            self.missing.append(full)
            return Weight(full, shape, lambda span: np.zeros(shape, np.float32)[span])
        if (weight := self.tensors[full]).shape != shape:
            raise EdgewrightError(f"the weight {full} has shape {weight.shape} and config.json implies {shape}")
        return weight

    def check(self, purpose: str) -> None:
        if names := list(dict.fromkeys(self.missing)):
            listed = ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
            raise EdgewrightError(
                f"the checkpoint lacks weights that {purpose} needs: {listed}; use one trained for it"
            )


@functools.lru_cache(maxsize=4)  # a matrix is read several times running, in up to three parts
def _recent(read: Callable[[slice], np.ndarray], start: int, stop: int) -> np.ndarray:
    values = read(slice(start, stop))
    values.flags.writeable = False
    return values


forget_reads = _recent.cache_clear


def _stored(key: str, shape: Sequence[int], kind: str, rows: Callable[[slice], np.ndarray]) -> Weight:
    def read(span: slice) -> np.ndarray:
        if kind not in ("F64", "F32", "F16", "BF16"):
            raise EdgewrightError(f"the weight {key} is stored as {kind}; export from the unquantized checkpoint")
        values = rows(span).astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise EdgewrightError(f"the weight {key} holds values that are not finite; the checkpoint is damaged")
        return values

    name = re.sub(r"(?<=LayerNorm\.)(gamma|beta)$", lambda old: {"gamma": "weight", "beta": "bias"}[old[0]], key)
    return Weight(name, tuple(shape), lambda span: _recent(read, span.start, span.stop))


def _index_safetensors(file: Path) -> list[Weight]:
    def weight(key: str, entry: Any) -> Weight:
        def rows(span: slice) -> np.ndarray:
            with safetensors.safe_open(file, "np") as tensors:  # opened anew, so that read pages leave memory
                return tensors.get_slice(key)[span]

        return _stored(key, entry.get_shape(), entry.get_dtype(), rows)

    try:
        with safetensors.safe_open(file, "np") as tensors:
            return [weight(key, tensors.get_slice(key)) for key in tensors.keys()]  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise EdgewrightError(f"{file} is damaged ({error}); download or save it again") from error


def _index_pickle(file: Path) -> list[Weight]:
    """Only torch's restricted loader reads this format both safely and completely."""
    try:
        import torch
    except ImportError as error:
        raise EdgewrightError(
            f"the weights are in {file.name}, which only torch can read; `pip install torch` for the export "
            "(the bundle will not need it)"
        ) from error

    def weight(key: str, tensor: Any) -> Weight:
        kind = "F32" if tensor.is_floating_point() and tensor.element_size() > 1 else str(tensor.dtype)
        return _stored(key, tensor.shape, kind, lambda span: tensor[span].detach().float().numpy())

    try:
        tensors = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        return [weight(key, tensor) for key, tensor in tensors.items()]
    except Exception as error:  # unpickling fails in many ways
        raise EdgewrightError(f"{file} is damaged, or holds more than tensors; download or save it again") from error
