"""How far a quantized model's outputs lie from the float model's, and the budgets that they must keep."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from edgewright.scores import ACTIVATIONS, log_softmax

Figures = dict[str, float]


class Measure(ABC):
    """Compares outputs (items, width), where an item is a token or a text."""

    budgets: ClassVar[dict[str, Figures]]  # by precision
    ideal: ClassVar[float] = 0.0  # the value of a budgeted figure when nothing is lost
    power: ClassVar[float] = 1.0  # the loss grows as this power of the squared error

    @abstractmethod
    def compare(self, exact: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """(items, 2): each item's loss, and whether its best choice is the same."""

    @abstractmethod
    def figures(self, compared: np.ndarray) -> Figures: ...

    def share(self, figures: Figures, precision: str) -> float:
        """How much of the budget is used: 1 is all of it."""
        limits = self.budgets[precision].items()
        share = np.max([(figures[name] - self.ideal) / (limit - self.ideal) for name, limit in limits])
        return float(share) if np.isfinite(share) else np.inf

    def squared_error(self, exact: np.ndarray, actual: np.ndarray) -> float:
        """A loss that adds up over layers, to rank them by."""
        return float(self.compare(exact, actual)[:, 0].mean())


class TokenDistributions(Measure):
    budgets: ClassVar = {"int8": {"kl": 0.01}, "int4": {"kl": 0.10}}

    def compare(self, exact: np.ndarray, actual: np.ndarray) -> np.ndarray:
        expected = log_softmax(exact)
        divergence = (np.exp(expected) * (expected - log_softmax(actual))).sum(axis=-1)
        return _with_agreement(np.maximum(divergence, 0), exact, actual)

    def figures(self, compared: np.ndarray) -> Figures:
        return _means(compared, ("kl", "top1_agreement"))


class Embeddings(Measure):
    budgets: ClassVar = {"int8": {"cosine": 0.998, "worst_cosine": 0.99}, "int4": {"cosine": 0.99}}
    ideal = 1.0

    def compare(self, exact: np.ndarray, actual: np.ndarray) -> np.ndarray:
        first, second = (v / np.maximum(np.linalg.norm(v, axis=-1, keepdims=True), 1e-30) for v in (exact, actual))
        return _with_agreement(np.square(first - second).sum(axis=-1) / 2, exact, actual)

    def figures(self, compared: np.ndarray) -> Figures:
        return {"cosine": 1 - float(compared[:, 0].mean()), "worst_cosine": 1 - float(compared[:, 0].max())}


class Labels(Measure):
    """A small sample cannot tell 99% of the labels from 98%, so the budget is on `drift`: the probability that moves.

    Mean drift estimates the share of labels that change. It is held to half of the promised share, because a
    model is usually surer of the sample's texts than of the hard ones in its own field.
    """

    budgets: ClassVar = {"int8": {"drift": 0.005}, "int4": {"drift": 0.015}}
    power = 0.5

    def __init__(self, activation: str) -> None:
        self._activation = activation

    def compare(self, exact: np.ndarray, actual: np.ndarray) -> np.ndarray:
        first, second = (ACTIVATIONS[self._activation](logits) for logits in (exact, actual))
        moved = np.abs(first - second)
        if self._activation == "softmax":
            return _with_agreement(moved.sum(axis=-1) / 2, exact, actual)
        if self._activation == "none":  # a regression: count its move as a logit's would count at its steepest
            moved /= 4 * np.maximum(np.abs(first), 1)
        return np.stack([moved.max(axis=-1), ((exact > 0) == (actual > 0)).all(axis=-1)], axis=1)

    def figures(self, compared: np.ndarray) -> Figures:
        return _means(compared, ("drift", "label_agreement"))

    def squared_error(self, exact: np.ndarray, actual: np.ndarray) -> float:
        return float(np.square(exact - actual).mean())


def _with_agreement(losses: np.ndarray, exact: np.ndarray, actual: np.ndarray) -> np.ndarray:
    return np.stack([losses, exact.argmax(axis=-1) == actual.argmax(axis=-1)], axis=1)


def _means(compared: np.ndarray, names: Sequence[str]) -> Figures:
    return dict(zip(names, compared.mean(axis=0, dtype=np.float64).tolist(), strict=True))
