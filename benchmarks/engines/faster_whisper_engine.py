import shutil

import faster_whisper
from ctranslate2.converters import TransformersConverter

from benchmarks.engines.base import Engine


class FasterWhisper(Engine):
    def convert(self):
        TransformersConverter(str(self.checkpoint)).convert(str(self.folder), quantization="int8", force=True)
        shutil.copy(self.checkpoint / "tokenizer.json", self.folder)

    def open(self):
        self.model = faster_whisper.WhisperModel(str(self.folder), compute_type="int8", cpu_threads=self.threads)

    def transcribe(self, files, languages, beams, timed):
        """With no second tries and no earlier text in the prompt, which would both slow it."""
        settings = {"beam_size": beams, "temperature": 0, "condition_on_previous_text": False}
        results = (
            self.model.transcribe(file, language, without_timestamps=not timed, **settings)
            for file, language in zip(files, languages, strict=True)
        )
        return ["".join(segment.text for segment in segments) for segments, _ in results]


class BatchedFasterWhisper(FasterWhisper):
    """Its way with long sound: it cuts at pauses, and decodes the parts together."""

    def open(self):
        super().open()
        self.model = faster_whisper.BatchedInferencePipeline(self.model)
