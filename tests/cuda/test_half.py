"""CUDA's graphs give the right numbers on the CPU provider, and hold nothing too large in half precision."""

import copy

import numpy as np
import onnx
import pytest
import torch

from edgewright import EdgewrightError, evaluate, export, load, pipeline
from edgewright.bundle import Bundle
from edgewright.exporter.blueprint import read_blueprint
from edgewright.exporter.check import open_graphs
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.half import LARGEST, peaks_of
from edgewright.exporter.samples import Sample
from edgewright.progress import silent
from edgewright.runtime.windows import Window
from tests import media, oracle, tiny


def on_the_cpu(path, sample):
    bundle = Bundle.open(path)
    feeds = sample.feeds(bundle.manifest)
    for session in open_graphs(bundle.path, bundle.manifest):
        feeds |= dict(zip(session.outputs, session.run(feeds), strict=True))
    return feeds


def half_values(path):
    """By the files alone: the values that are cast to half precision, or that a step computes from such."""
    found = set()
    for file in sorted(path.glob("*.onnx")):
        graph = onnx.load(file, load_external_data=False).graph
        half = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT16}
        half |= {value.name for value in graph.input if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
        for node in graph.node:
            if node.op_type == "Cast" and node.attribute[0].i == onnx.TensorProto.FLOAT16:
                half |= {*node.output}
                found |= {*node.input}
            elif node.op_type not in ("Cast", "Shape") and half & {*node.input}:
                half |= {*node.output}
        found |= half
    return {name.removesuffix(".computed") for name in found}


def check_range(model, path, samples):
    """Returns the largest value of the float model."""
    blueprint = read_blueprint(Checkpoint(model), None, "fp16", "cuda")
    peaks = peaks_of(blueprint, [sample.feeds(blueprint.manifest) for sample in samples], silent)
    held = [peaks[name] for name in half_values(path) & peaks.keys()]
    assert len(held) > len(peaks) / 3 and max(held) < LARGEST / 4
    return max(peaks.values())


def sample_and_logits(name, model):
    source, target = oracle.random_prompts([40, 30])
    if name in tiny.DECODERS:
        return Sample(0, None, target), oracle.logits(model, target)
    decodes = {"decoder_input_ids": torch.tensor([target])} if name in tiny.ENCODER_DECODERS else {}
    sample = Sample(0, Window(source, [0] * len(source)), target if decodes else [])
    return sample, model(torch.tensor([source]), **decodes).logits.numpy().squeeze(0)


@pytest.mark.parametrize("name", tiny.ENCODERS | tiny.DECODERS | tiny.ENCODER_DECODERS)
def test_fp16_has_at_most_twice_the_error_of_transformers_own_half_precision(saved, name):
    checkpoint = saved(name)
    path, (sample, expected) = checkpoint.bundle("fp16", device="cuda"), sample_and_logits(name, checkpoint.model)
    outputs = on_the_cpu(path, sample)
    _, in_half = sample_and_logits(name, copy.deepcopy(checkpoint.model).half())
    assert oracle.kl(expected, outputs["logits"][0]) <= 0.01
    assert np.abs(outputs["logits"][0] - expected).mean() <= 2 * np.abs(in_half - expected).mean() + 1e-3
    check_range(checkpoint.folder, path, [sample])
    if sample.target:
        assert outputs["best"].tolist() == outputs["logits"].argmax(-1).tolist()


@pytest.mark.parametrize("size", [(250, 150), (150, 197)])
@pytest.mark.parametrize("name", tiny.DETECTORS)
def test_fp16_detectors_give_transformers_logits(saved, name, size):
    checkpoint, picture = saved(name), media.picture(*size)
    expected = checkpoint.model(**checkpoint.tokenizer(picture, return_tensors="pt")).logits.numpy()
    path, sample = checkpoint.bundle("fp16", device="cuda"), Sample(0, None, [], np.asarray(picture)[None])
    np.testing.assert_allclose(on_the_cpu(path, sample)["detections"][..., :-4], expected, atol=0.01)
    check_range(checkpoint.folder, path, [sample])


def test_fp16_whisper_gives_transformers_logits(saved):
    checkpoint, (target,) = saved("whisper"), oracle.random_prompts([12])
    features = checkpoint.tokenizer(media.babble(3), sampling_rate=media.RATE, return_tensors="pt").input_features
    expected = checkpoint.model(features, decoder_input_ids=torch.tensor([target])).logits[0].numpy()
    path, sample = checkpoint.bundle("fp16", device="cuda"), Sample(0, None, target, features.mT.numpy())
    assert oracle.kl(expected, on_the_cpu(path, sample)["logits"][0]) <= 1e-4
    check_range(checkpoint.folder, path, [sample])


@pytest.mark.parametrize(("precision", "budget"), [("int8", 0.01), ("int4", 0.1)])
@pytest.mark.parametrize("name", ["llama", "gpt2:scaled", "bart"])
def test_quantized_graphs_keep_their_budgets(saved, tmp_path, name, precision, budget):
    checkpoint = saved(name)
    path, (sample, expected) = checkpoint.bundle(precision, device="cuda"), sample_and_logits(name, checkpoint.model)
    assert f"{precision}-weights" in Bundle.open(path).manifest.layers.values()
    assert oracle.kl(expected, on_the_cpu(path, sample)["logits"][0]) <= budget
    (tmp_path / "texts.txt").write_text("The ferry leaves at noon, unless the wind is too strong.\n渡轮中午出发。")
    assert evaluate(path, tmp_path / "texts.txt")["within_budget"]


@pytest.mark.parametrize(
    ("name", "grown"), [("t5:flan", "DenseReluDense.wo.weight"), ("gemma3_text", "post_feedforward_layernorm.weight")]
)
def test_what_would_overflow_stays_wide(tmp_path, name, grown):
    model, tokenizer = tiny.build(name)
    for key, parameter in model.named_parameters():
        parameter.data *= 1e5 if key.endswith(grown) else 1
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    path = export(tmp_path / "model", tmp_path / "bundle", precision="fp16", device="cuda")
    sample, expected = sample_and_logits(name, model)
    assert check_range(tmp_path / "model", path, [sample]) > LARGEST
    assert oracle.kl(expected, on_the_cpu(path, sample)["logits"][0]) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("model", ["google-t5/t5-small", "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models_stay_in_range_on_other_text(tmp_path, model):
    path = export(model, tmp_path / "bundle", precision="fp16", device="cuda")
    encode = read_blueprint(Checkpoint(model), None, "fp16", "cuda").tokenizer.encode
    texts = ["!!! 1234567890 ### " * 20, "Die Fähre legt um zwölf ab. 渡轮中午出发。 def f(x): return x\n" * 9]
    samples = [
        Sample(0, Window(ids, [0] * len(ids)), [0, *ids[:60]]) if "t5" in model else Sample(0, None, ids)
        for ids in map(encode, texts)
    ]
    assert check_range(model, path, samples) > LARGEST / 4
    assert all(np.isfinite(on_the_cpu(path, sample)["logits"]).all() for sample in samples)


def test_each_device_has_its_precisions_and_its_bundles(saved, tmp_path):
    checkpoint = saved("llama")
    for precision, device in (("fp16", "cpu"), ("fp32", "cuda")):
        with pytest.raises(EdgewrightError, match=f"for the device {device}, the precision '{precision}'"):
            export(checkpoint.folder, tmp_path / "bundle", precision=precision, device=device)
    with pytest.raises(EdgewrightError, match="exported for the device cpu, and cannot run on cuda:1"):
        load(checkpoint.bundle(), device="cuda:1")
    with pytest.raises(EdgewrightError, match="exported for the device cuda, and cannot run on cpu"):
        pipeline(model=checkpoint.bundle("fp16", device="cuda"), device=-1)
    with pytest.raises(EdgewrightError, match="CPU build of ONNX Runtime"):
        pipeline(model=checkpoint.bundle("fp16", device="cuda"))
