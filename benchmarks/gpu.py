"""Times one stream on a GPU beside transformers, and beside onnxruntime-genai where that is installed.

python -m benchmarks.gpu [--model NAME]... [--precision P]... [--rounds N]
"""

import argparse
import importlib.util

from benchmarks import works
from benchmarks.engines.gpu_engine import DEVICE
from benchmarks.inputs import Inputs
from benchmarks.peers import HOME, PEERS, Peer
from benchmarks.random_models import SHAPES, random_checkpoint
from benchmarks.speed import HEADING, compare, report
from edgewright.runtime.cuda.gpu import find_gpu

RUNTIMES = {
    "Edgewright, GPU": Peer("gpu", "EdgewrightOnGpu"),
    "transformers, GPU": Peer("gpu", "TransformersOnGpu"),
    "onnxruntime-genai, GPU": Peer("gpu", "GenAIOnGpu"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--model", action="append", choices=[n for n, shape in SHAPES.items() if shape[1] == "CausalLM"]
    )
    parser.add_argument("--precision", action="append", help="default: fp16 and int8")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if DEVICE != "cpu":
        find_gpu(DEVICE)
    PEERS.update(RUNTIMES)
    ours, transformers, genai = RUNTIMES
    floats, has_genai = "fp32" if DEVICE == "cpu" else "fp16", importlib.util.find_spec("onnxruntime_genai")
    print(HEADING)
    for name in options.model or ["llama-135m", "llama-1b"]:
        folder = HOME / "random" / f"random-{name}"
        if not (folder / "tokenizer.json").exists():
            random_checkpoint(name, folder)
        for precision in options.precision or [floats, "int8"]:
            runtimes = [(ours, precision), (transformers, floats)]
            runtimes += [(genai, "int4" if precision == "int4" else floats)] if has_genai else []
            report(name, compare(works.Continue(str(folder), Inputs()), runtimes, options.rounds, False))


if __name__ == "__main__":
    main()
