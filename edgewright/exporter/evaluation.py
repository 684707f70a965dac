"""Measures a finished bundle against its float model, on a user's own texts."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.exporter.blueprint import Blueprint, read_blueprint
from edgewright.exporter.check import Reference, measure_for, open_graphs
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.media_samples import file_of, media_samples
from edgewright.exporter.samples import Sample, answered, first_tokens, item_of, samples_of
from edgewright.progress import Progress, silent
from edgewright.quantize.forms import budget_of
from edgewright.rows import read_rows
from edgewright.runtime.model import Model
from edgewright.runtime.speech.model import SpeechModel

SAMPLE_LENGTH = 512
_SWEEP_TOKENS = 4096
_WORST = 5


def source_checkpoint(bundle: Bundle, moved_to: str | os.PathLike[str] | None) -> Checkpoint:
    """The checkpoint that `bundle` was made from."""
    source = bundle.manifest.source
    if moved_to is not None and (str(moved_to) != source["model"] or Path(moved_to).is_absolute()):
        return Checkpoint(moved_to, tokenizer=source.get("tokenizer"))
    if not Path(source["model"]).is_absolute():
        return Checkpoint(source["model"], source["revision"], source.get("tokenizer"))
    if Path(source["model"]).is_dir():
        checkpoint = Checkpoint(source["model"], tokenizer=source.get("tokenizer"))
        if checkpoint.revision == source["revision"]:
            return checkpoint
    raise EdgewrightError(
        f"the checkpoint at {source['model']} has moved or changed since the export; name it with --source"
    )


def evaluate(
    bundle: Bundle, file: str | os.PathLike[str], checkpoint: Checkpoint, progress: Progress
) -> dict[str, Any]:
    manifest = bundle.manifest
    rows = list(read_rows(file))
    items: list[Any] = [file_of(row, file) if manifest.media else item_of(row) for row in rows]
    blueprint = read_blueprint(checkpoint, manifest.tasks[0], manifest.precision, manifest.device)
    samples = _samples(replace(bundle, device="cpu"), items, blueprint, progress)
    sessions, by_item, tokens = open_graphs(bundle.path, manifest), defaultdict(list), 0
    with tempfile.TemporaryDirectory() as scratch:
        while group := first_tokens(samples, _SWEEP_TOKENS):
            progress("Comparing with the float model", group[0].item, len(items))
            reference = Reference(blueprint, [s.feeds(manifest) for s in group], Path(scratch), silent)
            for sample, compared in zip(group, reference.compare(sessions), strict=True):
                by_item[sample.item].append(compared)
                tokens += len(sample.target) or sample.tokens
    if not by_item:
        what = {"sound": "file of speech", "picture": "file"}.get(manifest.media.get("kind", ""), "text")
        raise EdgewrightError(f"{file} holds no {what} to evaluate on; give one {what} a line")

    measure = measure_for(manifest)
    each = {index: np.concatenate(parts) for index, parts in by_item.items()}
    figures = measure.figures(np.concatenate([*each.values()]))
    budget, kept = measure.verdict(figures, budget_of(manifest.precision))
    worst = sorted(each, key=lambda index: -each[index][:, 0].mean())[:_WORST]
    return {
        "figures": figures,
        "budget": budget,
        "within_budget": kept,
        "texts": len(each),
        "tokens": tokens,
        "worst": [{"place": rows[i].place, "text": items[i], "figures": measure.figures(each[i])} for i in worst],
    }


def _samples(bundle: Bundle, items: list[Any], blueprint: Blueprint, progress: Progress) -> Iterator[Sample]:
    manifest = bundle.manifest
    if manifest.media:
        return media_samples(items, manifest, SpeechModel(bundle) if manifest.vocabulary else None)
    samples = list(samples_of(items, blueprint, SAMPLE_LENGTH))
    if len(manifest.graphs) == 2:
        progress("Answering", 0, 1)
        samples = answered(samples, Model(bundle))
    return iter(samples)
