import subprocess
import sys

import numpy as np
import onnxruntime_genai as genai

from benchmarks.engines.base import Engine


class GenAI(Engine):
    """onnxruntime-genai, from its own model builder."""

    device = "cpu"

    def convert(self):
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", self.precision, "-e", self.device]
        builder += ["-i", self.checkpoint, "-o", self.folder, "-c", self.folder.parent / "cache"]
        subprocess.run(builder + ["--extra_options", "enable_cuda_graph=true"] * (self.device == "cuda"), check=True)

    def open(self):
        config = genai.Config(str(self.folder))
        config.overlay(f'{{"model": {{"decoder": {{"session_options": {{"intra_op_num_threads": {self.threads}}}}}}}}}')
        self.model = genai.Model(config)

    def _generator(self, prompt, count):
        settings = genai.GeneratorParams(self.model)
        settings.set_search_options(max_length=len(prompt) + count, do_sample=False)
        generator = genai.Generator(self.model, settings)
        generator.append_tokens(prompt)
        return generator

    def tokens(self, prompt, count):
        generator = self._generator(prompt, count)
        while not generator.is_done():
            generator.generate_next_token()
            yield generator.get_next_tokens()[0]

    def logits(self, ids):
        return np.array(self._generator(ids, 1).get_output("logits"))[0]
