"""Generation arguments, under transformers' names."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from edgewright.errors import EdgewrightError, check_count, unknown
from edgewright.runtime.encoder import token_array
from edgewright.runtime.tokenizer import check_text

_LEAST = {
    "max_new_tokens": 0, "max_length": 1, "min_new_tokens": 0, "min_length": 0, "top_k": 0, "seed": 0,
    "num_beams": 1, "num_return_sequences": 1, "no_repeat_ngram_size": 0,
}  # fmt: skip
_RANGES = {
    "temperature": (0, math.inf), "top_p": (0, 1), "min_p": (0, 1),
    "repetition_penalty": (1e-6, math.inf), "length_penalty": (-100, 100),
}  # fmt: skip


@dataclass(frozen=True)
class Options:
    max_new_tokens: int | None = None
    max_length: int | None = None  # counts the decoder's prompt; max_new_tokens overrules it
    min_new_tokens: int | None = None
    min_length: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    num_return_sequences: int = 1
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    stop_strings: Sequence[str] = ()
    bad_words_ids: Sequence[Sequence[int]] = ()
    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()
    eos_token_id: Sequence[int] = ()
    pad_token_id: int | None = None  # results are never padded, so any value is honoured
    decoder_start_token_id: int | None = None
    forced_bos_token_id: int | None = None
    forced_eos_token_id: Sequence[int] = ()
    renormalize_logits: bool = False
    json_schema: Mapping[str, Any] | str | None = None
    speculate: bool = True

    @classmethod
    def resolve(cls, defaults: Mapping[str, Any], arguments: Mapping[str, Any], vocabulary: int) -> "Options":
        """The caller's `arguments` over the model's `defaults`, checked."""
        for name in arguments.keys() - NAMES:
            raise unknown("the argument", name, NAMES)
        given = {name: value for name, value in arguments.items() if value is not None}
        values = overlaid(defaults, given)
        if "top_k" in arguments and "top_k" not in given:
            values["top_k"] = 0
        for kind in ("new_tokens", "length"):
            if given.get(f"min_{kind}", 0) and f"max_{kind}" in given:
                check_count(f"min_{kind}", given[f"min_{kind}"])
                check_count(f"with that minimum, max_{kind}", given[f"max_{kind}"], given[f"min_{kind}"])
        if "do_sample" not in given and given.keys() & {"temperature", "top_k", "top_p", "min_p"}:
            values["do_sample"] = True
        options = cls(**{name: _checked(name, value, vocabulary) for name, value in values.items()})
        if options.num_return_sequences > options.num_beams and (options.num_beams > 1 or not options.samples):
            raise EdgewrightError("num_return_sequences above 1 needs do_sample=True, or at least as many num_beams")
        if options.json_schema is not None and options.num_beams > 1:
            raise EdgewrightError("json_schema does not work with beam search; pass num_beams=1")
        return options

    @property
    def samples(self) -> bool:
        return self.do_sample and self.temperature > 0


NAMES = frozenset(field.name for field in fields(Options))


def overlaid(defaults: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """`arguments` over `defaults`. A length that is given sets aside a default for the same bound in new tokens."""
    aside = {f"{bound}_new_tokens" for bound in ("min", "max") if arguments.get(f"{bound}_length") is not None}
    return {name: value for name, value in defaults.items() if name not in aside} | dict(arguments)


def _checked(name: str, value: Any, vocabulary: int) -> Any:
    def listed(items: Any) -> list[Any]:
        return list(items) if isinstance(items, list | tuple) else [items]

    if name in _LEAST:
        check_count(name, value, _LEAST[name])
    elif name in _RANGES:
        low, high = _RANGES[name]
        if not isinstance(value, Real) or not low <= float(value) <= high or math.isinf(value):
            raise EdgewrightError(f"{name} must be a number from {low} to {high}, not {value!r}")
    elif name in ("do_sample", "early_stopping", "renormalize_logits", "speculate"):
        if value not in (True, False) and (name, value) != ("early_stopping", "never"):
            raise EdgewrightError(f"{name} must be True or False, not {value!r}")
    elif name == "stop_strings":
        if not all(map(check_text, listed(value))):
            raise EdgewrightError("a stop string is empty; leave it out")
        return listed(value)
    elif name == "bad_words_ids":
        return [token_array(listed(word), vocabulary).tolist() for word in listed(value)]
    elif name in ("eos_token_id", "forced_eos_token_id", "suppress_tokens", "begin_suppress_tokens"):
        return token_array(listed(value), vocabulary).ravel().tolist() if listed(value) else []
    elif name not in ("pad_token_id", "json_schema"):
        check_count(name, value, 0)
        token_array(value, vocabulary)
    return value
