import json

import pytest

from edgewright import EdgewrightError
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.tokenizer import read_tokenizer
from tests import tiny


def tokens(folder, text):
    return read_tokenizer(Checkpoint(folder))[0].encode(text).tokens


def test_stored_padding_and_truncation_are_cleared(saved, edited):
    cut = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 30}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    folder = edited("bert", {"tokenizer.json": {"truncation": cut, "padding": padding}})
    assert tokens(folder, "a b c d e") == ["[CLS]", *"abcde", "[SEP]"]


@pytest.mark.parametrize(
    ("name", "setting", "text", "expected"),
    [
        ("bert", {"do_lower_case": False}, "A", ["[CLS]", "[UNK]", "[SEP]"]),
        ("bert", {"strip_accents": False}, "é", ["[CLS]", "[UNK]", "[SEP]"]),
        ("bert", {"tokenize_chinese_chars": False}, "北京", ["[CLS]", "[UNK]", "[SEP]"]),
        ("bert", {"additional_special_tokens": ["<e1>"]}, "<e1>", ["[CLS]", "<e1>", "[SEP]"]),
        ("gpt2", {"add_prefix_space": True}, "the", ["<s>", "Ġthe"]),
    ],
)
def test_tokenizer_config_overrules_the_file(saved, edited, name, setting, text, expected):
    assert tokens(saved(name).folder, text) != expected
    assert tokens(edited(name, {"tokenizer_config.json": setting}), text) == expected


@pytest.mark.parametrize(("lower", "token"), [(True, "a"), (False, "[UNK]")])
def test_a_bare_vocabulary_keeps_its_casing(edited, lower, token):
    folder, vocabulary = edited("bert"), tiny.word_tokenizer().get_vocab()
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lower}))
    assert tokens(folder, "A") == ["[CLS]", token, "[SEP]"]
    assert read_tokenizer(Checkpoint(folder))[1]["special_tokens"]["mask_token"] == "[MASK]"


def test_no_tokenizer_is_an_error(edited):
    folder = edited("bert")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(EdgewrightError, match="no tokenizer files"):
        tokens(folder, "a")
