"""Rounds a weight matrix (outputs, inputs) into a form."""

from dataclasses import dataclass

import numpy as np

from edgewright.quantize.forms import Form
from edgewright.quantize.outliers import rotate


@dataclass
class Rounded:
    """A matrix that multiplies smoothed, and perhaps rotated, inputs."""

    form: Form
    codes: np.ndarray  # int8 (outputs, blocks, block), padded with zeros to whole blocks
    scales: np.ndarray  # (outputs, blocks, 1)
    smoothing: np.ndarray  # (inputs,)

    def multiply(self, inputs: np.ndarray) -> np.ndarray:
        """What the graph's product gives for `inputs` (tokens, inputs), rounding them as it does."""
        blocks = in_blocks(to_basis(inputs, self.form, self.smoothing), self.form)
        if not self.form.weights_only:
            steps = np.maximum(np.abs(blocks).max(axis=-1, keepdims=True), np.float32(1e-30)) / 127
            blocks = np.rint(blocks / steps) * steps
        weights = self.codes * self.scales.astype(np.float32)
        return blocks.reshape(len(inputs), -1) @ weights.reshape(len(weights), -1).T

    def packed(self) -> np.ndarray:
        """The codes as MatMulNBits takes them: unsigned, and two to a byte at 4 bits."""
        unsigned = self.codes.view(np.uint8) + np.uint8(1 << self.form.bits - 1)
        return unsigned if self.form.bits == 8 else unsigned[..., ::2] | unsigned[..., 1::2] << 4


def to_basis(rows: np.ndarray, form: Form, factors: np.ndarray) -> np.ndarray:
    """Inputs (given the smoothing) or weights (given its inverse), as the form's product sees them."""
    return rotate(rows * factors) if form.rotated else rows * factors


def in_blocks(rows: np.ndarray, form: Form) -> np.ndarray:
    block = form.block or rows.shape[1]
    if rows.shape[1] % block:
        rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % block)])
    return rows.reshape(len(rows), -1, block)


def round_to_nearest(weights: np.ndarray, form: Form, smoothing: np.ndarray) -> Rounded:
    blocks = in_blocks(to_basis(weights, form, 1 / smoothing), form)
    peaks = _peaks(blocks)
    if form.product == "integer" and blocks.shape[-1] > 1:
        # Without VNNI, x86 adds the products of two neighbours in 16 bits, and saturates. It cannot when their
        # codes sum to 128 or less, since 255 x 128 < 2^15. That costs far less than a bit off every weight.
        peaks = np.maximum(peaks, _peaks(blocks[..., :-1:2] + blocks[..., 1::2]))
    scales = storable(peaks / ((1 << form.bits - 1) - 1), form)
    return Rounded(form, to_codes(blocks / scales, form).astype(np.int8), scales, smoothing)


def to_codes(steps: np.ndarray, form: Form) -> np.ndarray:
    """Round and clip `steps` in place."""
    limit = 1 << form.bits - 1
    return np.clip(np.rint(steps, out=steps), -limit, limit - 1, out=steps)


def storable(scales: np.ndarray, form: Form) -> np.ndarray:
    """Scales as the bundle stores them, and never zero. Beside 4-bit codes and on a GPU they are half precision."""
    half = form.bits == 4 or form.weights_only
    kind, least = (np.float16, np.finfo(np.float16).smallest_subnormal) if half else (np.float32, 1e-30)
    return np.where(np.abs(scales) < least, least, scales).astype(kind)


def _peaks(blocks: np.ndarray) -> np.ndarray:
    return np.maximum(blocks.max(axis=-1, keepdims=True), -blocks.min(axis=-1, keepdims=True))
