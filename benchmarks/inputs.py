"""The texts that benchmarks run on: the project's own, or those of a data folder.

A data folder holds JSON Lines: chat.jsonl (text, category), wikitext2.jsonl, sst2.jsonl (text, label),
stsb.jsonl (a, b), translation.jsonl (en, de), ner.jsonl (tokens), squad.jsonl (question, context),
squad_zh.jsonl (context) and news.jsonl (text).
"""

import itertools
import json
import random
import re
from pathlib import Path

HERE = Path(__file__).parent


def passages_of(name):
    return (HERE.parent / f"edgewright/quantize/text/{name}.txt").read_text(encoding="utf-8").strip().split("\n%\n")


def sentences_of(name):
    return [sentence for passage in passages_of(name) for sentence in re.split(r"(?<=[.!?])\s+(?=[A-Z])", passage)]


def read(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8-sig").split("\n") if line.strip()]


def take(items, count, round_number):
    """`count` items, and others in each round for as long as they last."""
    return list(itertools.islice(itertools.cycle(items), count * round_number, count * (round_number + 1)))


class Inputs:
    def __init__(self, folder=None):
        if folder:
            prompts = read(folder / "chat.jsonl")
            self.passages = [row["text"] for row in read(folder / "wikitext2.jsonl")]
            self.sentences = [row["en"] for row in read(folder / "translation.jsonl")]
            self.texts = [row["text"] for row in read(folder / "sst2.jsonl")] + self.passages[:150]
            self.texts += [row["a"] for row in read(folder / "stsb.jsonl")[::2]]
            asked = [(row["question"], row["context"]) for row in read(folder / "squad.jsonl")]
            self.articles = [row["text"] for row in read(folder / "news.jsonl")]
        else:
            prompts, self.passages = read(HERE / "prompts.jsonl"), passages_of("check")
            self.sentences = [
                sentence for sentence in sentences_of("check") if sentence.isascii() and "\n" not in sentence
            ]
            self.texts = self.sentences + self.passages
            english = [passage.splitlines() for passage in passages_of("questions") if passage.isascii()]
            asked = [(question, context) for context, *questions in english for question in questions]
            self.articles = [" ".join(lines[0] for lines in english[start::3]) for start in range(3)]
        self.questions = [{"question": question, "context": context} for question, context in asked]
        for items in (prompts, self.sentences, self.texts, self.questions):
            random.Random(0).shuffle(items)
        self.prompts = [row["text"] for row in prompts]
        self.categories = {}
        for row in prompts:
            self.categories.setdefault(row["category"], []).append(row["text"])
