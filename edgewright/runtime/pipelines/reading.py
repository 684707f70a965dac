"""What the pipelines that read text with an encoder share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError, check_count
from edgewright.runtime.encoder import Encoder
from edgewright.runtime.pipelines.base import Pipeline, truncates
from edgewright.runtime.threads import thread_count
from edgewright.runtime.tokenizer import Tokenizer
from edgewright.runtime.windows import Cutting, Text, Window, windows


class ReadingPipeline(Pipeline):
    def __init__(self, bundle: Bundle, task: str, threads: int | None, defaults: dict[str, Any]) -> None:
        super().__init__(bundle, task, threads, defaults)
        self.tokenizer = Tokenizer.open(bundle)
        self._encoder = Encoder(bundle, thread_count(threads))
        self._head, self._limit = bundle.manifest.head, bundle.manifest.max_tokens["encoder"]

    def _cutting(
        self, truncation: object = False, max_length: int | None = None, lead: int = 0, overlap: int = 0
    ) -> Cutting:
        if max_length is not None:
            check_count("max_length", max_length)
            if max_length > self._limit:
                raise EdgewrightError(
                    f"the length {max_length} is more than the model's {self._limit} tokens; lower it"
                )
        return Cutting(max_length or self._limit, truncates(truncation), lead, overlap)

    def _read(self, cuts: Sequence[Sequence[Window]]) -> list[list[np.ndarray]]:
        """For each text, the output (kept tokens, width) of each of its windows."""
        outputs = iter(self._encoder([window for cut in cuts for window in cut]))
        return [[next(outputs) for _ in cut] for cut in cuts]

    def _pooled(self, texts: Sequence[Text], cutting: Cutting) -> np.ndarray:
        """(texts, outputs). A long text gets the mean over its windows, weighted by their lengths."""
        cuts = windows(self.tokenizer, texts, cutting)
        pooled = np.empty((len(cuts), self._head["outputs"]), np.float32)
        for row, cut, parts in zip(pooled, cuts, self._read(cuts), strict=True):
            row[:] = parts[0] if len(cut) == 1 else np.average(parts, 0, [len(window.ids) for window in cut])
        return pooled
