"""How far a quantized detector's objects lie from the float model's."""

from typing import ClassVar

import numpy as np

from edgewright.quantize.fidelity import Figures, Measure
from edgewright.scores import read_detections

_BOX_WEIGHT = 100  # a box's logits bear a tenth of the error that a label's do


class Detections(Measure):
    """Most queries find nothing, so each counts by the probability that it holds an object.

    Which query reports an object means nothing, so each is compared with its nearest on the other side.
    """

    budgets: ClassVar = {"int8": {"drift": 0.05, "iou": 0.95}, "int4": {"drift": 0.15, "iou": 0.9}}
    power = 0.5

    def compare(self, exact: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """For each query of either side and its match: the probability moved, the boxes' overlap, and its weight."""
        (first, first_boxes), (second, second_boxes) = read_detections(exact), read_detections(actual)
        moved = np.abs(first[:, None] - second).sum(axis=-1) / 2
        pairs = np.stack([moved, overlap(first_boxes[:, None], second_boxes)], axis=-1)
        return np.concatenate([_matched(pairs, first), _matched(pairs.swapaxes(0, 1), second)])

    def figures(self, compared: np.ndarray) -> Figures:
        moved, overlaps, counts = compared.T
        return {"drift": float(moved @ counts / counts.sum()), "iou": float(overlaps @ counts / counts.sum())}

    def share(self, figures: Figures, precision: str) -> float:
        budget = self.budgets[precision]
        share = np.max([figures["drift"] / budget["drift"], (1 - figures["iou"]) / (1 - budget["iou"])])
        return float(share) if np.isfinite(share) else np.inf

    def squared_error(self, exact: np.ndarray, actual: np.ndarray) -> float:
        errors = np.square(exact - actual)
        return float(errors[:, :-4].mean() + _BOX_WEIGHT * errors[:, -4:].mean())


def _matched(pairs: np.ndarray, odds: np.ndarray) -> np.ndarray:
    nearest = (pairs[..., 0] - pairs[..., 1]).argmin(axis=1)
    return np.column_stack([pairs[np.arange(len(pairs)), nearest], 1 + 1e-6 - odds[:, -1]])


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over the union of boxes (..., 4) that are given by their corners."""

    def area(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return np.maximum(ends - starts, 0).prod(axis=-1) + 1e-12

    shared = area(np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:]))
    return shared / (area(first[..., :2], first[..., 2:]) + area(second[..., :2], second[..., 2:]) - shared)
