"""Writes a blueprint's files into a folder."""

from pathlib import Path

from edgewright.bundle import TOKENIZER, WEIGHTS
from edgewright.exporter.blueprint import Blueprint
from edgewright.exporter.lowering import Matrices, lower
from edgewright.exporter.onnx_file import WeightFile, serialize


def write_graphs(blueprint: Blueprint, folder: Path, matrices: Matrices) -> None:
    tied = {name for name, site in blueprint.sites.items() if site.multiplied and site.looked_up}
    (folder / WEIGHTS).unlink(missing_ok=True)  # never written in place: an earlier trial may still have it mapped
    with (folder / WEIGHTS).open("wb") as file:
        weights = WeightFile(file)
        for graph in blueprint.graphs:
            inputs = {name: kind for name, (_, kind) in graph.inputs.items()}
            model = serialize(lower(graph, matrices, tied), inputs, [value.name for value in graph.outputs], weights)
            (folder / f"{graph.name}.onnx").write_bytes(model)


def write_tokenizer(blueprint: Blueprint, folder: Path) -> None:
    if blueprint.manifest.tokenizer:
        (folder / TOKENIZER).write_text(blueprint.tokenizer.backend.to_str(), encoding="utf-8")
