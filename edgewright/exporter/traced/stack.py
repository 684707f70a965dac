"""Replays a trace on our tokens, so that its graph has the inputs and outputs of a native family's."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from edgewright.exporter.graph import INT64, Lookup, Op, Product, Step, Value
from edgewright.exporter.layers import Function, Linear
from edgewright.exporter.sequences import CachedTokens, Heads, Tokens
from edgewright.exporter.sweep import as_rows
from edgewright.exporter.traced.attention import Site, attention_sites
from edgewright.exporter.traced.cache import PaddedCache
from edgewright.exporter.traced.reader import Reader, cannot_trace, weight_of

_BY_TOKEN = {"Add", "Div", "Gelu", "LayerNormalization", "Mul", "Relu", "Tanh", "com.microsoft.FastGelu"}


class TracedStack:
    """A whole model, head and all."""

    def __init__(self, reader: Reader, max_tokens: int, windowed: bool) -> None:
        """`windowed` says that masks which are plain on the few traced tokens are not so on many."""
        self._reader, self.max_tokens, self._result = reader, max_tokens, reader.outputs[0]
        self._pasts = [value for name, (value, _) in reader.graph.inputs.items() if name.startswith("past.")]
        self._new = self._new_tokens()
        self._sites = {} if windowed else attention_sites(reader)

    def __call__(self, tokens: Tokens) -> Value:
        graph, sites = tokens.graph, self._sites
        steps, needed = self._live([self._result], sites)
        fits = all(site.heads.size % tokens.head_multiple(site.heads) == 0 for site in sites.values())
        cache = None  # unless the trace's own attention must stay, and so reads the cache itself
        if isinstance(tokens, CachedTokens) and (needed & {*self._pasts} or not fits):
            sites, (steps, needed) = {}, self._live([*self._new, self._result], {})
            _, count, _, size = self._reader.sample(self._pasts[0]).shape
            cache = PaddedCache(tokens, len(self._pasts) // 2, Heads.of(count, size))

        sources = self._reader.graph.inputs.items()
        ours = {value: _input(name, tokens, cache) for name, (value, _) in sources if value in needed}
        cut, siblings = self._head_input(steps), _siblings(steps)
        for step in steps:
            with graph.scope(step.scope):
                made = [] if step.outputs[0] in ours else self._replay(step, tokens, ours, sites, siblings)
                for theirs, value in made:
                    ours[theirs] = tokens.keep(value) if theirs is cut else value
                    for index, new in enumerate(self._new):
                        if cache and new is theirs:
                            cache.write(index, value)
        return ours[self._result]

    def _replay(
        self,
        step: Step,
        tokens: Tokens,
        ours: Mapping[Value, Value],
        sites: Mapping[Value, Site],
        siblings: Mapping[Any, list[Product]],
    ) -> Iterable[tuple[Value, Value]]:
        """Add a step to our graph. Returns values of the trace, each with ours."""
        graph = tokens.graph
        if site := sites.get(step.outputs[0]):
            joined = tokens.attend([ours[part] for part in site.qkv], site.heads)
            return [(step.outputs[0], joined.reshape(0, 0, -1, site.heads.size).op("Transpose", perm=[0, 2, 1, 3]))]
        inputs: list[Any] = [ours[item] if isinstance(item, Value) else item for item in step.inputs]
        if isinstance(step, Lookup):
            return [(step.outputs[0], graph.lookup(step.weight, inputs[0]))]
        if isinstance(step, Product):
            (source,) = step.inputs
            assert isinstance(source, Value)
            group = siblings[source, bool(step.bias)]
            linear = Linear.fused(*(Linear(part.weight, part.bias) for part in group))
            scores_words = self._pasts and step.outputs[0] is self._result
            joined = (_centred(linear, self._reader.sample(source)) if scores_words else linear)(ours[source])
            parts = joined.split(*(part.weight.shape[0] for part in group)) if len(group) > 1 else [joined]
            return zip((part.outputs[0] for part in group), parts, strict=True)
        assert isinstance(step, Op)
        if step.kind == "LayerNormalization":  # as weights, into which a product's smoothing can be folded
            inputs = [weight_of(step.scope, item) if isinstance(item, np.ndarray) else item for item in inputs]
        return zip(step.outputs, graph.ops(step.kind, len(step.outputs), *inputs, **step.attributes), strict=True)

    def _new_tokens(self) -> list[Value]:
        """What the model joins to each tensor of its cache."""
        joins = [self._reader.made_by(present, "Concat") for present in self._reader.outputs[1:]]
        shapes = {self._reader.sample(past).shape for past in self._pasts}
        if len(shapes) > 1 or not all(
            join and len(join.inputs) == 2 and join.inputs[0] is past and join.attributes["axis"] in (2, -2)
            for join, past in zip(joins, self._pasts, strict=True)
        ):
            raise cannot_trace("its cache is not keys and values of one shape that grow a token at a time")
        return [join.inputs[1] for join in joins]

    def _live(self, outputs: Sequence[Value], sites: Mapping[Value, Site]) -> tuple[list[Step], set[Value]]:
        """The steps that `outputs` need, each after those that it needs, and all the values that they read."""
        makers = {value: step for step in self._reader.graph.steps for value in step.outputs}
        steps: dict[Step, None] = {}
        needed, waiting = set[Value](), list(reversed(outputs))
        while waiting:
            value = waiting[-1]
            inputs = sites[value].qkv if value in sites else makers[value].inputs if value in makers else []
            if missing := [item for item in inputs if isinstance(item, Value) and item not in needed]:
                waiting += reversed(missing)
                continue
            needed.add(waiting.pop())
            if value in makers:
                steps[makers[value]] = None
        return list(steps), needed

    def _head_input(self, steps: Sequence[Step]) -> Value:
        """The earliest value after which tokens no longer meet. Those that nobody reads can stop there."""
        value = self._result
        for step in reversed(steps):
            sources = [item for item in step.inputs if isinstance(item, Value)]
            by_token = isinstance(step, Product) or (isinstance(step, Op) and step.kind in _BY_TOKEN)
            if step.outputs[0] is not value or len(sources) != 1 or not by_token:
                break
            value = sources[0]
        return value


def _input(name: str, tokens: Tokens, cache: PaddedCache | None) -> Value:
    """One of transformers' inputs, from ours."""
    if name == "attention_mask":
        return cache.mask if cache else tokens.graph.op("Expand", np.int64(1), tokens.ids.op("Shape"))
    if cache and name.startswith("past."):
        return cache.read(int(name.removeprefix("past.")))
    given = tokens.ids if name == "input_ids" else tokens.positions if name == "position_ids" else None
    return (given or tokens.graph.input(name, np.int32)).op("Cast", to=INT64)


def _siblings(steps: Sequence[Step]) -> dict[Any, list[Product]]:
    """The products that read one value, such as queries, keys and values. They are faster as one."""
    groups = defaultdict(list)
    for step in steps:
        if isinstance(step, Product):
            groups[step.inputs[0], bool(step.bias)].append(step)
    return groups


def _centred(head: Linear, sample: np.ndarray) -> Function:
    """The same function. Where tokens share most of their vector, that part joins the bias, and is never rounded."""
    rows = as_rows([sample])
    centre = np.median(rows, axis=0)
    if np.square(rows - centre).sum() > 0.25 * np.square(rows).sum():
        return head
    bias = head.weight.load() @ centre + (head.bias.load() if head.bias else 0)
    return lambda x: Linear(head.weight, weight_of("bias", bias))(x - centre)
