"""A task owns its graphs' inputs and outputs, and the manifest's account of them."""

from typing import Any

import numpy as np

from edgewright.bundle import Manifest
from edgewright.exporter import pooling
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.exporter.generation import generation_defaults, generation_values, task_defaults
from edgewright.exporter.graph import Graph, Value, ints
from edgewright.exporter.layers import Function, chain
from edgewright.exporter.models.family import Family
from edgewright.exporter.sentence_modules import read_modules
from edgewright.exporter.sequences import CachedTokens, WholeTokens
from edgewright.runtime.tokenizer import Tokenizer

EMBEDDING_TASKS = ["sentence-embedding", "feature-extraction"]


def cached_graphs(family: Family, manifest: Manifest, source: str = "input_ids", dtype: type = np.int32) -> list[Graph]:
    """A decoder over a KV cache, after any encoder. That reads the input called `source`."""
    reader, writer, head = family.encoder(), family.decoder(), family.heads()[manifest.tasks[0]]()
    assert writer
    encoder, decoder = Graph("encoder"), Graph("decoder")
    tokens = CachedTokens(decoder, reader(WholeTokens(encoder.input(source, dtype))) if reader else None)
    hidden = writer(tokens)
    with decoder.scope("head"):
        decoder.output("logits", head(hidden))

    manifest.cache = tokens.geometry
    manifest.max_tokens = {
        name: stack.max_tokens for name, stack in (("encoder", reader), ("decoder", writer)) if stack
    }
    return [encoder, decoder] if reader else [decoder]


def generating_graphs(checkpoint: Checkpoint, family: Family, tokenizer: Tokenizer, manifest: Manifest) -> list[Graph]:
    graphs = cached_graphs(family, manifest)
    manifest.generation = generation_defaults(generation_values(checkpoint, family.config), manifest.vocabulary)
    manifest.task_defaults = task_defaults(family.config, manifest.vocabulary)
    if len(graphs) == 2:
        manifest.tasks += ["summarization", "translation"]
        manifest.generation.setdefault("decoder_start_token_id", family.config.get("eos_token_id", 2))
    elif tokenizer.sep_token_id is not None and tokenizer.eos_token_id is None:  # BERT's [SEP] ends a text
        manifest.generation["eos_token_id"] = [*manifest.generation.get("eos_token_id", []), tokenizer.sep_token_id]
    return graphs


def reading_graph(checkpoint: Checkpoint, family: Family, manifest: Manifest) -> Graph:
    """One pass over whole texts, for every task that generates nothing."""
    reader, writer, graph = family.encoder(), family.decoder(), Graph("encoder")
    assert reader
    task, ids = manifest.tasks[0], graph.input("input_ids", np.int32)
    head, keep = _reading_head(checkpoint, family, manifest, pooling.last if writer else pooling.first)
    if writer:  # an encoder-decoder classifies by decoding the text that it has read
        with graph.scope("decoder"):
            start = np.int32(family.config.get("decoder_start_token_id", 0))
            first = pooling.first(ids) * np.int32(0) + start  # CUDA cannot pad integers
            shifted = first.op("Concat", ids.op("Slice", ints(0), ints(-1), ints(1)), axis=1)
        source = reader(WholeTokens(ids))
        with graph.scope("decoder"):
            hidden = writer(WholeTokens(shifted, keep, source))
    else:
        hidden = reader(WholeTokens(ids, keep))
    with graph.scope("head"):
        graph.output("embedding" if task in EMBEDDING_TASKS else "logits", head(hidden))
    manifest.max_tokens = {"encoder": reader.max_tokens}
    return graph


def _reading_head(
    checkpoint: Checkpoint, family: Family, manifest: Manifest, usual: Function
) -> tuple[Function, Function]:
    """The head, and what it needs of the last layer. `usual` is the pooling of a classifier that names none."""
    task, config = manifest.tasks[0], family.config
    if task == "sentence-embedding":
        pooled, manifest.head = read_modules(checkpoint, family.width)
        return pooled, pooled.keep
    manifest.head = {"reads": task}
    if task == "feature-extraction":
        return chain(), chain()
    head = family.heads()[task]()
    if task == "text-classification":
        manifest.head |= _classifier_settings(config)
        named = [label.lower() for label in config.labels if not label.startswith("LABEL_")]
        if len(config.labels) == 1:
            manifest.tasks.append("text-ranking")
        elif not named or any(label.startswith("entail") for label in named):
            manifest.tasks.append("zero-shot-classification")
        pooled = head if isinstance(head, pooling.Pooled) else pooling.Pooled(usual, head)
        return pooled, pooled.keep
    if task == "token-classification":
        manifest.head["labels"] = config.labels
    return head, _at_masks if task == "fill-mask" else chain()


def _at_masks(x: Value) -> Value:
    return x.op("GatherND", x.graph.input("kept_positions", np.int64).op("Unsqueeze", ints(-1)), batch_dims=1)


def _classifier_settings(config: Config) -> dict[str, Any]:
    problem, count = config.get("problem_type", ""), len(config.labels)
    activation = "sigmoid" if problem == "multi_label_classification" or count == 1 else "softmax"
    # As a cross-encoder, sentence-transformers takes the sigmoid unless the config names the identity.
    ranking = config.get("sentence_transformers", dict[str, str]()).get("activation_fn")
    identity = (ranking or config.get("sbert_ce_default_activation_function", "")).endswith("Identity")
    return {
        "outputs": count,
        "labels": config.labels,
        "activation": "none" if problem == "regression" else activation,
        "ranking_activation": "none" if identity else "sigmoid",
    }
