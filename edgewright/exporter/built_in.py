"""The project's own sample text, in the shapes that each kind of model is given."""

import itertools
import re
from importlib import resources

from edgewright.exporter.blueprint import Blueprint
from edgewright.exporter.samples import Item

QUESTIONS = (
    "When did it happen?",
    "Who is it about?",
    "How many were there?",
    "Where was it?",
    "What went wrong?",
    "What is described?",
    "Why?",
)
TOPICS = ("history", "advice", "a complaint", "science", "business")


def built_in(name: str, blueprint: Blueprint) -> list[Item]:
    """The project's own "calibration" or "check" text, in the shapes that this kind of model is given."""
    text = (resources.files("edgewright.quantize") / "text" / f"{name}.txt").read_text(encoding="utf-8")
    passages, manifest = text.strip().split("\n%\n"), blueprint.manifest
    if manifest.graphs == ["decoder"]:
        return [_as_chat(passage) if blueprint.tokenizer.chat_template else passage for passage in passages]
    prefixes = itertools.cycle(["", *(task["prefix"] for task in manifest.task_defaults.values() if "prefix" in task)])
    items: list[Item] = []
    for index, passage in enumerate(passages):
        first, *rest = re.split(r"(?<=[.!?])\s+(?=[A-Z])|(?<=[。！？])(?=.)", passage.removeprefix("Q: "))
        if "decoder" in manifest.graphs:
            items += [next(prefixes) + " ".join([first, *rest[: index % 3]])]
        elif "question-answering" in manifest.tasks:
            items += [(QUESTIONS[(index + turn) % len(QUESTIONS)], passage) for turn in (0, 3)]
        elif {"text-ranking", "zero-shot-classification"} & set(manifest.tasks):
            items += [first, (first, " ".join(rest)), (passage, f"This example is {TOPICS[index % len(TOPICS)]}.")]
        elif index % 5 == 4 or "fill-mask" in manifest.tasks:
            items += [passage]
        else:
            items += [first, *rest]
    return items


def _as_chat(passage: str) -> Item:
    question, mark, answer = passage.removeprefix("Q: ").partition("\nA: ")
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}] if mark else passage
