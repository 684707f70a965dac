"""feature-extraction: a vector for each token."""

from typing import Any

from edgewright.runtime.pipelines.reading import ReadingPipeline
from edgewright.runtime.tokenizer import check_text
from edgewright.runtime.windows import merged, windows


class FeatureExtraction(ReadingPipeline):
    arguments = frozenset({"return_tensors", "truncation", "max_length"})
    input_names = ("inputs", "text")
    rows_at_once = 128

    def _run(
        self, inputs: list[Any], return_tensors: bool = False, truncation: bool = False, max_length: int | None = None
    ) -> list[Any]:
        """For each text (1, tokens, width): nested lists, or a NumPy array with `return_tensors`."""
        cutting = self._cutting(truncation, max_length, overlap=self._limit // 4)
        cuts = windows(self.tokenizer, [check_text(text) for text in inputs], cutting)
        arrays = [merged(cut, outputs)[None] for cut, outputs in zip(cuts, self._read(cuts), strict=True)]
        return arrays if return_tensors else [array.tolist() for array in arrays]
