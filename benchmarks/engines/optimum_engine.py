import functools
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
    "ner": optimum.ORTModelForTokenClassification,
    "question-answering": optimum.ORTModelForQuestionAnswering,
    "fill-mask": optimum.ORTModelForMaskedLM,
    **dict.fromkeys(("sentence-embedding", "feature-extraction"), optimum.ORTModelForFeatureExtraction),
    **dict.fromkeys(("summarization", "translation_en_to_de"), optimum.ORTModelForSeq2SeqLM),
    **dict.fromkeys(
        ("text-classification", "zero-shot-classification", "text-ranking"), optimum.ORTModelForSequenceClassification
    ),
}


def by_length(pipe, items, arguments, batch_size):
    """A transformers pipeline's results, with inputs of like length in each batch."""
    if pipe.task == "text-generation":
        pipe.tokenizer.padding_side = "left"
    texts = [" ".join(item.values()) if isinstance(item, dict) else str(item) for item in items]
    order = np.argsort([len(ids) for ids in pipe.tokenizer(texts).input_ids])
    results = pipe([items[index] for index in order], batch_size=batch_size, **arguments)
    return [results[index] for index in np.argsort(order)]


class Transformers(Engine):
    """Float, on torch. sentence-transformers embeds and ranks, and sorts by length itself."""

    def convert(self):
        pass

    def open(self):
        import sentence_transformers  # here, so that it does not slow optimum's start

        torch.set_num_threads(self.threads)
        kinds = {
            "sentence-embedding": sentence_transformers.SentenceTransformer,
            "text-ranking": sentence_transformers.CrossEncoder,
        }
        folder = str(self.checkpoint)
        self.pipe = kinds[self.task](folder) if self.task in kinds else transformers.pipeline(self.task, folder)

    def call(self, items, arguments, batch_size):
        if self.task == "sentence-embedding":
            return self.pipe.encode(items, batch_size=batch_size)
        if self.task == "text-ranking":
            rankings = (self.pipe.rank(query, texts, batch_size=batch_size) for query, texts in items)
            return [[{"index": row["corpus_id"]} for row in ranking] for ranking in rankings]
        return by_length(self.pipe, items, arguments, batch_size)


class Optimum(Engine):
    """Dynamic int8, after the O2 fusions for all but decoder-only models."""

    def convert(self):
        floats = self.folder / "float"
        model = CLASSES[self.task].from_pretrained(self.checkpoint, export=True)
        if self.task == "text-generation":
            model.save_pretrained(floats)
            optimum.ORTQuantizer.from_pretrained(floats).quantize(
                AutoQuantizationConfig.avx2(is_static=False), self.folder
            )
        else:  # ORTQuantizer cannot pass on the option without which ONNX Runtime refuses a fused graph
            optimum.ORTOptimizer.from_pretrained(model).optimize(AutoOptimizationConfig.O2(), floats, file_suffix="")
            for file in floats.glob("*.onnx"):
                quantize_dynamic(file, self.folder / file.name, extra_options={"DefaultTensorType": 1})
            for file in floats.glob("*config.json"):
                shutil.copy(file, self.folder)
        shutil.rmtree(floats)

    def open(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        torch.set_num_threads(1)  # its idle threads would spin against ONNX Runtime's
        first, *others = self.folder.glob("*.onnx")
        named = {} if others else {"file_name": first.name}
        self.model = CLASSES[self.task].from_pretrained(self.folder, session_options=options, **named)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.checkpoint)

    @functools.cached_property
    def pipe(self):
        task = "feature-extraction" if self.task == "sentence-embedding" else self.task
        return optimum.pipeline(task, self.model, tokenizer=self.tokenizer)

    def call(self, items, arguments, batch_size):
        if self.task == "sentence-embedding":
            return self.encode(items)
        if self.task == "text-ranking":
            return [self._ranked(query, texts, batch_size) for query, texts in items]
        return by_length(self.pipe, items, arguments, batch_size)

    def _ranked(self, query, texts, batch_size):
        order, scores = np.argsort([len(text) for text in texts]), np.empty(len(texts))
        for batch in np.split(order, range(batch_size, len(texts), batch_size)):
            pairs = [(query, texts[index]) for index in batch]
            feeds = self.tokenizer(pairs, padding=True, truncation=True, return_tensors="np")
            scores[batch] = self.model(**feeds).logits[:, 0]
        return [{"index": index} for index in np.argsort(-scores).tolist()]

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
        if self.task == "sentence-embedding":
            return np.concatenate([self.pipe(text, return_tensors=True).mean(1).numpy() for text in texts])
        results = [self.pipe(text, top_k=None) for text in texts]
        return np.array([[label["score"] for label in sorted(row, key=lambda x: x["label"])] for row in results])
