"""Models that come as adapters, pickles or loaded objects."""

import copy
import shutil
import sys

import numpy as np
import peft
import pytest
import torch

from edgewright import EdgewrightError, load, pipeline
from tests import oracle

(IDS,) = oracle.random_prompts([20])


def adapted(checkpoint, folder, model=None, **settings):
    model = model or copy.deepcopy(checkpoint.model)
    model.name_or_path = str(checkpoint.folder)
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    for name, parameter in model.named_parameters():
        if "lora_" in name or "modules_to_save" in name:
            parameter.data.normal_(0, 0.1)
    model.save_pretrained(folder, save_embedding_layers=False)
    return model.eval()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (
            "llama",
            {
                "target_modules": ["q_proj", "v_proj", "down_proj"],
                "rank_pattern": {"v_proj": 2},
                "alpha_pattern": {"down_proj": 20},
            },
        ),
        ("qwen2", {"target_modules": ["k_proj", "embed_tokens", "lm_head"], "use_rslora": True}),
        ("llama", {"target_modules": ["embed_tokens"]}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
    ],
)
def test_a_lora_adapter_is_merged(saved, tmp_path, name, settings):
    expected = oracle.logits(adapted(saved(name), tmp_path, task_type="CAUSAL_LM", **settings), IDS)
    assert np.abs(expected - oracle.logits(saved(name).model, IDS)).max() > 0.1
    np.testing.assert_allclose(
        load(pipeline(model=tmp_path, precision="fp32").bundle.path).logits(IDS), expected, atol=2e-4
    )


def test_an_adapter_brings_its_own_classifier(saved, tmp_path):
    base = saved("bert", "")
    head = type(saved("bert").model).from_pretrained(base.folder, num_labels=5)
    model = adapted(base, tmp_path, head, task_type="SEQ_CLS")
    scores = model(**base.tokenizer("the army", return_tensors="pt")).logits[0].softmax(0)
    oracle.assert_same(
        pipeline(model=tmp_path, precision="fp32")("the army"),
        [{"label": f"LABEL_{scores.argmax()}", "score": float(scores.max())}],
    )


def test_other_adapters_are_refused(saved, tmp_path):
    adapted(saved("llama"), tmp_path, use_dora=True)
    with pytest.raises(EdgewrightError, match="use_dora"):
        pipeline(model=tmp_path)


@pytest.fixture
def pickled(saved, tmp_path):
    shutil.copytree(saved("gpt2").folder, tmp_path, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    return tmp_path / "pytorch_model.bin"


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_weights(saved, pickled, zipped):
    torch.save(saved("gpt2").model.state_dict(), pickled, _use_new_zipfile_serialization=zipped)
    files = pipeline(model=pickled.parent, precision="fp32").bundle.manifest.files
    assert files == pipeline(model=saved("gpt2").bundle()).bundle.manifest.files


def test_a_pickle_runs_no_code_and_needs_torch(pickled, monkeypatch, capsys):
    class Loud:
        def __reduce__(self):
            return print, ("ran",)

    torch.save({"weight": Loud()}, pickled)
    with pytest.raises(EdgewrightError, match="more than tensors"):
        pipeline(model=pickled.parent)
    assert "ran" not in capsys.readouterr().out
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(EdgewrightError, match="pip install torch"):
        pipeline(model=pickled.parent)


def test_loaded_objects_are_exported_once(saved):
    checkpoint = saved("bert")
    first, again = (
        pipeline(model=checkpoint.model, tokenizer=checkpoint.tokenizer, precision="fp32") for _ in range(2)
    )
    assert first("the army") == pipeline(model=checkpoint.bundle())("the army")
    assert first.bundle.path == again.bundle.path
    reloaded = type(checkpoint.model).from_pretrained(checkpoint.folder)
    reloaded.classifier.bias[0] += 9
    assert pipeline(model=reloaded, precision="fp32")("the army")[0]["score"] > 0.99


def test_the_tokenizer_can_come_from_elsewhere(saved):
    pipe = pipeline(model=saved("bert").folder, tokenizer=saved("llama").folder, precision="fp32")
    assert pipe.tokenizer.encode("The army") == saved("llama").tokenizer("The army").input_ids
