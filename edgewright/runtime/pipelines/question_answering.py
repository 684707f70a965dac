"""question-answering: the span of a context that answers a question."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from edgewright.errors import EdgewrightError, check_count
from edgewright.runtime.generation.sampling import top
from edgewright.runtime.pipelines.reading import ReadingPipeline
from edgewright.runtime.sentences import is_cjk
from edgewright.runtime.tokenizer import check_text
from edgewright.runtime.windows import Window, encode
from edgewright.scores import ACTIVATIONS

WINDOW, STRIDE = 384, 128  # transformers' defaults, which these models were trained with


class QuestionAnswering(ReadingPipeline):
    arguments = frozenset(
        {
            "context",
            "top_k",
            "handle_impossible_answer",
            "max_answer_len",
            "align_to_words",
            "max_seq_len",
            "doc_stride",
            "truncation",
        }
    )
    input_names = ("question", "inputs")
    positional = ("context",)

    def read_row(self, row: Any, raw: bool = False) -> tuple[Any, dict[str, Any]]:
        question, arguments = super().read_row(row)
        return {"question": question, "context": arguments.pop("context", self.defaults.get("context"))}, arguments

    def read_words(self, words: Sequence[str]) -> list[Any]:
        """Questions, then the context; or only questions, if it was given as an argument."""
        if "context" in self.defaults or len(words) == 1:
            return list(words)
        return [{"question": question, "context": words[-1]} for question in words[:-1]]

    def _lazily(self, inputs: Iterator[Any], arguments: Mapping[str, Any]) -> Iterator[Any]:
        if isinstance(arguments.get("context"), str | None):
            return super()._lazily(inputs, arguments)
        return iter(self._run(list(inputs), **arguments))  # each question goes with its context in the list

    def _run(
        self,
        inputs: list[Any],
        context: str | Sequence[str] | None = None,
        top_k: int = 1,
        handle_impossible_answer: bool = False,
        max_answer_len: int = 15,
        align_to_words: bool = True,
        max_seq_len: int | None = None,
        doc_stride: int | None = None,
        truncation: bool = False,
    ) -> list[Any]:
        check_count("top_k", top_k)
        check_count("max_answer_len", max_answer_len)
        if doc_stride is not None:
            check_count("doc_stride", doc_stride, 0)
        pairs = _pairs(inputs, context)
        encodings, cuts = encode(self.tokenizer, pairs, offsets=True), []
        for encoding in encodings:
            asked = encoding.sequence_ids.count(0)
            usual = min(WINDOW, self._limit) if asked <= WINDOW // 2 else None
            cutting = self._cutting(truncation, max_seq_len or usual, asked)
            overlap = min(STRIDE, cutting.limit // 2) if doc_stride is None else doc_stride
            cuts.append(cutting._replace(overlap=overlap)(encoding))

        results = []
        for (_, text), encoding, cut, outputs in zip(pairs, encodings, cuts, self._read(cuts), strict=True):
            reader = _Context(text, encoding, align_to_words)
            answers: dict[str, dict[str, Any]] = {}
            nothing = 1.0
            for window, logits in zip(cut, outputs, strict=True):
                found, null = reader.answers(
                    window, logits, max_answer_len, 2 * top_k + 10 if align_to_words else top_k
                )
                nothing = min(nothing, null)
                for key, answer in found.items():  # a repeated answer keeps its best window, so no score passes 1
                    if key not in answers or answer["score"] > answers[key]["score"]:
                        answers[key] = answer
            empty = (
                [{"score": nothing, "start": 0, "end": 0, "answer": ""}]
                if handle_impossible_answer or not answers
                else []
            )
            ranked = sorted([*answers.values(), *empty], key=lambda answer: -answer["score"])[:top_k]
            results.append(ranked[0] if len(ranked) == 1 else ranked)
        return results

    def _several(self, results: Any) -> Any:
        return results[0] if len(results) == 1 else results


def _pairs(inputs: list[Any], context: str | Sequence[str] | None) -> list[tuple[str, str]]:
    contexts = context if isinstance(context, list | tuple) else [context] * len(inputs)
    if len(contexts) != len(inputs):
        raise EdgewrightError(
            f"there are {len(inputs)} questions and {len(contexts)} contexts; give one for each, or one for all"
        )
    pairs = []
    for item, shared in zip(inputs, contexts, strict=True):
        question, text = (
            (item.get("question"), item.get("context", shared)) if isinstance(item, Mapping) else (item, shared)
        )
        if question is None or text is None or not check_text(question).strip():
            raise EdgewrightError("question-answering needs both a question and a context")
        pairs.append((question, check_text(text)))
    return pairs


class _Context:
    def __init__(self, text: str, encoding: Any, whole_words: bool) -> None:
        self._text, self._whole_words = text, whole_words
        self._offsets, self._words, self._owners = encoding.offsets, encoding.word_ids, encoding.sequence_ids

    def answers(
        self, window: Window, logits: np.ndarray, longest: int, count: int
    ) -> tuple[dict[str, dict[str, Any]], float]:
        """The best answers in one window, with the scores of like ones summed; and the score of there being none."""
        inside = [position for position, place in enumerate(window.places) if self._owners[place] == 1]
        starts, ends = ACTIVATIONS["softmax"](logits[[0, *inside]].T)
        found: dict[str, dict[str, Any]] = {}
        for first, last, score in _best_spans(starts[1:], ends[1:], longest, count):
            start = self._offsets[self._word_edge(window.places[inside[first]], -1)][0]
            end = self._offsets[self._word_edge(window.places[inside[last]], 1)][1]
            answer = self._text[start:end].lstrip()
            entry = {"score": 0.0, "start": end - len(answer), "end": end, "answer": answer}
            found.setdefault(answer.lower(), entry)["score"] += score
        return found, float(starts[0] * ends[0])

    def _word_edge(self, place: int, step: int) -> int:
        """The token at that end of this one's word. Chinese has no spaces to go by, so there a token is a word."""
        while (
            self._whole_words
            and 0 <= (beside := place + step) < len(self._words)
            and self._words[beside] == self._words[place]
        ):
            at = self._offsets[max(place, beside)][0]
            if is_cjk(self._text[max(at - 1, 0) : at + 1]):
                break
            place = beside
        return place


def _best_spans(starts: np.ndarray, ends: np.ndarray, longest: int, count: int) -> Iterator[tuple[int, int, float]]:
    if len(starts):
        longest = min(longest, len(starts))
        later = np.lib.stride_tricks.sliding_window_view(
            np.pad(ends, (0, longest - 1), constant_values=np.nan), longest
        )
        scores = np.nan_to_num(starts[:, None] * later, nan=-1).ravel()
        for index in top(scores, count).tolist():
            if scores[index] >= 0:
                yield index // longest, index // longest + index % longest, float(scores[index])
