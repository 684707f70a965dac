"""What a host program would notice: memory over time, idle CPU, the wait for Ctrl-C, and growth with the input.

python -m benchmarks.embedding [calls] [growth] [interrupts]
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

from benchmarks.inputs import Inputs, take
from benchmarks.peers import Worker, megabytes
from edgewright import pipeline

MODELS = {
    "sentence-embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "text-generation": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "text2text-generation": "google-t5/t5-small",
}


def cost(work):
    """Seconds, and the peak megabytes above those at the start."""
    Path("/proc/self/clear_refs").write_text("5")
    before, start = megabytes(), time.perf_counter()
    work()
    seconds, peak, after = time.perf_counter() - start, megabytes("VmHWM") - before, megabytes() - before
    return f"{seconds:.1f} s, peak +{peak:.0f} MB, then +{after:.0f} MB"


def wait_for_ctrl_c(work, after):
    threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.perf_counter()
    try:
        work()
        raise SystemExit("the work ended before the signal")
    except KeyboardInterrupt:
        return f"{time.perf_counter() - start - after:.2f} s"


def opened(task):
    return pipeline(task, Worker("Edgewright", "int8", MODELS[task], task).converted().folder)


def calls():
    words = " ".join(Inputs().passages).split()
    for task, arguments in (("sentence-embedding", {}), ("text2text-generation", {"max_new_tokens": 1})):
        call, sizes = opened(task), []
        for number in range(10_000):
            call(" ".join(words[number % 997 :][: 1 + number % 3]), **arguments)
            sizes += [f"{megabytes():.0f}"] * (number + 1 in (100, 1000, 10_000))
        print(f"{task}: {', '.join(sizes)} MB after 100, 1,000 and 10,000 calls", flush=True)


def growth():
    inputs, embed, write = Inputs(), opened("sentence-embedding"), opened("text-generation")
    prose = " ".join(inputs.passages)
    embed(inputs.sentences), write(inputs.sentences[:16], max_new_tokens=2)
    start = time.process_time()
    time.sleep(2)
    print(f"idle for 2 s: {time.process_time() - start:.3f} s of CPU")
    for count in (400, 4_000):
        print(f"embedding {count} sentences: {cost(lambda count=count: embed(take(inputs.sentences, count, 0)))}")
    for size in (20_000, 200_000):
        print(f"embedding one text of {size} characters: {cost(lambda size=size: embed((prose * 999)[:size]))}")
    for count in (16, 160):
        prompts = take(inputs.sentences, count, 0)
        print(f"{count} prompts: {cost(lambda prompts=prompts: write(prompts, max_new_tokens=8))}")


def interrupts():
    inputs, embed, write = Inputs(), opened("sentence-embedding"), opened("text-generation")
    prose = " ".join(inputs.passages)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it
    print(f"Ctrl-C in a batch: {wait_for_ctrl_c(lambda: embed(take(inputs.sentences, 10_000, 0)), 2)}")
    print(f"Ctrl-C in a long prompt: {wait_for_ctrl_c(lambda: write((prose * 9)[:16_000]), 2)}")
    print(f"Ctrl-C in a text of 10 million characters: {wait_for_ctrl_c(lambda: embed((prose * 9999)[: 10**7]), 1)}")


if __name__ == "__main__":
    for part in (calls, growth, interrupts):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
