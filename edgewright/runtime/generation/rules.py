"""What one request may say next, and when it has finished."""

from dataclasses import dataclass, field

import numpy as np

from edgewright.runtime.generation.options import Options
from edgewright.runtime.generation.schema import Schema
from edgewright.runtime.tokenizer import Tokenizer


@dataclass
class Rules:
    options: Options
    prompt_length: int
    max_length: int  # prompt and new tokens together
    tokenizer: Tokenizer
    vocabulary: int
    min_length: int = field(init=False)

    def __post_init__(self) -> None:
        least = self.options.min_new_tokens
        self.min_length = self.options.min_length if least is None else self.prompt_length + least
        schema, ends = self.options.json_schema, self.options.eos_token_id
        self._schema = None if schema is None else Schema(schema, self.tokenizer, self.vocabulary, ends)

    def apply(self, scores: np.ndarray, tokens: list[int]) -> None:
        """Change the next token's `scores` (vocabulary,) in place, as transformers' logits processors do."""
        options = self.options
        if (penalty := options.repetition_penalty) != 1:
            seen = scores[tokens]
            scores[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
        if banned := self._banned(tokens):
            scores[banned] = -np.inf
        if self._schema:
            scores[~self._schema.allowed(tokens[self.prompt_length :], self.vocabulary)] = -np.inf
        elif forced := self._forced(tokens):
            scores[:] = -np.inf
            scores[forced] = 0

    def leave_best(self, best: int, tokens: list[int]) -> bool:
        """Whether the token with the highest score is sure to have it still after `apply`."""
        penalty = self.options.repetition_penalty
        if self._schema or penalty < 1 or (penalty > 1 and best in tokens):
            return False
        return not self._forced(tokens) and best not in self._banned(tokens)

    def _banned(self, tokens: list[int]) -> list[int]:
        options = self.options
        banned = list(options.suppress_tokens)
        if len(tokens) == self.prompt_length + (len(tokens) <= 2 and options.forced_bos_token_id is not None):
            banned += options.begin_suppress_tokens
        if len(tokens) < self.min_length:
            banned += options.eos_token_id
        if (size := options.no_repeat_ngram_size) == 1:
            banned += tokens
        elif size:
            last, start = tokens[-1], tokens[1 - size :]
            ends = [at for at in range(size - 1, len(tokens)) if tokens[at - 1] == last]
            banned += [tokens[at] for at in ends if tokens[at + 1 - size : at] == start]
        for *start, last in options.bad_words_ids:
            if tokens[-len(start) :] == start if start else last not in options.eos_token_id:
                banned.append(last)
        return banned

    def _forced(self, tokens: list[int]) -> list[int]:
        if len(tokens) == self.max_length - 1 and self.options.forced_eos_token_id:
            return list(self.options.forced_eos_token_id)
        if len(tokens) == 1 and self.options.forced_bos_token_id is not None:
            return [self.options.forced_bos_token_id]
        return []

    def finished(self, tokens: list[int]) -> bool:
        if tokens[-1] in self.options.eos_token_id:
            return True
        cut = len(tokens) >= self.max_length or any(self._completes(stop, tokens) for stop in self.options.stop_strings)
        if cut and self._schema:
            self._schema.check_complete(tokens[self.prompt_length :])
        return cut

    def _completes(self, stop: str, tokens: list[int]) -> bool:
        """Whether an occurrence of `stop` ends inside the last token."""
        tail = tokens[-len(stop.encode()) - 2 :]  # a token holds at least one byte
        before = len(self.tokenizer.decode(tail[:-1], False).rstrip("\ufffd"))
        return stop in self.tokenizer.decode(tail, False)[max(0, before - len(stop) + 1) :]
