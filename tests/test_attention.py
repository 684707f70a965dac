import html

import numpy as np
import pytest
import torch
import transformers

from edgewright import EdgewrightError, attention, pipeline
from edgewright.exporter import attention_maps
from tests import tiny
from tests.test_cli import edgewright

TEXT = "The railway bought the canal the following year, and let it decay. 北京"  # longer than any tiny window


def assert_equals_transformers(found, model, **more):
    ids = {"input_ids": found.encoder_ids or found.decoder_ids}
    if model.config.is_encoder_decoder:
        ids["decoder_input_ids"] = found.decoder_ids
    outputs = model(**{name: torch.tensor([row]) for name, row in (ids | more).items()}, output_attentions=True)
    if model.config.is_encoder_decoder:
        pairs = [(getattr(found, kind), outputs[f"{kind}_attentions"]) for kind in ("encoder", "decoder", "cross")]
    else:
        assert not found.cross and bool(found.encoder) != bool(found.decoder)
        pairs = [(found.encoder or found.decoder, outputs.attentions)]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual.weights, torch.cat(expected), atol=1e-4)
        assert actual.weights.shape[2:] == (len(actual.queries), len(actual.keys))
        key = np.repeat(actual.key, actual.query.shape[1] // actual.key.shape[1], axis=1)
        scores = actual.scale[:, None, None, None] * actual.query @ key.swapaxes(2, 3)
        scores = np.where(actual.visible[:, None], scores + (0 if actual.bias is None else actual.bias), -np.inf)
        np.testing.assert_allclose(torch.tensor(scores).softmax(-1), actual.weights, atol=1e-4)


@pytest.mark.parametrize("name", tiny.ENCODERS | tiny.DECODERS | tiny.ENCODER_DECODERS)
def test_weights_equal_transformers_and_follow_from_queries_and_keys(saved, name):
    checkpoint = saved(name)
    found = attention(checkpoint.folder, TEXT, **({"target": "It decayed."} if name in tiny.ENCODER_DECODERS else {}))
    assert (found.encoder_ids or found.decoder_ids) == checkpoint.tokenizer(TEXT).input_ids
    assert_equals_transformers(found, checkpoint.model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("google-bert/bert-base-uncased", "time flies like an arrow"),
        ("openai-community/gpt2", "The quick brown fox jumps over the lazy dog"),
        ("google-t5/t5-small", "translate English to German: The house is wonderful."),
    ],
)
def test_real_models(name, text):
    found = attention(name, text)
    assert_equals_transformers(found, transformers.AutoModel.from_pretrained(name, attn_implementation="eager"))
    assert found.answer == ("Das Haus ist wunderbar." if found.cross else None)


def test_a_pair_has_token_types(saved):
    checkpoint = saved("bert")
    found, expected = attention(checkpoint.folder, "a b", pair="c"), checkpoint.tokenizer("a b", "c")
    assert found.encoder.keys == ["[CLS]", "a", "b", "[SEP]", "c", "[SEP]"]
    assert_equals_transformers(found, checkpoint.model, token_type_ids=expected.token_type_ids)


def test_an_encoder_decoder_shows_its_own_answer(saved):
    checkpoint, arguments = saved("t5"), {"max_new_tokens": 6, "suppress_tokens": tiny.broken_tokens()}
    found = attention(checkpoint.bundle(), "the canal", task="summarization", **arguments)
    assert found.encoder_ids == checkpoint.tokenizer("summarize: the canal").input_ids
    assert [{"summary_text": found.answer}] == pipeline("summarization", checkpoint.bundle())("the canal", **arguments)
    assert len(found.cross.queries) == 6 and found.cross.queries[:-1] == found.decoder.queries[1:]
    assert_equals_transformers(found, checkpoint.model)


def test_a_bundle_leads_to_its_checkpoint_and_layers_can_be_chosen(saved):
    checkpoint, chat = saved("llama"), [{"role": "user", "content": "Hi"}]
    whole, part = attention(checkpoint.folder, chat), attention(checkpoint.bundle("int8"), chat, layers=[1])
    assert "<|turn|>" in part.decoder.keys and part.decoder.layers == [1]
    np.testing.assert_array_equal(part.decoder.weights, whole.decoder.weights[1:])


def test_tokens_are_legible(saved):
    assert attention(saved("llama").folder, "龘\n").decoder.keys == ["<s>", "龘 1/3", "龘 2/3", "龘 3/3", "↵"]
    assert attention(saved("bert").folder, "北京龘").encoder.keys == ["[CLS]", "北", "京", "龘 [UNK]", "[SEP]"]


@pytest.mark.parametrize(
    ("name", "text", "more", "message"),
    [
        ("bert", " ", {}, "empty"),
        ("bert", None, {}, "expected a string"),
        ("bert", "a " * 70, {}, "72 tokens and the encoder holds 64"),
        ("bert", "a", {"layers": [2]}, "layers 0 to 1"),
        ("bert", "a", {"target": "b"}, "a target is for encoder-decoder"),
        ("bert", "a", {"source": "b"}, "no bundle"),
        ("bert", [{"role": "user", "content": "a"}], {}, "a chat is for decoder"),
        ("llama", "a", {"pair": "b"}, "a pair is for encoder"),
        ("llama", "a", {"num_beams": 2}, "num_beams is for encoder-decoder"),
        ("whisper", "a", {}, "models that read text"),
        ("detr", "a", {}, "models that read text"),
        ("t5", "One.\nTwo.", {"task": "translation"}, "in 2 parts"),
    ],
)
def test_refusals(saved, name, text, more, message):
    with pytest.raises(EdgewrightError, match=message):
        attention(saved(name).folder, text, **more)


def test_an_architecture_with_no_layers_of_ours_is_refused(edited):
    with pytest.raises(EdgewrightError, match="builds itself, not for 'albert'"):
        attention(edited("bert", {"config.json": {"model_type": "albert"}}), "a")


def test_a_notebook_gets_the_page_unless_it_is_too_large(saved, monkeypatch):
    found = attention(saved("bert").folder, "a b")
    assert html.escape(found.html()) in found._repr_html_()
    monkeypatch.setattr(attention_maps, "PAGE_BYTES", 100)
    with pytest.raises(EdgewrightError, match="choose some layers"):
        found.html()


def test_the_command(saved, tmp_path):
    folder, page = saved("llama").folder, tmp_path / "new/page.html"
    assert edgewright("attention", folder, "</script><b>", "-o", page, "--layers", "1")[0] == f"{page}\n"
    assert page.read_text("utf-8") == attention(folder, "</script><b>", layers=[1]).html()
    assert "<b>" not in page.read_text("utf-8")
    assert "cannot write" in edgewright("attention", folder, "a", "--chat", "-o", page / "under", status=1)[1]
