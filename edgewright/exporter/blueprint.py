"""Reads a checkpoint for one task: its graphs, with the weights still on disk, and all that the manifest needs."""

from dataclasses import dataclass
from functools import cached_property

from edgewright.bundle import Manifest
from edgewright.errors import EdgewrightError
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.exporter.generation import generation_defaults, task_defaults
from edgewright.exporter.graph import Graph, Lookup, Product, Step
from edgewright.exporter.layers import Architecture, Function, Stack
from edgewright.exporter.models import FAMILIES
from edgewright.exporter.sentence_modules import read_modules
from edgewright.exporter.sequences import CachedTokens, WholeTokens
from edgewright.exporter.tokenizer import read_tokenizer
from edgewright.exporter.weights import Weight, Weights
from edgewright.quantize.forms import Form, ladder
from edgewright.runtime.tokenizer import Tokenizer
from edgewright.tasks import canonical

_TASKS_BY_CLASS = {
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
    config = Config(checkpoint.json("config.json"))
    family = config.choice("model_type", "", FAMILIES)
    config.require(quantization_config=None, pruned_heads={}, auto_map=None)
    weights = Weights.open(checkpoint)
    architecture = family(config, weights)
    task = _task(checkpoint, config, architecture, task)

    # sentence-transformers' settings, which only embeddings follow
    sentence = Config(checkpoint.json("sentence_bert_config.json") if task == "sentence-embedding" else {})
    tokenizer, settings = read_tokenizer(checkpoint.tokenizer_source, sentence.get("do_lower_case", False))
    stacks = {name: s for name, s in (("encoder", architecture.encoder), ("decoder", architecture.decoder)) if s}
    manifest = Manifest(
        tasks=[task],
        precision=precision,
        device=device,
        source={"model": checkpoint.name, "revision": checkpoint.revision, "family": config.get("model_type", "")},
        graphs=list(stacks),
        vocabulary=next(iter(stacks.values())).embedding.table.shape[0],
        max_tokens={name: stack.max_tokens for name, stack in stacks.items()},
        tokenizer=settings,
    )
    if checkpoint.tokenizer_source is not checkpoint:
        manifest.source["tokenizer"] = checkpoint.tokenizer_source.name
    if architecture.decoder:
        graphs = _generating_graphs(architecture, architecture.heads[task](), manifest)
        manifest.generation = generation_defaults(checkpoint, config, manifest.vocabulary)
        manifest.task_defaults = task_defaults(config, manifest.vocabulary)
        if architecture.encoder:
            manifest.generation.setdefault("decoder_start_token_id", config.get("pad_token_id", 0))
    else:
        stated = checkpoint.tokenizer_source.json("tokenizer_config.json")
        limit = sentence.values.get("max_seq_length") or stated.get("model_max_length") or stated.get("max_len")
        manifest.max_tokens["encoder"] = int(min(limit or 1e30, stacks["encoder"].max_tokens))
        graphs = [_encoder_graph(checkpoint, config, architecture, manifest)]
    weights.check(task)
    return Blueprint(graphs, manifest, Tokenizer(tokenizer, settings))


def _task(checkpoint: Checkpoint, config: Config, architecture: Architecture, asked: str | None) -> str:
    possible = [*architecture.heads, *([] if architecture.decoder else ["sentence-embedding"])]
    trained = [
        t for end, t in _TASKS_BY_CLASS.items() for c in config.get("architectures", list[str]()) if c.endswith(end)
    ]
    if asked:
        task = canonical(asked)
    elif trained and not (trained[0] == "fill-mask" and checkpoint.file("modules.json")):
        task = trained[0]
    else:
        task = possible[0] if architecture.decoder else "sentence-embedding"
    if task not in possible:
        raise EdgewrightError(
            f"Edgewright cannot export {checkpoint.name} for {task}; choose a task from: {', '.join(possible)}"
        )
    if task == "text-classification" and trained[:1] == ["token-classification"]:
        raise EdgewrightError(f"the classifier of {checkpoint.name} labels tokens, not texts; use token-classification")
    return task


def _generating_graphs(architecture: Architecture, head: Function, manifest: Manifest) -> list[Graph]:
    assert architecture.decoder
    encoder, decoder = Graph("encoder"), Graph("decoder")
    tokens = CachedTokens(decoder, architecture.encoder(WholeTokens(encoder)) if architecture.encoder else None)
    hidden = architecture.decoder(tokens)
    with decoder.scope("head"):
        decoder.output("logits", head(hidden))
    manifest.cache = tokens.geometry
    return [encoder, decoder] if architecture.encoder else [decoder]


def _encoder_graph(checkpoint: Checkpoint, config: Config, architecture: Architecture, manifest: Manifest) -> Graph:
    stack: Stack | None = architecture.encoder
    assert stack
    if manifest.tasks == ["sentence-embedding"]:
        modules = read_modules(checkpoint, stack.embedding.table.shape[1])
        name, head, only_first, manifest.head = "embedding", modules.head, modules.only_first, modules.settings
    else:
        name, head, only_first = "logits", architecture.heads[manifest.tasks[0]](), True
        manifest.head = {"outputs": len(config.labels), "labels": config.labels, "activation": _activation(config)}
    graph = Graph("encoder")
    hidden = stack(WholeTokens(graph, only_first))
    with graph.scope("head"):
        graph.output(name, head(hidden))
    return graph


def _activation(config: Config) -> str:
    problem = config.get("problem_type", "")
    if problem == "regression":
        return "none"
    return "sigmoid" if problem == "multi_label_classification" or len(config.labels) == 1 else "softmax"
