"""Which family reads a checkpoint, and which of its heads serves a task."""

from typing import Any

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


def open_family(checkpoint: Checkpoint, task: str | None, device: str = "cpu") -> tuple[Family, str]:
    """The family, and the task whose head is built."""
    checkpoint.required("config.json")
    values = checkpoint.json("config.json")
    kind = FAMILIES.get(Config(values).get("model_type", ""))
    if not kind:
        return _open_traced(checkpoint, values, task, device)
    weights, changes = open_weights(checkpoint)
    family = kind(values | changes, weights)
    return family, _head(checkpoint, family.config, list(family.heads()), task)


def _open_traced(checkpoint: Checkpoint, values: dict[str, Any], task: str | None, device: str) -> tuple[Family, str]:
    name, native = Config(values).get("model_type", ""), ", ".join(sorted(FAMILIES))
    lack = f"in config.json, model_type {name!r} has no native builder (there are {native})"
    if device != "cpu":
        raise EdgewrightError(f"{lack}, and only those are exported for {device}; export it for the CPU")
    try:
        from edgewright.exporter.traced.family import Traced, traced_tasks  # takes seconds, and needs torch
    except ImportError as error:
        raise EdgewrightError(
            f"{lack}; to export it through optimum-onnx, `pip install 'edgewright[cpu,export,optimum]'` "
            "(the bundle will need only [cpu])"
        ) from error
    if not (possible := traced_tasks(Config(values))):
        raise EdgewrightError(
            f"{lack}, and is no text encoder or decoder-only model that optimum-onnx knows; use another architecture"
            + " (this one may need code from its repository, which is never run)" * ("auto_map" in values)
        )
    weights, changes = open_weights(checkpoint)
    head = _head(checkpoint, Config(values | changes), possible, task)
    return Traced(values | changes, weights, head), head


def _head(checkpoint: Checkpoint, config: Config, possible: list[str], asked: str | None) -> str:
    """The task whose head is built. Others may be served by the same graphs."""
    embeds = "fill-mask" in possible  # as any encoder of text can
    possible += EMBEDDING_TASKS if embeds else []
    classes = config.get("architectures", list[str]())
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
