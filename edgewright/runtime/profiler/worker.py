"""A process that holds one pipeline and times its requests. So the load time and the memory are that pipeline's."""

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from edgewright.errors import EdgewrightError
from edgewright.rows import Row
from edgewright.runtime.batch import results_for
from edgewright.runtime.pipelines.base import Pipeline
from edgewright.runtime.session import operator_profiles
from edgewright.runtime.spans import Span, recording

Opener = Callable[[], Pipeline]


class Request(NamedTuple):
    start: float
    end: float
    thread: int
    spans: list[Span]


class Worker:
    """`call(Bench.method, ...)` runs the method in the process."""

    def __init__(self) -> None:
        began = time.perf_counter()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        self.call(Bench.peak_memory)
        self.start = time.perf_counter() - began

    def call(self, method: Callable[..., Any], *values: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((method, values), self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise EdgewrightError(
                f"the process that ran the model ended with status {self._process.wait()}; "
                "if memory ran out, lower the batch size or the length"
            ) from None
        if isinstance(answer, EdgewrightError):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process:
            pass


class Bench:
    """The worker's side."""

    def open(self, opener: Opener, raw: bool, reuses: bool) -> float:
        """Returns the seconds that loading took. With `reuses`, a request may share its opening with the last one."""
        self._opener, self._raw, self._reuses, self._last = opener, raw, reuses, list[str]()
        began = time.perf_counter()
        self._pipe = opener()
        return time.perf_counter() - began

    def run(self, requests: Sequence[list[Row]]) -> list[Request]:
        return [self._timed(rows) for rows in requests]

    def run_profiled(self, sent: Sequence[list[Row]], folder: Path) -> tuple[list[Request], dict[Path, float]]:
        """The requests under the operator profiler, and each session's trace with its origin. Call it last."""
        del self._pipe
        with operator_profiles(folder) as traces:
            self._pipe = self._opener()
            requests = self.run(sent)
        return requests, traces

    def peak_memory(self) -> int | None:
        """getrusage would not do: its peak starts at the parent's."""
        with suppress(OSError):
            (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
            return 1024 * int(kilobytes)
        return None

    def _timed(self, rows: list[Row]) -> Request:
        last, self._last = self._last, [repr(row.value) for row in rows]
        if (model := getattr(self._pipe, "model", None)) and (last == self._last or not self._reuses):
            model.forget()
        with recording() as spans:
            start = time.perf_counter()
            for _ in results_for(self._pipe, rows, self._raw):
                pass
            return Request(start, time.perf_counter(), threading.get_ident(), spans)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    bench, answers = Bench(), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the answers
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, values = pickle.load(sys.stdin.buffer)
            try:
                answer = method(bench, *values)
            except EdgewrightError as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()
