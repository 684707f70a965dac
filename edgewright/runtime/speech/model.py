"""The token level of a bundle that hears."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgewright.runtime.generation.search import Source
from edgewright.runtime.model import Model
from edgewright.runtime.session import Array, Session
from edgewright.runtime.spans import stage
from edgewright.runtime.speech.search import Heard, Request, SpeechBeamSearch, SpeechRules, SpeechSearch


class SpeechModel(Model):
    def listen(self, windows: Sequence[tuple[np.ndarray, Request]], arguments: Mapping[str, Any]) -> list[SpeechSearch]:
        """A finished search for each window's features."""
        options, manifest, marks = self.options(arguments), self.manifest, self.manifest.media["marks"]
        searches = []
        for features, request in windows:
            prompt = [*([marks["context"], *request.context] if request.context else []), marks["start"]]
            length = len(prompt) + 2 * bool(marks["languages"]) + (not request.timestamps)
            limit = self._max_length(options, length, 0, arguments)
            rules = SpeechRules(options, length, limit, self.tokenizer, manifest.vocabulary, request, marks)
            kind = SpeechBeamSearch if options.num_beams > 1 else SpeechSearch
            searches.append(kind(prompt, Heard(features, manifest.max_tokens["encoder"]), rules))
        # The encoder is most of the work, and one window is enough to keep a lane busy.
        self._finish([*searches], 1 if len(searches) % self._decoder.count else self._decoder.count)
        return searches

    @stage("encode")
    def _encode(self, encoder: Session | None, source: Source) -> list[Array]:
        assert encoder and isinstance(source, Heard)
        return encoder.run_in_place({"features": source.features})
