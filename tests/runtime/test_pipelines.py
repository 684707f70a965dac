import pickle

import numpy as np
import pytest
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from edgewright import EdgewrightError, export, pipeline
from tests import oracle, tiny

TEXTS = ["the army was cut off", "a", "我在北京", ""]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
READABLE = {"max_new_tokens": 12, "do_sample": False, "suppress_tokens": tiny.broken_tokens()}


@pytest.mark.parametrize(
    "config",
    [
        {"num_labels": 3},
        {"num_labels": 1},
        {"num_labels": 3, "problem_type": "multi_label_classification"},
        {"num_labels": 1, "problem_type": "regression"},
    ],
)
def test_classification_matches_transformers(saved, config):
    checkpoint = saved("bert", **config)
    ours = pipeline("sentiment-analysis", checkpoint.bundle())
    theirs = transformers.pipeline("text-classification", checkpoint.model, tokenizer=checkpoint.tokenizer)
    pair = {"text": "the army", "text_pair": "was cut off"}
    for inputs in (TEXTS[0], TEXTS, [pair, pair]):
        for arguments in ({}, {"top_k": None}, {"top_k": 2}, {"function_to_apply": "none", "batch_size": 2}):
            oracle.assert_same(ours(inputs, **arguments), theirs(inputs, **arguments))
    oracle.assert_same(ours(pair), theirs(pair))
    assert ours([]) == []


def test_the_end_of_a_long_text_counts_unless_it_is_truncated(saved):
    classify, start = pipeline(model=saved("bert").bundle()), "a b c " * 40
    assert classify(start + "x " * 40) != classify(start + "y " * 40)
    assert classify(start + "x " * 40, truncation=True) == classify(start + "y " * 40, truncation=True)


@pytest.mark.parametrize(
    ("mode", "dense"),
    [("mean", False), ("cls", True), ("max", False), ("lasttoken", False), (["cls", "mean_sqrt_len_tokens"], True)],
)
def test_embeddings_match_sentence_transformers(saved, tmp_path, mode, dense):
    pooling = modules.Pooling(32, pooling_mode=mode)
    later = [modules.Dense(pooling.get_embedding_dimension(), 9), modules.Normalize()] if dense else []
    body = modules.Transformer(str(saved("bert", "").folder), max_seq_length=20)
    theirs = SentenceTransformer(modules=[body, pooling, *later], prompts={"query": "q a "})
    theirs.save(str(tmp_path / "model"), create_model_card=False)
    ours, texts = (
        pipeline(model=export(tmp_path / "model", tmp_path / "bundle", precision="fp32")),
        [*TEXTS, "a b " * 30],
    )
    for arguments in ({}, {"prompt_name": "query"}, {"normalize_embeddings": True}):
        np.testing.assert_allclose(
            ours(texts, truncation=True, **arguments), theirs.encode(texts, **arguments), atol=1e-4
        )
    assert ours(TEXTS[0]).shape == theirs.encode(TEXTS[0]).shape and ours(TEXTS).dtype == np.float32
    assert ours([]).shape == (0, ours("a").size)


def test_a_long_text_is_the_mean_of_its_windows(saved):
    embed = pipeline(model=saved("bert", "").bundle())
    np.testing.assert_allclose(embed("a " * 50 + "b " * 50), embed(["a " * 50, "b " * 50]).mean(axis=0), atol=1e-5)


@pytest.mark.parametrize(
    "inputs",
    ["The army", ["The army", "Hi"], CHAT, [CHAT, CHAT[1:]], [*CHAT, {"role": "assistant", "content": "Well"}]],
)
def test_text_generation_matches_transformers(saved, inputs):
    checkpoint = saved("llama")
    ours = pipeline("text-generation", checkpoint.bundle(), **READABLE)
    theirs = transformers.pipeline("text-generation", checkpoint.model, tokenizer=checkpoint.tokenizer)
    for arguments in ({}, {"return_full_text": False}, {"num_beams": 2, "num_return_sequences": 2}):
        assert ours(inputs, **arguments) == theirs(inputs, **READABLE, clean_up_tokenization_spaces=False, **arguments)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("llama", "The army"), ("llama", CHAT), ("t5", "The army"), ("t5", "summarize: " + "a b c " * 900)],
)
@pytest.mark.parametrize("beams", [1, 2])
def test_a_stream_joins_to_the_result(saved, name, inputs, beams):
    pipe = pipeline(model=saved(name).bundle(), num_beams=beams, **READABLE)
    (result,) = pipe(inputs, return_full_text=False) if name == "llama" else pipe(inputs)
    assert "".join(pipe.stream(inputs)) == result["generated_text"] != ""


def test_text2text(saved):
    checkpoint = saved("t5")
    pipe = pipeline(model=checkpoint.bundle(), **READABLE)
    expected = oracle.generate(checkpoint.model, checkpoint.tokenizer(TEXTS[:3]).input_ids, **READABLE)
    texts = [*checkpoint.tokenizer.batch_decode(expected, skip_special_tokens=True), ""]
    assert pipe(TEXTS) == [{"generated_text": text} for text in texts]
    assert pipe("summarize: ") == [{"generated_text": ""}]
    assert [len(results) for results in pipe(TEXTS[:2], num_beams=3, num_return_sequences=2)] == [2, 2]


def test_a_pipeline_pickles_by_reference(saved):
    pipe = pipeline(model=saved("llama").bundle(), **READABLE)
    data = pickle.dumps(pipe)
    assert len(data) < 2000 and pickle.loads(data)("Hi") == pipe("Hi")


@pytest.mark.parametrize("name", ["bert", "llama", "t5"])
@pytest.mark.parametrize(
    ("inputs", "arguments", "message"),
    [
        ("a\ud800", {}, "surrogate"),
        (5, {}, "int"),
        (b"a", {}, "bytes"),
        ([None], {}, "NoneType"),
        ("a", {"colour": 1}, "colour"),
    ],
)
def test_bad_calls_are_explained(saved, name, inputs, arguments, message):
    with pytest.raises(EdgewrightError, match=message):
        pipeline(model=saved(name).bundle())(inputs, **arguments)


def test_top_k_given_to_pipeline_nests_as_in_transformers(saved):
    checkpoint = saved("bert")
    theirs = transformers.pipeline("text-classification", checkpoint.model, tokenizer=checkpoint.tokenizer, top_k=None)
    oracle.assert_same(pipeline(model=checkpoint.bundle(), top_k=None)("a b"), theirs("a b"))


def test_return_all_scores_keeps_the_models_order(saved):
    pipe = pipeline(model=saved("bert").bundle())
    by_label = [sorted(row, key=lambda entry: entry["label"]) for row in pipe(TEXTS, top_k=None)]
    assert pipe(TEXTS, return_all_scores=True) == by_label
    assert pipe(TEXTS[0], return_all_scores=True) == by_label[:1]


def test_a_calls_length_overrules_the_pipelines(saved):
    pipe = pipeline(model=saved("llama").bundle(), **READABLE)
    assert pipe("a", max_length=4) == pipe("a", max_new_tokens=2) != pipe("a")


def test_a_truncated_prompt_keeps_its_start_token_and_room_for_a_reply(saved, monkeypatch):
    pipe, prompts = pipeline(model=saved("llama").bundle()), []
    monkeypatch.setattr(pipe.model, "generate", lambda given, **_: prompts.extend(given) or [[]])
    pipe(text := "a b " * 900 + "end", truncation=True)
    assert prompts == [[pipe.tokenizer.bos_token_id, *pipe.tokenizer.encode(text)[-(1024 - 256 - 1) :]]]
