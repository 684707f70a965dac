"""A float graph in half precision, but for the steps whose values are too large for that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.exporter.blueprint import Blueprint
from edgewright.exporter.calibration import tracked
from edgewright.exporter.graph import FLOAT16, FLOAT32, Graph, Op, Operand, Step, Value
from edgewright.exporter.sweep import Feeds, Sweep
from edgewright.exporter.weights import Weight
from edgewright.progress import Progress

Peaks = Mapping[str, float]  # the largest magnitude of each float value

LARGEST = 65504
SAFE = LARGEST / 16  # on the samples; the rest is a margin for other inputs
_ON_DEVICE = ("past", "present", "cross", "cos", "sin")  # what the cache holds, always in half precision
_SUMS = ("CumSum", "ReduceSum")  # they grow with an input's length, and the samples are short


def peaks_of(blueprint: Blueprint, samples: Sequence[Feeds], progress: Progress) -> dict[str, float]:
    peaks: dict[str, float] = {}

    def watch(name: str, value: np.ndarray) -> None:
        if value.dtype == np.float32:
            peaks[name] = max(peaks.get(name, 0.0), float(value.max(initial=0)), -float(value.min(initial=0)))

    sweep = Sweep(blueprint.steps, samples, watch)
    for _ in tracked(sweep, blueprint, "Measuring ranges", progress):
        pass
    for result in sweep.results():
        watch(blueprint.steps[-1].outputs[0].name, result)
    sums = (step for step in blueprint.steps if isinstance(step, Op) and step.kind in _SUMS)
    return peaks | {name: math.inf for step in sums if (name := step.outputs[0].name) in peaks}


def narrowed(graph: Graph, peaks: Peaks) -> Graph:
    """The same function, with a cast wherever a step reads a value of the other width."""
    result = Graph(graph.name, f"h{graph.name[0]}")
    forms: dict[str, dict[bool, Value]] = {}  # each value, by whether it is half; the first is as it was computed
    for name, (_, dtype) in graph.inputs.items():
        forms[name] = {_on_device(name): result.input(name, np.float16 if _on_device(name) else dtype)}
    learned = {name for name in graph.inputs if name in peaks}  # not made from positions alone, as angles are

    def read(item: Operand | None, half: bool, scope: str) -> Operand | None:
        if not isinstance(item, Value):
            return item
        known = forms[item.name]
        first = next(iter(known.values()))
        if item.name in peaks and half not in known:
            known[half] = first.op("Cast", to=FLOAT16 if half else FLOAT32)
            result.steps[-1].scope = scope
        return known.get(half, first)

    for step in graph.steps:
        names = [value.name for value in step.inputs if isinstance(value, Value)]
        if isinstance(step, Op) and step.kind == "Shape":
            half = next(iter(forms[names[0]]))
        elif not isinstance(step, Op) or learned.intersection(names) or any(isinstance(i, Weight) for i in step.inputs):
            learned.update(value.name for value in step.outputs if value.name in peaks)
            half = _fits(step, [*names, *(value.name for value in step.outputs)], peaks)
        else:
            half = False
        inputs = [read(item, half, step.scope) for item in step.inputs]
        forms |= {value.name: {half: Value(result, value.name)} for value in step.outputs}
        result.steps.append(
            replace(step, inputs=inputs, outputs=[forms[v.name][half] for v in step.outputs], half=half)
        )

    for value in graph.outputs:
        half = _on_device(value.name)
        next(iter(forms[value.name].values())).name += ".computed"
        output = read(value, half, f"{graph.name}/head")
        assert isinstance(output, Value)
        result.output(value.name, output, np.float16 if half else np.float32)
    return result


def _on_device(name: str) -> bool:
    return name.partition(".")[0] in _ON_DEVICE


def _fits(step: Step, names: list[str], peaks: Peaks) -> bool:
    peak = max(peaks.get(name, 0.0) for name in names)
    if not any(map(_on_device, names)):
        return peak < SAFE
    if peak > LARGEST / 2:
        raise EdgewrightError(
            f"attention in {step.scope} holds values up to {peak:.3g}, too large for a GPU's cache; export for the CPU"
        )
    return True
