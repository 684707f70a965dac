"""Writes a blueprint's files into a folder."""

from pathlib import Path

from edgewright.bundle import TOKENIZER, WEIGHTS
from edgewright.exporter.blueprint import Blueprint
from edgewright.exporter.cuda import for_cuda
from edgewright.exporter.half import Peaks, narrowed
from edgewright.exporter.lowering import Matrices, lower
from edgewright.exporter.onnx_file import WeightFile, serialize


def write_graphs(blueprint: Blueprint, folder: Path, matrices: Matrices, peaks: Peaks | None = None) -> None:
    """With the `peaks` of the model's values, the graphs are for CUDA."""
    tied = {name for name, site in blueprint.sites.items() if site.multiplied and site.looked_up}
    (folder / WEIGHTS).unlink(missing_ok=True)  # never written in place: an earlier trial may still have it mapped
    with (folder / WEIGHTS).open("wb") as file:
        weights = WeightFile(file)
        for graph in (for_cuda(narrowed(graph, peaks)) if peaks else graph for graph in blueprint.graphs):
            inputs = {name: kind for name, (_, kind) in graph.inputs.items()}
            model = serialize(lower(graph, matrices, tied), inputs, graph.output_types, weights)
            (folder / f"{graph.name}.onnx").write_bytes(model)


def write_tokenizer(blueprint: Blueprint, folder: Path) -> None:
    if blueprint.manifest.tokenizer:
        (folder / TOKENIZER).write_text(blueprint.tokenizer.backend.to_str(), encoding="utf-8")
