"""Text to token ids and back, by the publisher's tokenizer.json."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import tokenizers

from edgewright.bundle import TOKENIZER, Bundle
from edgewright.errors import EdgewrightError
from edgewright.runtime.spans import stage

MAX_CHARACTERS = 10_000_000


def check_text(text: object) -> str:
    """`text`, if it is a string that a tokenizer can read."""
    if not isinstance(text, str):
        raise EdgewrightError(f"expected a string, not {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise EdgewrightError(f"a text has {len(text):,} characters and the limit is {MAX_CHARACTERS:,}; split it")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise EdgewrightError(
            f"a text has a lone surrogate at character {error.start}; decode its source as UTF-8"
        ) from None
    return text


def check_texts(name: str, texts: object) -> list[str]:
    """The argument `name` as a list, from one text or from any collection of them."""
    if not isinstance(texts, Iterable):
        raise EdgewrightError(f"{name} must be a list of texts, not {type(texts).__name__}")
    return [str(check_text(text)) for text in ([texts] if isinstance(texts, str) else texts)]


class Tokenizer:
    """A bundle's tokenizer. Special tokens are attributes, as in transformers: `eos_token`, `eos_token_id`."""

    def __init__(self, backend: Any, settings: dict[str, Any]) -> None:
        self.backend, self.settings = backend, settings
        self.special_tokens: dict[str, str] = settings["special_tokens"]
        self.chat_template: str | None = settings["chat_template"]

    @classmethod
    def open(cls, bundle: Bundle) -> "Tokenizer":
        return cls(tokenizers.Tokenizer.from_file(str(bundle.path / TOKENIZER)), bundle.manifest.tokenizer)

    def __getattr__(self, name: str) -> Any:
        if not name.endswith(("_token", "_token_id")) or name.startswith("_"):
            raise AttributeError(name)
        token = self.special_tokens.get(name.removesuffix("_id"))
        return self.backend.token_to_id(token) if token and name.endswith("_id") else token

    @stage("tokenize")
    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self.backend.encode(check_text(text), add_special_tokens=add_special_tokens).ids

    @stage("detokenize")
    def decode(self, ids: Sequence[int], skip_special_tokens: bool = True) -> str:
        return self.backend.decode(ids, skip_special_tokens=skip_special_tokens)

    @stage("tokenize")
    def unreadable(self, text: str) -> list[str]:
        """The parts of `text` that the vocabulary cannot spell."""
        encoding, unknown = self.backend.encode(text), self.unk_token_id
        spans = (text[a:b] for token, (a, b) in zip(encoding.ids, encoding.offsets, strict=True) if token == unknown)
        return [span for span in spans if span.strip() != self.unk_token]

    @functools.cached_property
    def control_tokens(self) -> re.Pattern[str]:
        """Matches any special token, in one group."""
        added = [token.content for token in self.backend.get_added_tokens_decoder().values() if token.special]
        return re.compile(f"({'|'.join(map(re.escape, sorted(added, key=len, reverse=True))) or '(?!)'})")

    @functools.cached_property
    def literal(self) -> Any:
        """A twin of the backend that spells special tokens out as ordinary text."""
        twin = tokenizers.Tokenizer.from_str(self.backend.to_str())
        twin.encode_special_tokens = True
        return twin


class TextStream:
    """Turns generated tokens into pieces of text, holding back a character until all its bytes have come."""

    CONTEXT = 4  # a token's spacing can depend on the tokens before it

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int] = ()) -> None:
        self._decode = tokenizer.decode
        contexts = (list(prompt[-self.CONTEXT - extra :]) for extra in range(4))  # it must not start inside a character
        self._ids = min(contexts, key=lambda ids: self._decode(ids).startswith("\ufffd"))
        self._shown = len(self._ids)

    def push(self, ids: Sequence[int], last: bool = False) -> str:
        self._ids += ids
        text = self._decode(self._ids)
        if last:  # a length limit can fall inside a character, and one stray byte can spoil a whole run of byte tokens
            ends = range(len(self._ids), max(len(self._ids) - 4, self._shown - 1), -1)
            text = next(
                (whole for end in ends if not (whole := self._decode(self._ids[:end])).endswith("\ufffd")), text
            )
        piece = text[len(self._decode(self._ids[: self._shown])) :]
        if not piece or (text.endswith("\ufffd") and not last):
            return ""
        del self._ids[: self._shown]
        self._shown = len(self._ids)
        return piece.rstrip("\ufffd")
