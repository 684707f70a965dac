"""Checkpoints as they are really saved, and those that must be refused."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from edgewright import EdgewrightError, export, load, pipeline
from edgewright.bundle import Bundle
from tests import oracle, tiny

(IDS,) = oracle.random_prompts([40])


def exported(folder, **options):
    return export(folder, folder.with_name("bundle"), precision="fp32", **options)


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    return folder


def test_sharded_bfloat16(tmp_path):
    model, tokenizer = tiny.build("llama")
    model.bfloat16().save_pretrained(tmp_path / "model", max_shard_size="40KB")
    tokenizer.save_pretrained(tmp_path / "model")
    assert len(list(tmp_path.glob("model/*.safetensors"))) > 2
    reloaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype=torch.float32)
    np.testing.assert_allclose(load(exported(tmp_path / "model")).logits(IDS), oracle.logits(reloaded, IDS), atol=1e-4)


def test_rope_as_transformers_4_saves_it(saved, edited):
    scaling = dict(saved("llama:llama3").model.config.rope_parameters)
    older = {"rope_parameters": ..., "rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling, "head_dim": None}
    model = load(exported(edited("llama:llama3", {"config.json": older})))
    np.testing.assert_allclose(model.logits(IDS), oracle.logits(saved("llama:llama3").model, IDS), atol=1e-4)


@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_values_left_out_of_a_config_take_transformers_defaults(saved, edited, name):
    config = json.loads((saved(name).folder / "config.json").read_bytes())
    defaults = transformers.AutoConfig.for_model(config["model_type"]).to_dict()
    stated = {"model_type", *tiny.CONFIGS[name]}
    usual = {key: ... for key, value in config.items() if key not in stated and defaults.get(key, ...) == value}
    assert usual
    short, full = (
        Bundle.open(path).manifest for path in (exported(edited(name, {"config.json": usual})), saved(name).bundle())
    )
    assert (short.files, short.cache, short.max_tokens) == (full.files, full.cache, full.max_tokens)


def test_older_names_without_a_prefix(saved, edited):
    def older(key):
        return key.removeprefix("bert.").replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    folder = rewrite(edited("bert"), lambda tensors: {older(key): value for key, value in tensors.items()})
    assert pipeline(model=exported(folder))("the army") == pipeline(model=saved("bert").bundle())("the army")


@pytest.mark.parametrize(
    "config", [{"tie_word_embeddings": False, "scale_decoder_outputs": ...}, {"tie_word_embeddings": True}]
)
def test_t5_uses_a_stored_output_matrix_unscaled(edited, config):
    model, _ = tiny.build("t5:flan")
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    folder = rewrite(edited("t5:flan", {"config.json": config}), lambda t: t | {"lm_head.weight": model.lm_head.weight})
    arguments = {"max_new_tokens": 10, "num_beams": 3}
    assert load(exported(folder)).generate([IDS], **arguments) == oracle.generate(model, [IDS], **arguments)


def test_a_tied_weight_is_stored_once_even_if_saved_twice(saved, edited):
    folder = rewrite(edited("llama"), lambda t: t | {"lm_head.weight": t["model.embed_tokens.weight"].clone()})
    parameters = sum(parameter.numel() for parameter in saved("llama").model.parameters())
    assert (exported(folder) / "weights.bin").stat().st_size < 4.05 * parameters
    assert (export(folder, folder.with_name("int8")) / "weights.bin").stat().st_size < 1.25 * parameters


def test_every_missing_weight_is_named(saved, tmp_path):
    with pytest.raises(EdgewrightError, match=r"classifier\.weight, classifier\.bias"):
        export(saved("bert", "").folder, tmp_path / "bundle", "text-classification")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("bert", "config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", "config.json", {"is_decoder": True}, "is_decoder"),
        ("bert", "config.json", {"hidden_act": "mish"}, "hidden_act 'mish'"),
        ("bert", "config.json", {"num_hidden_layers": 1}, "gives 1 layers"),
        ("bert", "config.json", {"num_hidden_layers": 3}, r"layer\.2"),
        ("bert", "config.json", {"intermediate_size": 64}, "has shape"),
        ("bert", "config.json", {"hidden_size": "32"}, "hidden_size"),
        ("bert", "config.json", {"model_type": "xlnet"}, "'xlnet'.*llama"),
        ("llama", "config.json", {"rope_parameters": {"rope_type": "novel"}}, "rope_type 'novel'"),
        ("llama", "config.json", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", "generation_config.json", {"num_beam_groups": 2}, "num_beam_groups"),
        ("gpt2", "config.json", {"add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_what_is_not_handled_is_refused_by_name(edited, name, file, change, message):
    with pytest.raises(EdgewrightError, match=message):
        exported(edited(name, {file: change}))


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_file_that_is_cut_short_is_named(edited, file):
    path = edited("gpt2") / file
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(EdgewrightError, match=file):
        exported(path.parent)


def test_weights_that_are_not_finite_are_refused(edited):
    folder = rewrite(edited("gpt2"), lambda t: t | {"transformer.ln_f.bias": torch.full((32,), torch.nan)})
    with pytest.raises(EdgewrightError, match=r"ln_f\.bias"):
        exported(folder)


def test_generation_defaults_come_from_all_three_places(edited):
    config = {
        "repetition_penalty": 1.5,
        "num_beams": None,
        "task_specific_params": {"text-generation": {"max_length": 9}},
    }
    folder = edited("llama", {"config.json": config, "generation_config.json": {"num_beams": 2, "max_length": 20}})
    options = pipeline(model=exported(folder)).model.options({})
    assert (options.repetition_penalty, options.num_beams, options.max_length) == (1.5, 2, 9)
