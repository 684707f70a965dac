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


def read_detections(output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each query of a detector, the probabilities (with no object last) and its box's corners, from 0 to 1."""
    centres, sizes = np.split(ACTIVATIONS["sigmoid"](output[:, -4:]), 2, axis=1)
    return ACTIVATIONS["softmax"](output[:, :-4]), np.hstack([centres - sizes / 2, centres + sizes / 2])
