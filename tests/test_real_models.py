"""Trained models from the hub, against transformers."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from edgewright import export, load, pipeline
from tests import oracle

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PROSE = (
    "The lighthouse at Cape Orne was built in 1868, after three ships had been lost on the reef in a single winter. "
    "Its keepers lived with their families in two stone cottages, and received supplies by boat once a month. "
    "The lamp was converted to electricity in 1957, and the last keeper left twenty years later. "
    "Today the cottages are let to visitors, who come to watch the seals and the migrating birds. "
)
PROMPTS = ["Hi", "translate English to German: The house is wonderful.", "summarize: " + PROSE]
slow = pytest.mark.slow


def test_published_sentiment_values():
    texts = ["I hate you", "I love you", "我不喜歡看電影", "他很愛去唱歌"]
    expected = [("NEGATIVE", 0.99911), ("POSITIVE", 0.99987), ("NEGATIVE", 0.96175), ("POSITIVE", 0.72447)]
    results = pipeline("sentiment-analysis", precision="fp32")(texts)
    oracle.assert_same(results, [{"label": label, "score": score} for label, score in expected])


def test_minilm_reads_past_the_limit_in_its_tokenizer_file():
    texts = [PROSE * 2, "A short one.", "北京欢迎你", *PROSE.split(". ")]
    expected = SentenceTransformer(MINILM).encode(texts)
    np.testing.assert_allclose(pipeline(model=MINILM, precision="fp32")(texts), expected, atol=1e-5)
    cosines = (pipeline(model=MINILM)(texts) * expected).sum(axis=1)
    assert cosines.mean() >= 0.998 and cosines.min() >= 0.99


@pytest.mark.parametrize(
    "name",
    [
        SMOL,
        "google-t5/t5-small",
        *(pytest.param(n, marks=slow) for n in ("openai-community/gpt2", "google/flan-t5-small")),
    ],
)
def test_same_tokens_as_transformers(name):
    model = load(pipeline(model=name, precision="fp32").bundle.path)
    kind = transformers.AutoModelForSeq2SeqLM if "t5" in name else transformers.AutoModelForCausalLM
    theirs, prompts = (
        kind.from_pretrained(name, dtype=torch.float32),
        [model.tokenizer.encode(text) for text in PROMPTS],
    )
    if "t5" not in name:
        np.testing.assert_allclose(model.logits(prompts[-1]), oracle.logits(theirs, prompts[-1]), atol=1e-3)
    for beams in (1, 4):
        expected = oracle.generate(theirs, prompts, max_new_tokens=24, num_beams=beams)
        assert model.generate(prompts, max_new_tokens=24, num_beams=beams) == expected
        assert [model.generate([prompt], max_new_tokens=24, num_beams=beams)[0] for prompt in prompts] == expected


def test_smollm2_keeps_the_publishers_ids_and_its_budget():
    pipe = pipeline(model=SMOL)
    assert [pipe.tokenizer.decode([token]) for token in pipe.tokenizer.encode("a\n\n1. b")] == [
        "a",
        "\n\n",
        "1",
        ".",
        " b",
    ]
    theirs, ids = (
        transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32),
        pipe.tokenizer.encode(PROSE),
    )
    assert oracle.kl(oracle.logits(theirs, ids), pipe.model.logits(ids)) <= 0.01
    assert "Paris" in "".join(pipe.stream([{"role": "user", "content": "What is the capital of France?"}]))


def test_what_t5_cannot_spell_is_listed():
    (result,) = pipeline(model="google-t5/t5-small", precision="fp32")(
        "translate English to German: São Paulo and 北京"
    )
    assert result["unreadable"] == ["ã", "北京"]


def test_published_fill_mask_values():
    fill = pipeline(
        "fill-mask", model="google-bert/bert-base-chinese", tokenizer="google-bert/bert-base-chinese", precision="fp32"
    )
    text = f"每次回鄉，只宅在老家的我們，這次決定過家{fill.tokenizer.mask_token}而不入。"
    results = fill(text)
    expected = {"門": 0.97732, "出": 0.01137, "大": 0.00096, "庭": 0.00063, "走": 0.00050}
    oracle.assert_same({result["token_str"]: result["score"] for result in results}, expected)
    assert (results[0]["token"], results[0]["sequence"]) == (7271, text.replace("[MASK]", "門"))
    assert fill("我用iPhone在[MASK]京拍照😀")[0]["sequence"] == "我用iPhone在北京拍照😀"


@slow
def test_a_name_at_the_end_of_a_long_document():
    text = PROSE * 28 + "Angela Merkel visited Microsoft in Paris."
    found = pipeline("ner", precision="fp32")(text, aggregation_strategy="first")[-3:]
    expected = transformers.pipeline("ner", "dslim/bert-base-NER", aggregation_strategy="first")(text, stride=128)[-3:]
    oracle.assert_same(found, expected)
    assert (found[-1]["word"], found[-1]["end"]) == ("Paris", len(text) - 1)


@slow
def test_answers_from_a_long_context_and_to_a_long_question():
    answer = pipeline("question-answering", precision="fp32")
    result = answer("When was the lighthouse built?", PROSE * 12)
    assert result["answer"] == "1868" and 0.5 < result["score"] <= 1
    assert answer("When, " * 150 + "was it built?", PROSE)["answer"] in PROSE


def test_all_of_a_long_text_is_translated():
    (result,) = pipeline("translation_en_to_de", "google-t5/t5-small", precision="fp32")(PROSE * 7, num_beams=1)
    assert result["translation_text"].count("1868") == result["translation_text"].count("1957") == 7


def test_offline_a_cached_export_works_and_a_missing_listing_is_never_guessed(tmp_path):
    pipeline(model=MINILM, precision="fp32")
    command = [sys.executable, "-m", "edgewright", "run", MINILM, "a", "--precision", "fp32"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert len(subprocess.check_output(command, env=offline).split()) == 384
    refused = subprocess.run(command, env=offline | {"EDGEWRIGHT_CACHE": str(tmp_path)}, capture_output=True, text=True)
    assert refused.returncode == 1 and "the hub did not give it" in refused.stderr


@slow
@pytest.mark.parametrize(
    ("name", "task", "inputs", "arguments"),
    [
        ("dslim/bert-base-NER", "ner", "Angela Merkel visited Microsoft in Paris.", {}),
        ("FacebookAI/roberta-base", "fill-mask", "The capital of France is <mask>.", {}),
        ("FacebookAI/xlm-roberta-base", "fill-mask", "Paris is the <mask> of France", {"top_k": 1}),
        ("answerdotai/ModernBERT-base", "fill-mask", PROSE * 2 + "The capital of France is [MASK].", {"top_k": 1}),
        ("sentence-transformers/all-mpnet-base-v2", "feature-extraction", PROSE * 2, {}),
        ("facebook/bart-large-mnli", "zero-shot-classification", PROSE, {"candidate_labels": ["history", "food"]}),
    ],
    ids=lambda value: value if isinstance(value, str) and "/" in value else "",
)
def test_larger_models_match_transformers_pipelines(name, task, inputs, arguments, tmp_path):
    ours = pipeline(task, export(name, tmp_path / "bundle", task, "fp32"))(inputs, **arguments)
    shutil.rmtree(tmp_path / "bundle")
    oracle.assert_same(ours, transformers.pipeline(task, name, dtype=torch.float32)(inputs, **arguments))


@slow
def test_ms_marco_ranks_as_sentence_transformers_does():
    name, texts = "cross-encoder/ms-marco-MiniLM-L6-v2", PROSE.split(". ")[:4]
    expected = CrossEncoder(name).rank("When was it built?", texts)
    ranked = pipeline("text-ranking", precision="fp32")("When was it built?", texts)
    oracle.assert_same(ranked, [{"index": int(row["corpus_id"]), "score": row["score"]} for row in expected])


@slow
def test_bart_summarizes_as_transformers_does(tmp_path):
    name, lengths = "facebook/bart-large-cnn", {"min_length": 10, "max_length": 30}
    (result,) = pipeline("summarization", export(name, tmp_path / "bundle", precision="fp32"))(PROSE, **lengths)
    shutil.rmtree(tmp_path / "bundle")
    tokenizer, theirs = (
        transformers.AutoTokenizer.from_pretrained(name),
        transformers.AutoModelForSeq2SeqLM.from_pretrained(name),
    )
    (ids,) = oracle.generate(theirs, [tokenizer(" " + PROSE).input_ids], **lengths)  # its config has this prefix
    assert result["summary_text"] == tokenizer.decode(ids, skip_special_tokens=True)
