"""Runs bundles on the real CUDA provider over stand-in libraries, and prints what came of each as a line of JSON."""

import ctypes
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import edgewright
from edgewright.runtime.cuda.gpu import PROVIDER, find_gpu
from edgewright.runtime.cuda.session import CudaSession

opened, usual_open = [], CudaSession._open


def recording_open(self, graph, options):
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    with tempfile.TemporaryDirectory() as folder:  # copies are added after the nodes are placed, and show only here
        options.optimized_model_filepath = f"{folder}/placed.onnx"
        opened.append(usual_open(self, graph, options))
        opened[-1].to_host = Path(folder, "placed.onnx").read_bytes().count(b"MemcpyToHost")
    return opened[-1]


def counts():
    gpu = find_gpu("cuda")
    names = ("captures", "replays", "downloaded")
    return {name: ctypes.c_long.in_dll(gpu._runtime, name).value for name in names}


def counted(work):
    before = counts()
    work()
    return {name: count - before[name] for name, count in counts().items()}


def examine(path):
    opened.clear()
    pipe = edgewright.pipeline(model=path, device="cuda")
    parts = [part for session in opened for part in session.get_provider_graph_assignment_info()]
    report = {
        "on_gpu": sum(len(part.get_nodes()) for part in parts if part.ep_name == PROVIDER),
        "on_cpu": sorted({node.op_type for part in parts if part.ep_name != PROVIDER for node in part.get_nodes()}),
    }
    report["copies"] = sum(session.to_host for session in opened)
    try:
        if pipe.task.endswith("generation"):
            plain = {"max_new_tokens": 8, "eos_token_id": [3], "forced_eos_token_id": []}
            report["greedy"] = counted(lambda: pipe.model.generate([[5] * 12], **plain))
            next(pipe.model.stream([6] * 5, **plain))
            report["again"] = counted(lambda: pipe.model.generate([[7] * 10], **plain))
            report["batch"] = counted(lambda: pipe.model.generate([[5] * 300, [6], [7] * 9], num_beams=2, **plain))
        elif pipe.task == "automatic-speech-recognition":
            pipe({"raw": np.random.default_rng(0).normal(0, 0.1, 16000), "sampling_rate": 16000}, max_new_tokens=8)
        elif pipe.task == "object-detection":
            pipe(np.zeros((64, 80, 3), np.uint8))
        else:
            arguments = {"context": "the army"} if pipe.task == "question-answering" else {}
            pipe(["a [MASK]", "a [MASK]", "the [MASK] was cut off"], **arguments)
    except edgewright.EdgewrightError as error:
        report["error"] = str(error)
    return report


if __name__ == "__main__":
    CudaSession._open = recording_open
    for path in sys.argv[1:]:
        print(json.dumps(examine(path)), flush=True)
