"""Times Edgewright beside its peers, interleaved, and prints a Markdown table.

python -m benchmarks.speed [--data DIR] [--only WORD]... [--rounds N] [--scale S] [--json FILE] [--chart FILE.svg]
"""

import argparse
import json
import math
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import tasks, works
from benchmarks.chart import chart
from benchmarks.inputs import Inputs
from benchmarks.peers import HOME, Worker

HEADING = (
    "| Work | Runtime | Median (range) | Edgewright's speed against it | Fidelity | Peak MB |\n" + "|---" * 6 + "|"
)
NO_DRAFTS = "Edgewright, no drafts"
SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
ENCODERS = {  # with the task, and the texts in a round
    "sentence-transformers/all-MiniLM-L6-v2": ("sentence-embedding", 850),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ("text-classification", 300),
    "google-bert/bert-base-uncased": ("sentence-embedding", 150),
}


def cases(inputs):
    """Yield a name, a work, and its (runtime, precision) pairs with Edgewright's first."""

    def at(precision, *peers):
        return [(runtime, precision) for runtime in ("Edgewright", *peers)]

    peers = (NO_DRAFTS, "llama.cpp", "OpenVINO")
    yield "stream int8", works.Stream(SMALL, inputs), at("int8", *peers, "CTranslate2", "optimum")
    yield "stream int4", works.Stream(SMALL, inputs), at("int4", *peers, "onnxruntime-genai")
    yield "continue prose", works.Continue(SMALL, inputs), at("int8", *peers[:2], "optimum")
    for precision in ("int8", "int4"):
        yield f"stream {precision}", works.Stream(LARGER, inputs), at(precision, "llama.cpp")
    for length in (128, 1024):
        yield f"prefill {length}", works.Prefill(SMALL, inputs, length), at("int8", "OpenVINO", "llama.cpp")
    yield "64 prompts", works.Batch(SMALL, inputs), at("int8", "OpenVINO", "llama.cpp")
    for model, (task, count) in ENCODERS.items():
        yield (
            "many texts",
            works.Encode(model, inputs, task, count),
            [*at("int8", "OpenVINO", "optimum"), ("OpenVINO", "default")],
        )
        yield "one text", works.EncodeOne(model, inputs, task, 60), at("int8", "optimum")
    for model, count in (("google-t5/t5-small", 16), ("google/flan-t5-base", 6)):
        yield "one sentence", works.Translate(model, inputs, 1, count), at("int8", "CTranslate2")
        yield "4 beams", works.Translate(model, inputs, 4, 64), at("int8", "CTranslate2")


def compare(work, runtimes, rounds, judged):
    """A row for each runtime. They take turns within each round, and the order moves on from round to round."""
    workers = [Worker(*runtime, work.model, work.task).converted() for runtime in runtimes]
    rates = {worker: [] for worker in workers}
    with ExitStack() as stack:
        for worker in workers:
            stack.enter_context(worker).call("open")
            work.warm_up(worker)
        for number in range(rounds):
            for worker in (workers * 2)[number % len(workers) :][: len(workers)]:
                time.sleep(0.3)  # until the last one's threads stop spinning
                rates[worker].append(work.rate(worker, number))
        rows = [
            {"runtime": w.label, "rates": rates[w], "unit": work.unit, "megabytes": w.peak_megabytes()} for w in workers
        ]
        if judged:
            with Worker("Edgewright", "fp32", work.model, work.task).converted() as reference:
                reference.call("open")
                exact = work.outputs(reference)
            for row, worker in zip(rows, workers, strict=True):
                row["fidelity"] = work.fidelity(exact, work.outputs(worker))
    return rows


def compare_calls(work, runtimes, rounds):
    return work.judged(compare(work, runtimes, rounds, judged=False))


def switched(work, feature, rounds):
    """Edgewright with `feature` and without, in one process: two processes differ by as much as drafts may cost."""
    rates = {True: [], False: []}
    with Worker("Edgewright", "int8", work.model, work.task).converted() as worker:
        worker.call("open")
        work.warm_up(worker)
        for number in range(rounds):
            for on in sorted(rates, reverse=number % 2):
                worker.call(feature, on)
                rates[on].append(work.rate(worker, number))
        shared = {"unit": work.unit, "megabytes": worker.peak_megabytes()}
    return [{"runtime": feature if on else f"no {feature}", "rates": rates[on], **shared} for on in rates]


