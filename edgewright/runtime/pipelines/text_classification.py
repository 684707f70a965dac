"""text-classification, also called sentiment-analysis."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edgewright.errors import EdgewrightError, check_count, unknown
from edgewright.runtime.pipelines.reading import ReadingPipeline
from edgewright.runtime.windows import Text
from edgewright.scores import ACTIVATIONS

_BEST: Any = object()  # top_k left out: the best label, outside a list


class TextClassification(ReadingPipeline):
    arguments = frozenset({"top_k", "return_all_scores", "function_to_apply", "truncation", "max_length"})
    input_names = ("inputs", "text")

    def _run(
        self,
        inputs: list[Any],
        top_k: int | None = _BEST,
        return_all_scores: bool = False,
        function_to_apply: str | None = None,
        truncation: bool = False,
        max_length: int | None = None,
    ) -> list[Any]:
        activation = str(function_to_apply or self._head["activation"]).lower()
        if activation not in ACTIVATIONS:
            raise unknown("function_to_apply", function_to_apply, ACTIVATIONS)
        if top_k is not None and top_k is not _BEST:
            check_count("top_k", top_k)
        scores = ACTIVATIONS[activation](
            self._pooled([_text(item) for item in inputs], self._cutting(truncation, max_length))
        )
        order = np.argsort(-scores, kind="stable")[:, : 1 if top_k is _BEST else top_k].tolist()
        if return_all_scores and top_k is _BEST:  # every label, in the model's order
            order, top_k = [range(scores.shape[1])] * len(scores), None
        ranked = [
            [{"label": self._head["labels"][index], "score": row[index]} for index in indices]
            for row, indices in zip(scores.tolist(), order, strict=True)
        ]
        return [labels[0] for labels in ranked] if top_k is _BEST else ranked

    def read_row(self, row: Any, raw: bool = False) -> tuple[Any, dict[str, Any]]:
        text, arguments = super().read_row(row)
        return {"text": text, "text_pair": arguments.pop("text_pair", None)}, arguments

    def _alone(self, item: Any, results: Any, arguments: Mapping[str, Any]) -> Any:
        return results if isinstance(item, str) and "top_k" not in arguments else results[0]


def _text(item: Any) -> Text:
    if isinstance(item, Mapping) and "text" in item and item.keys() <= {"text", "text_pair"}:
        return item["text"], item.get("text_pair") or ""
    if not isinstance(item, str):
        raise EdgewrightError(f'an input is a string or {{"text": ..., "text_pair": ...}}, not {type(item).__name__}')
    return item
