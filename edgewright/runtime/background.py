"""Work in other threads, which the caller can stop at once. Python sees no Ctrl-C while it is inside a graph."""

import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

from edgewright.runtime.ort import onnxruntime

T = TypeVar("T")

# For each run of a graph in this thread. Setting their `terminate` ends the run after its current operator.
run_options: contextvars.ContextVar[Any] = contextvars.ContextVar("run options", default=None)


def side_by_side(jobs: Sequence[Iterator[object]]) -> None:
    """Run each job to its end in a thread of its own. An error or Ctrl-C stops them all."""
    options = onnxruntime().RunOptions()

    def run(job: Iterator[object]) -> None:
        run_options.set(options)
        for _ in job:
            if options.terminate:
                return

    pool = ThreadPoolExecutor(len(jobs))
    try:
        for done in as_completed([pool.submit(contextvars.copy_context().run, run, job) for job in jobs]):
            done.result()
        pool.shutdown()
    finally:
        options.terminate = True
        pool.shutdown(wait=False)  # a job that cannot stop at once, such as tokenizing, ends on its own


def interruptibly(work: Callable[[], T], long: bool) -> T:
    """The result of `work`. Only if it may be `long` is it worth a thread, and only the main one gets signals."""
    if not long or threading.current_thread() is not threading.main_thread():
        return work()
    results: list[T] = []

    def job() -> Iterator[None]:
        results.append(work())
        yield

    side_by_side([job()])
    return results[0]
