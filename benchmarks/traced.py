"""Times two traced architectures beside optimum's own int8, and prints rows as benchmarks.speed does.

python -m benchmarks.traced [--data DIR] [--rounds N]
"""

import argparse
from pathlib import Path

from benchmarks import works
from benchmarks.inputs import Inputs
from benchmarks.peers import PEERS, Peer, Worker
from benchmarks.speed import compare, report

ENCODER, DECODER = "albert/albert-base-v2", "EleutherAI/pythia-70m"
PEERS["tracing"] = Peer("edgewright", "Edgewright", ".[cpu,export,optimum]")  # it exports; the plain install runs


class Continue(works.Continue):
    def chat(self, text):
        """The model has no chat template."""
        return self.tokenizer(text).input_ids


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a data folder (see benchmarks/inputs.py); default: built-in text")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    inputs = Inputs(options.data)
    for name, work, ours in (
        ("continue prose", Continue(DECODER, inputs), "Edgewright, no drafts"),
        ("many texts", works.Encode(ENCODER, inputs, "sentence-embedding", 320), "Edgewright"),
        ("one text", works.EncodeOne(ENCODER, inputs, "sentence-embedding", 40), "Edgewright"),
    ):
        for precision in ("int8", "fp32"):
            Worker("tracing", precision, work.model, work.task).converted()
        runtimes = [(ours, "int8"), ("optimum", "int8")]
        report(f"{name}, {work.model}", compare(work, runtimes, options.rounds, name != "one text"))


if __name__ == "__main__":
    main()
