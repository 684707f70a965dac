"""The runtimes on a GPU. Each imports only its own library."""

import os
import time

import edgewright
from benchmarks.engines.base import Engine
from benchmarks.engines.edgewright_engine import Edgewright

DEVICE = os.environ.get("BENCH_DEVICE", "cuda")  # "cpu" tries the benchmark itself, with no GPU


class EdgewrightOnGpu(Edgewright):
    def convert(self):
        edgewright.export(self.checkpoint, self.folder, self.task, self.precision, DEVICE)


class TransformersOnGpu(Engine):
    """`generate` as it comes, in half precision."""

    def convert(self):
        """It reads the checkpoint itself."""

    def open(self):
        import torch
        import transformers

        dtype = torch.float16 if self.precision == "fp16" else torch.float32
        self.model = transformers.AutoModelForCausalLM.from_pretrained(self.checkpoint, dtype=dtype).to(DEVICE)

    def stream(self, prompt, count):
        import torch

        times, start, ids = [], time.perf_counter(), torch.tensor([prompt], device=DEVICE)

        class Clock:
            def put(self, tokens):
                times.append(time.perf_counter() - start)

            def end(self):
                del times[0]  # the prompt

        self.model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, streamer=Clock())
        return times


def GenAIOnGpu(*fields):
    import torch  # noqa: F401  it loads NVIDIA's libraries, which onnxruntime-genai does not look for

    from benchmarks.engines.genai_engine import GenAI

    engine = GenAI(*fields)
    engine.device = DEVICE
    return engine
