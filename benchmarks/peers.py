"""Installs each peer in an environment of its own, converts models for it, and talks to its worker."""

import functools
import os
import pickle
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import huggingface_hub.utils

from edgewright.runtime.threads import thread_count

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".peers"
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "CI": "true"}  # CI turns OpenVINO's telemetry off


class Peer(NamedTuple):
    module: str
    engine: str
    requirements: str = ""  # beside torch; none for Edgewright, which runs in this environment


_OPTIMUM = "optimum-onnx[onnxruntime] sentencepiece sentence-transformers accelerate"
PEERS = {
    "Edgewright": Peer("edgewright", "Edgewright"),
    "Edgewright, no drafts": Peer("edgewright", "EdgewrightWithoutDrafts"),
    "optimum": Peer("optimum", "Optimum", _OPTIMUM),
    "transformers": Peer("optimum", "Transformers", _OPTIMUM),  # optimum brings 4.57, the last to have every task
    "onnxruntime-genai": Peer("genai", "GenAI", "onnxruntime-genai transformers onnx onnx-ir"),
    "llama.cpp": Peer("llamacpp", "LlamaCpp", "llama-cpp-python transformers sentencepiece gguf"),
    "CTranslate2": Peer("ctranslate2", "CTranslate2", "ctranslate2 transformers sentencepiece"),
    "OpenVINO": Peer("openvino", "OpenVINO", "optimum-intel[openvino] nncf openvino-genai"),
}


@functools.cache
def checkpoint(model):
    if Path(model).is_dir():
        return Path(model)
    huggingface_hub.utils.disable_progress_bars()
    files = ["*.json", "model*.safetensors", "*.txt", "*.model", "*.jinja"]
    return Path(
        huggingface_hub.snapshot_download(
            model, allow_patterns=files, ignore_patterns=["onnx/*", "openvino/*", "coreml/*"]
        )
    )


def python_for(peer):
    if not peer.requirements:
        return sys.executable
    folder = HOME / peer.module
    if not (folder / "ready").exists():
        print(f"Installing {peer.requirements}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", "torch==2.13.0", *peer.requirements.split()], check=True)
        subprocess.run(
            [folder / "bin/pip", "uninstall", "-qy", "torchvision"], check=True
        )  # unused, and may not fit torch
        (folder / "ready").touch()
    return folder / "bin/python"


def megabytes(kind="VmRSS", process="self"):
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e6


class Worker:
    """A runtime with one model, in a process of its own. It sleeps between calls."""

    def __init__(self, runtime, precision, model, task, folder=None):
        peer, self.label = PEERS[runtime], f"{runtime} {precision}"
        self.folder = folder or HOME / "models" / f"{peer.module}-{precision}-{model.rpartition('/')[2]}"
        self._command = [python_for(peer), "-m", "benchmarks.worker"]
        self._engine = (peer.module, peer.engine, (checkpoint(model), task, precision, self.folder, thread_count()))
        self._log = HOME / f"{peer.module}.log"

    def __enter__(self):
        HOME.mkdir(exist_ok=True)
        with self._log.open("ab") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(self._command, cwd=ROOT, env=os.environ | QUIET, **pipes)
        pickle.dump(self._engine, self._process.stdin)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def call(self, method, *arguments):
        """The result, and the seconds that it took inside the worker."""
        pickle.dump((method, arguments), self._process.stdin)
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            raise SystemExit(f"{self.label} failed in {method}; see {self._log}") from None

    def peak_megabytes(self):
        return megabytes("VmHWM", self._process.pid)

    def convert(self):
        """Convert the model anew. Returns the seconds from the start of the process, and its peak megabytes."""
        print(f"Converting {self.folder.name}", file=sys.stderr)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        try:
            start = time.perf_counter()
            with self:
                self.call("convert")
                return time.perf_counter() - start, self.peak_megabytes()
        except BaseException:
            shutil.rmtree(self.folder)
            raise

    def converted(self):
        if not self.folder.exists():
            self.convert()
        return self
