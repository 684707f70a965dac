"""The log-mel spectrogram that a speech encoder reads, and what it shows of where there is sound."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edgewright.runtime.spans import stage

_FLOOR = -10.0  # in bels, like all levels here
_RANGE = 8.0  # below the loudest value, that the encoder sees
_BANDS, _FRAMES = 8, 10  # the cells in which levels are compared
_REACH = 6  # cells, on each side
_RISE = 0.6  # above the lowest on both sides; steady noise stays under it
_AUDIBLE = -7.5  # the rounding of 16-bit samples lies below


class Spectrum:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.rate, self.hop, self.frames = settings["sampling_rate"], settings["hop_length"], settings["frames"]
        size = settings["n_fft"]
        self._window = np.hanning(size + 1)[:-1].astype(np.float32)
        filters = _mel_filters(self.rate, size // 2 + 1, settings["mels"])
        self._filters = [(bins, row[bins]) for row in filters for bins in [np.flatnonzero(row)]]

    @stage("features")
    def levels(self, samples: np.ndarray) -> np.ndarray:
        """(mels, frames) for as many frames as `samples` reach, when silence fills the window after them."""
        size = len(self._window)
        filled = np.pad(samples, (0, min(2 * size, self.frames * self.hop - len(samples))))
        pieces = np.lib.stride_tricks.sliding_window_view(np.pad(filled, size // 2, "reflect"), size)[:: self.hop]
        waves = np.fft.rfft(pieces[:-1] * self._window)
        power = np.ascontiguousarray((np.square(waves.real) + np.square(waves.imag)).T)
        # Not a matrix product: the threads of NumPy's BLAS would still be spinning when the encoder starts.
        mels = np.stack([np.einsum("b,bf->f", weights, power[bins]) for bins, weights in self._filters])
        return np.log10(np.maximum(mels, np.float32(10**_FLOOR)))

    def features(self, levels: np.ndarray) -> np.ndarray:
        """The encoder's input: (1, frames, mels)."""
        whole = np.full((1, self.frames, len(levels)), _FLOOR, np.float32)
        whole[0, : levels.shape[1]] = levels.T
        return (np.maximum(whole, levels.max() - _RANGE) + 4) / 4

    def stirs(self, levels: np.ndarray, samples: int) -> np.ndarray:
        """The times, in seconds, at which some band has risen and will fall again, as in a syllable.

        Silence, hiss and hum have none, even where they start, stop or slowly swell.
        """
        steps = samples // self.hop // _FRAMES
        if not steps:
            return np.empty(0)
        frames = np.stack([band.mean(axis=0) for band in np.array_split(levels[:, : steps * _FRAMES], _BANDS)])
        bands = np.median(frames.reshape(_BANDS, steps, _FRAMES), axis=2)  # which a click does not move
        padded = np.pad(bands, [(0, 0), (_REACH, _REACH)], "reflect")
        lows = np.lib.stride_tricks.sliding_window_view(padded, _REACH + 1, axis=1).min(axis=2)
        background = np.maximum(lows[:, :steps], lows[:, _REACH:])
        rises = bands > np.maximum(background + _RISE, max(_AUDIBLE, bands.max() - _RANGE / 2))
        return (np.flatnonzero(rises.any(axis=0)) + 0.5) * (_FRAMES * self.hop / self.rate)


def _mel_filters(rate: int, bins: int, count: int) -> np.ndarray:
    """(count, bins): triangles of equal area up to 8 kHz on Slaney's scale, which is linear below 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    hertz = np.linspace(0, rate // 2, bins)
    triangles = [np.interp(hertz, edges[at : at + 3], [0, 2 / (edges[at + 2] - edges[at]), 0]) for at in range(count)]
    return np.array(triangles, np.float32)
