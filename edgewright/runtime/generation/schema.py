"""Holds generated text to a JSON schema, through llguidance."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.runtime.tokenizer import Tokenizer


class Schema:
    """Follows one sequence."""

    def __init__(
        self, schema: Mapping[str, Any] | str, tokenizer: Tokenizer, vocabulary: int, ends: Sequence[int]
    ) -> None:
        try:
            import llguidance
        except ImportError as error:
            raise EdgewrightError("json_schema needs llguidance; install Edgewright with its [schema] extra") from error
        if not ends:
            raise EdgewrightError("json_schema needs an end token; pass eos_token_id")
        try:
            text = schema if isinstance(schema, str) else json.dumps(schema)
            # With free white space a model can pad for ever, and never close the value.
            spacing: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
            grammar = llguidance.LLMatcher.grammar_from_json_schema(text, defaults=spacing)
            self._matcher = llguidance.LLMatcher(_vocabulary(tokenizer, vocabulary, ends[0]), grammar, log_level=0)
        except (ValueError, TypeError) as error:
            raise EdgewrightError(f"json_schema cannot be used: {error}") from error
        self._seen = 0
        self._follow([])

    def allowed(self, new: list[int], vocabulary: int) -> np.ndarray:
        """Which tokens may follow the `new` ones."""
        self._follow(new)
        return np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[:vocabulary] > 0

    def check_complete(self, new: list[int]) -> None:
        self._follow(new)
        if not self._matcher.is_accepting():
            raise EdgewrightError(
                f"the JSON was not complete after {len(new)} tokens; raise max_new_tokens, or bound the schema"
            )

    def _follow(self, new: list[int]) -> None:
        self._matcher.consume_tokens(new[self._seen :])
        self._seen = len(new)
        if self._matcher.is_error():
            raise EdgewrightError(f"json_schema cannot be used: {self._matcher.get_error().splitlines()[0]}")


@functools.lru_cache(maxsize=2)
def _vocabulary(tokenizer: Tokenizer, size: int, end: int) -> Any:
    import llguidance

    return llguidance.LLTokenizer(
        tokenizer.backend.to_str(), n_vocab=max(size, tokenizer.backend.get_vocab_size()), eos_token=end
    )
