"""Entities, answers, masks, labels, features and rankings, on tiny checkpoints."""

import json

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import CrossEncoder

from edgewright import EdgewrightError, pipeline
from edgewright.runtime.encoder import Encoder
from edgewright.runtime.pipelines.token_classification import Tagged, grouped
from tests import oracle

BIO = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))
BIOES = dict(enumerate(["O", "B-PERSON", "I-PERSON", "E-PERSON", "S-CARDINAL"]))
NLI = dict(enumerate(["entailment", "neutral", "contradiction"]))
TEXT = "The army was cut off, and Zebedee ordered 12 horses."
LONG = "a b c d e f g h " * 40


def both(saved, task, head, name="bert", **config):
    checkpoint = saved(name, head, **config)
    return pipeline(task, checkpoint.bundle(task=task)), transformers.pipeline(
        task, checkpoint.model, tokenizer=checkpoint.tokenizer
    )


def script(monkeypatch, pipe, width, outputs):
    """Make the model say `outputs[token]`, the index of its highest output, for each token; 0 for the rest."""
    chosen = {pipe.tokenizer.backend.token_to_id(token): index for token, index in outputs.items()}
    rows = np.eye(width, dtype=np.float32) * 20
    monkeypatch.setattr(Encoder, "__call__", lambda _, cut: [rows[[chosen.get(t, 0) for t in w.ids]] for w in cut])


@pytest.mark.parametrize("strategy", ["none", "simple", "first", "average", "max"])
def test_entities_match_transformers_with_words_cut_from_the_text(saved, strategy):
    ours, theirs = both(saved, "ner", "ForTokenClassification", id2label=BIO)
    for arguments in ({}, {"ignore_labels": []}):
        expected = theirs(TEXT, aggregation_strategy=strategy, **arguments)
        assert expected
        for entity in expected if strategy != "none" else ():
            entity["word"] = TEXT[entity["start"] : entity["end"]]
        found = ours([TEXT, ""], aggregation_strategy=strategy, **arguments)
        oracle.assert_same(json.loads(json.dumps(found)), [expected, []])


@pytest.mark.parametrize("strategy", ["simple", "first"])
def test_bioes_entities_in_chinese(saved, monkeypatch, strategy):
    pipe = pipeline(model=saved("bert", "ForTokenClassification", id2label=BIOES).bundle())
    script(monkeypatch, pipe, 5, {"王": 1, "小": 2, "明": 3, "3": 4})
    found = pipe("我是王小明王明，3 3", aggregation_strategy=strategy)
    spans = [("PERSON", "王小明", 2, 5), ("PERSON", "王明", 5, 7), ("CARDINAL", "3", 8, 9), ("CARDINAL", "3", 10, 11)]
    assert [(e["entity_group"], e["word"], e["start"], e["end"]) for e in found] == spans


def test_tags_without_a_scheme_join_their_like():
    groups = grouped([Tagged(label, 1, 0, 0) for label in ("NOUN", "NOUN", "ADP", "S", "S", "I-X", "E-X", "I-X")])
    assert [(kind, len(group)) for kind, group in groups] == [("NOUN", 2), ("ADP", 1), ("S", 2), ("X", 2), ("X", 1)]


@pytest.mark.parametrize("before", [0, 45, 60, 61, 62, 2000])
def test_a_name_is_found_once_wherever_the_windows_fall(saved, monkeypatch, before):
    pipe = pipeline(model=saved("bert", "ForTokenClassification", id2label=BIO).bundle(), aggregation_strategy="simple")
    script(monkeypatch, pipe, 5, {"x": 1, "y": 2})
    text = "a " * before + "X y y" + " a" * (before % 2 * 100)
    assert [(e["word"], e["start"]) for e in pipe(text)] == [("X y y", 2 * before)]


@pytest.fixture(scope="module")
def answer(saved):
    return pipeline(model=saved("bert", "ForQuestionAnswering").bundle())


