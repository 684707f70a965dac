"""The project's own sample text, in the shapes that each kind of model is given.

Rounding moves a model most where it is undecided, and it is undecided on inputs that nobody would give it. So a head
that needs a certain kind of input is checked on that kind, in the languages that its tokenizer was made for.
"""

import itertools
import re
from importlib import resources

from edgewright.exporter.blueprint import Blueprint
from edgewright.exporter.samples import Item
from edgewright.runtime.tokenizer import Tokenizer
from edgewright.runtime.windows import Text

_CALIBRATES = 5  # of a task's own text, one part in so many calibrates, and the rest checks


def built_in(name: str, blueprint: Blueprint) -> list[Item]:
    """The project's own "calibration" or "check" text, in the shapes that this kind of model is given."""
    general = _general(_read(name).split("\n%\n"), blueprint)
    groups = [g for at, g in enumerate(_for_task(blueprint)) if (at % _CALIBRATES == 0) == (name == "calibration")]
    # One of each group first, since only the opening of the list may be read.
    own = [item for turn in itertools.zip_longest(*groups) for item in turn if item]
    spelt = [item for item in own if _spells(blueprint.tokenizer, item)]
    if len(spelt) > len(own) / 5:  # or else the model is for neither English nor Chinese, and no text is better
        own = spelt
    return [*own] if own and name == "check" else [*own, *general]


def _read(name: str) -> str:
    return (resources.files("edgewright.quantize") / "text" / f"{name}.txt").read_text(encoding="utf-8").strip()


def _texts_with_lines(name: str) -> list[tuple[str, list[str]]]:
    """Each passage of a file as its first line, and the lines that ask or say something about it."""
    return [(text, lines) for text, *lines in map(str.splitlines, _read(name).split("\n%\n"))]


def _for_task(blueprint: Blueprint) -> list[list[Text]]:
    """Inputs that suit the model's head, in groups that share a passage. None, if any text will do."""
    tasks, labels = blueprint.manifest.tasks, blueprint.manifest.head.get("labels", [])
    if "question-answering" in tasks:
        return [[(question, text) for question in asked] for text, asked in _texts_with_lines("questions")]
    if "text-ranking" in tasks:  # a question with its own passage, and one with a passage that does not answer it
        passages = _texts_with_lines("questions")
        return [
            [(asked[0], text), *((question, passages[at - _CALIBRATES][0]) for question in asked[1:2])]
            for at, (text, asked) in enumerate(passages)
        ]
    if "token-classification" in tasks:
        return [[line] for line in _read("names").splitlines()]
    if any(label.lower().startswith("entail") for label in labels):
        return [[(text, claim) for claim in claims] for text, claims in _texts_with_lines("claims")]
    return []


def _spells(tokenizer: Tokenizer, item: Text) -> bool:
    """Whether the vocabulary suits the item's language: few unknown tokens, and few that hold less than a character."""
    text = item if isinstance(item, str) else " ".join(item)
    ids = tokenizer.encode(text, add_special_tokens=False)
    return sum(token == tokenizer.unk_token_id for token in ids) <= len(ids) / 25 and len(ids) <= len(text.encode()) / 2


def _general(passages: list[str], blueprint: Blueprint) -> list[Item]:
    manifest = blueprint.manifest
    if manifest.graphs == ["decoder"]:
        return [_as_chat(passage) if blueprint.tokenizer.chat_template else passage for passage in passages]
    prefixes = itertools.cycle(["", *(task["prefix"] for task in manifest.task_defaults.values() if "prefix" in task)])
    items: list[Item] = []
    for index, passage in enumerate(passages):
        first, *rest = re.split(r"(?<=[.!?])\s+(?=[A-Z])|(?<=[。！？])(?=.)", passage.removeprefix("Q: "))
        if "decoder" in manifest.graphs:
            items += [next(prefixes) + " ".join([first, *rest[: index % 3]])]
        elif {"question-answering", "text-ranking", "zero-shot-classification"} & set(manifest.tasks):
            items += [first, (first, " ".join(rest))]  # a classifier with unnamed labels may read texts or pairs
        elif index % 5 == 4 or "fill-mask" in manifest.tasks:
            items += [passage]
        else:
            items += [first, *rest]
    return items


def _as_chat(passage: str) -> Item:
    question, mark, answer = passage.removeprefix("Q: ").partition("\nA: ")
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}] if mark else passage
