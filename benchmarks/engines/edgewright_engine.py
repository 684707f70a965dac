import numpy as np

import edgewright
from benchmarks.engines.base import Engine


class Edgewright(Engine):
    """The public interface, with default settings."""

    settings = {}
    reuses = True

    def convert(self):
        edgewright.export(self.checkpoint, self.folder, self.task, self.precision)

    def open(self):
        self.pipe = edgewright.pipeline(self.task, self.folder, threads=self.threads)
        if self.task == "text-generation":
            self.model = self.pipe.model

    def drafts(self, on):
        self.settings = {"speculate": on}

    def reuse(self, on):
        self.reuses = on

    def tokens(self, prompt, count):
        if not self.reuses:
            self.model.forget()
        return self.model.stream(prompt, max_new_tokens=count, **self.settings)

    def batch(self, prompts, count):
        return sum(map(len, self.model.generate(prompts, max_new_tokens=count)))

    def logits(self, ids):
        return self.model.logits(ids)

    def encode(self, texts):
        if self.task == "sentence-embedding":
            return self.pipe(texts)
        results = self.pipe(texts, top_k=None)
        return np.array([[label["score"] for label in sorted(row, key=lambda x: x["label"])] for row in results])

    def translate(self, texts, beams, count):
        results = self.pipe(texts, num_beams=beams, max_new_tokens=count, early_stopping=True, **self.settings)
        return [result["generated_text"] for result in results]

    def call(self, items, arguments, batch_size):
        if self.task == "text-ranking":
            return [self.pipe(query, texts) for query, texts in items]
        return self.pipe(items, **arguments)


class EdgewrightWithoutDrafts(Edgewright):
    settings = {"speculate": False}
