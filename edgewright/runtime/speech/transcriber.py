"""From recordings to timed segments of text: all of the speech once, and nothing for silence."""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from edgewright.runtime.media.spectrum import Spectrum
from edgewright.runtime.speech.model import SpeechModel
from edgewright.runtime.speech.search import Request, SpeechSearch
from edgewright.runtime.speech.windows import Stretch, quietest, stretches

WINDOWS_AT_ONCE = 4  # they share each pass of the decoder

_LOOPING = 2.4  # how far text must compress to be a loop, once it has also failed to end
_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)  # to get out of one
_LEAD = 0.5  # seconds kept before the first sound, and searched for a pause on each side of a timestamp
_LEAST_STIRS = {True: 2, False: 10}  # after the last segment, to be heard again; by whether another was begun


class Segment(NamedTuple):
    start: float
    end: float
    text: str
    language: str | None


@dataclass
class _Window:
    recording: int
    stretch: Stretch
    features: np.ndarray
    stirs: np.ndarray


class Transcriber:
    """For one call."""

    def __init__(self, model: SpeechModel, spectrum: Spectrum, request: Request, arguments: Mapping[str, Any]) -> None:
        self._model, self._spectrum, self._request, self._arguments = model, spectrum, request, arguments
        self._limited = any(arguments.get(name) is not None for name in ("max_new_tokens", "max_length"))
        self._languages: dict[int, str | None] = {}  # that each recording began in

    def segments(self, recordings: Iterable[Iterator[np.ndarray]], length: int) -> Iterator[tuple[int, Segment]]:
        """Each segment with its recording's index, in order. A window holds at most `length` samples."""
        batch: list[_Window] = []
        for index, blocks in enumerate(recordings):
            for stretch in stretches(blocks, length, self._spectrum.rate):
                batch += self._window(index, stretch)
                sets_language = not (stretch.whole or self._request.language or index in self._languages)
                if len(batch) == WINDOWS_AT_ONCE or sets_language:  # for the recording's other windows
                    yield from self._hear(batch)
                    batch = []
        yield from self._hear(batch)

    def _window(self, recording: int, stretch: Stretch) -> list[_Window]:
        """None for silence. A part of a recording starts near its first sound, as the model expects."""
        spectrum, (start, samples, whole) = self._spectrum, stretch
        levels = spectrum.levels(samples)
        stirs = spectrum.stirs(levels, len(samples))
        if not len(stirs):
            return []
        if not whole and stirs[0] > 2 * _LEAD:
            frames = int((stirs[0] - _LEAD) * spectrum.rate / spectrum.hop)
            skipped = frames * spectrum.hop
            stretch = Stretch(start + skipped, samples[skipped:])
            levels, stirs = levels[:, frames:], stirs - skipped / spectrum.rate
        return [_Window(recording, stretch, spectrum.features(levels), stirs)]

    def _hear(self, windows: list[_Window]) -> list[tuple[int, Segment]]:
        """The segments of `windows`, in order. What the model did not get to is heard again, as a batch of its own."""
        if not windows:
            return []
        searches = self._model.listen([(w.features, self._request_for(w)) for w in windows], self._arguments)
        found, rests = list[tuple[int, Segment]](), list[_Window]()
        for window, search in zip(windows, searches, strict=True):
            if not search.silent:
                self._languages.setdefault(window.recording, search.language)
                segments, rest = self._read(window, self._completed(window, search))
                found += [(window.recording, segment) for segment in segments if segment.text.strip()]
                rests += self._window(window.recording, rest) if rest else []
        return sorted(found + self._hear(rests), key=lambda pair: (pair[0], pair[1].start))

    def _request_for(self, window: _Window) -> Request:
        timed = self._request.timestamps or not window.stretch.whole  # they show how far the model got
        return replace(self._request, timestamps=timed, usual_language=self._languages.get(window.recording))

    def _completed(self, window: _Window, search: SpeechSearch) -> SpeechSearch:
        """`search`, or another if it ran to the model's limit: sampled if it looped, and timed so that it can go on."""
        for temperature in _TEMPERATURES:
            (tokens,), request = search.results(), search.rules.request
            if self._limited or tokens[-1] in search.rules.options.eos_token_id:
                break
            text, arguments = self._text(tokens, search).encode(), self._arguments
            if len(text) > _LOOPING * len(zlib.compress(text)):
                arguments = {"seed": 0, **arguments, "num_beams": 1, "do_sample": True, "temperature": temperature}
            elif request.timestamps:
                break
            (search,) = self._model.listen([(window.features, replace(request, timestamps=True))], arguments)
        return search

    def _read(self, window: _Window, search: SpeechSearch) -> tuple[list[Segment], Stretch | None]:
        """The segments that a search wrote, and any part of the window that it did not get to."""
        (offset, samples, _), rate = window.stretch, self._spectrum.rate
        seconds, zero = len(samples) / rate, search.rules.marks["no_timestamps"] + 1
        tick = self._spectrum.frames * self._spectrum.hop / rate / self._model.manifest.max_tokens["encoder"]
        spans: list[tuple[float, float, list[int]]] = []
        start, words, times = 0.0, list[int](), list[float]()
        for is_time, run in itertools.groupby(search.results()[0], lambda token: token >= zero):
            if not (is_time and search.rules.request.timestamps):
                words += [token for token in run if token < search.rules.marks["end"]]
                continue
            times = [(token - zero) * tick for token in run]
            spans += [(start, times[0], words)] if words else []
            start, words = times[-1], []
        reached, rest = spans[-1][1] if spans else 0, None
        unheard = (window.stirs > reached + _LEAD).sum() >= _LEAST_STIRS[len(times) > 1]
        if unheard and reached > _LEAD and not self._limited:
            cut = quietest(samples, int((reached - _LEAD) * rate), int((reached + _LEAD) * rate), rate)
            rest = Stretch(offset + cut, samples[cut:])
        elif words:
            spans.append((start, seconds, words))

        def time(at: float) -> float:
            return round(offset / rate + min(at, cut / rate if rest else seconds), 2)

        said = (span for span in spans if span[0] < seconds)  # the rest would lie in the padding
        return [Segment(time(a), time(b), self._text(words, search), search.language) for a, b, words in said], rest

    def _text(self, tokens: list[int], search: SpeechSearch) -> str:
        return self._model.tokenizer.decode([token for token in tokens if token < search.rules.marks["end"]])
