"""Every family gives transformers' numbers."""

import numpy as np
import onnx
import pytest
import torch

from edgewright import load, pipeline
from edgewright.bundle import Bundle
from edgewright.exporter.check import open_graphs
from edgewright.exporter.models import FAMILIES
from edgewright.exporter.samples import Sample
from edgewright.runtime.windows import Window
from tests import oracle, tiny

TEXTS = ["the army was cut off", "a", "她在北京拍照, and the king ordered an assault on the fortress instead " * 2]


def test_every_family_has_a_parity_test():
    assert {name.partition(":")[0] for name in tiny.CONFIGS} == set(FAMILIES)


@pytest.mark.parametrize("name", tiny.ENCODERS)
def test_encoder_logits(saved, name):
    checkpoint = saved(name, num_labels=3)
    results = pipeline(model=checkpoint.bundle())(TEXTS, top_k=None, function_to_apply="none", truncation=True)
    for text, labels in zip(TEXTS, results, strict=True):
        ids = checkpoint.tokenizer(
            text, truncation=True, max_length=Bundle.open(checkpoint.bundle()).manifest.max_tokens["encoder"]
        )
        scores = [label["score"] for label in sorted(labels, key=lambda label: label["label"])]
        np.testing.assert_allclose(scores, checkpoint.model(torch.tensor([ids.input_ids])).logits[0], atol=1e-4)


@pytest.mark.parametrize("name", tiny.DECODERS)
def test_decoder_logits(saved, name):
    checkpoint = saved(name)
    (ids,) = oracle.random_prompts([300])  # more than one chunk
    np.testing.assert_allclose(load(checkpoint.bundle()).logits(ids), oracle.logits(checkpoint.model, ids), atol=3e-4)


@pytest.mark.parametrize("name", tiny.ENCODER_DECODERS)
def test_encoder_decoder_logits(saved, name):
    checkpoint = saved(name)
    bundle = Bundle.open(checkpoint.bundle())
    source, target = oracle.random_prompts([150, 140])  # beyond the reach of relative positions
    feeds = Sample(0, Window(source, [0] * len(source)), target).feeds(bundle.manifest)
    encoder, decoder = open_graphs(bundle.path, bundle.manifest)
    (logits,) = decoder.run(feeds | dict(zip(encoder.outputs, encoder.run(feeds), strict=True)), ["logits"])
    expected = checkpoint.model(torch.tensor([source]), decoder_input_ids=torch.tensor([target])).logits
    np.testing.assert_allclose(logits, expected, atol=3e-4)


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize("name", tiny.DECODERS | tiny.ENCODER_DECODERS)
def test_same_tokens_alone_and_in_a_ragged_batch(saved, name, beams):
    checkpoint, prompts = saved(name), oracle.random_prompts([1, 30, 7, 18])
    arguments = {"max_new_tokens": 14, "num_beams": beams, "no_repeat_ngram_size": 2}
    model, expected = load(checkpoint.bundle()), oracle.generate(checkpoint.model, prompts, **arguments)
    assert model.generate(prompts, **arguments) == expected
    assert [model.generate([prompt], **arguments)[0] for prompt in prompts] == expected


@pytest.mark.parametrize("name", ["bert", "llama", "t5"])
def test_graphs_are_valid_onnx(saved, name):
    graphs = list(saved(name).bundle("int8").glob("*.onnx"))
    assert graphs
    for graph in graphs:
        onnx.checker.check_model(graph)