def test_the_best_answer_is_the_likeliest_span(saved, answer):
    checkpoint = saved("bert", "ForQuestionAnswering")
    inputs = checkpoint.tokenizer("who?", TEXT, return_tensors="pt")
    inside = [at for at, side in enumerate(inputs.sequence_ids()) if side == 1]
    starts, ends = (logits[0, [0, *inside]].softmax(0) for logits in checkpoint.model(**inputs)[:2])
    scores = torch.outer(starts[1:], ends[1:]).triu().tril(14)
    first, last = divmod(int(scores.argmax()), len(inside))
    start, end = inputs.token_to_chars(inside[first]).start, inputs.token_to_chars(inside[last]).end
    expected = {"score": float(scores.max()), "start": start, "end": end, "answer": TEXT[start:end]}
    oracle.assert_same(answer(question="who?", context=TEXT, align_to_words=False), expected)
    ranked = answer("who?", TEXT, top_k=500, handle_impossible_answer=True)
    assert [a["score"] for a in ranked if not a["answer"]] == [pytest.approx(float(starts[0] * ends[0]), abs=1e-6)]


def test_every_way_of_asking(answer):
    one, row = answer("who?", TEXT), {"question": "who?", "context": TEXT}
    assert answer(row) == answer([row]) == one
    assert (
        answer([row, row])
        == answer(question=["who?"] * 2, context=TEXT)
        == answer(["who?"] * 2, [TEXT] * 2)
        == list(answer(("who?" for _ in range(2)), [TEXT] * 2))
        == list(answer(("who?" for _ in range(2)), TEXT))
        == [one] * 2
    )
    assert answer("who?", " ")["answer"] == ""
    for question, context, message in (
        ("", TEXT, "question"),
        ("who?", None, "context"),
        ("a " * 300, TEXT, "question"),
    ):
        with pytest.raises(EdgewrightError, match=message):
            answer(question, context)


def test_an_answer_that_recurs_scores_at_most_one(answer, monkeypatch):
    x = answer.tokenizer.backend.token_to_id("x")
    monkeypatch.setattr(Encoder, "__call__", lambda _, cut: [np.outer(np.equal(w.ids, x), [30.0, 30.0]) for w in cut])
    result = answer("who?", ("a " * 100 + "x ") * 3)
    assert result["answer"] == "x" and 0.9 < result["score"] <= 1


@given(st.text("ab 北京。é😀\n", max_size=200))
def test_an_answer_is_a_slice_of_its_context(answer, context):
    for found in np.ravel(answer("他是谁", context, top_k=3)):
        assert context[found["start"] : found["end"]] == found["answer"]


def test_a_chinese_answer_is_short_even_if_the_tokenizer_sees_one_word(edited):
    folder = edited(
        "bert",
        {"tokenizer.json": {"pre_tokenizer": {"type": "Whitespace"}, "normalizer": None}},
        "ForQuestionAnswering",
    )
    description = json.loads((folder / "tokenizer.json").read_bytes())
    description["model"]["continuing_subword_prefix"] = ""
    (folder / "tokenizer.json").write_text(json.dumps(description))
    result = pipeline(model=folder, precision="fp32")("他是谁", "我在北京拍照他住上海" * 4, max_answer_len=3)
    assert 1 <= len(result["answer"]) <= 3


def test_answering_needs_an_answering_head(saved):
    with pytest.raises(EdgewrightError, match=r"qa_outputs\.weight"):
        pipeline("question-answering", saved("bert", "ForMaskedLM").folder)


def without_sequences(results):
    if isinstance(results, list):
        return [without_sequences(result) for result in results]
    return {key: value for key, value in results.items() if key != "sequence"}


@pytest.mark.parametrize(
    "inputs", ["the [MASK] was cut", "[MASK] army [MASK]", ["a [MASK]"], ["a [MASK]", "[MASK] b [MASK]"]]
)
def test_masks_match_transformers(saved, inputs):
    ours, theirs = both(saved, "fill-mask", "ForMaskedLM")
    for arguments in ({}, {"top_k": 2}, {"targets": ["army", "北", "a"]}):
        oracle.assert_same(without_sequences(ours(inputs, **arguments)), without_sequences(theirs(inputs, **arguments)))


def test_a_filled_sequence_is_the_text_as_typed(saved):
    fill = pipeline(model=saved("bert", "ForMaskedLM").bundle())
    assert (
        fill(f"我用iPhone在{fill.tokenizer.mask_token}京拍照😀", targets="北")[0]["sequence"]
        == "我用iPhone在北京拍照😀"
    )
    assert fill("The  Army [MASK]!", targets="##s")[0]["sequence"] == "The  Armys!"
    first, second = fill(f"[MASK] {LONG}[MASK]", targets="x")
    assert (first[0]["sequence"], second[0]["sequence"]) == (f"x {LONG}[MASK]", f"[MASK] {LONG}x")
    for text, arguments, message in (("no mask", {}, "MASK"), ("[MASK]", {"targets": "北京"}, "one token")):
        with pytest.raises(EdgewrightError, match=message):
            fill(text, **arguments)


