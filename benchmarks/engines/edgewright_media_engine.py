from benchmarks.engines.edgewright_engine import Edgewright


class EdgewrightMedia(Edgewright):
    def transcribe(self, files, languages, beams, timed):
        return [
            self.pipe(file, language=language, num_beams=beams, return_timestamps=timed)["text"]
            for file, language in zip(files, languages, strict=True)
        ]

    def detect(self, files):
        return [self.pipe(file) for file in files]