def cold(method, rounds, inputs):
    """Edgewright and optimum from the start of a process: to the first token, or to the end of an export."""
    folder = HOME / "models/timed" if method == "export" else None
    workers = [Worker(runtime, "int8", SMALL, "text-generation", folder) for runtime in ("Edgewright", "optimum")]
    rows = [{"runtime": worker.label, "rates": [], "unit": "s"} for worker in workers]
    prompt = works.Work(SMALL, inputs).chat(inputs.prompts[0][:80])
    for _ in range(rounds):
        for row, worker in zip(rows, workers, strict=True):
            if method == "export":
                seconds, row["megabytes"] = worker.convert()
            else:
                worker.converted()
                start = time.perf_counter()
                with worker:
                    worker.call("open")
                    worker.call("stream", prompt, 1)
                    seconds, row["megabytes"] = time.perf_counter() - start, worker.peak_megabytes()
            row["rates"].append(1 / seconds)
    return rows


def ratios(ours, theirs):
    return [a / b for a, b in zip(ours["rates"], theirs["rates"], strict=True)]


def spread(values, digits):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"


def report(name, rows):
    for row in rows:
        values = [1 / rate if row["unit"] == "s" else rate for rate in row["rates"]]
        speed = f"{spread(values, 0 if min(values) > 30 else 1 if min(values) > 3 else 2)} {row['unit']}"
        fidelity = ", ".join(f"{figure} {value:.4f}" for figure, value in row.get("fidelity", {}).items())
        ratio = "" if row is rows[0] else spread(ratios(rows[0], row), 2)
        cells = (name if row is rows[0] else "", row["runtime"], speed, ratio, fidelity, f"{row['megabytes']:.0f}")
        print(f"| {' | '.join(cells)} |")
    sys.stdout.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a data folder (see benchmarks/inputs.py); default: built-in text")
    parser.add_argument("--only", action="append", help="run the cases whose names hold this")
    parser.add_argument("--without", action="append", default=[], help="leave out this runtime")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of the number of texts in a round, for a slow machine")
    parser.add_argument("--no-fidelity", action="store_true")
    parser.add_argument("--json", type=Path, default=HOME / "speed.json", help="results are added to this file")
    parser.add_argument("--chart", type=Path, default=HOME / "speed.svg")
    options = parser.parse_args()
    inputs, results = Inputs(options.data), json.loads(options.json.read_bytes()) if options.json.exists() else {}

    def scaled(work):
        if isinstance(work, works.Encode | tasks.Calls):
            work.count = math.ceil(options.scale * work.count)
        return work

    def record(name, measure, *arguments):
        if not options.only or any(word in name for word in options.only):
            results[name] = measure(*arguments)
            report(name, results[name])
            options.json.write_text(json.dumps(results))

    print(HEADING)
    for name, work, runtimes in cases(inputs):
        judged = type(work) in (works.Stream, works.Encode) or name == "one sentence"
        kept = [runtime for runtime in runtimes if runtime[0] not in options.without]
        record(
            f"{name}, {work.model.partition('/')[2]}",
            compare,
            scaled(work),
            kept,
            options.rounds,
            judged and not options.no_fidelity,
        )
    for category in sorted(inputs.categories):  # a round is one prompt, so there are ten
        record(f"drafts on {category}", switched, works.Stream(SMALL, inputs, [category]), "drafts", 10)
    record("tenth turn", switched, works.TenthTurn(SMALL, inputs), "reuse", options.rounds)
    for work in tasks.works(inputs):
        kept = [runtime for runtime in work.runtimes if runtime[0] not in options.without]
        record(
            f"pipeline {work.task}, {work.model.partition('/')[2]}", compare_calls, scaled(work), kept, options.rounds
        )
    record("start to first token", cold, "start", options.rounds, inputs)
    record("export", cold, "export", 1, inputs)
    options.chart.write_text(chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
