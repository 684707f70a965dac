"""From a text to its attention: the tokens that each stack reads, under names that a person can read."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgewright.errors import EdgewrightError
from edgewright.exporter.attention_maps import Attentions
from edgewright.exporter.attention_taps import tapped
from edgewright.exporter.blueprint import read_blueprint
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.families import open_family
from edgewright.exporter.models import FAMILIES
from edgewright.exporter.weights import forget_reads
from edgewright.progress import Progress
from edgewright.runtime.chat import Messages, chat_ids
from edgewright.runtime.encoder import token_array
from edgewright.runtime.pipelines import PIPELINES
from edgewright.runtime.pipelines.base import Pipeline
from edgewright.runtime.pipelines.media import MediaPipeline
from edgewright.runtime.pipelines.text2text_generation import Text2TextGeneration
from edgewright.runtime.tokenizer import Tokenizer, check_text
from edgewright.runtime.windows import encode

_LONGEST_RUN = 12  # of tokens, before one ends where a character does
_BLANKS = str.maketrans({" ": "␣", "\n": "↵", "\r": "↵", "\t": "⇥"})


class Subject(NamedTuple):
    """What to look at."""

    text: str | Messages
    pair: str | None  # for an encoder
    target: str | None  # for an encoder-decoder
    arguments: dict[str, Any]  # with which an encoder-decoder writes


def attentions(
    checkpoint: Checkpoint,
    task: str | None,
    subject: Subject,
    layers: Collection[int] | None,
    writer: Callable[[], Pipeline],
    progress: Progress,
) -> Attentions:
    """`writer` opens the pipeline that gives an encoder-decoder's answer."""
    checkpoint.required("config.json")
    if (name := checkpoint.json("config.json").get("model_type")) not in FAMILIES:
        raise EdgewrightError(f"attention is shown for the families that Edgewright builds itself, not for {name!r}")
    family, head = open_family(checkpoint, task)
    if issubclass(PIPELINES[head], MediaPipeline):
        raise EdgewrightError(f"attention is shown for models that read text, and {checkpoint.name} is for {head}")
    blueprint = read_blueprint(checkpoint, task, "fp32", "cpu")
    tokenizer, stacks = blueprint.tokenizer, {"encoder": family.encoder(), "decoder": family.decoder()}
    _check(subject, [kind for kind, stack in stacks.items() if stack])

    text, source, types, written, answer = subject.text, list[int](), list[int](), list[int](), None
    if not isinstance(text, str):
        target = chat_ids(tokenizer, text)
    elif not stacks["encoder"]:
        target = tokenizer.encode(text)
    elif not stacks["decoder"]:
        (encoding,) = encode(tokenizer, [(text, subject.pair or "")])
        source, types, target = encoding.ids, encoding.type_ids, []
    else:
        source, (start, *written) = _exchange(writer(), text, subject)
        target, answer = [start, *written[:-1]], tokenizer.decode(written)

    for kind, ids in (("encoder", source), ("decoder", target)):
        if (stack := stacks[kind]) and len(token_array(ids, blueprint.manifest.vocabulary)) > stack.max_tokens:
            raise EdgewrightError(f"the text has {len(ids)} tokens and the {kind} holds {stack.max_tokens}; shorten it")
    texts = [*filter(None, [text, subject.pair])] if isinstance(text, str) else [turn["content"] for turn in text]
    reading = token_names(tokenizer, source, texts)
    writing = token_names(tokenizer, target + written[-1:])
    labels = {"encoder": (reading, reading), "decoder": (writing[: len(target)],) * 2, "cross": (writing[1:], reading)}
    rows = {"input_ids": source, "token_type_ids": types, "decoder_ids": target}
    try:
        maps = tapped(family, {name: np.array([row], np.int32) for name, row in rows.items()}, labels, layers, progress)
    finally:
        forget_reads()
    return Attentions(checkpoint.name, " / ".join(texts), answer, source, target, **maps)


def _check(subject: Subject, kinds: list[str]) -> None:
    text, pair, target, arguments = subject
    uses = {
        "a chat": (isinstance(text, list | tuple), ["decoder"]),
        "a pair": (pair is not None, ["encoder"]),
        "a target": (target is not None, ["encoder", "decoder"]),
        **{f"the argument {name}": (True, ["encoder", "decoder"]) for name in arguments},
    }
    for what, (given, needed) in uses.items():
        if given and kinds != needed:
            raise EdgewrightError(f"{what} is for {'-'.join(needed)} models, and this one is not; leave it out")
    texts = [*([] if isinstance(text, list | tuple) else [text]), *(t for t in (pair, target) if t is not None)]
    if not all(check_text(part).strip() for part in texts):
        raise EdgewrightError("a text is empty; give some words")


def _exchange(pipe: Pipeline, text: str, subject: Subject) -> tuple[list[int], list[int]]:
    """What the encoder reads, with any prefix or language token, and the decoder's tokens from its start to its end."""
    assert isinstance(pipe, Text2TextGeneration)
    (parts,), arguments = pipe.prepared([text], dict(pipe.defaults))
    if len(parts) != 1:
        raise EdgewrightError(
            f"{pipe.task} reads this text in {len(parts)} parts; give one sentence, or a shorter text"
        )
    source, tokenizer, options = parts[0].ids, pipe.tokenizer, pipe.model.options(arguments)
    assert options.decoder_start_token_id is not None
    if subject.target is None:
        written = pipe.model.generate([source], **arguments)[0]
    else:
        forced, usual = options.forced_bos_token_id, [id for id in tokenizer.encode("") if id == tokenizer.bos_token_id]
        words = tokenizer.encode(subject.target, add_special_tokens=False)
        written = [*(usual if forced is None else [forced]), *words, *options.eos_token_id[:1]]
    return source, [options.decoder_start_token_id, *written]


def token_names(tokenizer: Tokenizer, ids: Sequence[int], texts: Sequence[str] = ()) -> list[str]:
    """Tokens that share a character's bytes are named by it. One that is unknown is named by its place in `texts`."""
    lost, names = (span.strip() for text in texts for span in tokenizer.unreadable(text)), list[str]()
    while rest := ids[len(names) :][:_LONGEST_RUN]:
        whole = (n for n in range(1, len(rest) + 1) if not tokenizer.decode(rest[:n], False).endswith("\ufffd"))
        count = next(whole, 1)
        piece = tokenizer.decode(rest[:count], False)
        name = (piece.strip(" ") or piece or " ").translate(_BLANKS)
        if rest[0] == tokenizer.unk_token_id and (span := next(lost, "")):
            name = f"{span} {name}"
        names += [name] if count == 1 else [f"{name} {part + 1}/{count}" for part in range(count)]
    return names
