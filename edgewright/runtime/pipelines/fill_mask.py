"""fill-mask: the likeliest tokens for each mask in a text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgewright.errors import EdgewrightError, check_count
from edgewright.runtime.generation.sampling import top
from edgewright.runtime.pipelines.reading import ReadingPipeline
from edgewright.runtime.tokenizer import check_text, check_texts
from edgewright.runtime.windows import Window, best_views, encode
from edgewright.scores import ACTIVATIONS

_TEXTS_AT_ONCE = 256  # each mask has a score for the whole vocabulary


class FillMask(ReadingPipeline):
    arguments = frozenset({"top_k", "targets", "truncation"})
    input_names = ("inputs", "text")

    def _run(
        self, inputs: list[Any], top_k: int = 5, targets: str | Sequence[str] | None = None, truncation: bool = False
    ) -> list[Any]:
        check_count("top_k", top_k)
        allowed = None if targets is None else self._target_ids(check_texts("targets", targets))
        groups = (inputs[start : start + _TEXTS_AT_ONCE] for start in range(0, len(inputs), _TEXTS_AT_ONCE))
        return [result for texts in groups for result in self._filled(texts, top_k, allowed, truncation)]

    def _several(self, results: Any) -> Any:
        return results[0] if len(results) == 1 else results

    def _filled(self, texts: list[Any], top_k: int, allowed: np.ndarray | None, truncation: bool) -> list[Any]:
        encodings = encode(self.tokenizer, [check_text(text) for text in texts], offsets=True)
        cuts = [self._around_masks(encoding, truncation) for encoding in encodings]
        results = []
        for text, encoding, cut, outputs in zip(texts, encodings, cuts, self._read(cuts), strict=True):
            offsets, masks = encoding.offsets, []
            places = [window.places[position] for window in cut for position in window.kept]
            for place, scores in zip(places, ACTIVATIONS["softmax"](np.concatenate(outputs)), strict=True):
                tokens = top(scores, top_k) if allowed is None else allowed[top(scores[allowed], top_k)]
                masks.append([self._choice(text, offsets[place][0], token, scores) for token in tokens.tolist()])
            results.append(masks[0] if len(masks) == 1 else masks)
        return results

    def _around_masks(self, encoding: Any, truncation: bool) -> list[Window]:
        """Only the windows that have the best view of a mask."""
        cut = self._cutting(truncation, overlap=self._limit // 2)(encoding)
        mask, ids = self.tokenizer.mask_token_id, encoding.ids
        kept: dict[int, list[int]] = {}
        for place, (number, position) in best_views(cut).items():
            if ids[place] == mask:
                kept.setdefault(number, []).append(position)
        if not kept:
            raise EdgewrightError(
                f"there is no {self.tokenizer.mask_token} in the text that is read; put one where a word is wanted"
            )
        return [cut[number]._replace(kept=positions) for number, positions in kept.items()]

    def _choice(self, text: str, near: int, token: int, scores: np.ndarray) -> dict[str, Any]:
        """`sequence` is the text as typed with the token put in, joined to the word before if it continues a word."""
        tokenizer = self.tokenizer
        start, anchor = text.index(tokenizer.mask_token, near), tokenizer.encode("a", add_special_tokens=False)
        piece = tokenizer.decode([*anchor, token], False)[len(tokenizer.decode(anchor, False)) :]
        before = text[:start] if piece.startswith(" ") else text[:start].rstrip(" ")
        sequence = before + piece.lstrip(" ") + text[start + len(tokenizer.mask_token) :]
        return {
            "score": float(scores[token]),
            "token": token,
            "token_str": tokenizer.decode([token], False),
            "sequence": sequence,
        }

    def _target_ids(self, targets: Sequence[str]) -> np.ndarray:
        ids: list[int] = []
        for target in targets:
            exact = self.tokenizer.backend.token_to_id(target)
            tokens = self.tokenizer.encode(target, add_special_tokens=False) if exact is None else [exact]
            if len(tokens) != 1 or tokens[0] == self.tokenizer.unk_token_id:
                raise EdgewrightError(f"the target {target!r} is not one token of this model; a mask holds exactly one")
            ids += tokens
        if not ids:
            raise EdgewrightError("targets is empty; give some, or leave it out")
        return np.unique(ids)
