"""Every family gives transformers' numbers."""

import numpy as np
import onnx
import pytest
import torch

from edgewright import load
from edgewright.bundle import Bundle
from edgewright.exporter.check import open_graphs
from edgewright.exporter.models import FAMILIES
from edgewright.exporter.samples import Sample
from edgewright.runtime.encoder import Encoder
from edgewright.runtime.media.pictures import pixels
from edgewright.runtime.media.spectrum import Spectrum
from edgewright.runtime.windows import Window
from tests import media, oracle, tiny

TEXTS = [("a",), ("the army was cut off",), ("她在北京拍照, and the king", "ordered an assault on the fortress")]
HEADS = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForMaskedLM": "fill-mask",
    "": "feature-extraction",
}


def test_every_family_has_a_parity_test():
    assert {name.partition(":")[0] for name in tiny.CONFIGS} == set(FAMILIES)


@pytest.mark.parametrize(
    ("name", "head", "task"),
    [*((name, *head) for name in tiny.ENCODERS for head in HEADS.items()), ("bart", *next(iter(HEADS.items())))],
)
def test_encoder_outputs(saved, name, head, task):
    checkpoint = saved(name, head)
    bundle = Bundle.open(checkpoint.bundle(task=None if head else task))
    assert bundle.manifest.tasks[0] == task
    encoder = Encoder(bundle, 1)
    for texts in TEXTS:
        inputs = checkpoint.tokenizer(*texts, return_tensors="pt")
        ids, types = inputs.input_ids[0].tolist(), inputs.get("token_type_ids", 0 * inputs.input_ids)[0].tolist()
        outputs = checkpoint.model(**inputs)
        expected = torch.stack(outputs[:2], -1) if task == "question-answering" else outputs[0]
        expected = expected[:, [2, 0]] if task == "fill-mask" else expected
        for actual in encoder([Window(ids, types, kept=[2, 0])] * 2):
            np.testing.assert_allclose(actual.ravel(), expected.ravel(), atol=1e-4)


@pytest.mark.parametrize("name", tiny.DECODERS)
def test_decoder_logits(saved, name):
    checkpoint = saved(name)
    for ids in oracle.random_prompts([24, 25, 300]):  # on both sides of a long rotation; more than one chunk
        np.testing.assert_allclose(
            load(checkpoint.bundle()).logits(ids), oracle.logits(checkpoint.model, ids), atol=3e-4
        )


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


@pytest.mark.parametrize("name", tiny.LISTENERS)
@pytest.mark.parametrize("seconds", [0.7, 3.99, 4])
def test_speech_features_and_logits(saved, name, seconds):
    checkpoint, sound, (target,) = saved(name), media.babble(seconds), oracle.random_prompts([50])
    bundle = Bundle.open(checkpoint.bundle())
    spectrum = Spectrum(bundle.manifest.media)
    features = spectrum.features(spectrum.levels(sound))
    theirs = checkpoint.tokenizer(sound, sampling_rate=media.RATE, return_tensors="pt").input_features
    np.testing.assert_allclose(features, theirs.mT, atol=1e-4)
    feeds = Sample(0, None, target, features).feeds(bundle.manifest)
    encoder, decoder = open_graphs(bundle.path, bundle.manifest)
    (logits,) = decoder.run(feeds | dict(zip(encoder.outputs, encoder.run(feeds), strict=True)), ["logits"])
    expected = checkpoint.model(theirs, decoder_input_ids=torch.tensor([target])).logits
    np.testing.assert_allclose(logits, expected, atol=3e-4)


@pytest.mark.parametrize("name", tiny.DETECTORS)
@pytest.mark.parametrize("size", [(640, 480), (211, 470)])
def test_detector_outputs(saved, name, size):
    checkpoint, picture = saved(name), media.picture(*size)
    bundle = Bundle.open(checkpoint.bundle())
    (graph,) = open_graphs(bundle.path, bundle.manifest)
    (output,) = graph.run({"pixels": pixels(picture, bundle.manifest.media)})
    expected = checkpoint.model(**checkpoint.tokenizer(picture, return_tensors="pt"))
    np.testing.assert_allclose(output, torch.cat([expected.logits, expected.pred_boxes.logit()], -1), atol=3e-4)


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize("name", tiny.DECODERS | tiny.ENCODER_DECODERS)
def test_same_tokens_alone_and_in_a_ragged_batch(saved, name, beams):
    checkpoint, prompts = saved(name), oracle.random_prompts([1, 30, 7, 18])  # these cross every window
    arguments = {"max_new_tokens": 14, "num_beams": beams, "no_repeat_ngram_size": 2}
    arguments["suppress_tokens"] = [1]  # M2M100 would take it for padding, and give it no position
    model, expected = load(checkpoint.bundle()), oracle.generate(checkpoint.model, prompts, **arguments)
    assert model.generate(prompts, **arguments) == expected
    assert [model.generate([prompt], **arguments)[0] for prompt in prompts] == expected


@pytest.mark.parametrize("name", ["bert", "llama", "t5", "whisper", "detr"])
def test_graphs_are_valid_onnx(saved, name):
    graphs = list(saved(name).bundle("int8").glob("*.onnx"))
    assert graphs
    for graph in graphs:
        onnx.checker.check_model(graph)
