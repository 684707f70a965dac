"""Architectures with no native builder: exported where optimum-onnx is installed, and run where it is not."""

import json
import shutil
import subprocess
from unittest import mock

import numpy as np
import onnx
import peft
import pytest
import torch
import transformers

from edgewright import EdgewrightError, export, load, pipeline
from edgewright.bundle import Bundle
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.exporter.families import open_family
from edgewright.runtime.encoder import Encoder
from edgewright.runtime.windows import Window
from tests import oracle, tiny
from tests.environments import environment
from tests.exporter.test_families import HEADS, TEXTS

slow = pytest.mark.slow
_SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_hidden_layers": 2}
_ENCODER, _DECODER = ({**_SMALL, "max_position_embeddings": length} for length in (64, 400))
_GROUPED = {**_DECODER, "num_key_value_heads": 2, "head_dim": 8}
ENCODERS = {
    "albert": {**_ENCODER, "embedding_size": 16},
    "deberta-v2": {
        **_ENCODER,
        **{"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"], "share_att_key": True},
        **{"norm_rel_ebd": "layer_norm", "position_biased_input": False, "pooler_hidden_size": 32},
    },
    "camembert": _ENCODER,
    "big_bird": {**_ENCODER, "block_size": 4, "num_random_blocks": 1},
    "longformer": {**_ENCODER, "attention_window": 8},
}
PLAIN = {  # their attention becomes the native operator
    "gpt_neox": {**_DECODER, "rotary_pct": 0.5, "rotary_emb_base": 500},
    "opt": {**_DECODER, "ffn_dim": 48, "word_embed_proj_dim": 16},
    "olmo": _GROUPED,
}
OTHERS = {
    "gpt_neox:odd-heads": {**_DECODER, "hidden_size": 48, "rotary_pct": 0.5},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "gpt_neo": {**_DECODER, "attention_types": [[["global", "local"], 1]], "window_size": 20},
    "gemma2": {**_GROUPED, "sliding_window": 9, "attn_logit_softcapping": 2.0},
}
DECODERS = PLAIN | OTHERS

# Importing torch takes longer than a tiny export, so one process serves them all.
EXPORTER = """
import json, sys, edgewright
for line in sys.stdin:
    try:
        edgewright.export(*json.loads(line))
        print(flush=True)
    except edgewright.EdgewrightError as error:
        print(json.dumps(str(error)), flush=True)
"""


@pytest.fixture(autouse=True)
def configs():
    with mock.patch.dict(tiny.ENCODERS, ENCODERS), mock.patch.dict(tiny.DECODERS, DECODERS):  # noqa: SIM117
        with mock.patch.dict(tiny.CONFIGS, ENCODERS | DECODERS):
            yield


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    yield (folder := tmp_path_factory.mktemp("optimum"))
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def tracing(wheel, home):
    return environment(home, f"{wheel}[cpu,export,optimum]", "torch==2.13.0")


