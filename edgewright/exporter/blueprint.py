"""Reads a checkpoint for one task: its graphs, with the weights still on disk, and all that the manifest needs."""

from dataclasses import dataclass
from functools import cached_property

from edgewright.bundle import Manifest
from edgewright.errors import EdgewrightError
from edgewright.exporter.adapter import open_weights
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.exporter.graph import Graph, Lookup, Product, Step
from edgewright.exporter.models import FAMILIES
from edgewright.exporter.models.family import Family
from edgewright.exporter.task_graphs import EMBEDDING_TASKS, generating_graphs, reading_graph
from edgewright.exporter.tokenizer import read_tokenizer
from edgewright.exporter.weights import Weight
from edgewright.quantize.forms import Form, ladder
from edgewright.runtime.tokenizer import Tokenizer
from edgewright.tasks import SERVED_BY, canonical

_HEADS_BY_CLASS = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForMaskedLM": "fill-mask",
    "ForPreTraining": "fill-mask",
    "ForMultipleChoice": "multiple-choice",
}


@dataclass(frozen=True)
class Site:
    """A matrix that can be quantized."""

    weight: Weight
    multiplied: bool
    looked_up: bool
    forms: tuple[Form, ...]


@dataclass
class Blueprint:
    graphs: list[Graph]
    manifest: Manifest
    tokenizer: Tokenizer

    @cached_property
    def steps(self) -> list[Step]:
        """The whole model. One graph's outputs are the next one's inputs of the same names."""
        return [step for graph in self.graphs for step in graph.steps]

    @cached_property
    def sites(self) -> dict[str, Site]:
        steps = [step for step in self.steps if isinstance(step, Product | Lookup)]
        uses = {(step.weight.name, type(step)) for step in steps}
        sites = {}
        for weight in (step.weight for step in steps):
            use = (weight.name, Product) in uses, (weight.name, Lookup) in uses
            sites[weight.name] = Site(weight, *use, ladder(self.manifest.precision, *use))
        return sites


def read_blueprint(checkpoint: Checkpoint, task: str | None, precision: str, device: str) -> Blueprint:
    checkpoint.required("config.json")
    values = checkpoint.json("config.json")
    kind = Config(values).choice("model_type", "", FAMILIES)
    weights, changes = open_weights(checkpoint)
    family = kind(values | changes, weights)
    head = _head(checkpoint, family, task)

    words = checkpoint.tokenizer_source
    # sentence-transformers' settings, which only its embeddings follow
    sentence = Config(checkpoint.json("sentence_bert_config.json") if head == "sentence-embedding" else {})
    tokenizer = Tokenizer(*read_tokenizer(words, sentence.get("do_lower_case", False), head == "text-generation"))
    manifest = Manifest(
        tasks=[head],
        precision=precision,
        device=device,
        source={"model": checkpoint.name, "revision": checkpoint.revision, "family": values["model_type"]},
        graphs=[],
        vocabulary=family.table().shape[0],
        max_tokens={},
        tokenizer=tokenizer.settings,
    )
    if words is not checkpoint:
        manifest.source["tokenizer"] = words.name
    if head.endswith("generation"):
        graphs = generating_graphs(checkpoint, family, tokenizer, manifest)
    else:
        graphs = [reading_graph(checkpoint, family, manifest)]
        if limit := sentence.get("max_seq_length", 0) or tokenizer.settings["max_tokens"]:
            manifest.max_tokens["encoder"] = min(limit, manifest.max_tokens["encoder"])
    manifest.graphs = [graph.name for graph in graphs]
    weights.check(task or head)
    if task and canonical(task) not in manifest.tasks:
        raise EdgewrightError(
            f"the labels of {checkpoint.name} do not suit {task}; it serves {', '.join(manifest.tasks)}"
        )
    manifest.tasks.sort(key=lambda name: name != (task and canonical(task)))
    return Blueprint(graphs, manifest, tokenizer)


def _head(checkpoint: Checkpoint, family: Family, asked: str | None) -> str:
    """The task whose head is built. Others may be served by the same graphs."""
    possible = list(family.heads())
    generates = possible[0].endswith("generation")
    possible += [] if generates else EMBEDDING_TASKS
    classes = family.config.get("architectures", list[str]())
    trained = next((head for end, head in _HEADS_BY_CLASS.items() if any(name.endswith(end) for name in classes)), None)
    if asked:
        head = SERVED_BY.get(canonical(asked), canonical(asked))
    elif trained and not (trained == "fill-mask" and checkpoint.file("modules.json")):
        head = trained
    else:
        head = possible[0] if generates else "sentence-embedding"
    if head not in possible:
        raise EdgewrightError(
            f"Edgewright cannot export {checkpoint.name} for {asked or head}; it can for {', '.join(possible)}"
        )
    if {head, trained} == {"text-classification", "token-classification"}:  # their weights have the same names
        raise EdgewrightError(f"the classifier of {checkpoint.name} was trained for {trained}, not {head}")
    return head
