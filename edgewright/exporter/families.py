"""Which family reads a checkpoint, and which of its heads serves a task."""

from edgewright.errors import EdgewrightError
from edgewright.exporter.adapter import open_weights
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.exporter.models import FAMILIES
from edgewright.exporter.models.family import Family
from edgewright.exporter.task_graphs import EMBEDDING_TASKS
from edgewright.tasks import SERVED_BY, canonical

_HEADS_BY_CLASS = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForMaskedLM": "fill-mask",
    "ForPreTraining": "fill-mask",
    "ForMultipleChoice": "multiple-choice",
}


def open_family(checkpoint: Checkpoint, task: str | None) -> tuple[Family, str]:
    """The family, and the task whose head is built."""
    checkpoint.required("config.json")
    values = checkpoint.json("config.json")
    kind = Config(values).choice("model_type", "", FAMILIES)
    weights, changes = open_weights(checkpoint)
    family = kind(values | changes, weights)
    return family, _head(checkpoint, family, task)


def _head(checkpoint: Checkpoint, family: Family, asked: str | None) -> str:
    """The task whose head is built. Others may be served by the same graphs."""
    possible = list(family.heads())
    embeds = "fill-mask" in possible  # as any encoder of text can
    possible += EMBEDDING_TASKS if embeds else []
    classes = family.config.get("architectures", list[str]())
    trained = next((head for end, head in _HEADS_BY_CLASS.items() if any(name.endswith(end) for name in classes)), None)
    if asked:
        head = SERVED_BY.get(canonical(asked), canonical(asked))
    elif trained and not (trained == "fill-mask" and checkpoint.file("modules.json")):
        head = trained
    else:
        head = "sentence-embedding" if embeds else possible[0]
    if head not in possible:
        raise EdgewrightError(
            f"Edgewright cannot export {checkpoint.name} for {asked or head}; it can for {', '.join(possible)}"
        )
    if {head, trained} == {"text-classification", "token-classification"}:  # their weights have the same names
        raise EdgewrightError(f"the classifier of {checkpoint.name} was trained for {trained}, not {head}")
    return head
