"""Figures from the spans of requests."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from edgewright.runtime.profiler.worker import Request
from edgewright.runtime.spans import Span

STAGES = ("read", "features", "tokenize", "encode", "prefill", "decode", "choose", "detokenize")
OTHER = "other"


def named(requests: Iterable[Request], *names: str) -> list[Span]:
    return [span for request in requests for span in request.spans if span.name in names]


def total(requests: Iterable[Request], name: str) -> int:
    return sum(span.amount for span in named(requests, name))


def stage_seconds(request: Request) -> dict[str, float]:
    """Shares out the request's time. A moment goes to the innermost stage of each busy thread, in equal parts."""
    stages = [span for span in request.spans if span.end > span.start]
    edges = [(span.start, 1, -span.end, span) for span in stages] + [(span.end, 0, 0.0, span) for span in stages]
    seconds, now, open_spans = defaultdict[str, float](float), request.start, list[Span]()
    for moment, opens, _, span in sorted(edges):
        innermost = {open_span.thread: open_span.name for open_span in open_spans}
        for name in innermost.values():
            seconds[name] += (moment - now) / len(innermost)
        now = moment
        (open_spans.append if opens else open_spans.remove)(span)
    return {**seconds, OTHER: max(0.0, request.end - request.start - sum(seconds.values()))}


def mean_stages(requests: list[Request]) -> dict[str, float]:
    """The milliseconds of a mean request, in the order in which its stages come."""
    ms = defaultdict[str, float](float)
    for request in requests:
        for name, seconds in stage_seconds(request).items():
            ms[name] += 1e3 * seconds / len(requests)
    return {name: ms[name] for name in (*STAGES, *sorted(ms, key=OTHER.__eq__)) if name in ms}


def cache_bytes(request: Request) -> int:
    """Each thread has a cache of its own."""
    marks = sorted(named([request], "cache bytes"), key=lambda span: span.amount)
    return sum({span.thread: span.amount for span in marks}.values())


def first_token(request: Request) -> float | None:
    return min((span.start - request.start for span in named([request], "tokens")), default=None)


def token_gaps(request: Request) -> Iterator[float]:
    """The wait for each token of a reply but the first. Tokens that one pass confirms share the wait for it."""
    steps, accepted = defaultdict[int, list[Span]](list), Counter[Span]()
    for span in named([request], "tokens", "accepted"):
        if span.name == "tokens":
            steps[span.thread].append(span)
        else:
            accepted[steps[span.thread][-1]] = span.amount
    for before, step in (pair for own in steps.values() for pair in itertools.pairwise(own)):
        count = 1 + accepted[step]
        yield from [(step.start - before.start) / count] * count
