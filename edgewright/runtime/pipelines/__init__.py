"""Pipelines: text in, results out, with transformers' arguments and result keys. One file a task."""

from typing import Any

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.runtime.pipelines.base import Pipeline
from edgewright.runtime.pipelines.sentence_embedding import SentenceEmbedding
from edgewright.runtime.pipelines.text2text_generation import Text2TextGeneration
from edgewright.runtime.pipelines.text_classification import TextClassification
from edgewright.runtime.pipelines.text_generation import TextGeneration
from edgewright.tasks import canonical

PIPELINES: dict[str, type[Pipeline]] = {
    kind.task: kind for kind in (TextClassification, SentenceEmbedding, TextGeneration, Text2TextGeneration)
}


def open_pipeline(bundle: Bundle, task: str | None, threads: int | None, defaults: dict[str, Any]) -> Pipeline:
    served = bundle.manifest.tasks
    name = canonical(task or served[0])
    if name not in served:
        raise EdgewrightError(f"{bundle.path} serves {', '.join(served)}, not {name}; export the model for that task")
    return PIPELINES[name](bundle, threads, defaults)
