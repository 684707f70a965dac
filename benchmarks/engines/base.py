"""What a benchmark asks of a runtime."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BATCH = 32


@dataclass
class Engine:
    checkpoint: Path
    task: str
    precision: str
    folder: Path  # for the converted model
    threads: int

    def convert(self):
        """Write `folder` from the checkpoint. It runs once, in a process of its own."""
        raise NotImplementedError

    def open(self):
        raise NotImplementedError

    def tokens(self, prompt, count):
        """Yield up to `count` greedy token ids for the ids of `prompt`, stopping after an end token."""
        raise NotImplementedError

    def stream(self, prompt, count):
        """When each token came, in seconds from the start."""
        start = time.perf_counter()
        return [time.perf_counter() - start for _ in self.tokens(prompt, count)]

    def batch(self, prompts, count):
        """The number of tokens generated for all the prompts."""
        raise NotImplementedError

    def logits(self, ids):
        raise NotImplementedError

    def encode(self, texts):
        """A row a text: the embedding, or the probability of each label."""
        raise NotImplementedError

    def one_by_one(self, texts):
        return np.concatenate([self.encode([text]) for text in texts])

    def translate(self, texts, beams, count):
        raise NotImplementedError

    def call(self, items, arguments, batch_size):
        """The task's pipeline on all of `items`: a result for each. An item to rank is a query with its texts."""
        raise NotImplementedError

    @property
    def end_token(self):
        return json.loads((self.checkpoint / "config.json").read_bytes())["eos_token_id"]


def sorted_batches(tokenizer, texts, size=BATCH):
    """Yield (indices, padded arrays by input name), with texts of like length together."""
    ids = tokenizer(texts, truncation=True)["input_ids"]
    order = sorted(range(len(texts)), key=lambda index: len(ids[index]))
    for start in range(0, len(order), size):
        indices = order[start : start + size]
        padded = np.zeros((len(indices), len(ids[indices[-1]])), np.int64)
        for row, index in zip(padded, indices, strict=True):
            row[: len(ids[index])] = ids[index]
        mask = (padded != 0).astype(np.int64)
        yield indices, {"input_ids": padded, "attention_mask": mask, "token_type_ids": 0 * padded}


def pooled(output, mask):
    """Mean pooling of hidden states, or the softmax of logits."""
    if output.ndim == 3:
        return (mask[:, None].astype(np.float32) @ output)[:, 0] / mask.sum(axis=1, keepdims=True)
    return np.exp(output) / np.exp(output).sum(axis=1, keepdims=True)


def in_order(parts):
    """Rows from (indices, rows) pairs."""
    indices, rows = zip(*parts, strict=True)
    return np.concatenate(rows)[np.argsort(np.concatenate(indices))]
