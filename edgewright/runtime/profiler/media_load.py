"""Sound and pictures for a profile. With replies of a fixed length, what they hold changes no time."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgewright.bundle import Bundle
from edgewright.rows import Row
from edgewright.runtime.media.files import library
from edgewright.runtime.media.sound import read_sound
from edgewright.runtime.pipelines import PIPELINES
from edgewright.runtime.pipelines.media import MediaPipeline
from edgewright.runtime.profiler.load import Load

_TOKENS_A_SECOND = 3  # of ordinary speech
_PICTURE = (640, 480)


class MediaLoad(Load):
    """Every row has its input under "inputs"."""

    def _own(self, row: Row) -> Row:
        kind = PIPELINES[self._task]
        assert issubclass(kind, MediaPipeline)
        return kind.located(row, self._plan.file)

    @property
    def _noise(self) -> np.random.Generator:
        return np.random.default_rng(self._random.getrandbits(32))


class SoundLoad(MediaLoad):
    unit = "seconds"

    @classmethod
    def usual_length(cls, task: str, bundles: Sequence[Bundle]) -> int:
        return min(10, *map(_window, bundles))

    def length(self, value: Any) -> float:
        rate, given = self._bundle.manifest.media["sampling_rate"], {**self._given, **value}.get("sampling_rate")
        return sum(map(len, read_sound(value["inputs"], rate, given))) / rate

    def tokens(self, length: float) -> float:
        return self._bundle.manifest.max_tokens["encoder"]

    def _new_tokens(self) -> int:
        return _TOKENS_A_SECOND * min(self._length, _window(self._bundle))

    def _new_input(self) -> dict[str, Any]:
        """Bursts of noise. Steady noise would be taken for silence, and never reach the model."""
        rate = self._bundle.manifest.media["sampling_rate"]
        sounding = np.arange(self._length * rate) % rate < 0.6 * rate
        return {"inputs": 0.1 * self._noise.standard_normal(len(sounding), np.float32) * sounding}


class PictureLoad(MediaLoad):
    def _new_input(self) -> dict[str, Any]:
        """A JPEG file about as detailed as a photograph."""
        coarse = self._noise.integers(0, 256, (_PICTURE[1] // 8, _PICTURE[0] // 8, 3), np.uint8)
        library("PIL.Image", "vision").fromarray(coarse).resize(_PICTURE).save(file := io.BytesIO(), "JPEG")
        return {"inputs": file.getvalue()}


def _window(bundle: Bundle) -> int:
    """The seconds that the model hears at once."""
    media = bundle.manifest.media
    return media["frames"] * media["hop_length"] // media["sampling_rate"]
