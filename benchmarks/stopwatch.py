"""Holds `edgewright profile` to a stopwatch: a plain program that times its own calls, in a process of its own.

    python -m benchmarks.stopwatch BUNDLE FILE [ROUNDS]

FILE has one text a line. The two take turns, and the medians of the rounds are printed.
"""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import edgewright

NEW_TOKENS = 48


def stopwatch(bundle, texts):
    began = time.perf_counter()
    pipe = edgewright.pipeline(model=bundle)
    load, requests, firsts, tokens = time.perf_counter() - began, [], [], []
    for text in [texts[-1], *texts]:
        began = time.perf_counter()
        if hasattr(pipe, "stream"):
            item = [{"role": "user", "content": text}] if pipe.tokenizer.chat_template else text
            moments = [time.perf_counter() for _ in pipe.stream(item, **lengths(bundle))]
            firsts.append(moments[0] - began)
            tokens.append((time.perf_counter() - moments[0]) / (NEW_TOKENS - 1))
        else:
            pipe(text)
        requests.append(time.perf_counter() - began)
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    found = {"load ms": 1e3 * load, "peak MB": peak / 1e6, "request p50 ms": 1e3 * statistics.median(requests[1:])}
    if firsts:
        found["first token p50 ms"] = 1e3 * statistics.median(firsts[1:])
        found["token mean ms"] = 1e3 * statistics.mean(tokens[1:])
    return found


def profiled(bundle, texts):
    (case,) = edgewright.profile(bundle, inputs=texts, requests=len(texts), operators=False, **lengths(bundle)).cases
    found = {"load ms": case.load_ms, "peak MB": case.peak_memory_bytes / 1e6, "request p50 ms": case.request.p50}
    return found | (
        {"first token p50 ms": case.first_token.p50, "token mean ms": case.token.mean} if case.token else {}
    )


def lengths(bundle):
    generates = (Path(bundle) / "decoder.onnx").exists()
    return {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS} if generates else {}


def main(bundle, file, rounds="5"):
    texts = Path(file).read_text(encoding="utf-8").splitlines()
    if rounds == "0":
        print(json.dumps(stopwatch(bundle, texts)))
        return
    command = [sys.executable, "-m", "benchmarks.stopwatch", bundle, file, "0"]
    pairs = [(profiled(bundle, texts), json.loads(subprocess.check_output(command))) for _ in range(int(rounds))]
    for name in pairs[0][0]:
        ours, outside = (statistics.median(pair[side][name] for pair in pairs) for side in (0, 1))
        print(f"{name:20} profile {ours:8.2f}  stopwatch {outside:8.2f}  {ours / outside - 1:+.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
