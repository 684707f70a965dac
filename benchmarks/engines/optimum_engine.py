import shutil
import time

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from optimum import onnxruntime as optimum
from optimum.onnxruntime.configuration import AutoOptimizationConfig, AutoQuantizationConfig

from benchmarks.engines.base import Engine, in_order, pooled, sorted_batches

CLASSES = {
    "text-generation": optimum.ORTModelForCausalLM,
    "text-classification": optimum.ORTModelForSequenceClassification,
    "sentence-embedding": optimum.ORTModelForFeatureExtraction,
}


class Optimum(Engine):
    """Dynamic int8, after the O2 fusions for encoders."""

    def convert(self):
        floats = self.folder / "float"
        model = CLASSES[self.task].from_pretrained(self.checkpoint, export=True)
        if self.task == "text-generation":
            model.save_pretrained(floats)
            optimum.ORTQuantizer.from_pretrained(floats).quantize(
                AutoQuantizationConfig.avx2(is_static=False), self.folder
            )
        else:  # ORTQuantizer cannot pass on the option without which ONNX Runtime refuses a fused graph
            optimum.ORTOptimizer.from_pretrained(model).optimize(AutoOptimizationConfig.O2(), floats)
            types = {"DefaultTensorType": 1}
            quantize_dynamic(floats / "model_optimized.onnx", self.folder / "model.onnx", extra_options=types)
            model.config.save_pretrained(self.folder)
        shutil.rmtree(floats)

    def open(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        torch.set_num_threads(1)  # its idle threads would spin against ONNX Runtime's
        name = next(self.folder.glob("*.onnx")).name
        self.model = CLASSES[self.task].from_pretrained(self.folder, file_name=name, session_options=options)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.checkpoint)
        self.pipe = None

    def stream(self, prompt, count):
        times, start, ids = [], time.perf_counter(), torch.tensor([prompt])

        def note(ids, scores):
            times.append(time.perf_counter() - start)
            return scores

        self.model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, logits_processor=[note])
        return times

    def logits(self, ids):
        ids = torch.tensor([ids])
        return self.model(ids, torch.ones_like(ids), position_ids=torch.arange(ids.shape[1])[None]).logits[0].numpy()

    def encode(self, texts):
        def run(feeds):
            return pooled(
                self.model(**{name: feeds[name] for name in self.model.input_names})[0], feeds["attention_mask"]
            )

        return in_order([(indices, run(feeds)) for indices, feeds in sorted_batches(self.tokenizer, texts)])

    def one_by_one(self, texts):
        embeds = self.task == "sentence-embedding"
        task = "feature-extraction" if embeds else self.task
        self.pipe = self.pipe or optimum.pipeline(task, self.model, tokenizer=self.tokenizer)
        if embeds:
            return np.concatenate([self.pipe(text, return_tensors=True).mean(1).numpy() for text in texts])
        results = [self.pipe(text, top_k=None) for text in texts]
        return np.array([[label["score"] for label in sorted(row, key=lambda x: x["label"])] for row in results])
