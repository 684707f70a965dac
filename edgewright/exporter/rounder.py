"""Rounds a model's matrices into the forms that plans ask for, each once."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from edgewright.exporter.lowering import Matrices
from edgewright.exporter.weights import Weight
from edgewright.quantize.choice import Plan
from edgewright.quantize.forms import FLOAT, Form
from edgewright.quantize.outliers import channel_power, smoothing, token_weights
from edgewright.quantize.rounding import Rounded, round_to_nearest


class Rounder:
    """What has been rounded waits on disk, under `scratch`, so that memory holds one matrix at a time."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._smoothing: dict[str, np.ndarray] = {}
        self._kept: dict[tuple[str, Form], Path] = {}

    def calibrate(self, weight: Weight, inputs: np.ndarray) -> None:
        """Learn from `inputs` (tokens, inputs) how to smooth `weight`. Until then it is not smoothed."""
        weight_power = np.sum([channel_power(weight.read(span)) for span in weight.spans()], axis=0)
        self._smoothing[weight.name] = smoothing(channel_power(inputs * token_weights(inputs)), weight_power)
        self._kept = {key: path for key, path in self._kept.items() if key[0] != weight.name}

    def smoothing(self, weight: Weight) -> np.ndarray:
        return self._smoothing.get(weight.name, np.ones(weight.shape[1], np.float32))

    def rounded(self, weight: Weight, form: Form, method: Callable[[np.ndarray], Rounded] | None = None) -> Rounded:
        """`weight` in `form`. The first call rounds it, by `method` or else to the nearest values."""
        factors = self.smoothing(weight)
        if path := self._kept.get((weight.name, form)):
            with path.open("rb") as file:
                return Rounded(form, np.load(file), np.load(file), factors)
        method = method or (lambda rows: round_to_nearest(rows, form, factors))
        parts = [method(weight.read(span)) for span in weight.spans()]
        whole = Rounded(
            form, np.concatenate([p.codes for p in parts]), np.concatenate([p.scales for p in parts]), factors
        )
        path = self._kept[weight.name, form] = self._scratch / f"{form.name}.{hash(weight.name)}"
        with path.open("wb") as file:
            np.save(file, whole.codes)
            np.save(file, whole.scales)
        return whole

    def matrices(self, plan: Plan) -> Matrices:
        return lambda weight: None if plan[weight.name] is FLOAT else self.rounded(weight, plan[weight.name])
