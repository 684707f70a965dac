"""A profile in words and rounded figures, for the terminal and for the page."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from edgewright.runtime.profiler.report import Case, Profile

LATENCIES = {"request": "Request", "first_token": "First token", "token": "Per token"}


class Table(NamedTuple):
    title: str
    rows: list[tuple[str, list[str]]]  # a label, and a cell for each case


def figure(value: float) -> str:
    """To three digits, or to the unit."""
    return f"{value:,.{min(3, max(0, 2 - math.floor(math.log10(value)))) if value else 0}f}"


def duration(ms: float) -> str:
    return f"{figure(ms)} ms" if ms < 1000 else f"{figure(ms / 1000)} s"


def size(count: float) -> str:
    return f"{figure(count / 1e6)} MB" if count < 1e9 else f"{figure(count / 1e9)} GB"


def names(cases: Sequence["Case"]) -> list[str]:
    """Each case by what sets it apart from the others."""
    models = {case.model for case in cases}
    short = len({PurePath(model).name for model in models}) == len(models)
    words = [
        (
            PurePath(case.model).name if short else case.model,
            f"{case.threads} thread{'s' * (case.threads > 1)}",
            f"batch {case.batch}",
            f"length {case.length}",
        )
        for case in cases
    ]
    differing = [at for at, column in enumerate(zip(*words, strict=True)) if len(set(column)) > 1] or [0]
    return [", ".join(own[at] for at in differing) for own in words]


def shares(case: "Case", by: str) -> dict[str, float]:
    """The milliseconds of a request by the operators' "kind", "part" or "layer"."""
    ms = defaultdict[str, float](float)
    for operator in case.operators:
        ms[getattr(operator, by)] += operator.ms
    return ms


def figures(cases: Sequence["Case"]) -> list[Table]:
    def table(title: str, rows: dict[str, Callable[["Case"], Any]]) -> Table:
        cells = ((label, [cell(case) or "" for case in cases]) for label, cell in rows.items())
        return Table(title, [(label, row) for label, row in cells if any(row)])

    def latency(name: str, title: str) -> Table:
        def cell(of: str) -> Callable[["Case"], Any]:
            return lambda case: getattr(case, name) and duration(getattr(getattr(case, name), of))

        count = {"samples": lambda case: getattr(case, name) and f"{len(getattr(case, name).samples):,}"}
        return table(title, {of: cell(of) for of in ("p50", "p90", "p99")} | count)

    tables = [
        table("Setting", {
            "precision": lambda c: f"{c.precision} on {c.device}",
            "threads": lambda c: str(c.threads),
            "inputs a request": lambda c: str(c.batch),
            "tokens an input": lambda c: c.input_tokens and f"{c.input_tokens:,.0f}",
            "sound an input": lambda c: c.input_seconds and f"{figure(c.input_seconds)} s",
            "tokens a reply": lambda c: c.new_tokens and f"{c.new_tokens:,.0f}",
        }),
        *(latency(name, title) for name, title in LATENCIES.items()),
        table("Throughput", {
            "inputs a second": lambda c: figure(c.inputs_per_second),
            "input tokens a second": lambda c: c.input_tokens_per_second and figure(c.input_tokens_per_second),
            "times real time": lambda c: c.times_real_time and figure(c.times_real_time),
            "new tokens a second": lambda c: c.new_tokens_per_second and figure(c.new_tokens_per_second),
            "drafted tokens accepted": lambda c: c.token and f"{c.accepted:,} of {c.drafted:,}",
        }),
        table("Start", {
            "Python and imports": lambda c: duration(c.start_ms),
            "load": lambda c: duration(c.load_ms),
            "first request": lambda c: duration(c.first_request_ms),
        }),
        table("Memory", {
            "graphs and weights": lambda c: size(c.model_bytes),
            "peak of the process": lambda c: c.peak_memory_bytes and size(c.peak_memory_bytes),
            "KV cache": lambda c: c.cache_bytes and size(c.cache_bytes),
        }),
        table("Decoding", {
            "read for a token": lambda c: c.decoding and size(c.decoding.bytes_per_token),
            "read in a second": lambda c: c.decoding and size(c.decoding.bytes_per_second),
            "memory bandwidth": lambda c: c.decoding and c.decoding.bandwidth and f"{size(c.decoding.bandwidth)}/s",
            "share of that limit": lambda c: c.decoding and c.decoding.bandwidth and f"{c.decoding.share_of_limit:.0%}",
        }),
    ]  # fmt: skip
    return [table for table in tables if table.rows]


def overview(cases: Sequence["Case"]) -> dict[str, list[str]]:
    """The few figures by which to compare cases: a cell for each case, under a heading."""
    found = {(title, label): cells for title, rows in figures(cases) for label, cells in rows}
    wanted = {
        "request p50": ("Request", "p50"),
        "first token p50": ("First token", "p50"),
        "per token p50": ("Per token", "p50"),
        "inputs a second": ("Throughput", "inputs a second"),
        "peak memory": ("Memory", "peak of the process"),
    }
    return {heading: found[key] for heading, key in wanted.items() if key in found}


def breakdowns(cases: Sequence["Case"], most_layers: int) -> list[Table]:
    def table(title: str, times: Sequence[dict[str, float]], most: int | None = None, rank: bool = True) -> Table:
        labels = list(dict.fromkeys(label for own in times for label in own))
        if rank:
            labels.sort(key=lambda label: -sum(own.get(label, 0) for own in times))

        def cell(ms: float, case: "Case") -> str:
            return f"{duration(ms)} {ms / case.request.mean:4.0%}" if ms else ""

        pairs = list(zip(times, cases, strict=True))
        return Table(title, [(label, [cell(own.get(label, 0), c) for own, c in pairs]) for label in labels[:most]])

    tables = [
        table("By stage", [case.stages for case in cases], rank=False),
        table("By operator", [shares(case, "kind") for case in cases]),
        table("By part", [shares(case, "part") for case in cases]),
        table("Slowest layers", [shares(case, "layer") for case in cases], most_layers),
    ]
    return [table for table in tables if table.rows]


def verdicts(profile: "Profile") -> list[str]:
    labels = names(profile.cases)
    return [
        f"Budget {'kept' if check.kept else 'MISSED'} by {labels[check.case]}: "
        f"{check.figure} is {duration(check.ms)}, and the limit is {duration(check.limit_ms)}"
        for check in profile.budget
    ]


def for_page(profile: "Profile") -> dict[str, Any]:
    cases = profile.cases
    return {"names": names(cases), "tables": figures(cases), "latencies": LATENCIES, "verdicts": verdicts(profile)}
