"""Reads a checkpoint for one task: its graphs, with the weights still on disk, and all that the manifest needs."""

from dataclasses import dataclass
from functools import cached_property

from edgewright.bundle import Manifest
from edgewright.errors import EdgewrightError
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.exporter.families import open_family
from edgewright.exporter.graph import Graph, Lookup, Product, Step
from edgewright.exporter.media_graphs import detection_graph, speech_graphs
from edgewright.exporter.task_graphs import generating_graphs, reading_graph
from edgewright.exporter.tokenizer import no_tokenizer, read_tokenizer
from edgewright.exporter.weights import Weight
from edgewright.quantize.forms import Form, ladder
from edgewright.runtime.tokenizer import Tokenizer
from edgewright.tasks import canonical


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
        device, precision, decodes = self.manifest.device, self.manifest.precision, self.graphs[-1].name == "decoder"
        sites = {}
        for weight in (step.weight for step in steps):
            use = (weight.name, Product) in uses, (weight.name, Lookup) in uses
            sites[weight.name] = Site(weight, *use, ladder(device, precision, decodes, *use))
        return sites


def read_blueprint(checkpoint: Checkpoint, task: str | None, precision: str, device: str) -> Blueprint:
    family, head = open_family(checkpoint, task, device)
    words = checkpoint.tokenizer_source
    # sentence-transformers' settings, which only its embeddings follow
    sentence = Config(checkpoint.json("sentence_bert_config.json") if head == "sentence-embedding" else {})
    wordless, lowercase = head == "object-detection", sentence.get("do_lower_case", False)
    tokenizer = no_tokenizer() if wordless else Tokenizer(*read_tokenizer(words, lowercase, head == "text-generation"))
    manifest = Manifest(
        tasks=[head],
        precision=precision,
        device=device,
        source={
            "model": checkpoint.name,
            "revision": checkpoint.revision,
            "family": family.config.get("model_type", ""),
        },
        graphs=[],
        vocabulary=0 if wordless else family.table().shape[0],
        max_tokens={},
        tokenizer={} if wordless else tokenizer.settings,
    )
    if words is not checkpoint:
        manifest.source["tokenizer"] = words.name
    if head == "object-detection":
        graphs = [detection_graph(checkpoint, family, manifest)]
    elif head == "automatic-speech-recognition":
        graphs = speech_graphs(checkpoint, family, tokenizer, manifest)
    elif head.endswith("generation"):
        graphs = generating_graphs(checkpoint, family, tokenizer, manifest)
    else:
        graphs = [reading_graph(checkpoint, family, manifest)]
        if limit := sentence.get("max_seq_length", 0) or tokenizer.settings["max_tokens"]:
            manifest.max_tokens["encoder"] = min(limit, manifest.max_tokens["encoder"])
    manifest.graphs = [graph.name for graph in graphs]
    family.weights.check(task or head)
    if task and canonical(task) not in manifest.tasks:
        raise EdgewrightError(
            f"the labels of {checkpoint.name} do not suit {task}; it serves {', '.join(manifest.tasks)}"
        )
    manifest.tasks.sort(key=lambda name: name != (task and canonical(task)))
    return Blueprint(graphs, manifest, tokenizer)
