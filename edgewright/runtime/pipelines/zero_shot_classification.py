"""zero-shot-classification: any labels, each put to an entailment model as a hypothesis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.runtime.pipelines.reading import ReadingPipeline
from edgewright.runtime.tokenizer import check_text, check_texts
from edgewright.scores import ACTIVATIONS


class ZeroShotClassification(ReadingPipeline):
    arguments = frozenset({"candidate_labels", "hypothesis_template", "multi_label", "truncation"})
    input_names = ("sequences", "inputs", "text")
    positional = ("candidate_labels",)
    rows_at_once = 128

    def _run(
        self,
        inputs: list[Any],
        candidate_labels: str | Sequence[str] = (),
        hypothesis_template: str = "This example is {}.",
        multi_label: bool = False,
        truncation: bool = False,
    ) -> list[Any]:
        if isinstance(candidate_labels, str):
            candidate_labels = [label.strip() for label in candidate_labels.split(",") if label.strip()]
        if not (labels := check_texts("candidate_labels", candidate_labels)):
            raise EdgewrightError("zero-shot-classification needs candidate_labels: a list, or words between commas")
        if "{}" not in check_text(hypothesis_template):
            raise EdgewrightError("hypothesis_template needs {} where the label goes")
        pairs = [(check_text(text), hypothesis_template.replace("{}", label)) for text in inputs for label in labels]
        logits = self._pooled(pairs, self._cutting(truncation)).reshape(len(inputs), len(labels), self._head["outputs"])

        entails = next((at for at, name in enumerate(self._head["labels"]) if name.lower().startswith("entail")), -1)
        if multi_label or len(labels) == 1:
            scores = ACTIVATIONS["sigmoid"](logits[..., entails] - logits[..., -1 if entails == 0 else 0])
        else:
            scores = ACTIVATIONS["softmax"](logits[..., entails])
        return [
            {"sequence": text, "labels": [labels[at] for at in order], "scores": row[order].tolist()}
            for text, row, order in zip(inputs, scores, np.argsort(-scores, kind="stable"), strict=True)
        ]
