"""From recordings to timed segments of text: all of the speech once, and nothing for silence."""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from edgewright.runtime.media.spectrum import Spectrum
from edgewright.runtime.speech.model import SpeechModel
from edgewright.runtime.speech.search import NO_GUESS, Guess, Request, SpeechSearch
from edgewright.runtime.speech.windows import Stretch, quietest, stretches

WINDOWS_AT_ONCE = 4  # they share each pass of the decoder

_LOOPING = 2.4  # how far text must compress to be a loop
_SHORT = 10  # seconds; a longer part of a recording that muddles the model is heard again in halves
_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)  # to get out of one
_LEAD = 0.5  # seconds kept before the first sound, and searched for a pause on each side of a timestamp
_LEAST_STIRS = {True: 2, False: 10}  # after the last segment, to be heard again; by whether another was begun
_GAP, _GAP_STIRS = 2.0, 10  # seconds without text that are measured alone, and the stirs for which they are then heard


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
        self._languages: dict[int, Guess] = {}  # the surest of each recording

    def segments(self, recordings: Iterable[Iterator[np.ndarray]], length: int) -> Iterator[tuple[int, Segment]]:
        """Each segment with its recording's index, in order. A window holds at most `length` samples."""
        batch: list[_Window] = []
        for index, blocks in enumerate(recordings):
            for stretch in stretches(blocks, length, self._spectrum.rate):
                batch += self._window(index, stretch)
                sets_language = not (stretch.whole or self._request.language or index in self._languages)
                if len(batch) >= WINDOWS_AT_ONCE or sets_language:  # for the recording's other windows
                    yield from self._hear(batch)
                    batch = []
        yield from self._hear(batch)

    def _window(self, recording: int, stretch: Stretch, least_stirs: int = 1) -> list[_Window]:
        """None for silence. A part of a recording starts near its first sound, as the model expects."""
        spectrum, (start, samples, whole), before = self._spectrum, stretch, list[_Window]()
        levels = spectrum.levels(samples)
        stirs = spectrum.stirs(levels, len(samples))
        if len(stirs) < least_stirs:
            return []
        if not whole and stirs[0] > 2 * _LEAD:
            frames = int((stirs[0] - _LEAD) * spectrum.rate / spectrum.hop)
            skipped = frames * spectrum.hop
            before = self._gap(recording, stretch, 0, skipped / spectrum.rate)
            stretch = Stretch(start + skipped, samples[skipped:])
            levels, stirs = levels[:, frames:], stirs - skipped / spectrum.rate
        return [*before, _Window(recording, stretch, spectrum.features(levels), stirs)]

    def _gap(self, recording: int, stretch: Stretch, start: float, end: float) -> list[_Window]:
        """A window for those seconds of `stretch`, if they hold speech: a quiet voice is lost beside a loud one."""
        if end - start < _GAP:
            return []
        first, last = (int(seconds * self._spectrum.rate) for seconds in (start, end))
        return self._window(recording, Stretch(stretch.start + first, stretch.samples[first:last]), _GAP_STIRS)

    def _hear(self, windows: list[_Window]) -> list[tuple[int, Segment]]:
        """The segments of `windows`, in order. What the model did not get to is heard again, as a batch of its own."""
        if not windows:
            return []
        searches = self._model.listen([(w.features, self._request_for(w)) for w in windows], self._arguments)
        found, rests = list[tuple[int, Segment]](), list[_Window]()
        for window, search in zip(windows, searches, strict=True):
            recording, (start, samples, whole), rate = window.recording, window.stretch, self._spectrum.rate
            if search.silent:
                continue
            if not whole and len(samples) > _SHORT * rate and self._muddled(search):
                cut = quietest(samples, len(samples) // 4, 3 * len(samples) // 4, rate)
                for half in Stretch(start, samples[:cut]), Stretch(start + cut, samples[cut:]):
                    rests += self._window(recording, half)
                continue
            self._languages[recording] = max(search.guess, self._languages.get(recording, NO_GUESS))
            segments, unheard = self._read(window, self._completed(window, search))
            found += [(recording, segment) for segment in segments if segment.text.strip()]
            rests += unheard
        return sorted(found + self._hear(rests), key=lambda pair: (pair[0], pair[1].start))

    def _request_for(self, window: _Window) -> Request:
        timed = self._request.timestamps or not window.stretch.whole  # they show how far the model got
        return replace(self._request, timestamps=timed, usual=self._languages.get(window.recording, NO_GUESS))

    def _completed(self, window: _Window, search: SpeechSearch) -> SpeechSearch:
        """`search`, or another if it ran to the model's limit: sampled if it looped, and timed so that it can go on."""
        for temperature in _TEMPERATURES:
            request, arguments = search.rules.request, self._arguments
            if self._limited or search.ended:
                break
            if self._loops(search):
                arguments = {"seed": 0, **arguments, "num_beams": 1, "do_sample": True, "temperature": temperature}
            elif request.timestamps:
                break
            (search,) = self._model.listen([(window.features, replace(request, timestamps=True))], arguments)
        return search

    def _muddled(self, search: SpeechSearch) -> bool:
        """As two languages in a window leave the model: it loops, or cannot tell what a recording begins in."""
        request = search.rules.request
        guesses = search.language and not request.language and request.usual == NO_GUESS
        return bool(guesses and not search.guess.sure) or self._loops(search)

    def _loops(self, search: SpeechSearch) -> bool:
        text = self._text(search.results()[0], search).encode()
        return len(text) > _LOOPING * len(zlib.compress(text))

    def _read(self, window: _Window, search: SpeechSearch) -> tuple[list[Segment], list[_Window]]:
        """The segments that a search wrote, and the parts of the window that it left out."""
        (offset, samples, whole), rate = window.stretch, self._spectrum.rate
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
        reached, again = spans[-1][1] if spans else 0, list[_Window]()
        cut_off = self._limited and not search.ended  # as the caller asked
        unheard = (window.stirs > reached + _LEAD).sum() >= _LEAST_STIRS[len(times) > 1]
        if unheard and reached > _LEAD and not cut_off:
            cut = quietest(samples, int((reached - _LEAD) * rate), int((reached + _LEAD) * rate), rate)
            again, seconds = self._window(window.recording, Stretch(offset + cut, samples[cut:])), cut / rate
        elif words:
            spans.append((start, seconds, words))
        spans = [(a, min(b, seconds), words) for a, b, words in spans if a < seconds]  # the rest lie in the padding
        if spans and not whole and not cut_off:
            ends, starts = [0, *(b + _LEAD for _, b, _ in spans)], [*(a - _LEAD for a, _, _ in spans), seconds]
            for gap in zip(ends, starts, strict=True):
                again += self._gap(window.recording, window.stretch, *gap)
        return [
            Segment(round(offset / rate + a, 2), round(offset / rate + b, 2), self._text(ids, search), search.language)
            for a, b, ids in spans
        ], again

    def _text(self, tokens: list[int], search: SpeechSearch) -> str:
        return self._model.tokenizer.decode([token for token in tokens if token < search.rules.marks["end"]])
