"""Texts made into what a model's graphs read, for calibration and for the check."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgewright.bundle import Manifest
from edgewright.errors import EdgewrightError
from edgewright.exporter.blueprint import Blueprint
from edgewright.exporter.sweep import Feeds
from edgewright.rows import Row
from edgewright.runtime.chat import Messages, chat_ids
from edgewright.runtime.encoder import encoder_feeds
from edgewright.runtime.generation.cache import rotary_feeds, shift_for, step_feeds
from edgewright.runtime.model import Model
from edgewright.runtime.tokenizer import check_text
from edgewright.runtime.windows import Cutting, Text, Window, even_pieces, windows

REPLY_TOKENS = 48

Item = Text | list[dict[str, str]]  # a text, a pair of texts, or a chat


class Sample(NamedTuple):
    item: int  # the index of the item that it comes from
    source: Window | None  # what an encoder reads
    target: list[int]  # what a decoder reads
    media: np.ndarray | None = None  # in place of `source`: a window's features, or a picture's pixels

    @property
    def tokens(self) -> int:
        """A token of sound is two frames, and one of a picture is 32 pixels square."""
        if self.media is not None:
            return len(self.target) + (self.media.shape[1] // 2 if self.target else self.media[..., 0].size // 32**2)
        return len(self.target) + (len(self.source.ids) if self.source else 0)

    def feeds(self, manifest: Manifest) -> Feeds:
        feeds = encoder_feeds([self.source], manifest.vocabulary) if self.source else {}
        if self.media is not None:
            feeds["features" if self.target else "pixels"] = self.media
        if self.target:
            cache, length = manifest.cache, len(self.target)
            empty = np.zeros((1, cache["heads"], 0, cache["head_size"]), np.float32)
            feeds |= {f"past.{index}": empty for index in range(cache["tensors"])}
            feeds |= step_feeds([self.target], [0], length, [shift_for(cache, length)]) | rotary_feeds(cache, length)
            feeds["source_lengths"] = np.array([self.tokens - len(self.target)], np.int32)
        return feeds


def item_of(row: Row) -> Item:
    """The text in a row of a user's file. Other columns, such as labels, play no part."""
    value: Any = row.value
    with row.named():
        if isinstance(value, str):
            return check_text(value)
        if isinstance(value, Mapping):
            if isinstance(value.get("messages"), list):
                return value["messages"]
            for first, second in (
                ("question", "context"),
                *((name, "text_pair") for name in ("text", "inputs", "text_inputs", "sentences")),
            ):
                if first in value:
                    return (
                        (check_text(value[first]), check_text(value[second]))
                        if value.get(second)
                        else check_text(value[first])
                    )
        raise EdgewrightError('a row needs a "text" (with any "text_pair"), or "messages"')


def samples_of(items: Iterable[Item], blueprint: Blueprint, length: int) -> Iterator[Sample]:
    """All of each item, in samples of at most `length` tokens."""
    manifest, tokenizer = blueprint.manifest, blueprint.tokenizer
    limit = min(length, manifest.max_tokens[manifest.graphs[0]])
    for index, item in enumerate(items):
        if isinstance(item, list) and "encoder" in manifest.graphs:
            raise EdgewrightError("this model does not read chat messages; give it texts")
        if not isinstance(item, list) and "encoder" in manifest.graphs:
            found = [
                Sample(index, _masked(window, blueprint), [])
                for window in windows(tokenizer, [item], Cutting(limit))[0]
            ]
        else:
            ids = (
                _chat(blueprint, item)
                if isinstance(item, list)
                else tokenizer.encode(item if isinstance(item, str) else "\n".join(item))
            )
            found = [Sample(index, None, piece) for piece in even_pieces(ids, limit)]
        for sample in found:
            if 0 <= max(sample.source.ids if sample.source else sample.target, default=-1) < manifest.vocabulary:
                yield sample


def _masked(window: Window, blueprint: Blueprint) -> Window:
    """For fill-mask, the window with its masks kept; every sixth token becomes one if it has none."""
    mask, ids = blueprint.tokenizer.mask_token_id, window.ids
    if "fill-mask" not in blueprint.manifest.tasks:
        return window
    if mask is None:
        raise EdgewrightError("the tokenizer has no mask token, so it cannot serve fill-mask")
    kept = [at for at, token in enumerate(ids) if token == mask] or [*range(3, len(ids) - 1, 6)] or [len(ids) // 2]
    return window._replace(ids=[mask if at in kept else token for at, token in enumerate(ids)], kept=kept)


def _chat(blueprint: Blueprint, messages: Messages) -> list[int]:
    answered = bool(messages) and isinstance(messages[-1], Mapping) and messages[-1].get("role") == "assistant"
    return chat_ids(blueprint.tokenizer, messages, continue_final_message=answered)


def first_tokens(samples: Iterable[Sample], count: int) -> list[Sample]:
    """Samples from the start, until they hold `count` tokens."""
    taken, tokens = [], 0
    for sample in samples:
        taken.append(sample)
        if (tokens := tokens + sample.tokens) >= count:
            break
    return taken


def answered(samples: Sequence[Sample], model: Model) -> list[Sample]:
    """An encoder-decoder's samples, each with the start of the model's own answer for the decoder to read."""
    start = model.manifest.generation["decoder_start_token_id"]
    sources = [sample.source.ids for sample in samples if sample.source]
    replies = model.generate(sources, max_new_tokens=REPLY_TOKENS, num_beams=1, num_return_sequences=1, do_sample=False)
    return [sample._replace(target=[start, *reply[:-1]]) for sample, reply in zip(samples, replies, strict=True)]


def continued(samples: Sequence[Sample], model: Model, tokens: int, length: int) -> list[Sample]:
    """About `tokens` tokens more for a decoder: the openings of `samples`, continued by the model itself."""
    length = min(length, model.manifest.max_tokens["decoder"])
    cycle = itertools.islice(itertools.cycle(samples), -(-tokens // length))
    # Each time round takes a longer opening, so that one seed gives different texts.
    prompts = [sample.target[: min(4 + 9 * (n // len(samples)) + n % 7, length // 2)] for n, sample in enumerate(cycle)]
    settings = {"do_sample": True, "temperature": 1.0, "top_k": 100, "top_p": 1.0, "num_beams": 1, "seed": 0}
    replies = model.generate(prompts, max_length=length, min_length=length, num_return_sequences=1, **settings)
    return [Sample(0, None, prompt + reply) for prompt, reply in zip(prompts, replies, strict=True)]
