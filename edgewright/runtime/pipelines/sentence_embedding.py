"""sentence-embedding: the vectors that sentence-transformers gives."""

from typing import Any

import numpy as np

from edgewright.errors import unknown
from edgewright.runtime.pipelines.reading import ReadingPipeline
from edgewright.runtime.tokenizer import check_text


class SentenceEmbedding(ReadingPipeline):
    arguments = frozenset({"prompt", "prompt_name", "normalize_embeddings", "truncation", "max_length"})
    input_names = ("inputs", "sentences", "text")
    lazy = False

    def _run(
        self,
        inputs: list[Any],
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize_embeddings: bool = False,
        truncation: bool = False,
        max_length: int | None = None,
    ) -> np.ndarray:
        head = self._head
        name = prompt_name or head["default_prompt"]
        if name and name not in head["prompts"]:
            raise unknown("the prompt_name", name, head["prompts"])
        prompt = head["prompts"].get(name, "") if prompt is None else check_text(prompt)
        lead = len(self.tokenizer.encode(prompt.strip(), add_special_tokens=False)) if prompt else 0
        vectors = self._pooled(
            [prompt + check_text(text) for text in inputs], self._cutting(truncation, max_length, lead)
        )
        if head["normalize"] or normalize_embeddings:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors
