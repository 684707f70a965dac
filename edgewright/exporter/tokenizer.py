"""A checkpoint's tokenizer as one tokenizer.json, with the settings that transformers keeps outside it folded in."""

import json
import re
from typing import Any

import tokenizers
from tokenizers import decoders, processors

from edgewright.errors import EdgewrightError
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.config import Config
from edgewright.runtime.sentences import CJK
from edgewright.runtime.tokenizer import Tokenizer

_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# Where the files leave a special token to the tokenizer's class, it has one of these spellings.
_USUAL = {
    "bos_token": ("<s>", "<|endoftext|>"),
    "eos_token": ("</s>", "<|endoftext|>"),
    "unk_token": ("[UNK]", "<unk>"),
    "pad_token": ("[PAD]", "<pad>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "mask_token": ("[MASK]", "<mask>"),
}
_LANGUAGE = r"__[a-z]{2,3}__|[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}"
_SOURCES = ("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "tokenizer.model", "sentencepiece.bpe.model")


def read_tokenizer(
    checkpoint: Checkpoint, lowercase: bool = False, continues: bool = False
) -> tuple[Any, dict[str, Any]]:
    """The tokenizer, and the manifest's `tokenizer` entry. `continues` is for a model that continues its input."""
    config = {**checkpoint.json("special_tokens_map.json"), **checkpoint.json("tokenizer_config.json")}
    description = checkpoint.json("tokenizer.json") or _converted(checkpoint)
    _fold_in(description, config)
    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps({**description, "padding": None, "truncation": None}))
    except Exception as error:  # the library raises nothing narrower
        raise EdgewrightError(f"tokenizer.json in {checkpoint.name} cannot be read: {error}") from error
    if lowercase:
        steps = [tokenizers.normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
        tokenizer.normalizer = tokenizers.normalizers.Sequence(steps)

    named = {
        key: _content(value)
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    extra = config.get("additional_special_tokens") or config.get("extra_special_tokens") or []
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    listed = [*named.values(), *map(_content, extra.values() if isinstance(extra, dict) else extra)]
    tokenizer.add_special_tokens([token for token in listed if token not in added])
    usual = {key: token for key, spellings in _USUAL.items() for token in spellings[::-1] if token in added}
    special = {key: token for key, token in usual.items() if key not in config} | named
    if continues and description["model"].get("type") == "WordPiece":
        _open_ended(tokenizer, special)
    return tokenizer, {
        "special_tokens": special,
        "chat_template": _chat_template(checkpoint, config),
        "max_tokens": int(limit)
        if (limit := config.get("model_max_length") or config.get("max_len") or 0) < 1e9
        else 0,
        "languages": _languages(tokenizer, config),
    }


def no_tokenizer() -> Tokenizer:
    """An empty one, for a model that neither reads nor writes text."""
    return Tokenizer(tokenizers.Tokenizer(tokenizers.models.BPE()), {"special_tokens": {}, "chat_template": None})


def _open_ended(tokenizer: Any, special: dict[str, str]) -> None:
    """BERT's tokenizer would close a prompt with [SEP], and set Chinese characters apart with spaces."""
    start = [(token, tokenizer.token_to_id(token)) for token in filter(None, [special.get("cls_token")])]
    tokenizer.post_processor = processors.TemplateProcessing(
        [*(token for token, _ in start), "$A"], special_tokens=start
    )
    between = tokenizers.Regex(f"(?<={CJK}) | (?={CJK})")
    tokenizer.decoder = decoders.Sequence([decoders.WordPiece(), decoders.Fuse(), decoders.Replace(between, "")])


def _languages(tokenizer: Any, config: dict[str, Any]) -> dict[str, Any]:
    """A multilingual translator's language tokens, and any languages that the checkpoint names.

    Where there are tokens, every input gets one, in the place where the model expects it.
    """
    added = {token.content: index for index, token in tokenizer.get_added_tokens_decoder().items()}
    codes = {token.strip("_"): index for token, index in added.items() if re.fullmatch(_LANGUAGE, token)}
    source, target = (
        config.get(f"{a}_lang") or config.get(f"{b}_lang") for a, b in (("src", "source"), ("tgt", "target"))
    )
    if codes:
        usual = next((code for code in (source, "en", "en_XX", "eng_Latn") if code in codes), min(codes))
        mark = tokenizer.id_to_token(codes[usual])
        trailing = (
            config.get("legacy_behaviour") or config.get("tokenizer_class", "").removesuffix("Fast") == "MBartTokenizer"
        )
        form = ["$A", "</s>", mark] if trailing else [mark, "$A", "</s>"]
        tokenizer.post_processor = processors.TemplateProcessing(
            form, special_tokens=[(t, added[t]) for t in (mark, "</s>")]
        )
    return {"codes": codes, "source": source, "target": target}


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _fold_in(description: dict[str, Any], config: dict[str, Any]) -> None:
    normalizer, splitter = description.get("normalizer") or {}, description.get("pre_tokenizer") or {}
    if normalizer.get("type") == "BertNormalizer":
        normalizer.update({ours: config[theirs] for theirs, ours in _NORMALIZER_KEYS.items() if theirs in config})
    if splitter.get("type") == "ByteLevel" and config.get("add_prefix_space") is not None:
        splitter["add_prefix_space"] = config["add_prefix_space"]


def _chat_template(checkpoint: Checkpoint, config: dict[str, Any]) -> str | None:
    if file := checkpoint.file("chat_template.jinja"):
        return file.read_text(encoding="utf-8-sig")
    template = config.get("chat_template")
    if isinstance(template, list):
        return next((entry["template"] for entry in template if entry["name"] == "default"), None)
    return template


def _converted(checkpoint: Checkpoint) -> dict[str, Any]:
    """Only for want of a tokenizer.json: transformers' conversion can change the ids of one that exists."""
    pieces = checkpoint.file("source.spm") or checkpoint.file("sentencepiece.bpe.model")
    if pieces and (vocabulary := checkpoint.json("vocab.json")):  # transformers has no conversion for these
        from edgewright.exporter.sentencepiece_files import from_sentencepiece

        config = Config(checkpoint.json("tokenizer_config.json"), file="tokenizer_config.json")
        config.require(separate_vocabs=False)
        tokenizer = from_sentencepiece(pieces, vocabulary)
        if pieces.name != "source.spm":  # M2M100, whose languages follow the vocabulary and need not be in any file
            from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

            tokenizer.add_special_tokens(
                [f"__{code}__" for code in config.choice("language_codes", "m2m100", FAIRSEQ_LANGUAGE_CODES)]
            )
        return json.loads(tokenizer.to_str())
    if not [name for name in _SOURCES if checkpoint.file(name)]:
        raise EdgewrightError(f"{checkpoint.name} has no tokenizer files; save the tokenizer beside the model")
    checkpoint.file("added_tokens.json")
    from transformers import AutoTokenizer  # takes seconds to import

    try:
        return json.loads(
            AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False).backend_tokenizer.to_str()
        )
    except Exception as error:
        raise EdgewrightError(
            f"transformers could not build a tokenizer.json for {checkpoint.name}: {error}"
        ) from error
