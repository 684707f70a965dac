"""Two changes of basis that leave a product as it was, and make both of its sides easier to round.

A few input channels of a trained transformer are far larger than the rest, and would use up the 8 bits alone.
Smoothing shrinks them and grows their weights to match. Rotation spreads what remains over a block of channels.
"""

import functools
import math

import numpy as np

from edgewright.quantize.forms import ROTATION


def token_weights(inputs: np.ndarray) -> np.ndarray:
    """(tokens, 1) factors that stop a few huge tokens, such as attention sinks, from deciding for all."""
    norms = np.sqrt(np.einsum("ij,ij->i", inputs, inputs)) + np.float32(1e-20)
    return np.minimum(3 * np.median(norms) / norms, 1)[:, None]


def channel_power(values: np.ndarray) -> np.ndarray:
    """The sum of squares of each column."""
    return np.einsum("ij,ij->j", values, values)


def smoothing(input_power: np.ndarray, weight_power: np.ndarray) -> np.ndarray:
    """The factor for each input channel that makes |inputs| x |weights|, and so the rounding error, least."""

    def floored(power: np.ndarray) -> np.ndarray:  # a channel that was silent in calibration may not always be
        return power.astype(np.float64) + max(0.05 * np.median(power), 1e-6 * power.mean(), 1e-30)

    factors = (floored(weight_power) / floored(input_power)) ** 0.25
    return (factors / np.median(factors)).astype(np.float32)


@functools.cache
def rotation(width: int) -> np.ndarray:
    """An orthogonal matrix for blocks of a row of `width` values, with all its entries of one size."""
    size = math.gcd(width, ROTATION)
    index = np.arange(size)
    hadamard = (-1.0) ** np.bitwise_count(index[:, None] & index)
    signs = (-1.0) ** np.bitwise_count(index & (index >> 1))  # or equal inputs would all land on one output
    return (signs[:, None] * hadamard / math.sqrt(size)).astype(np.float32)


def rotate(rows: np.ndarray, back: bool = False) -> np.ndarray:
    matrix = rotation(rows.shape[-1])
    return (rows.reshape(-1, len(matrix)) @ (matrix.T if back else matrix)).reshape(rows.shape)
