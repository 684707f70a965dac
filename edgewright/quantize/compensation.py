"""Error-compensated rounding: GPTQ (Frantar et al., 2022), aimed at the float model's outputs.

Inputs are rounded one at a time, and the weights of those still to come move to cancel the error. The layer is
fitted to the inputs that the rounded layers before it really give, so it makes up for part of their error too.
"""

import numpy as np

from edgewright.quantize.forms import Form
from edgewright.quantize.outliers import token_weights
from edgewright.quantize.rounding import Rounded, in_blocks, storable, to_basis, to_codes

DAMPING = 0.03  # of the mean input power; it stops the fit from trusting directions that the sample hardly has
INHERITED = 0.5  # the share of earlier layers' error to undo; all of it would fit the sample's noise
_PANEL = 64


class Compensator:
    """Rounds rows of one matrix, given its inputs (tokens, inputs) in the float model and in the rounded one."""

    def __init__(self, exact: np.ndarray, actual: np.ndarray, form: Form, smoothing: np.ndarray) -> None:
        self._form, self._smoothing = form, smoothing
        weights = token_weights(exact * smoothing)
        inputs = self._flat(to_basis(actual, form, smoothing) * weights)
        inherited = self._flat(to_basis(exact - actual, form, smoothing) * weights).T @ inputs
        hessian = inputs.T @ inputs
        self._power = hessian.diagonal() + np.float32(DAMPING * hessian.diagonal().mean() + 1e-20)
        np.fill_diagonal(hessian, self._power)
        self._correction = INHERITED * np.linalg.solve(hessian, inherited.T).T

        # With the strongest inputs first, hessian = U D U^T for a unit upper triangle U. Input j then takes on
        # the errors of the inputs before it, weighted by column j of U.
        self._order = np.argsort(-self._power, kind="stable")
        backwards = self._order[::-1]
        upper = np.linalg.cholesky(hessian[np.ix_(backwards, backwards)].astype(np.float64))[::-1, ::-1]
        self._feedback = np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)

    def __call__(self, weights: np.ndarray) -> Rounded:
        form = self._form
        target = self._flat(to_basis(weights, form, 1 / self._smoothing))
        target = target + target @ self._correction
        scales = self._scales(in_blocks(target, form))
        steps = np.ascontiguousarray(scales[..., 0].T, np.float32)  # (blocks, outputs)
        wanted = target.T[self._order]  # (inputs, outputs)
        errors, codes = np.empty_like(wanted), np.empty(wanted.shape, np.int8)
        for start in range(0, len(wanted), _PANEL):
            panel = wanted[start : start + _PANEL] + self._feedback[start : start + _PANEL, :start] @ errors[:start]
            for at, value in enumerate(panel, start):
                step = steps[self._order[at] // form.block]
                code = to_codes((value + self._feedback[at, start:at] @ errors[start:at]) / step, form)
                codes[self._order[at]], errors[at] = code, wanted[at] - code * step
        return Rounded(form, np.ascontiguousarray(in_blocks(codes.T, form)), scales, self._smoothing)

    def _scales(self, blocks: np.ndarray) -> np.ndarray:
        """For each block, the best of several scales. A signed scale gives the extra negative code to the peak."""
        form = self._form
        peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=-1, keepdims=True), -1)
        power = self._power.reshape(-1, form.block)
        tried = [storable(peaks / -((1 << form.bits - 1) * reach), form) for reach in np.linspace(0.9, 1.2, 7).tolist()]
        losses = []
        for scales in tried:
            wide = scales.astype(np.float32)
            error = to_codes(blocks / wide, form) * wide - blocks
            losses.append(np.einsum("obi,obi,bi->ob", error, error, power))
        return np.choose(np.argmin(losses, axis=0)[..., None], tried)

    def _flat(self, rows: np.ndarray) -> np.ndarray:
        return in_blocks(rows, self._form).reshape(len(rows), -1)
