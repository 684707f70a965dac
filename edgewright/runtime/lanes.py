"""Runs a share of a large batch on each core. That is a third faster than sharing the cores within each pass."""

import contextvars
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import cached_property

from edgewright.bundle import Bundle, read_manifest
from edgewright.errors import EdgewrightError
from edgewright.runtime.session import Session

_MOST_BYTES = 512 << 20  # lanes hold a second copy of the weights, and gain least where the matrices are large


class Lanes:
    """The sessions of one of a bundle's graphs."""

    def __init__(self, bundle: Bundle, graph: str, threads: int, spin: bool = True) -> None:
        self._bundle, self._file = bundle, bundle.path / f"{graph}.onnx"
        if bundle.runs_on == "cpu":
            self._whole = Session(self._file, threads, spin=spin)
            self.count = threads if 0 < bundle.manifest.model_bytes <= _MOST_BYTES else 1
        else:
            from edgewright.runtime.cuda.gpu import find_gpu  # 20 ms that the CPU need not pay
            from edgewright.runtime.cuda.session import CudaSession

            self._whole, self.count = CudaSession(self._file, find_gpu(bundle.runs_on), captures=graph == "decoder"), 1

    def session(self, lanes: int = 1) -> Session:
        """One that uses every thread; or, for several lanes to share, one that uses only its caller's."""
        return self._whole if lanes == 1 else self._single

    @cached_property
    def _single(self) -> Session:
        with suppress(EdgewrightError):  # the bundle may have been moved or replaced since it was opened
            session = Session(self._file, threads=1)
            if read_manifest(self._bundle.path).files == self._bundle.manifest.files:
                return session
        return self._whole


def side_by_side(jobs: Sequence[Iterator[object]]) -> None:
    """Run each job to its end in a thread of its own. After an error or Ctrl-C, all stop where they next pause."""
    stop = threading.Event()

    def run(job: Iterator[object]) -> None:
        for _ in job:
            if stop.is_set():
                return

    with ThreadPoolExecutor(len(jobs)) as pool:
        try:
            for done in as_completed([pool.submit(contextvars.copy_context().run, run, job) for job in jobs]):
                done.result()
        finally:
            stop.set()
