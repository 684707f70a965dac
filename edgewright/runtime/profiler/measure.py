"""One profile, from start to end."""

import functools
import itertools
import platform
import re
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.progress import Progress
from edgewright.runtime.ort import onnxruntime
from edgewright.runtime.pipelines.base import Pipeline
from edgewright.runtime.profiler import budget, tables, trace
from edgewright.runtime.profiler.bandwidth import read_speed
from edgewright.runtime.profiler.load import Load
from edgewright.runtime.profiler.media_load import PictureLoad, SoundLoad
from edgewright.runtime.profiler.plan import Plan
from edgewright.runtime.profiler.report import Profile
from edgewright.runtime.profiler.text_load import TextLoad
from edgewright.runtime.profiler.trial import Setting, Trial
from edgewright.runtime.profiler.worker import Worker
from edgewright.tasks import canonical

LEAST_REQUESTS = 5
_LOADS: dict[str, type[Load]] = {"automatic-speech-recognition": SoundLoad, "object-detection": PictureLoad}
_TURN = 0.5  # seconds for which one bundle runs before the next does
_SETTLE = 0.01  # longer than the threads of the last bundle go on spinning


def measure(
    bundles: Sequence[tuple[str, Bundle]],
    task: str,
    plan: Plan,
    opener: Callable[..., Pipeline],
    arguments: Mapping[str, Any],
    progress: Progress,
) -> Profile:
    """`bundles` come with their names. Each worker calls `opener(task, path, threads=..., **arguments)`."""
    kind = _LOADS.get(served := canonical(task), TextLoad)
    for _, bundle in bundles:
        if served not in bundle.manifest.tasks:
            raise EdgewrightError(f"{bundle.path} serves {', '.join(bundle.manifest.tasks)}, not {served}")
    if plan.lengths and not kind.unit:
        raise EdgewrightError("a picture is scaled to the model's own size; leave out the length")
    usual = None if plan.rows else kind.usual_length(served, [bundle for _, bundle in bundles])
    lengths: Sequence[int | None] = plan.lengths or [usual]
    settings = [Setting(*values) for values in itertools.product(plan.threads, plan.batches, lengths)]
    bandwidth, cases, records = functools.cache(read_speed), [], []
    for number, setting in enumerate(settings, 1):
        stage = "Measuring" + (f" setting {number} of {len(settings)}" if len(settings) > 1 else "")
        progress(stage, 0, 100)
        with ExitStack() as stack:
            trials = []
            for name, bundle in bundles:
                load = kind(bundle, served, plan, setting.length, arguments)
                opening = functools.partial(opener, task, bundle.path, threads=setting.threads, **load.arguments)
                trials.append(Trial(name, bundle, setting, load, stack.enter_context(closing(Worker()))))
                trials[-1].warm_up(opening, plan)
            _take_turns(trials, plan, functools.partial(progress, stage))
            for trial in trials if plan.operators else ():
                with tempfile.TemporaryDirectory() as folder:
                    trial.profile_operators(Path(folder))
        cases += [trial.case(bandwidth) for trial in trials]
        budget.checks(cases, plan.budget)  # one that cannot be checked need not wait for the whole sweep
        records += [(trial.requests, trial.profiled, trial.nodes) for trial in trials]

    events: list[dict[str, Any]] = []
    for index, (name, (requests, profiled, nodes)) in enumerate(zip(tables.names(cases), records, strict=True)):
        events += trace.events(2 * index + 1, name, requests)
        events += trace.events(2 * index + 2, f"{name}, operator profiler on", profiled, nodes) if profiled else ()
    return Profile(
        task, _load(plan, arguments, bool(cases[0].token)), _machine(), cases, budget.checks(cases, plan.budget), events
    )


def _take_turns(trials: list[Trial], plan: Plan, progress: Callable[[int, int], None]) -> None:
    """The bundles get the same requests in short turns, so that a change in the machine's speed falls on all alike."""
    began, count, done, turns = time.perf_counter(), 1, 0.0, itertools.cycle([trials, trials[::-1]])
    while done < 1:
        turn = time.perf_counter()
        for trial in next(turns):
            time.sleep(_SETTLE if len(trials) > 1 else 0)
            trial.run(count)
        made, now = len(trials[0].requests), time.perf_counter()
        each = (now - turn) / len(trials) / count
        if plan.requests:
            done, left = made / plan.requests, plan.requests - made
        else:
            seconds = (now - began) / len(trials)
            done, left = min(seconds / plan.seconds, made / LEAST_REQUESTS), int((plan.seconds - seconds) / each)
        count = max(1, min(int(_TURN / each), left))
        progress(min(100, int(100 * done)), 100)


def _load(plan: Plan, arguments: Mapping[str, Any], decodes: bool) -> str:
    words = f"your own inputs ({len(plan.rows)})" if plan.rows else "generated inputs"
    if decodes and not plan.rows and "speculate" not in arguments:
        words += ", drafts off"
    return ", ".join([words, *(f"{name}={value!r:.40}" for name, value in arguments.items())])


def _machine() -> str:
    names = []
    with suppress(OSError):
        names = re.findall(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    return ", ".join([*names, f"{platform.system()} {platform.machine()}", f"ONNX Runtime {onnxruntime().__version__}"])
