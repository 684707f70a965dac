"""automatic-speech-recognition"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError, unknown
from edgewright.runtime.generation.options import NAMES
from edgewright.runtime.media.files import FILES
from edgewright.runtime.media.sound import read_sound
from edgewright.runtime.media.spectrum import Spectrum
from edgewright.runtime.pipelines.media import MediaPipeline
from edgewright.runtime.speech.model import SpeechModel
from edgewright.runtime.speech.search import Request
from edgewright.runtime.speech.transcriber import Segment, Transcriber

_SEARCH = NAMES - {"num_return_sequences", "json_schema", "decoder_start_token_id", "forced_bos_token_id"}
_OWN = {"language", "task", "prompt", "return_timestamps", "return_language", "sampling_rate", "chunk_length_s"}


class SpeechRecognition(MediaPipeline):
    arguments = _SEARCH | _OWN | {"generate_kwargs"}
    input_names = ("inputs", "audio", "file")

    def __init__(self, bundle: Bundle, task: str, threads: int | None, defaults: dict[str, Any]) -> None:
        super().__init__(bundle, task, threads, defaults)
        self.model = SpeechModel(bundle, threads)
        self.tokenizer, self._media = self.model.tokenizer, bundle.manifest.media
        self._spectrum = Spectrum(self._media)

    def stream(self, inputs: Any, /, **arguments: Any) -> Iterator[dict[str, Any]]:
        """The chunks of one recording, as they are heard."""
        if not self._is_one(inputs):
            raise EdgewrightError("stream() takes one recording; call the pipeline itself for several")
        merged = self._merged(arguments)
        with_language = merged.pop("return_language", False)
        return (self._chunk(segment, with_language) for _, segment in self._segments([inputs], **merged))

    def _is_one(self, inputs: Any) -> bool:
        return isinstance(inputs, (*FILES, Mapping)) or hasattr(inputs, "__array__")

    def _merged(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        nested = arguments.get("generate_kwargs") or {}
        if not isinstance(nested, Mapping):
            raise EdgewrightError(f"generate_kwargs must be a dictionary, not {nested!r}")
        return super()._merged({name: v for name, v in {**nested, **arguments}.items() if name != "generate_kwargs"})

    def _run(self, inputs: list[Any], return_language: bool = False, **arguments: Any) -> list[dict[str, Any]]:
        chunks: list[list[dict[str, Any]]] = [[] for _ in inputs]
        for index, segment in self._segments(inputs, **arguments):
            chunks[index].append(self._chunk(segment, return_language))
        listed = return_language or arguments.get("return_timestamps")
        return [{"text": "".join(c["text"] for c in own)} | ({"chunks": own} if listed else {}) for own in chunks]

    def _chunk(self, segment: Segment, with_language: bool) -> dict[str, Any]:
        name = next((name for name, code in self._media["names"].items() if code == segment.language), "english")
        chunk = {"timestamp": (segment.start, segment.end), "text": segment.text}
        return chunk | {"language": name} if with_language else chunk

    def _segments(
        self,
        inputs: list[Any],
        language: str | None = None,
        task: str | None = None,
        prompt: str | None = None,
        return_timestamps: bool | str | None = None,
        sampling_rate: int | None = None,
        chunk_length_s: float | None = None,
        **arguments: Any,
    ) -> Iterator[tuple[int, Segment]]:
        if return_timestamps not in (None, False, True, "segment"):
            raise EdgewrightError(f"return_timestamps={return_timestamps!r} is not supported; pass True, for segments")
        self.model.options(arguments)  # refuses bad ones even when all is silence
        request = Request(self._task(task), self._language(language), timestamps=bool(return_timestamps))
        if prompt is not None:
            request = replace(request, context=self._context(prompt))
        recordings = (read_sound(sound, self._spectrum.rate, sampling_rate) for sound in inputs)
        transcriber = Transcriber(self.model, self._spectrum, request, arguments)
        return transcriber.segments(recordings, self._window_length(chunk_length_s))

    def _task(self, task: str | None) -> str:
        task = self._media["task"] if task is None else task
        known = ("transcribe", "translate") if self._media["marks"]["languages"] else ("transcribe",)
        if task not in known:
            raise unknown("for this model, the task", task, known)
        return task

    def _language(self, language: str | None) -> str | None:
        if language is None:
            return self._media["language"]
        names, spelt = self._media["names"], str(language).lower().strip("<|>")
        if spelt not in names and spelt not in names.values():
            raise unknown("for this model, the language", language, [*names, *names.values()])
        return names.get(spelt, spelt)

    def _context(self, prompt: str) -> list[int]:
        ids = self.tokenizer.encode(f" {prompt.strip()}" if isinstance(prompt, str) and prompt else prompt, False)
        if max(ids, default=0) >= self._media["marks"]["end"]:
            raise EdgewrightError("the prompt holds a special token; give plain text")
        if len(ids) > (most := self.bundle.manifest.max_tokens["decoder"] // 2 - 1):
            raise EdgewrightError(f"the prompt has {len(ids)} tokens and the model takes {most}; shorten it")
        return ids

    def _window_length(self, seconds: float | None) -> int:
        rate, most = self._spectrum.rate, self._spectrum.frames * self._spectrum.hop
        if not seconds:
            return most
        if not isinstance(seconds, Real) or not 1 <= seconds <= most / rate:
            raise EdgewrightError(f"chunk_length_s must be from 1 to {most / rate:g}, not {seconds!r}; leave it out")
        return int(seconds * rate)
