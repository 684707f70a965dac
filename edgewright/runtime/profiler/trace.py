"""Events in the Trace Event format. Each case is a process, and its run under the operator profiler another."""

from collections.abc import Iterator, Sequence
from typing import Any

from edgewright.runtime.profiler.operators import Node, described
from edgewright.runtime.profiler.worker import Request
from edgewright.runtime.spans import Span

MOST_SPANS = 20_000  # of a case; later requests are left out


def events(
    process: int, name: str, requests: Sequence[Request], nodes: Sequence[Node] = ()
) -> Iterator[dict[str, Any]]:
    origin, threads, written = requests[0].start, dict[tuple[str, int], int](), 0

    def event(name: str, start: float, end: float, thread: tuple[str, int], **more: Any) -> dict[str, Any]:
        began, ended = (round(1e6 * (moment - origin)) for moment in (start, end))
        place = {"pid": process, "tid": threads.setdefault(thread, 1000 * process + len(threads) + 1)}
        shape = {"ph": "i", "s": "t"} if "amount" in more else {"ph": "X", "dur": ended - began}
        return {"name": name, "ts": began, **shape, **place, "args": more}

    for request in requests:
        if written > MOST_SPANS:
            break
        written += 1 + len(request.spans)
        for span in (Span("request", *request[:3]), *sorted(request.spans, key=lambda span: (span.start, -span.end))):
            counted = {"amount": span.amount} if span.end == span.start else {}
            yield event(span.name, span.start, span.end, ("stages", span.thread), **counted)
    for node in nodes:
        layer, part, kind = described(node)
        yield event(f"{part}: {kind}", node.start, node.end, ("operators", node.thread), layer=layer, type=node.type)
    yield {"name": "process_name", "ph": "M", "pid": process, "args": {"name": name}}
    for (what, _), thread in threads.items():
        yield {"name": "thread_name", "ph": "M", "pid": process, "tid": thread, "args": {"name": what}}
