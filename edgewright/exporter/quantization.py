"""A quantized export: calibrate, try the fastest forms, measure, and add precision until the budget holds."""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.exporter.blueprint import Blueprint
from edgewright.exporter.built_in import built_in
from edgewright.exporter.calibration import Calibration
from edgewright.exporter.check import Reference, measure_for, open_graphs
from edgewright.exporter.half import peaks_of
from edgewright.exporter.integer_convolutions import INT8_FIXED, Convolutions
from edgewright.exporter.media_samples import file_of, media_probes, sampled_media
from edgewright.exporter.rounder import Rounder
from edgewright.exporter.samples import Sample, answered, continued, first_tokens, item_of, samples_of
from edgewright.exporter.sweep import Feeds
from edgewright.exporter.writer import write_graphs
from edgewright.progress import Progress
from edgewright.quantize.choice import AIM, Plan, choose, path
from edgewright.quantize.forms import INT8_ROTATED, budget_of
from edgewright.rows import Row, read_rows
from edgewright.runtime.model import Model
from edgewright.runtime.speech.model import SpeechModel

T = TypeVar("T")
M = TypeVar("M", bound=Model)

SAMPLE_LENGTH = 160
# Tokens of text for each purpose. Smoothing needs little; compensation fits a matrix, and needs much more.
CALIBRATION_TOKENS = {"int8": 896, "int4": 14_000}
RANKING_TOKENS = {"int8": 72, "int4": 192}
CHECK_TOKENS = 1280
_ACTIVATION_VALUES = 1 << 26  # of one layer's outputs, held at a time; logits never are


