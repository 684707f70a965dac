"""Reads ONNX Runtime's traces: which stage each operator ran in, and what a person would call it."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from edgewright.runtime.profiler.report import Operator
from edgewright.runtime.profiler.timeline import named
from edgewright.runtime.profiler.worker import Request
from edgewright.runtime.spans import Span

MODEL_STAGES = ("encode", "prefill", "decode")

# The first pattern that matches an operator's type names it.
_KINDS = {
    "Attention|Softmax": "attention",
    "MatMul|Gemm": "matrix products",
    "Conv": "convolutions",
    "Pool": "pooling",
    "Norm": "normalization",
    "Gelu|Relu|Tanh|Sigmoid|Erf": "activations",
    "Rotary": "rotary positions",
    "Quantize|Abs|ReduceMax": "quantizing inputs",
    "Gather": "table lookups",
    "Reshape|Transpose|Split|Concat|Slice|[sS]queeze|Shape|Expand|Cast|Range|Pad|Memcpy|Reorder": "moving data",
    "": "sums and scaling",
}
# The first pattern that matches a node's name gives its part. Traced graphs have the names of transformers' modules.
_PARTS = {
    "/backbone/": "backbone",
    "PlacedAttention": "attention",  # of either kind
    "CrossAttention|cross-attention|encoder_attn|EncDec": "cross-attention",
    "(?i:attention|attn)": "self-attention",
    r"(?i:mlp|ffn)|/fc\d|intermediate|/output/|activation_fn": "feed-forward",
    "head|classifier|pooler|predictions|embed_out": "head",
    "(?i:embed)|/pixels/|/w[tp]e/": "embedding",
    "": "other",
}


class Node(NamedTuple):
    """One run of one operator, on the clock of the request's spans."""

    name: str
    type: str
    stage: str
    start: float
    end: float
    thread: int


class Run(NamedTuple):
    """One run of a graph."""

    start: float
    end: float
    thread: int
    nodes: list[tuple[str, str, float, float]]  # name, type, start, end


def read_nodes(requests: Sequence[Request], traces: Mapping[Path, float]) -> list[Node]:
    """The operators of all but the first of `requests`, which warms up. A trace comes with its origin."""
    spans = named(requests, *MODEL_STAGES)
    if not (runs := [run for trace, origin in traces.items() for run in _runs(trace, origin)]):
        return []
    # Outside Linux the origins can be on another clock. Whichever it is, the runs lie within the spans.
    least = min(span.start for span in spans) - min(run.start for run in runs)
    shift = min(max(0.0, least), max(span.end for span in spans) - max(run.end for run in runs))
    nodes = []
    for run in runs:
        span = _span_around(run.start + shift, run.end + shift, spans)
        if span.start >= requests[0].end:
            nodes += [Node(name, kind, span.name, a + shift, b + shift, run.thread) for name, kind, a, b in run.nodes]
    return nodes


def _runs(trace: Path, origin: float) -> Iterator[Run]:
    waiting = defaultdict(list)
    with trace.open(encoding="utf-8") as lines:  # an event a line; the whole would take ten times its size to parse
        for event in (json.loads(line.rstrip(",\n")) for line in lines if line.startswith("{")):
            start, end = origin + event["ts"] / 1e6, origin + (event["ts"] + event["dur"]) / 1e6
            if (name := event["name"].removesuffix("_kernel_time")) != event["name"]:
                waiting[event["tid"]].append((name, event["args"]["op_name"], start, end))
            elif name == "model_run":
                yield Run(start, end, event["tid"], waiting.pop(event["tid"], []))


def _span_around(start: float, end: float, spans: Sequence[Span]) -> Span:
    """Where threads overlap, several may be; it is the one that fits most closely."""
    middle = (start + end) / 2
    return min(spans, key=lambda s: (not s.start <= middle <= s.end, abs(s.start - start) + abs(s.end - end)))


def summed(nodes: Sequence[Node], stages: Mapping[str, float]) -> list[Operator]:
    """The profiler slows a run, so its times only share out the `stages` that were measured without it.

    An operator counts at the median of its runs, less the quickest run of any, which is the cost of being timed.
    """
    runs = defaultdict(list)
    for node in nodes:
        runs[node._replace(start=0, end=0, thread=0)].append(node.end - node.start)
    floor = min(map(min, runs.values()), default=0)
    seconds, in_stage = defaultdict[tuple[str, str, str, str], float](float), defaultdict[str, float](float)
    types = defaultdict(set)
    for node, times in runs.items():
        key, spent = (node.stage, *described(node)), (statistics.median(times) - floor) * len(times)
        seconds[key] += spent
        in_stage[node.stage] += spent
        types[key].add(node.type)
    return [
        Operator(*key, sorted(types[key]), stages.get(key[0], 0) * value / in_stage[key[0]])
        for key, value in seconds.items()
        if value
    ]


def described(node: Node) -> tuple[str, str, str]:
    """Its layer, the part of the layer, and the kind of work."""
    kind, part = (
        next(name for pattern, name in table.items() if re.search(pattern, text))
        for table, text in ((_KINDS, node.type), (_PARTS, node.name))
    )
    # The steps that lead up to a quantized product are numbered after it, as in d12_3.
    if node.type in ("Mul", "Div", "MatMul") and re.search(r"/[a-z]\d+_\d+$", node.name) and part != "embedding":
        kind = "quantizing inputs"
    if part == "backbone":
        return "backbone " + "".join(re.findall(r"stem|stage \d+", node.name)[:1]), part, kind
    stack = "decoder" if node.stage != "encode" or "/decoder/" in node.name else "encoder"
    number = re.search(r"layer (\d+)/|\.(\d+)/", node.name)
    return f"{stack} layer {number[1] or number[2]}" if number else f"{stack} {part}", part, kind
