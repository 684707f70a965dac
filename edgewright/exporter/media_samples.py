"""Sound and pictures made into what a model's graphs read, for calibration and for the check."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

from edgewright.bundle import Manifest
from edgewright.errors import EdgewrightError
from edgewright.exporter.samples import Sample
from edgewright.exporter.scenes import scene
from edgewright.rows import Row
from edgewright.runtime.media.files import listed
from edgewright.runtime.media.pictures import pixels, read_picture
from edgewright.runtime.media.sound import read_sound
from edgewright.runtime.media.spectrum import Spectrum
from edgewright.runtime.speech.model import SpeechModel
from edgewright.runtime.speech.search import Request
from edgewright.runtime.speech.windows import stretches

WINDOWS = {"calibration": 2, "check": 4}
PICTURES = {"calibration": 4, "check": 6}
_REPLY_TOKENS = 128
_PROBE_FRAMES, _PROBE_TOKENS, _PROBE_STEP = 500, 20, 3
_COLUMNS = ("inputs", "audio", "image", "images", "file")


def file_of(row: Row, listing: str | os.PathLike[str]) -> str:
    """The path in a row of the user's file `listing`. Other columns, such as transcripts, play no part."""
    value = row.value
    path = next((value[name] for name in _COLUMNS if name in value), None) if isinstance(value, Mapping) else value
    if not isinstance(path, str):
        raise EdgewrightError(f'{row.place}: a row needs the path of a "file"')
    return listed(path, listing)


def sampled_media(purpose: str, files: Sequence[str], manifest: Manifest, model: SpeechModel | None) -> list[Sample]:
    """For "calibration" or the "check": samples from as many of the user's `files` again, before the built-in ones."""
    count = (WINDOWS if model else PICTURES)[purpose]
    if model:
        folder = resources.files("edgewright.exporter") / "speech"
        built_in: Iterable[Any] = [(folder / f"{purpose}-{index}.opus").read_bytes() for index in range(count)]
    else:
        built_in = (scene(2 * index + (purpose == "check")) for index in range(count))
    own = itertools.islice(media_samples(files, manifest, model), 2 * count)
    usual = itertools.islice(media_samples(built_in, manifest, model), count)
    return [*own, *(sample._replace(item=len(files) + sample.item) for sample in usual)]


def media_samples(items: Iterable[Any], manifest: Manifest, model: SpeechModel | None) -> Iterator[Sample]:
    """A sample for each picture; or for each window of sound, with what `model` hears in it for the decoder to read."""
    if not model:
        yield from (Sample(at, None, [], pixels(read_picture(item), manifest.media)) for at, item in enumerate(items))
        return
    spectrum, turns = Spectrum(manifest.media), itertools.cycle([True, False])
    for index, item in enumerate(items):
        for stretch in stretches(read_sound(item, spectrum.rate), spectrum.frames * spectrum.hop, spectrum.rate):
            levels = spectrum.levels(stretch.samples)
            if len(spectrum.stirs(levels, len(stretch.samples))):
                features, request = spectrum.features(levels), Request(timestamps=next(turns))
                (search,) = model.listen([(features, request)], {"max_new_tokens": _REPLY_TOKENS, "num_beams": 1})
                yield Sample(index, None, search.rows[0][:-1], features)


def media_probes(samples: Sequence[Sample]) -> list[Sample]:
    """The opening of a window, or a coarse copy of a picture: ranking runs it once for each matrix."""
    _, _, target, media = samples[0]
    assert media is not None
    small = media[:, :_PROBE_FRAMES] if target else media[:, ::_PROBE_STEP, ::_PROBE_STEP]
    return [Sample(0, None, target[:_PROBE_TOKENS], small.copy())]