class Quantization:
    """Leaves in `folder` the graphs of a bundle that keeps its budget, and says so in the blueprint's manifest."""

    def __init__(self, blueprint: Blueprint, folder: Path, scratch: Path, progress: Progress) -> None:
        self._blueprint, self._manifest = blueprint, blueprint.manifest
        self._folder, self._scratch, self._progress = folder, scratch, progress
        self._rounder, self._measure = Rounder(scratch), measure_for(blueprint.manifest)
        self._written: Plan = {}
        self._share = 0.0  # of the budget, that the written plan uses
        self._trials = self._held_out = 0
        self._budget = budget_of(self._manifest.precision)
        self._peaks: dict[str, float] | None = None
        self._convolutions: Convolutions | None = None

    def run(self, user_text: str | os.PathLike[str] | None) -> Plan:
        sites, rounds = self._blueprint.sites, self._manifest.precision != "fp16"
        fastest = {name: site.forms[0] for name, site in sites.items()}
        compensating = any(form.compensated for form in fastest.values())
        learning, checking = self._media(user_text) if self._manifest.media else self._samples(user_text, compensating)
        calibration = Calibration(self._blueprint, self._rounder, self._progress)
        if rounds:
            calibration.run(self._feeds(learning), fastest)
        if self._manifest.device == "cuda":
            self._peaks = peaks_of(self._blueprint, self._feeds(learning), self._progress)
        elif self._manifest.media.get("kind") == "picture":
            self._progress("Calibrating the convolutions", 0, 1)
            self._convolutions = Convolutions(self._blueprint.graphs[0], self._feeds(learning))
            fastest = dict.fromkeys(self._convolutions.parts, INT8_FIXED) | fastest
        reference = Reference(self._blueprint, self._feeds(checking), self._scratch, self._progress)

        plan = fastest | calibration.opening_plan()
        share, opening_bytes = self._trial(plan, reference), self._bytes()
        if share > AIM and rounds:
            few = media_probes(learning) if self._manifest.media else _probes(learning, RANKING_TOKENS[self._budget])
            probes = self._feeds(few)
            parts = self._convolutions.options(probes, self._measure) if self._convolutions else {}
            rungs = path(parts | calibration.options(probes, plan, self._measure))
            plan = choose(rungs, share, lambda plan: self._trial(plan, reference), self._measure.power)
        elif share < AIM / 2 and plan != fastest:  # room to spare
            plan = fastest if self._trial(fastest, reference) <= AIM else plan
        if (self._share if plan == self._written else self._trial(plan, reference)) > 1:
            raise EdgewrightError(
                "even unquantized, the model does not give steady, finite results; check the checkpoint"
            )
        origins = (Path(user_text or "").name if sample.item < self._held_out else "built-in" for sample in checking)
        assert self._manifest.fidelity
        self._manifest.fidelity |= {
            "tokens": sum(len(sample.target) or sample.tokens for sample in checking),
            "text": " and ".join(dict.fromkeys(origins)),
            "growth": round(self._bytes() / opening_bytes, 3),
        }
        return plan

    def _trial(self, plan: Plan, reference: Reference) -> float:
        """Write the graphs of `plan` and measure them. Returns the share of the budget that they use."""
        self._trials += 1
        stage = f"Checking plan {self._trials}"
        self._progress(stage, 0, len(reference))
        self._write(plan)
        compared = []
        for sample in reference.compare(open_graphs(self._folder, self._manifest)):
            compared.append(sample)
            self._progress(stage, len(compared), len(reference))
        figures, precision = self._measure.figures(np.concatenate(compared)), self._budget
        rounded: dict[str, Any] = {name: float(f"{value:.6g}") for name, value in figures.items()}
        self._manifest.fidelity = {"figures": rounded, "budget": self._measure.budgets[precision]}
        self._share = self._measure.share(figures, precision)
        return self._share

    def _write(self, plan: Plan) -> None:
        graphs = [self._convolutions.graph(plan)] if self._convolutions else self._blueprint.graphs
        write_graphs(replace(self._blueprint, graphs=graphs), self._folder, self._rounder.matrices(plan), self._peaks)
        self._written = plan

    def _samples(
        self, user_text: str | os.PathLike[str] | None, compensating: bool
    ) -> tuple[list[Sample], list[Sample]]:
        """The samples to learn from, and others to check on. The built-in text tops up a short file of the user's."""
        blueprint, graphs = self._blueprint, self._manifest.graphs
        widths = (site.weight.shape[0] for site in blueprint.sites.values())
        widest = max((width for width in widths if width != self._manifest.vocabulary), default=1)
        wanted = min(CALIBRATION_TOKENS[self._budget], _ACTIVATION_VALUES // widest)
        learn, check = self._users(user_text, item_of, "text")
        learn, check = learn + built_in("calibration", blueprint), check + built_in("check", blueprint)
        learning = first_tokens(samples_of(learn, blueprint, SAMPLE_LENGTH), wanted)
        # A decoder gives a figure for every token that it reads. The others need more text for as many.
        checking = first_tokens(
            samples_of(check, blueprint, SAMPLE_LENGTH), CHECK_TOKENS * (1 if graphs == ["decoder"] else 3)
        )
        if not learning or not checking:
            raise EdgewrightError("the tokenizer gives ids outside the model's vocabulary; they do not belong together")
        missing = wanted - sum(sample.tokens for sample in learning)
        if len(graphs) == 2:
            model = self._draft(Model)
            learning, checking = answered(learning, model), answered(checking, model)
        elif graphs == ["decoder"] and compensating and missing > 0:
            learning += continued(learning, self._draft(Model), missing, SAMPLE_LENGTH)
        return learning, checking

    def _media(self, listing: str | os.PathLike[str] | None) -> tuple[list[Sample], list[Sample]]:
        """The same for sound or pictures."""
        learn, check = self._users(listing, lambda row: file_of(row, listing or ""), "file")
        model = self._draft(SpeechModel) if self._manifest.vocabulary else None
        return (
            sampled_media("calibration", learn, self._manifest, model),
            sampled_media("check", check, self._manifest, model),
        )

    def _users(
        self, file: str | os.PathLike[str] | None, read: Callable[[Row], T], what: str
    ) -> tuple[list[T], list[T]]:
        """The items in the user's file: those to learn from, and a third to check on."""
        items = [] if file is None else list({repr(item): item for item in map(read, read_rows(file))}.values())
        if file is not None and not items:
            raise EdgewrightError(f"{file} holds no {what} to calibrate on; give one {what} a line")
        items = [items[index] for index in np.random.default_rng(0).permutation(len(items))]  # files come sorted
        self._held_out = len(items) // 3
        return items[self._held_out :], items[: self._held_out]

    def _draft(self, kind: type[M]) -> M:
        """A quick, uncalibrated export: good enough to write sample text."""
        self._progress("Writing sample text", 0, 1)
        self._write(dict.fromkeys(self._blueprint.sites, INT8_ROTATED))
        return kind(Bundle(self._folder, self._manifest, "cpu"))

    def _feeds(self, samples: Sequence[Sample]) -> list[Feeds]:
        return [sample.feeds(self._manifest) for sample in samples]

    def _bytes(self) -> int:
        return sum(file.stat().st_size for file in self._folder.iterdir())


def _probes(samples: Sequence[Sample], tokens: int) -> list[Sample]:
    """The openings of a few samples: ranking runs them once for each matrix."""
    length = 24
    short = (s._replace(target=s.target[:length]) for s in samples if not s.source or len(s.source.ids) <= 2 * length)
    return first_tokens(
        itertools.chain(short, samples), tokens * (1 if samples[0].target and not samples[0].source else 3)
    )
