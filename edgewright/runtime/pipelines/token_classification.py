"""token-classification, also called ner: named entities, parts of speech and other tags."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgewright.errors import check_count, unknown
from edgewright.runtime.pipelines.reading import ReadingPipeline
from edgewright.runtime.sentences import is_cjk
from edgewright.runtime.tokenizer import check_text, check_texts
from edgewright.runtime.windows import best_views, encode, merged
from edgewright.scores import ACTIVATIONS

# The scores of a word, from those of its tokens.
WORD_SCORES = {
    "first": lambda scores: scores[0],
    "average": lambda scores: scores.mean(axis=0),
    "max": lambda scores: scores[scores.max(axis=1).argmax()],
}


class Tagged(NamedTuple):
    label: str
    score: float
    start: int
    end: int


class TokenClassification(ReadingPipeline):
    arguments = frozenset({"aggregation_strategy", "grouped_entities", "ignore_labels", "stride", "truncation"})
    input_names = ("inputs", "text")

    def _run(
        self,
        inputs: list[Any],
        aggregation_strategy: Any = None,
        grouped_entities: bool = False,
        ignore_labels: Sequence[str] | None = None,
        stride: int | None = None,
        truncation: bool = False,
    ) -> list[Any]:
        named = getattr(aggregation_strategy, "value", aggregation_strategy)
        strategy = str(named or ("simple" if grouped_entities else "none")).lower()
        if strategy not in ("none", "simple", *WORD_SCORES):
            raise unknown("aggregation_strategy", named, ["none", "simple", *WORD_SCORES])
        if stride is not None:
            check_count("stride", stride, 0)
        ignored = ["O"] if ignore_labels is None else check_texts("ignore_labels", ignore_labels)
        cutting = self._cutting(truncation, overlap=self._limit // 4 if stride is None else stride)
        encodings = encode(self.tokenizer, [check_text(text) for text in inputs], offsets=True)
        cuts = [cutting(encoding) for encoding in encodings]
        results = []
        for text, encoding, cut, outputs in zip(inputs, encodings, cuts, self._read(cuts), strict=True):
            places, owners = cut[0].places if len(cut) == 1 else list(best_views(cut)), encoding.sequence_ids
            rows = [row for row, place in enumerate(places) if owners[place] is not None]
            scores = ACTIVATIONS["softmax"](merged(cut, outputs)[rows])
            found = self._entities(text, encoding, [places[row] for row in rows], scores, strategy, ignored)
            results.append(list(found))
        return results

    def _entities(
        self, text: str, encoding: Any, places: list[int], scores: np.ndarray, strategy: str, ignored: Sequence[str]
    ) -> Iterator[dict[str, Any]]:
        offsets = encoding.offsets
        spans = [offsets[place] for place in places]
        if strategy in WORD_SCORES and places:
            bounds = _word_bounds(text, encoding, places)
            scores = np.stack([WORD_SCORES[strategy](scores[a:b]) for a, b in bounds])
            spans = [(spans[a][0], spans[b - 1][1]) for a, b in bounds]
        best = zip(scores.argmax(axis=1).tolist(), scores.max(axis=1).tolist(), spans, strict=True)
        tagged = [Tagged(self._head["labels"][index], score, *span) for index, score, span in best]
        if strategy == "none":
            tokens, unknown_token = encoding.tokens, self.tokenizer.unk_token
            for place, (label, score, start, end) in zip(places, tagged, strict=True):
                if label not in ignored:
                    word = text[start:end] if tokens[place] == unknown_token else tokens[place]
                    yield {"entity": label, "score": score, "index": place, "word": word, "start": start, "end": end}
            return
        for kind, group in grouped(tagged):
            if kind not in ignored:
                word, end = text[group[0].start : group[-1].end].lstrip(), group[-1].end
                score = sum(part.score for part in group) / len(group)
                yield {"entity_group": kind, "score": score, "word": word, "start": end - len(word), "end": end}


def _word_bounds(text: str, encoding: Any, places: list[int]) -> list[tuple[int, int]]:
    """Ranges of `places` that each make a word. Chinese has no spaces to go by, so there each token is one."""
    words, offsets = encoding.word_ids, encoding.offsets

    def starts_word(before: int, place: int) -> bool:
        at = offsets[place][0]
        return words[before] != words[place] or (at >= offsets[before][1] and is_cjk(text[max(at - 1, 0) : at + 1]))

    starts = [0, *(row for row, pair in enumerate(itertools.pairwise(places), 1) if starts_word(*pair))]
    return list(itertools.pairwise([*starts, len(places)]))


def grouped(tagged: Sequence[Tagged]) -> list[tuple[str, list[Tagged]]]:
    """Runs of one kind, by the BIO, BIOES or BILOU scheme. Tags without a scheme join their like."""
    groups: list[tuple[str, list[Tagged]]] = []
    closed = True
    for part in tagged:
        place, kind = (part.label[0], part.label[2:]) if part.label[:2] in _PLACES else ("I", part.label)
        if closed or place in "BSU" or kind != groups[-1][0]:
            groups.append((kind, []))
        groups[-1][1].append(part)
        closed = place in "ESLU"
    return groups


_PLACES = {f"{place}-" for place in "BIMESLU"}
