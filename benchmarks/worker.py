"""Serves one runtime to the benchmark, from that runtime's environment: a pickled call in, a pickled answer out."""

import importlib
import os
import pickle
import sys
import time


def main():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints must not get among the answers
    module, name, fields = pickle.load(sys.stdin.buffer)
    engine = getattr(importlib.import_module(f"benchmarks.engines.{module}_engine"), name)(*fields)
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        start = time.perf_counter()
        result = getattr(engine, method)(*arguments)
        pickle.dump((result, time.perf_counter() - start), answers)
        answers.flush()


if __name__ == "__main__":
    main()
