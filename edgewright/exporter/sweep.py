"""Runs the float model on many samples, one matrix at a time, so that it never has to fit in memory.

Products are computed here, where calibration can watch or replace them. The operators between two products run as
a small graph of their own.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from edgewright.exporter.graph import Lookup, Op, Product, Step, Value
from edgewright.exporter.onnx_file import serialize
from edgewright.runtime.session import Session

Feeds = dict[str, np.ndarray]
Watch = Callable[[str, np.ndarray], None]

_OUTPUT_VALUES = 1 << 25  # computed at a time; all the logits of a large vocabulary would not fit


class Sweep:
    """Iterate over it to meet each product. Read its `inputs`, and `put` its outputs or leave them to be computed."""

    def __init__(self, steps: Sequence[Step], samples: Iterable[Feeds], watch: Watch | None = None) -> None:
        """`watch` is shown every value of every sample."""
        self._steps, self._watch = steps, watch
        self._last_use = {v.name: at for at, step in enumerate(steps) for v in step.inputs if isinstance(v, Value)}
        self._result = steps[-1].outputs[0].name
        self._last_use[self._result] = len(steps)
        self._streams = [dict(feeds) for feeds in samples]
        self._outputs: Iterable[np.ndarray] | None = None

    def __iter__(self) -> Iterator[Product]:
        done = 0
        for _, group in itertools.groupby(self._steps, lambda step: isinstance(step, Op) or step):
            steps = list(group)
            step, done = steps[0], done + len(steps)
            if isinstance(step, Product):
                self._outputs = None
                yield step
                self._outputs = multiply(step, self.inputs(step)) if self._outputs is None else self._outputs
                if done == len(self._steps):
                    return  # the last outputs are computed only as `results` reads them
                self._store(step, self._outputs)
            elif isinstance(step, Lookup):
                self._store(step, _look_up(step, self.inputs(step)))
            else:
                self._run([op for op in steps if isinstance(op, Op)], done)
            self._outputs = None
            self._show(
                [value.name for step in steps for value in (*step.inputs, *step.outputs) if isinstance(value, Value)]
            )
            live = [name for name in self._streams[0] if self._last_use.get(name, -1) >= done]
            self._streams = [{name: stream[name] for name in live} for stream in self._streams]

    def inputs(self, step: Step) -> list[np.ndarray]:
        (source,) = step.inputs
        assert isinstance(source, Value)
        return [stream[source.name] for stream in self._streams]

    def put(self, outputs: Iterable[np.ndarray]) -> None:
        self._outputs = outputs

    def fork(self, count: int) -> None:
        """Add copies of the first `count` samples, as they stand now."""
        self._streams += [dict(stream) for stream in self._streams[:count]]

    def results(self) -> Iterator[np.ndarray]:
        """After the iteration, the model's output for each sample: (items, width)."""
        outputs = (stream[self._result] for stream in self._streams) if self._outputs is None else self._outputs
        return (as_rows([output]) for output in outputs)

    def _show(self, names: list[str]) -> None:
        if self._watch:
            for name, stream in itertools.product(dict.fromkeys(names), self._streams):
                self._watch(name, stream[name])

    def _store(self, step: Step, outputs: Iterable[np.ndarray]) -> None:
        for stream, output in zip(self._streams, outputs, strict=True):
            stream[step.outputs[0].name] = output

    def _run(self, ops: list[Op], done: int) -> None:
        first = self._streams[0]
        inputs = {
            v.name: first[v.name].dtype for op in ops for v in op.inputs if isinstance(v, Value) and v.name in first
        }
        outputs = [v.name for op in ops for v in op.outputs if self._watch or self._last_use.get(v.name, -1) >= done]
        session = Session(serialize(ops, inputs, dict.fromkeys(outputs)), threads=1, pooled=False)
        for stream in self._streams:
            stream.update(zip(outputs, session.run(stream), strict=True))


def as_rows(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The vectors along the last axis of all `arrays`, as one matrix."""
    rows = [array.reshape(-1, array.shape[-1]) for array in arrays]
    return rows[0] if len(rows) == 1 else np.concatenate(rows)


def like(inputs: Sequence[np.ndarray], rows: np.ndarray, step: Product) -> list[np.ndarray]:
    """The outputs of `step`, given `rows`: the product of as_rows(inputs), without the bias."""
    if step.bias:
        rows += step.bias.load()
    parts = np.split(rows, np.cumsum([x.size // x.shape[-1] for x in inputs])[:-1])
    return [part.reshape(*x.shape[:-1], -1) for part, x in zip(parts, inputs, strict=True)]


def multiply(step: Product, inputs: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """The float product of each of `inputs`."""
    outputs, width = step.weight.shape
    ends = np.cumsum([x.size // width * outputs for x in inputs]) // _OUTPUT_VALUES
    for _, pairs in itertools.groupby(zip(ends, inputs, strict=True), lambda pair: pair[0]):
        group = [x for _, x in pairs]
        rows = as_rows(group)
        product = np.empty((len(rows), outputs), np.float32)
        for span in step.weight.spans():
            np.matmul(rows, step.weight.read(span).T, out=product[:, span])
        yield from like(group, product, step)


def _look_up(step: Lookup, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    wanted = np.unique(np.concatenate([ids.ravel() for ids in inputs]))
    rows = step.weight.take(wanted)
    return [rows[np.searchsorted(wanted, ids)] for ids in inputs]
