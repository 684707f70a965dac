"""The sweeps that learn from sample text: how to smooth and round each matrix, and how much each one matters."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgewright.exporter.blueprint import Blueprint
from edgewright.exporter.graph import Product
from edgewright.exporter.rounder import Rounder
from edgewright.exporter.sweep import Feeds, Sweep, as_rows, like, multiply
from edgewright.progress import Progress
from edgewright.quantize.choice import Option, Plan
from edgewright.quantize.compensation import Compensator
from edgewright.quantize.fidelity import Measure
from edgewright.quantize.forms import FLOAT, INT8, INT8_ROTATED, Form
from edgewright.quantize.rounding import Rounded, round_to_nearest

_WORTH_ROTATING = 2.5e-5  # in relative squared error; about a quarter of what 8 bits lose where there are no outliers
_ROWS_COMPARED = 64  # of a matrix, to compare its forms
_TOKENS_COMPARED = 128
_LIKELY_TOKENS = 1024  # of a vocabulary, to compare the layers


def tracked(sweep: Sweep, blueprint: Blueprint, stage: str, progress: Progress) -> Iterator[Product]:
    total = sum(isinstance(step, Product) for step in blueprint.steps)
    for done, step in enumerate(sweep):
        progress(stage, done, total)
        yield step


class Calibration:
    def __init__(self, blueprint: Blueprint, rounder: Rounder, progress: Progress) -> None:
        self._blueprint, self._rounder, self._progress = blueprint, rounder, progress
        self._errors: dict[str, dict[Form, float]] = {}  # at each product's own output
        self._head_inputs = np.empty(0)
        self._uses = Counter(step.weight.name for step in blueprint.steps if isinstance(step, Product))
        self._shared_inputs: dict[str, list[np.ndarray]] = defaultdict(list)

    def run(self, samples: Sequence[Feeds], plan: Plan) -> None:
        """Smooth every matrix, and round those whose form in `plan` is compensated."""
        compensating, count = any(form.compensated for form in plan.values()), len(samples)
        # To compensate, each sample goes through twice: through the float model, and through the rounded one.
        sweep = Sweep(self._blueprint.steps, [*samples] * (1 + compensating))
        for step in tracked(
            sweep, self._blueprint, "Rounding to 4 bits" if compensating else "Calibrating", self._progress
        ):
            inputs, form = sweep.inputs(step), plan[step.weight.name]
            exact = as_rows(inputs[:count])
            if not form.weights_only:
                self._rounder.calibrate(step.weight, self._in_all_uses(step, exact))
            rounded = None
            if form.compensated:
                actual = as_rows(inputs[count:])
                method = Compensator(exact, actual, form, self._rounder.smoothing(step.weight))
                rounded = self._rounder.rounded(step.weight, form, method)
                if step is not self._blueprint.steps[-1]:
                    changed = like(inputs[count:], rounded.multiply(actual), step)
                    sweep.put(itertools.chain(multiply(step, inputs[:count]), changed))
            self._head_inputs = exact[:: -(-len(exact) // _TOKENS_COMPARED)].copy()
            self._errors[step.weight.name] = self._compare_forms(step, self._head_inputs, rounded)

    def opening_plan(self) -> Plan:
        """The fastest forms, but rotated wherever outliers make that much better. It often spares a search."""
        plan = {name: site.forms[0] for name, site in self._blueprint.sites.items()}
        for name, errors in self._errors.items():
            if plan[name] is INT8 and errors[INT8] - errors[INT8_ROTATED] > _WORTH_ROTATING:
                plan[name] = INT8_ROTATED
        return plan

    def options(self, samples: Sequence[Feeds], plan: Plan, measure: Measure) -> dict[str, list[Option]]:
        """Each matrix's forms from that in `plan` on, with the error that each would cause at the model's output."""
        losses = self._losses_alone(samples, plan, measure)
        options = {}
        for name, site in self._blueprint.sites.items():
            if site.multiplied:
                errors = self._errors[name]
                gain = losses[name] / max(errors[plan[name]], 1e-30)
            else:  # a table's error is never the large one: give it a middling share
                errors, gain = (
                    {form: float(form is not FLOAT) for form in site.forms},
                    float(np.median([*losses.values()])),
                )
            forms = site.forms[site.forms.index(plan[name]) :]
            options[name] = [Option(form, form.cost_of(*site.weight.shape), gain * errors[form]) for form in forms]
        return options

    def _in_all_uses(self, step: Product, inputs: np.ndarray) -> np.ndarray:
        """A matrix that several layers share is smoothed for all of them, on a part of each one's inputs."""
        if (uses := self._uses[step.weight.name]) == 1:
            return inputs
        parts = self._shared_inputs[step.weight.name]
        parts.append(inputs[len(parts) :: uses].copy())
        return np.concatenate(parts)

    def _compare_forms(self, step: Product, inputs: np.ndarray, compensated: Rounded | None) -> dict[Form, float]:
        """The relative squared error of each form, on a few rows of the matrix."""
        span = next(step.weight.spans())
        picked = slice(0, span.stop, -(-span.stop // _ROWS_COMPARED))
        rows, factors = step.weight.read(span)[picked], self._rounder.smoothing(step.weight)
        exact = inputs @ rows.T
        power = np.square(exact).sum(axis=1)
        power += np.median(power) + 1e-30
        errors = {FLOAT: 0.0}
        for form in self._blueprint.sites[step.weight.name].forms[:-1]:
            if compensated and form is compensated.form:
                rounded = replace(compensated, codes=compensated.codes[picked], scales=compensated.scales[picked])
            else:
                rounded = round_to_nearest(rows, form, factors)
            errors[form] = float((np.square(rounded.multiply(inputs) - exact).sum(axis=1) / power).mean())
        return errors

    def _losses_alone(self, samples: Sequence[Feeds], plan: Plan, measure: Measure) -> dict[str, float]:
        """The loss when one matrix alone is rounded. Each gets its own copy of the samples, from where it stands."""
        steps, count = list(self._blueprint.steps), len(samples)
        head, likely = steps[-1], None
        if isinstance(head, Product) and head.weight.shape[0] > _LIKELY_TOKENS:
            (logits,) = multiply(head, [self._head_inputs])
            likely = np.sort(np.argsort((logits - logits.max(axis=1, keepdims=True)).max(axis=0))[-_LIKELY_TOKENS:])
            steps[-1] = replace(head, weight=head.weight.only(likely), bias=head.bias and head.bias.only(likely))
        sweep, names = Sweep(steps, samples), []
        for step in tracked(sweep, self._blueprint, "Ranking layers", self._progress):
            names.append(step.weight.name)
            rounded = self._rounder.rounded(self._blueprint.sites[names[-1]].weight, plan[names[-1]])
            if step is steps[-1] and likely is not None:
                rounded = replace(rounded, codes=rounded.codes[likely], scales=rounded.scales[likely])
            inputs = sweep.inputs(step)
            changed = like(inputs[:count], rounded.multiply(as_rows(inputs[:count])), step)
            sweep.fork(count)
            sweep.put(itertools.chain(multiply(step, inputs), changed))
        results = sweep.results()
        exact = as_rows([*itertools.islice(results, count)])
        losses = dict.fromkeys(names, 0.0)
        for name in names:  # several layers may share a matrix
            losses[name] += measure.squared_error(exact, as_rows([*itertools.islice(results, count)]))
        return losses
