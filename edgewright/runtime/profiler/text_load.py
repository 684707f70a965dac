"""Text for a profile: everyday sentences, in a new order for each input."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from importlib import resources
from typing import Any

from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.runtime.chat import chat_ids
from edgewright.runtime.pipelines import PIPELINES
from edgewright.runtime.profiler.load import Load
from edgewright.runtime.tokenizer import Tokenizer

_LENGTHS = {"question-answering": 256, "summarization": 384, "text-generation": 128, "translation": 32}  # else 64
_REPLIES = {"summarization": 64, "text-generation": 64}  # else 32
_QUESTION = "What happened in the end?"
_LABELS = ["travel", "business", "science"]
_RANKED = 8  # texts for a query


class TextLoad(Load):
    unit = "tokens"

    @classmethod
    def usual_length(cls, task: str, bundles: Sequence[Bundle]) -> int:
        rooms = (min(b.manifest.max_tokens.values()) // (2 if b.manifest.cache else 1) for b in bundles)
        return min(_LENGTHS.get(task, 64), *rooms)

    def length(self, value: Any) -> int:
        row, backend = value if isinstance(value, Mapping) else {"text": value}, self._tokenizer.backend
        row = {**self._given, **row}
        first = next(row[name] for name in (*PIPELINES[self._task].input_names, "text") if name in row)
        if self._task == "text-generation" and self._tokenizer.chat_template and not self._plan.raw:
            first = [{"role": "user", "content": first}] if isinstance(first, str) else first
        if not isinstance(first, str):
            return len(chat_ids(self._tokenizer, first))
        seconds = row.get("texts", [row.get("context") or row.get("text_pair")])
        return sum(len(backend.encode(first, second)) for second in seconds)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer.open(self._bundle)

    @cached_property
    def _sentences(self) -> Iterator[str]:
        return self._shuffled(resources.files(__package__).joinpath("prose.txt").read_text().splitlines())

    @cached_property
    def _frame(self) -> int:
        """The tokens of an input that go to a template, a question or special tokens."""
        word = self._tokenizer.backend.encode("The", add_special_tokens=False)
        return self.length(self._row(["The"])) - len(word)

    def _new_tokens(self) -> int:
        return _REPLIES.get(self._task, 32)

    def _new_input(self) -> dict[str, Any]:
        if self._length <= self._frame:
            raise EdgewrightError(f"{self._frame} tokens of an input go to a template or the like; raise the length")
        count = _RANKED if self._task == "text-ranking" else 1
        return self._row([self._text(self._length - self._frame) for _ in range(count)])

    def _text(self, length: int) -> str:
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
