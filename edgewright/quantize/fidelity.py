"""How far a quantized model's outputs lie from the float model's, and the budgets that they must keep."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from edgewright.scores import ACTIVATIONS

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

    def verdict(self, figures: Figures, precision: str) -> tuple[Figures, bool]:
        """What users are promised, and whether `figures` keep that promise."""
        return self.budgets[precision], self.share(figures, precision) <= 1

    def squared_error(self, exact: np.ndarray, actual: np.ndarray) -> float:
        """A loss that adds up over layers, to rank them by."""
        return float(self.compare(exact, actual)[:, 0].mean())


class TokenDistributions(Measure):
    budgets: ClassVar = {"int8": {"kl": 0.01}, "int4": {"kl": 0.10}}

    def compare(self, exact: np.ndarray, actual: np.ndarray) -> np.ndarray:
        divergence = np.array([_divergence(first, second) for first, second in zip(exact, actual, strict=True)])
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

    def verdict(self, figures: Figures, precision: str) -> tuple[Figures, bool]:
        if self._activation == "none":
            return super().verdict(figures, precision)
        least = 1 - 2 * self.budgets[precision]["drift"]
        return {"label_agreement": least}, figures["label_agreement"] >= least

    def squared_error(self, exact: np.ndarray, actual: np.ndarray) -> float:
        return float(np.square(exact - actual).mean())


class Tags(Labels):
    """Labels of tokens. Most are plainly `outside` any entity, so the figures count only those that may not be."""

    def __init__(self, outside: int | None) -> None:
        super().__init__("softmax")
        self._outside = outside

    def compare(self, exact: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """With a third column: how much each token counts."""
        counts = np.ones(len(exact))
        if self._outside is not None:
            counts = 1 + 1e-6 - np.minimum(*(ACTIVATIONS["softmax"](x)[:, self._outside] for x in (exact, actual)))
        return np.column_stack([super().compare(exact, actual), counts])

    def figures(self, compared: np.ndarray) -> Figures:
        moved, same, counts = compared.T
        return {"drift": float(moved.sum() / counts.sum()), "label_agreement": float(same @ counts / counts.sum())}


class Answers(Labels):
    """Where an answer starts and where it ends, each as a choice among the tokens."""

    def __init__(self) -> None:
        super().__init__("softmax")

    def compare(self, exact: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return super().compare(exact.T, actual.T)


def _divergence(exact: np.ndarray, actual: np.ndarray) -> float:
    """KL for one token. A row at a time stays in the processor's cache."""
    exact, actual = exact - exact.max(), actual - actual.max()
    weights = np.exp(exact)
    total = float(weights.sum())
    return float(np.einsum("i,i", weights, exact - actual)) / total + math.log(float(np.exp(actual).sum()) / total)


def _with_agreement(losses: np.ndarray, exact: np.ndarray, actual: np.ndarray) -> np.ndarray:
    return np.stack([losses, exact.argmax(axis=-1) == actual.argmax(axis=-1)], axis=1)


def _means(compared: np.ndarray, names: Sequence[str]) -> Figures:
    return dict(zip(names, compared.mean(axis=0, dtype=np.float64).tolist(), strict=True))
