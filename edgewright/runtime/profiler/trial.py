"""One bundle at one setting: its worker's measurements, and the figures that follow from them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from edgewright.bundle import Bundle
from edgewright.rows import Row
from edgewright.runtime.profiler import operators, timeline
from edgewright.runtime.profiler.bandwidth import weight_bytes
from edgewright.runtime.profiler.load import Load
from edgewright.runtime.profiler.plan import Plan
from edgewright.runtime.profiler.report import Case, Decoding, Latency
from edgewright.runtime.profiler.worker import Bench, Opener, Request, Worker

PROFILED_TOKENS = 9  # of a reply under the operator profiler, which keeps a kilobyte for each operator that runs
_MOST_REPEATS = 5


class Setting(NamedTuple):
    threads: int
    batch: int
    length: int | None


class Trial:
    def __init__(self, name: str, bundle: Bundle, setting: Setting, load: Load, worker: Worker) -> None:
        self._name, self._bundle, self._setting, self._load, self._worker = name, bundle, setting, load, worker
        self.requests: list[Request] = []
        self.profiled: list[Request] = []
        self.nodes: list[operators.Node] = []
        self._sent: list[tuple[float, list[Row]]] = []  # each request's length, and its rows

    def warm_up(self, opener: Opener, plan: Plan) -> None:
        self._load_seconds = self._worker.call(Bench.open, opener, plan.raw, bool(plan.rows))
        (self._first,) = self._worker.call(Bench.run, [self._load.take(self._setting.batch)])
        self._load.restart()

    def run(self, count: int) -> None:
        requests = [self._load.take(self._setting.batch) for _ in range(count)]
        self.requests += self._worker.call(Bench.run, requests)
        self._peak = self._worker.call(Bench.peak_memory)
        self._sent += [(sum(self._load.length(row.value) for row in rows), rows) for rows in requests]

    def profile_operators(self, folder: Path) -> None:
        """On the request of median length. Every step of decoding is much like the next, so a few will do."""
        if self._bundle.manifest.device != "cpu":
            return  # there ONNX Runtime would time only the launch of each kernel
        middle = sorted(range(len(self._sent)), key=lambda at: self._sent[at][0])[len(self._sent) // 2]
        rows, timed = self._sent[middle][1], self.requests[middle]
        if self._bundle.manifest.cache:
            rows = [self._load.cut_short(row, PROFILED_TOKENS) for row in rows]
        repeats = max(1, min(_MOST_REPEATS, int(1 / (timed.end - timed.start))))  # about a second's worth
        requests, traces = self._worker.call(Bench.run_profiled, [rows] * (1 + repeats), folder)
        self.profiled, self.nodes = requests[1:], operators.read_nodes(requests, traces)

    def case(self, bandwidth: Callable[[int], float]) -> Case:
        requests, manifest = self.requests, self._bundle.manifest
        seconds, inputs = sum(request.end - request.start for request in requests), len(requests) * self._setting.batch
        read, written = sum(length for length, _ in self._sent), timeline.total(requests, "tokens")
        firsts = [wait for request in requests if (wait := timeline.first_token(request)) is not None]
        gaps = [gap for request in requests for gap in timeline.token_gaps(request)]
        stages, unit = timeline.mean_stages(requests), self._load.unit
        reply = min(written / inputs, manifest.max_tokens.get("decoder", 0))
        return Case(
            model=self._name,
            precision=manifest.precision,
            device=self._bundle.runs_on,
            model_bytes=manifest.model_bytes,
            **self._setting._asdict(),
            input_tokens=read / inputs if unit == "tokens" else None,
            input_seconds=read / inputs if unit == "seconds" else None,
            new_tokens=written / inputs or None,
            start_ms=1e3 * self._worker.start,
            load_ms=1e3 * self._load_seconds,
            first_request_ms=1e3 * (self._first.end - self._first.start),
            request=Latency.of([request.end - request.start for request in requests]),
            first_token=Latency.of(firsts) if firsts else None,
            token=Latency.of(gaps) if gaps else None,
            inputs_per_second=inputs / seconds,
            input_tokens_per_second=read / seconds if unit == "tokens" else None,
            times_real_time=read / seconds if unit == "seconds" else None,
            new_tokens_per_second=written / seconds or None,
            peak_memory_bytes=self._peak,
            cache_bytes=max(map(timeline.cache_bytes, [self._first, *requests])) or None,
            drafted=timeline.total(requests, "drafted"),
            accepted=timeline.total(requests, "accepted"),
            stages=stages,
            operators=operators.summed(self.nodes, stages),
            decoding=self._decoding(self._load.tokens(read / inputs) + reply / 2, stages, bandwidth),
        )

    def _decoding(self, context: float, stages: dict[str, float], bandwidth: Callable[[int], float]) -> Decoding | None:
        """`context` is the tokens that a row attends to, halfway through its reply."""
        requests, manifest = self.requests, self._bundle.manifest
        if not (passes := len(timeline.named(requests, "decode"))):
            return None
        steps = len(timeline.named(requests, "tokens"))
        tokens = timeline.total(requests, "tokens") / steps
        rows = tokens - timeline.total(requests, "accepted") / steps
        cache, on_cpu = manifest.cache, manifest.device == "cpu"
        cached = cache["tensors"] * cache["heads"] * cache["head_size"] * (4 if on_cpu else 2)
        size = weight_bytes(self._bundle.path / "decoder.onnx") + rows * context * cached
        speed = size * passes / (stages["decode"] / 1e3 * len(requests))  # of all threads together
        limit = bandwidth(self._setting.threads) if on_cpu else None
        return Decoding(round(size), round(size / tokens), speed, limit, limit and speed / limit)
