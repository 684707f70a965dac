"""Choosing among the scores of a vocabulary."""

import numpy as np

from edgewright.runtime.generation.options import Options

_LANES = 256


def top(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` highest of `scores` (n,), highest first."""
    if count * 2 <= _LANES <= len(scores) // 4:
        # Among the maxima of disjoint lanes, the count-th highest is a floor that few scores reach.
        maxima = scores[: len(scores) // _LANES * _LANES].reshape(-1, _LANES).max(axis=0)
        indices = np.flatnonzero(scores >= np.partition(maxima, -count)[-count])
    else:
        indices = np.arange(len(scores))
    return indices[np.argsort(-scores[indices], kind="stable")[:count]]


def candidates(scores: np.ndarray, options: Options, least: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The tokens that top-k, top-p and min-p leave (`least` or more), and their scores at the temperature."""
    if not options.top_k and options.top_p == 1 and not options.min_p:
        return np.arange(len(scores)), scores.astype(np.float64) / options.temperature
    tokens = top(scores, max(options.top_k, least) if options.top_k else len(scores))
    kept = scores[tokens].astype(np.float64) / options.temperature
    weights = np.exp(kept - kept[0])
    likelier = np.cumsum(weights) - weights
    count = max(least, np.count_nonzero((likelier < options.top_p * weights.sum()) & (weights >= options.min_p)))
    return tokens[:count], kept[:count]


def sample(scores: np.ndarray, options: Options, random: np.random.Generator) -> int:
    """Draw one token, using one random number."""
    tokens, kept = candidates(scores, options)
    bounds = np.cumsum(np.exp(kept - kept.max()))
    return int(tokens[np.searchsorted(bounds, random.random() * bounds[-1], side="right")])
