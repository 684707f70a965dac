"""Convolutions over pictures in 8 bits from end to end, with scales that calibration fixes.

A scale for each token, as products have, takes several passes over floats, and on a large feature map those cost more
than the arithmetic. Here a map stays in bytes, channels last, from one convolution to the next. Each channel has a
step of its own, which the weights on both sides absorb. No scale depends on the input.
"""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgewright.exporter.graph import Graph, Op, Step, Value, ints
from edgewright.exporter.lowering import lower
from edgewright.exporter.onnx_file import serialize
from edgewright.exporter.sweep import Feeds, as_rows
from edgewright.exporter.weights import Weight
from edgewright.quantize.choice import Option, Plan
from edgewright.quantize.fidelity import Measure
from edgewright.quantize.forms import FLOAT, INT8, Form
from edgewright.quantize.rounding import round_to_nearest
from edgewright.runtime.session import Session
from edgewright.runtime.threads import thread_count

INT8_FIXED = Form("int8-fixed", "integer", 1.0, 0.0)

_OWN = 0.25  # how far a channel's step follows its own peak and not the map's: other pictures excite other channels
_HEADROOM = 1.1  # over the peaks of the samples
_ONE = np.float32(1)


@dataclass
class Range:
    """What calibration saw of a feature map. The arrays are by channel."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    positions: float  # in the result of its scope


@dataclass
class Coding:
    """A map is (bytes - zero) * scale * profile. The two sides of a sum, and its result, share a profile."""

    profile: np.ndarray
    scale: np.float32
    zero: np.uint8

    @property
    def steps(self) -> np.ndarray:
        return self.profile * self.scale


class Convolutions:
    """The convolutional part of a graph. Each of its `parts`, named by its scope, can be made integer."""

    def __init__(self, graph: Graph, samples: Sequence[Feeds]) -> None:
        self._graph = graph
        # The first stays float: it is little of the work, and its faint edge filters suffer most from rounding.
        scopes = [step.scope for step in graph.steps if isinstance(step, Op) and step.kind == "Conv"][1:]
        self._ops = [step for step in graph.steps if isinstance(step, Op) and step.scope in scopes]
        self._ranges = self._measure(samples)
        self._codings = self._choose_codings()
        # The multiplications of each part, for each position of the last map.
        self.parts: dict[str, float] = defaultdict(float)
        for op in self._ops:
            if isinstance(kernel := op.inputs[-2:][0], Weight):
                spread = self._ranges[op.outputs[0]].positions / self._ranges[self._ops[-1].outputs[0]].positions
                self.parts[_part(op)] += float(np.prod(kernel.shape)) * spread

    def options(self, samples: Sequence[Feeds], measure: Measure) -> dict[str, list[Option]]:
        """Each part's two forms, with the error that it alone would cause at the model's output."""

        def output(plan: Plan) -> np.ndarray:
            session = _session(lower(self.graph(plan), lambda weight: None, set()), samples[0], self._graph.outputs)
            return as_rows([session.run(feeds)[0] for feeds in samples])

        exact = output({})
        return {
            part: [
                Option(INT8_FIXED, work * INT8_FIXED.cost, measure.squared_error(exact, output({part: INT8_FIXED}))),
                Option(FLOAT, work * FLOAT.cost, 0),
            ]
            for part, work in self.parts.items()
        }

    def graph(self, plan: Plan) -> Graph:
        """The whole graph, with each part in the form that `plan` gives it."""
        made = Graph("encoder", prefix="q")
        coded: dict[Value, Value] = {}
        absent: set[Value] = set()  # as floats

        def as_bytes(x: Value) -> Value:
            if x not in coded:
                coding = self._codings[x]  # with a scale for each channel, QuantizeLinear is ten times slower
                even = made.op("Mul", x, 1 / coding.profile[:, None, None])
                coded[x] = even.op("QuantizeLinear", coding.scale, coding.zero).op("Transpose", perm=[0, 2, 3, 1])
            return coded[x]

        for step in self._graph.steps:
            first, maps = len(made.steps), _maps(step)
            if isinstance(step, Op) and step in self._ops and plan.get(_part(step)) is INT8_FIXED:
                coded[step.outputs[0]] = self._integer(step, *map(as_bytes, maps))
                absent.add(step.outputs[0])
            else:
                for x in filter(absent.__contains__, maps):
                    coding = self._codings[x]
                    floats = coded[x].op("DequantizeLinear", coding.scale, coding.zero) * coding.profile
                    floats.op("Transpose", perm=[0, 3, 1, 2]).name = x.name
                    absent.remove(x)
                made.steps.append(step)
            for added in made.steps[first:]:
                added.scope = step.scope
        whole = copy.copy(self._graph)
        whole.steps = made.steps
        return whole

    def _integer(self, op: Op, x: Value, other: Value | None = None) -> Value:
        sources, target = [self._codings[value] for value in _maps(op)], self._codings[op.outputs[0]]
        if op.kind == "Relu":
            return x  # whatever gave it has clipped at zero
        if op.kind == "Add":
            sides = (sources[0].scale, sources[0].zero, other, sources[1].scale, sources[1].zero)
            return x.op("com.microsoft.QLinearAdd", *sides, target.scale, target.zero)
        source, kernel, bias = op.inputs
        assert isinstance(source, Value) and isinstance(kernel, Weight) and isinstance(bias, Weight)
        outputs, inputs, size, _ = kernel.shape
        rows = kernel.load().transpose(0, 2, 3, 1).reshape(outputs, -1)  # in the order in which they are multiplied
        steps = np.tile(sources[0].steps, size * size)
        rounded = round_to_nearest(rows, INT8, 1 / steps)
        scales = rounded.scales.ravel()
        # A filter too faint to show in its output would overflow the bias.
        scales = np.maximum(scales, (np.abs(bias.load()) + target.steps) * np.float32(2**-29))
        codes = np.rint(rounded.codes[:, 0] * (rounded.scales[:, 0] / scales[:, None]))
        # The bias makes up for what rounding loses on average.
        lost = np.einsum("oi,i->o", rows - codes * scales[:, None] / steps, np.tile(self._ranges[source].mean, size**2))
        return x.op(
            "com.microsoft.QLinearConv",
            *(_ONE, sources[0].zero),
            codes.astype(np.int8).reshape(outputs, size, size, inputs).transpose(0, 3, 1, 2),
            *(scales / target.steps, np.zeros(outputs, np.int8), _ONE, target.zero),
            np.rint((bias.load() + lost) / scales).astype(np.int32),
            **op.attributes,
            channels_last=1,
        )

    def _measure(self, samples: Sequence[Feeds]) -> dict[Value, Range]:
        """A scope at a time, each of which reads only the last one's result. All the maps at once would be huge."""
        steps = self._graph.steps[: self._graph.steps.index(self._ops[-1]) + 1]
        ranges = {}
        for _, group in itertools.groupby((op for op in steps if isinstance(op, Op)), lambda op: op.scope):
            ops, taps = list(group), Graph("taps")
            maps = [op.outputs[0] for op in ops if op in self._ops or op.outputs[0] in _maps(self._ops[0])]
            kinds = ("ReduceMin", "ReduceMax", "ReduceMean")
            figures = [taps.op(kind, x, ints(0, 2, 3), keepdims=0) for x in maps for kind in kinds]
            result, tapped = ops[-1].outputs[0], [*ops, *(op for op in taps.steps if isinstance(op, Op))]
            session = _session(tapped, samples[0], [result, *figures])
            results, *seen = zip(*map(session.run, samples), strict=True)
            samples, positions = [{result.name: x} for x in results], float(np.mean([x[0, 0].size for x in results]))
            for x, low, high, mean in zip(maps, seen[::3], seen[1::3], seen[2::3], strict=True):
                ranges[x] = Range(np.min(low, axis=0), np.max(high, axis=0), np.mean(mean, axis=0), positions)
        return ranges

    def _choose_codings(self) -> dict[Value, Coding]:
        ranges = dict(self._ranges)
        families = {x: [x] for x in ranges}  # the maps that share a profile
        for op in self._ops:
            if op.kind != "Conv":
                joined = [x for member in (*_maps(op), *op.outputs) for x in families[member]]
                families |= dict.fromkeys(joined, joined)
        for op in reversed(self._ops):
            if op.kind == "Relu":  # it moves no byte, so its input is coded as its output is
                ranges[_maps(op)[0]] = ranges[op.outputs[0]]
        codings = {}
        for x, seen in ranges.items():
            peaks = np.max([np.maximum(ranges[member].high, 0) for member in families[x]], axis=0)
            profile = (np.maximum(peaks, np.median(peaks)) + 1e-3 * peaks.max() + 1e-20) ** _OWN
            low, high = min((seen.low / profile).min(), 0), max((seen.high / profile).max(), 1e-20)
            scale = (high - low) / 255 * _HEADROOM
            codings[x] = Coding(
                profile.astype(np.float32), np.float32(scale), np.uint8(round(255 * low / (low - high)))
            )
        return codings


def _session(ops: Iterable[Op], feeds: Feeds, outputs: Sequence[Value]) -> Session:
    model = serialize(ops, {name: x.dtype for name, x in feeds.items()}, dict.fromkeys(x.name for x in outputs))
    return Session(model, thread_count(), spin=False, pooled=False)


def _maps(step: Step) -> list[Value]:
    return [x for x in step.inputs if isinstance(x, Value)]


def _part(op: Op) -> str:
    return "/".join(op.scope.split("/")[1:3])
