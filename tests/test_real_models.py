"""Small trained models from the hub, against transformers."""

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from edgewright import load, pipeline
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
