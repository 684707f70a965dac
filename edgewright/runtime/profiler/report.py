"""What a profile found. Times are in milliseconds."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np

from edgewright import pages
from edgewright.runtime.profiler import tables


@dataclass(frozen=True)
class Latency:
    """A percentile is a sample that occurred: the least with that share of the samples at or below it."""

    p50: float
    p90: float
    p99: float
    mean: float
    samples: list[float] = field(repr=False)

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Latency":
        samples = np.round(1e3 * np.array(seconds), 4)
        p50, p90, p99 = np.percentile(samples, [50, 90, 99], method="inverted_cdf").tolist()
        return cls(p50, p90, p99, float(samples.mean()), samples.tolist())


@dataclass(frozen=True)
class Operator:
    """The operators of one kind in one part of one layer, with their share of a mean request."""

    stage: str
    layer: str
    part: str
    kind: str
    types: list[str]  # as ONNX names them
    ms: float


@dataclass(frozen=True)
class Decoding:
    """How near decoding is to the speed at which the machine can read memory."""

    bytes_per_pass: int  # weights and KV cache
    bytes_per_token: int  # a pass gives a token for each input in the batch, and any drafts that held
    bytes_per_second: float
    bandwidth: float | None  # bytes a second, measured with as many threads; None on a GPU
    share_of_limit: float | None


@dataclass(frozen=True)
class Case:
    """One bundle at one setting. A figure that its task lacks is None."""

    model: str
    precision: str
    device: str
    model_bytes: int
    threads: int
    batch: int
    length: int | None  # of a generated input, as asked for
    input_tokens: float | None  # these three are means of one input, as measured
    input_seconds: float | None
    new_tokens: float | None
    start_ms: float  # of Python, with `import edgewright`
    load_ms: float
    first_request_ms: float  # counted in no other figure
    request: Latency
    first_token: Latency | None
    token: Latency | None  # between one token of a reply and the next
    inputs_per_second: float
    input_tokens_per_second: float | None
    times_real_time: float | None  # seconds of sound a second
    new_tokens_per_second: float | None
    peak_memory_bytes: int | None  # of a process that does nothing else; None where the system is not Linux
    cache_bytes: int | None  # the most KV cache that a request reserved
    drafted: int
    accepted: int
    stages: dict[str, float]  # they sum to request.mean
    operators: list[Operator] = field(repr=False)
    decoding: Decoding | None


@dataclass(frozen=True)
class Check:
    """One limit of a latency budget, against one of the cases."""

    case: int
    figure: str
    limit_ms: float
    ms: float
    kept: bool


@dataclass(frozen=True)
class Profile:
    task: str
    load: str  # what the requests were
    machine: str
    cases: list[Case]
    budget: list[Check]
    events: list[dict[str, Any]] = field(repr=False)  # of the trace

    @property
    def within_budget(self) -> bool:
        return all(check.kept for check in self.budget)

    def as_dict(self) -> dict[str, Any]:
        """All but the trace, as JSON holds it."""
        lists = {"cases": [*map(asdict, self.cases)], "budget": [*map(asdict, self.budget)]}
        summary = {"task": self.task, "load": self.load, "machine": self.machine, "within_budget": self.within_budget}
        return summary | lists

    def trace(self) -> str:
        """Requests, stages and operators in the Trace Event format, which Perfetto opens."""
        return json.dumps({"traceEvents": self.events, "displayTimeUnit": "ms"})

    def html(self) -> str:
        """One page with charts, which needs no network."""
        title = " and ".join(dict.fromkeys(PurePath(case.model).name or case.model for case in self.cases))
        return pages.page("profile", f"Profile of {title}", {**self.as_dict(), "title": title, **tables.for_page(self)})

    def _repr_html_(self) -> str:
        return pages.framed(self.html())
