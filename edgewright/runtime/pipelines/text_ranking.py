"""text-ranking: texts in order of how well they answer a query, by a cross-encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgewright.errors import EdgewrightError, check_count
from edgewright.runtime.pipelines.reading import ReadingPipeline
from edgewright.runtime.tokenizer import check_text, check_texts
from edgewright.runtime.windows import windows
from edgewright.scores import ACTIVATIONS


class TextRanking(ReadingPipeline):
    arguments = frozenset({"texts", "top_k", "truncation", "max_length"})
    input_names = ("query",)
    positional = ("texts",)

    def read_words(self, words: Sequence[str]) -> list[Any]:
        """The query, then the texts."""
        return list(words) if "texts" in self.defaults else [{"query": words[0], "texts": list(words[1:])}]

    def _run(
        self,
        inputs: list[Any],
        texts: Sequence[str] | None = None,
        top_k: int | None = None,
        truncation: bool = False,
        max_length: int | None = None,
    ) -> list[Any]:
        if texts is None:
            raise EdgewrightError("text-ranking takes a query and a list of texts")
        texts = check_texts("texts", texts)
        if top_k is not None:
            check_count("top_k", top_k)
        cutting, rankings = self._cutting(truncation, max_length, overlap=self._limit // 8), []
        for query in inputs:
            cuts = windows(self.tokenizer, [(check_text(query), text) for text in texts], cutting)
            best = np.array([np.max(outputs) for outputs in self._read(cuts)], np.float32)  # a long text's best window
            scores = ACTIVATIONS[self._head["ranking_activation"]](best).tolist()
            rankings.append(
                [{"index": at, "score": scores[at]} for at in np.argsort(-best, kind="stable")[:top_k].tolist()]
            )
        return rankings
