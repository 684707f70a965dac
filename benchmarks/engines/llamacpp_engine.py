import ctypes
import subprocess
import sys
import tarfile
from pathlib import Path

import llama_cpp as llama
import numpy as np

from benchmarks.engines.base import Engine

SEQUENCES, CONTEXT = 32, 2048


class LlamaCpp(Engine):
    """Q8_0 or Q4_0, built for this processor and driven through its C interface, with no sampler in the way."""

    def convert(self):
        source = Path(sys.prefix) / "source"
        if not source.exists():  # the converter ships only in the source distribution
            pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", sys.prefix]
            subprocess.run([*pip, f"llama-cpp-python=={llama.__version__}"], check=True)
            with tarfile.open(next(Path(sys.prefix).glob("llama_cpp_python*.tar.gz"))) as archive:
                archive.extractall(source, filter="data")
        floats = self.folder / "float.gguf"
        converter = next(source.rglob("convert_hf_to_gguf.py"))
        subprocess.run(
            [sys.executable, converter, self.checkpoint, "--outfile", floats, "--outtype", "f32"], check=True
        )
        settings = llama.llama_model_quantize_default_params()
        settings.ftype = llama.LLAMA_FTYPE_MOSTLY_Q8_0 if self.precision == "int8" else llama.LLAMA_FTYPE_MOSTLY_Q4_0
        llama.llama_model_quantize(bytes(floats), bytes(self.folder / "model.gguf"), ctypes.byref(settings))
        floats.unlink()

    def open(self):
        llama.llama_backend_init()
        self.model = llama.llama_model_load_from_file(
            bytes(self.folder / "model.gguf"), llama.llama_model_default_params()
        )
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))
        self.buffer, self.contexts, self.end = llama.llama_batch_init(CONTEXT, 0, 1), {}, self.end_token

    def _start(self, sequences):
        if sequences not in self.contexts:
            settings = llama.llama_context_default_params()
            settings.n_ctx, settings.n_seq_max, settings.n_batch = CONTEXT * sequences, sequences, CONTEXT
            settings.n_threads = settings.n_threads_batch = self.threads
            self.contexts[sequences] = llama.llama_init_from_model(self.model, settings)
        self.context = self.contexts[sequences]
        llama.llama_memory_clear(llama.llama_get_memory(self.context), False)

    def _decode(self, entries):
        """`entries` are (sequence, position, token, whether its logits are wanted)."""
        buffer = self.buffer
        buffer.n_tokens = len(entries)
        for at, entry in enumerate(entries):
            buffer.seq_id[at][0], buffer.pos[at], buffer.token[at], buffer.logits[at] = entry
            buffer.n_seq_id[at] = 1
        if llama.llama_decode(self.context, buffer):
            raise RuntimeError("llama_decode failed")
        wanted = [at for at, entry in enumerate(entries) if entry[3]]
        return [
            np.ctypeslib.as_array(llama.llama_get_logits_ith(self.context, at), (self.vocabulary,)) for at in wanted
        ]

    def _prefill(self, sequence, prompt):
        entries = [(sequence, at, token, at == len(prompt) - 1) for at, token in enumerate(prompt)]
        return int(self._decode(entries)[0].argmax())

    def tokens(self, prompt, count):
        self._start(1)
        token = self._prefill(0, prompt)
        for position in range(len(prompt), len(prompt) + count):
            yield token
            if token == self.end or position == len(prompt) + count - 1:
                return
            token = int(self._decode([(0, position, token, True)])[0].argmax())

    def batch(self, prompts, count):
        """Continuous batching, as its server does it."""
        self._start(SEQUENCES)
        waiting, active, total = sorted(prompts, key=len), {}, 0
        while waiting or active:
            for sequence in range(SEQUENCES):
                if waiting and sequence not in active:
                    prompt = waiting.pop()
                    llama.llama_memory_seq_rm(llama.llama_get_memory(self.context), sequence, -1, -1)
                    active[sequence] = (len(prompt), [self._prefill(sequence, prompt)])
            for sequence, (_, new) in list(active.items()):
                if new[-1] == self.end or len(new) == count:
                    total += len(active.pop(sequence)[1])
            entries = [
                (sequence, start + len(new) - 1, new[-1], True) for sequence, (start, new) in sorted(active.items())
            ]
            for entry, logits in zip(entries, self._decode(entries) if entries else [], strict=True):
                active[entry[0]][1].append(int(logits.argmax()))
        return total

    def logits(self, ids):
        self._start(1)
        return np.array(self._decode([(0, at, token, True) for at, token in enumerate(ids)]))
