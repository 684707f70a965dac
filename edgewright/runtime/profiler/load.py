"""The requests that a profile sends: generated ones, or the rows of a user's file."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import resources
from typing import Any, NamedTuple

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.rows import Row
from edgewright.runtime.chat import chat_ids
from edgewright.runtime.tokenizer import Tokenizer

_QUESTION = "What happened in the end?"
_LABELS = ["travel", "business", "science"]
_RANKED = 8  # texts for a query


class Usual(NamedTuple):
    length: int  # tokens in an input
    new_tokens: int = 0


_USUAL = {
    "question-answering": Usual(256),
    "summarization": Usual(384, 64),
    "text-generation": Usual(128, 64),
    "text2text-generation": Usual(64, 32),
    "translation": Usual(32, 32),
}


def usual(task: str, bundles: Sequence[Bundle]) -> Usual:
    """A typical request for the task, which every one of the models has room for."""
    length, new_tokens = _USUAL.get(task, Usual(64))
    room = min(limit for bundle in bundles for limit in bundle.manifest.max_tokens.values())
    return Usual(min(length, room // 2 if new_tokens else room), min(new_tokens, room // 4))


def fixed_replies(new_tokens: int, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for generated load. A model that may not stop repeats itself, so drafts would flatter it."""
    if not new_tokens:
        return dict(arguments)
    if arguments.get("max_length") or arguments.get("json_schema"):
        return {"speculate": False, **arguments}
    count = arguments.get("max_new_tokens") or max(new_tokens, arguments.get("min_new_tokens") or 0)
    return {"speculate": False, "min_new_tokens": count, "max_new_tokens": count, **arguments}


class Load:
    """An endless run of inputs for one bundle. It is seeded, so bundles that are compared get the same ones."""

    def __init__(self, bundle: Bundle, task: str, source: int | Sequence[Row], raw: bool, given: Sequence[str]) -> None:
        """`source` is a length in tokens, or the user's rows. `given` names the pipeline's own default arguments."""
        self._tokenizer, self._task, self._given = Tokenizer.open(bundle), task, given
        self._chats = task == "text-generation" and bool(self._tokenizer.chat_template) and not raw
        self._random = random.Random(0)
        self._sentences = self._shuffled(resources.files(__package__).joinpath("prose.txt").read_text().splitlines())
        self._rows = self._generated(source) if isinstance(source, int) else self._shuffled(source)

    def take(self, count: int) -> list[Row]:
        return list(itertools.islice(self._rows, count))

    def tokens(self, value: Any) -> int:
        """The length of a row's input: its chat or text, and any second text."""
        row = value if isinstance(value, Mapping) else {"text": value}
        names = ("text_inputs", "text", "messages", "inputs", "sentences", "sequences")
        if "query" in row:
            return sum(len(self._tokenizer.backend.encode(row["query"], text)) for text in row.get("texts", ()))
        first = row.get("question") or next((row[name] for name in names if name in row), "")
        if not isinstance(first, str):
            with suppress(EdgewrightError):
                return len(chat_ids(self._tokenizer, first))
            return 0
        if self._chats:
            return len(chat_ids(self._tokenizer, [{"role": "user", "content": first}]))
        return len(self._tokenizer.backend.encode(first, row.get("context") or row.get("text_pair")))

    def _shuffled(self, items: Sequence[Any]) -> Iterator[Any]:
        while True:
            yield from self._random.sample(items, len(items))

    def _generated(self, length: int) -> Iterator[Row]:
        each = _RANKED if self._task == "text-ranking" else 1
        frame = self.tokens(self._row(["a"] * each)) // each - 1  # a template, a question, special tokens
        if length <= frame:
            raise EdgewrightError(f"{frame} tokens of an input go to special tokens or a template; raise the length")
        while True:
            yield Row("a generated input", self._row([self._text(length - frame) for _ in range(each)]))

    def _text(self, length: int) -> str:
        """Sentences in a new order, cut to `length` tokens."""
        text, backend = "", self._tokenizer.backend
        while len(encoding := backend.encode(text, add_special_tokens=False)) < length:
            more = itertools.islice(self._sentences, 1 + (length - len(encoding)) // 16)
            text = " ".join([text, *more]).lstrip()
        return text[: encoding.offsets[length - 1][1]]

    def _row(self, texts: list[str]) -> dict[str, Any]:
        text = texts[0]
        match self._task:
            case "question-answering":
                return {"question": _QUESTION, "context": text}
            case "text-ranking":
                return {"query": _QUESTION, "texts": texts}
            case "fill-mask":
                return {"text": f"{text} {self._tokenizer.mask_token}"}
            case "zero-shot-classification" if "candidate_labels" not in self._given:
                return {"text": text, "candidate_labels": _LABELS}
        return {"text": text}


def with_arguments(row: Row, arguments: Mapping[str, Any]) -> Row:
    return row._replace(value={**(row.value if isinstance(row.value, Mapping) else {"text": row.value}), **arguments})