@pytest.mark.parametrize("name", ["bert", "bart"])
@pytest.mark.parametrize("arguments", [{}, {"multi_label": True}, {"hypothesis_template": "About {}"}])
def test_zero_shot_matches_transformers(saved, name, arguments):
    labels = {"id2label": NLI, "label2id": {label: index for index, label in NLI.items()}}
    ours, theirs = both(saved, "zero-shot-classification", "ForSequenceClassification", name, **labels)
    for inputs, candidates in ((TEXT, ["war", "food", "北京"]), ([TEXT, "a"], "war, food"), (TEXT, ["war"])):
        oracle.assert_same(ours(inputs, candidates, **arguments), theirs(inputs, candidates, **arguments))


@pytest.mark.parametrize(
    ("task", "head", "config", "name", "texts"),
    [
        ("ner", "ForTokenClassification", {"id2label": BIO}, "ignore_labels", ["O", "B-LOC"]),
        ("fill-mask", "ForMaskedLM", {}, "targets", ["a", "b"]),
        ("zero-shot-classification", "ForSequenceClassification", {"id2label": NLI}, "candidate_labels", ["a", "b"]),
        ("text-ranking", "ForSequenceClassification", {"num_labels": 1}, "texts", ["a", "b"]),
    ],
)
def test_a_list_of_texts_may_be_any_collection(saved, task, head, config, name, texts):
    pipe, text = pipeline(task, saved("bert", head, **config).bundle(task=task)), TEXT + " [MASK]"
    assert pipe(text, **{name: np.array(texts)}) == pipe(text, **{name: iter(texts)}) == pipe(text, **{name: texts})
    assert pipe(text, **{name: texts[1]}) == pipe(text, **{name: texts[1:]})
    again = pipeline(task, pipe.bundle.path, **{name: iter(texts)})
    assert again(text) == again(text) == pipe(text, **{name: texts})
    with pytest.raises(EdgewrightError, match=name):
        pipe(text, **{name: 5})


def test_a_classifier_that_is_not_for_entailment_is_refused(saved):
    with pytest.raises(EdgewrightError, match="do not suit"):
        pipeline("zero-shot-classification", saved("bert", id2label={0: "sad", 1: "glad"}).folder)


def test_features_match_transformers_and_cover_a_long_text(saved):
    ours, theirs = both(saved, "feature-extraction", "")
    for inputs in (TEXT, [TEXT, "a"]):
        oracle.assert_same(ours(inputs), theirs(inputs))
    assert ours(LONG, return_tensors=True).shape == (1, 322, 32)
    assert ours(LONG, return_tensors=True, truncation=True).shape == (1, 64, 32)


def test_ranking_matches_sentence_transformers_and_takes_the_best_window(saved):
    checkpoint, texts = saved("bert", num_labels=1), [TEXT, "a b", "北京", "the king"]
    rank = pipeline("text-ranking", checkpoint.bundle())
    expected = CrossEncoder(str(checkpoint.folder)).rank("the army", texts)
    oracle.assert_same(
        rank("the army", texts), [{"index": int(row["corpus_id"]), "score": row["score"]} for row in expected]
    )
    assert rank(query="the army", texts=texts, top_k=1) == rank("the army", texts)[:1] and rank("a", []) == []
    windows = ["x " * 60, "x " * 8 + "y " * 52]
    assert rank("a", ["x " * 60 + "y " * 52])[0]["score"] == pytest.approx(rank("a", windows)[0]["score"])


@pytest.mark.parametrize("head", ["ForTokenClassification", "ForQuestionAnswering", "ForMaskedLM"])
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_each_head_quantizes_under_its_own_check(saved, head, precision):
    manifest = pipeline(model=saved("bert", head).bundle(precision)).bundle.manifest
    ((figure, limit),) = manifest.fidelity["budget"].items()
    assert 0 < manifest.fidelity["figures"][figure] <= 0.7 * limit
