"""The search over one window of sound. Its first pass tells the language and whether anyone speaks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from edgewright.runtime.generation.beams import BeamSearch
from edgewright.runtime.generation.rules import Rules
from edgewright.runtime.generation.search import Search
from edgewright.scores import log_softmax

_NO_SPEECH = 0.6
_CONFIDENT = -0.5  # in log probability a token
_SURE = np.log(0.9)  # of a language, for a window to take it whatever the rest of its recording is in


@dataclass(frozen=True, eq=False)
class Heard:
    """A window as the source of a search."""

    features: np.ndarray
    positions: int  # that the encoder gives for them

    def __len__(self) -> int:
        return self.positions

    def __iter__(self) -> Iterator[int]:
        """There is no text to draft from."""
        return iter(())


class Guess(NamedTuple):
    odds: float  # the log probability
    language: str

    @property
    def sure(self) -> bool:
        return self.odds > _SURE


NO_GUESS = Guess(-np.inf, "")


@dataclass(frozen=True)
class Request:
    """What to write down. Languages are codes."""

    task: str = "transcribe"
    language: str | None = None
    usual: Guess = NO_GUESS  # the surest of the recording so far
    timestamps: bool = False
    context: Sequence[int] = ()  # text for the model to take as said before


@dataclass
class SpeechRules(Rules):
    """With timestamps, text stands between pairs of them, and they never go back."""

    request: Request = field(default_factory=Request)
    marks: Mapping[str, Any] = field(default_factory=dict)  # the manifest's special tokens

    def apply(self, scores: np.ndarray, tokens: list[int]) -> None:
        super().apply(scores, tokens)
        if not self.request.timestamps:
            return
        said, zero = tokens[self.prompt_length :], self.marks["no_timestamps"] + 1
        scores[zero - 1] = -np.inf
        if not said:
            scores[:zero] = scores[zero + self.marks["latest_start"] + 1 :] = -np.inf
            return
        closes = said[-1] >= zero and len(said) > 1 and said[-2] < zero
        if closes:
            scores[: self.marks["end"]] = -np.inf
        elif said[-1] >= zero:
            scores[zero:] = -np.inf
        latest = next((token for token in reversed(said) if token >= zero), zero)
        scores[zero : latest + (not closes)] = -np.inf
        times, best = scores[zero:], scores[zero:].max()
        if best > -np.inf and best + np.log(np.exp(times - best).sum()) > scores[:zero].max():
            scores[:zero] = -np.inf  # some timestamp is likelier than any one word


class SpeechSearch(Search):
    """Starts from a prompt that ends with the start token, and completes it from what the model says there."""

    rules: SpeechRules
    language: str | None = None
    guess = NO_GUESS
    no_speech: float | None = None  # the probability
    _log_odds = 0.0  # of the new tokens, where `silent` will need it

    @property
    def silent(self) -> bool:
        """Whether the text is made up: the model expected none, and then was unsure of what it wrote."""
        return self.no_speech is None or (self.no_speech > _NO_SPEECH and self._confidence() < _CONFIDENT)

    @property
    def ended(self) -> bool:
        """Whether the model ended the text, and no limit did."""
        return self.results()[0][-1] in self.rules.options.eos_token_id

    def _confidence(self) -> float:
        return self._log_odds / len(self.results()[0])

    def take(self, best: int) -> bool:
        return self.no_speech is not None and not self.rules.request.timestamps and super().take(best)

    def advance(self, logits: np.ndarray) -> Sequence[int]:
        if self.no_speech is None and self._open(logits[0]):
            return range(len(self.rows))
        parents = super().advance(logits)
        if (self.no_speech or 0) > _NO_SPEECH and len(self.rows) == 1:
            self._log_odds += log_softmax(logits[0])[self.rows[0][-1]]
        return parents

    def _open(self, scores: np.ndarray) -> bool:
        """Complete the prompt. Returns whether anything was missing."""
        request, marks = self.rules.request, self.rules.marks
        self.no_speech = float(np.exp(log_softmax(scores)[marks["no_speech"]]))
        opening = []
        if languages := marks["languages"]:
            self.guess = max(map(Guess, log_softmax(scores[list(languages.values())]).tolist(), languages))
            likeliest = self.guess if self.guess.sure else max(self.guess, request.usual)
            self.language = request.language or likeliest.language
            opening = [languages[self.language], marks["tasks"][request.task]]
        opening += [] if request.timestamps else [marks["no_timestamps"]]
        for tokens in self.rows:
            tokens += opening
        return bool(opening)


class SpeechBeamSearch(SpeechSearch, BeamSearch):
    def _confidence(self) -> float:
        return max((score for score, _ in self._finished), default=-np.inf)
