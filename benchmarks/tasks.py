"""Each text task end to end, as a program calls its pipeline: beside transformers' own, and optimum's at int8."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from benchmarks.inputs import take

RUNTIMES = [("Edgewright", "int8"), ("transformers", "fp32"), ("optimum", "int8")]
TOPICS = ["politics", "sports", "business", "entertainment"]


@dataclass
class Calls:
    """A round is one call with `count` inputs."""

    task: str
    model: str
    items: list
    count: int
    batch_size: int  # the peers' fastest; Edgewright needs none
    gist: Callable | None = None  # the part of a result that should be the same in every runtime
    arguments: dict = field(default_factory=dict)
    runtimes: list = field(default_factory=RUNTIMES.copy)
    unit = "inputs/s"

    def __post_init__(self):
        self._results = defaultdict(list)

    def warm_up(self, worker):
        generates = self.task in ("summarization", "translation_en_to_de", "text-generation")
        brief = {"min_length": 0, "max_new_tokens": 4} if generates else {}
        worker.call("call", self.items[-1 - self.count // 2 :], self.arguments | brief, self.batch_size)

    def rate(self, worker, round_number):
        items = take(self.items, self.count, round_number)
        results, seconds = worker.call("call", items, self.arguments, self.batch_size)
        self._results[worker.label] += map(self.gist, results) if self.gist else []
        return self.count / seconds

    def judged(self, rows):
        """`rows`, each with the share of its timed results that equal those of transformers."""
        exact = self._results["transformers fp32"]
        for row in rows if exact else ():
            pairs = zip(exact, self._results[row["runtime"]], strict=True)
            row["fidelity"] = {"same result": float(np.mean([first == second for first, second in pairs]))}
        return rows


def masked(sentence, mask):
    """With its longest word hidden."""
    return sentence.replace(max(re.findall(r"\w+", sentence), key=len), mask, 1)


def works(inputs):
    def entities(result):
        return [(entity["entity_group"], entity["start"], entity["end"]) for entity in result]

    sentences, contexts = inputs.sentences, [*dict.fromkeys(row["context"] for row in inputs.questions)]
    searches = [(row["question"], take(contexts, 16, at)) for at, row in enumerate(inputs.questions)]
    chats = [[{"role": "user", "content": text}] for text in inputs.prompts if len(text) < 400]
    yield Calls(
        "text-classification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        *(sentences, 128, 8, lambda result: result["label"]),
    )
    yield Calls("ner", "dslim/bert-base-NER", sentences, 64, 8, entities, {"aggregation_strategy": "first"})
    yield Calls(
        "question-answering",
        "distilbert/distilbert-base-cased-distilled-squad",
        *(inputs.questions, 32, 1, lambda result: result["answer"]),
    )
    blanks = [masked(sentence, "<mask>") for sentence in sentences]
    yield Calls("fill-mask", "FacebookAI/roberta-base", blanks, 64, 8, lambda result: result[0]["token"])
    yield Calls(
        "zero-shot-classification",
        "facebook/bart-large-mnli",
        *(sentences, 6, 8, lambda result: result["labels"][0], {"candidate_labels": TOPICS}),
    )
    yield Calls("feature-extraction", "google-bert/bert-base-cased", sentences, 64, 8, None, {"return_tensors": True})
    yield Calls("sentence-embedding", "sentence-transformers/all-MiniLM-L6-v2", sentences, 400, 32)
    yield Calls("text-ranking", "cross-encoder/ms-marco-MiniLM-L6-v2", searches, 6, 4, lambda r: r[0]["index"])
    # optimum takes more than 20 GB to convert the larger model.
    yield Calls("summarization", "facebook/bart-large-cnn", inputs.articles, 1, 1, runtimes=RUNTIMES[:2])
    openings = [article[:1800] for article in inputs.articles]
    yield Calls("summarization", "google-t5/t5-small", openings, 2, 2, None, {"max_new_tokens": 200})
    yield Calls("translation_en_to_de", "google-t5/t5-small", sentences, 16, 16, lambda r: r["translation_text"])
    greedy = {"do_sample": False, "max_new_tokens": 32}
    yield Calls("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct", chats, 8, 8, None, greedy)
