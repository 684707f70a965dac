"""From logits to probabilities."""

from collections.abc import Callable

import numpy as np


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "softmax": lambda logits: np.exp(log_softmax(logits)),
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "none": lambda logits: logits,
}