@pytest.fixture(scope="module")
def traced(tracing, home, tmp_path_factory):
    """traced(model, task, precision) gives a bundle, or raises what the export raised."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def make(model, task=None, precision="fp32"):
        output = tmp_path_factory.mktemp("traced") / "bundle"
        print(json.dumps([str(model), str(output), task, precision]), file=process.stdin, flush=True)
        if (answer := process.stdout.readline()) != "\n":
            raise EdgewrightError(json.loads(answer))
        return output

    with subprocess.Popen([home / "bin/python", "-c", EXPORTER], cwd=home, **pipes) as process:
        yield make


def test_without_the_extra_the_error_names_the_native_families_and_the_install(saved, tmp_path):
    with pytest.raises(EdgewrightError, match=r"'albert'.* bert, .* llama, .*pip install 'edgewright\[.*optimum\]'"):
        export(saved("albert").folder, tmp_path / "bundle")


def test_a_trace_is_refused_for_cuda(saved):
    with pytest.raises(EdgewrightError, match=r"'albert'.*only those are exported for cuda"):
        open_family(Checkpoint(saved("albert").folder), None, "cuda")


@slow
@pytest.mark.parametrize(("head", "task"), HEADS.items())
@pytest.mark.parametrize("name", ["albert", "deberta-v2", "camembert"])
def test_encoder_outputs(saved, traced, name, head, task):
    checkpoint = saved(name, head)
    bundle = Bundle.open(traced(checkpoint.folder, None if head else task))
    assert bundle.manifest.tasks[0] == task
    assert bundle.manifest.max_tokens == {"encoder": 63 if name == "camembert" else 64}
    for texts in TEXTS:
        inputs = checkpoint.tokenizer(*texts, return_tensors="pt", return_token_type_ids=name == "albert")
        ids, types = inputs.input_ids[0].tolist(), inputs.get("token_type_ids", 0 * inputs.input_ids)[0].tolist()
        outputs = checkpoint.model(**inputs)
        expected = torch.stack(outputs[:2], -1) if task == "question-answering" else outputs[0]
        expected = expected[:, [2, 0]] if task == "fill-mask" else expected
        for actual in Encoder(bundle, 1)([Window(ids, types, kept=[2, 0])] * 2):
            np.testing.assert_allclose(actual.ravel(), expected.ravel(), atol=1e-4)


@slow
@pytest.mark.parametrize("name", DECODERS)
def test_decoder_logits_and_tokens_alone_and_in_a_ragged_batch(saved, traced, name):
    checkpoint, prompts = saved(name), oracle.random_prompts([1, 30, 7, 18])
    bundle = traced(checkpoint.folder)
    model, (long,) = load(bundle), oracle.random_prompts([300])  # more than one chunk
    np.testing.assert_allclose(model.logits(long), oracle.logits(checkpoint.model, long), atol=3e-4)
    for search in ({}, {"num_beams": 4, "no_repeat_ngram_size": 2}):
        expected = oracle.generate(checkpoint.model, prompts, max_new_tokens=24, **search)
        assert model.generate(prompts, max_new_tokens=24, **search) == expected
        assert [model.generate([prompt], max_new_tokens=24, **search)[0] for prompt in prompts] == expected
    kinds = {node.op_type for node in onnx.load(bundle / "decoder.onnx", load_external_data=False).graph.node}
    assert ("Softmax" in kinds) == (name in OTHERS)


@slow
@pytest.mark.parametrize(("precision", "budget"), [("int8", 0.01), ("int4", 0.1)])
@pytest.mark.parametrize("name", ["gpt_neox", "opt", "gemma2"])
def test_a_quantized_decoder_keeps_its_budget(saved, traced, name, precision, budget):
    checkpoint = saved(name)
    model, ids = load(traced(checkpoint.folder, None, precision)), checkpoint.tokenizer(TEXTS[2][1] * 9).input_ids
    assert 1e-7 < oracle.kl(oracle.logits(checkpoint.model, ids), model.logits(ids)) < budget
    assert model.manifest.fidelity["figures"]["kl"] < budget


@slow
@pytest.mark.parametrize("name", ["albert", "deberta-v2"])
def test_quantized_embeddings_keep_their_budget_whatever_the_batch(saved, traced, name):
    checkpoint, texts = saved(name, ""), ["the army was cut off", "the king was cut off", "她在北京拍照"]
    embed = pipeline(model=traced(checkpoint.folder, None, "int8"))
    for text, actual in zip(texts, embed(texts), strict=True):
        exact = checkpoint.model(**checkpoint.tokenizer(text, return_tensors="pt"))[0].mean(1)
        assert 0.99 < torch.cosine_similarity(exact, torch.tensor(actual)[None]) < 1 - 1e-6
        np.testing.assert_array_equal(embed([text])[0], actual)


@slow
def test_an_adapter_is_merged(saved, traced, tmp_path):
    base = transformers.AutoModelForCausalLM.from_pretrained(saved("opt").folder)
    tuned = peft.get_peft_model(base, peft.LoraConfig(r=2, init_lora_weights=False)).eval()
    tuned.save_pretrained(tmp_path)
    (ids,) = oracle.random_prompts([20])
    np.testing.assert_allclose(load(traced(tmp_path)).logits(ids), oracle.logits(tuned, ids), atol=3e-4)


@slow
@pytest.mark.parametrize(
    ("name", "change", "task", "message"),
    [
        ("big_bird", {}, None, "differs from transformers on texts of 64 tokens"),  # only long texts are sparse
        ("longformer", {}, None, "its steps depend on its input"),
        ("albert", {}, "question-answering", "lacks weights.*qa_outputs"),
        ("albert", {"intermediate_size": 64}, None, "has shape"),
        ("albert", {"model_type": "pegasus"}, None, "'pegasus'.*no text encoder or decoder-only"),
        ("camembert", {"is_decoder": True}, None, "is_decoder"),
        ("opt", {"num_hidden_layers": 1}, None, "more layers"),
        ("opt", {"activation_function": "novel"}, None, "loading the opt model failed.*novel"),
        ("opt", {}, "fill-mask", "it can for text-generation"),
    ],
)
def test_what_cannot_be_honoured_is_refused(edited, traced, name, change, task, message):
    with pytest.raises(EdgewrightError, match=message):
        traced(edited(name, {"config.json": change}), task)


@slow
def test_code_in_a_checkpoint_is_never_run(edited, traced, tmp_path):
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    folder = edited("opt", {"config.json": {"auto_map": classes}})
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert Bundle.open(traced(folder)).manifest.source["family"] == "opt"
    (folder / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": classes}))
    with pytest.raises(EdgewrightError, match="code from its repository, which is never run"):
        traced(folder)
    assert not (tmp_path / "ran").exists()


@slow
@pytest.mark.parametrize(
    ("model", "precision", "arguments", "expected"),
    [
        ("albert/albert-base-v2", "fp32", ["Paris is the [MASK] of France."], "capital"),
        ("EleutherAI/pythia-70m", "int8", ["one, two, three, four,", "--max-new-tokens", "2"], "five"),
    ],
)
def test_a_real_model_runs_with_the_runtime_alone(tracing, running, tmp_path, model, precision, arguments, expected):
    done = tracing("export", model, "-o", tmp_path / "bundle", "--precision", precision)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert expected in running("run", tmp_path / "bundle", *arguments).stdout
    assert Bundle.open(tmp_path / "bundle").manifest.model_bytes < 80e6  # shared and tied matrices are stored once
    shutil.rmtree(tmp_path / "bundle")
