"""Compares a bundle's graphs with the float model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgewright.bundle import Manifest
from edgewright.exporter.blueprint import Blueprint
from edgewright.exporter.calibration import tracked
from edgewright.exporter.sweep import Feeds, Sweep, as_rows
from edgewright.progress import Progress
from edgewright.quantize.detections import Detections
from edgewright.quantize.fidelity import Answers, Embeddings, Labels, Measure, Tags, TokenDistributions
from edgewright.runtime.session import Session
from edgewright.runtime.threads import thread_count


def measure_for(manifest: Manifest) -> Measure:
    head = manifest.head
    match head.get("reads"):
        case "text-classification":  # a ranking's scores matter even where their sigmoid is flat
            return Labels("none" if "text-ranking" in manifest.tasks else head["activation"])
        case "token-classification":
            return Tags(head["labels"].index("O") if "O" in head["labels"] else None)
        case "question-answering":
            return Answers()
        case "object-detection":
            return Detections()
        case "sentence-embedding" | "feature-extraction":
            return Embeddings()
    return TokenDistributions()


class Reference:
    """The float model's outputs for some samples, kept on disk."""

    def __init__(self, blueprint: Blueprint, samples: Sequence[Feeds], scratch: Path, progress: Progress) -> None:
        self._samples, self._measure = samples, measure_for(blueprint.manifest)
        self._file = scratch / "reference"
        sweep = Sweep(blueprint.steps, samples)
        for _ in tracked(sweep, blueprint, "Running the float model", progress):
            pass
        with self._file.open("wb") as file:
            for output in sweep.results():
                np.save(file, output)

    def __len__(self) -> int:
        return len(self._samples)

    def compare(self, sessions: Sequence[Session]) -> Iterator[np.ndarray]:
        """For each sample, the measure's comparison of what `sessions` give when run one after another."""
        *earlier, last = sessions
        with self._file.open("rb") as file:
            for feeds in self._samples:
                for session in earlier:
                    feeds = feeds | dict(zip(session.outputs, session.run(feeds), strict=True))
                yield self._measure.compare(np.load(file), as_rows(last.run(feeds, last.outputs[-1:])))


def open_graphs(folder: Path, manifest: Manifest) -> list[Session]:
    return [Session(folder / f"{name}.onnx", thread_count(), spin=False) for name in manifest.graphs]
