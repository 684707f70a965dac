"""On a real GPU, against transformers on the same GPU. `make test-gpu` runs these; they need no network."""

import numpy as np
import pytest
import torch

from benchmarks.random_models import random_checkpoint
from edgewright import export, load, pipeline
from tests import media, oracle, tiny

pytestmark = pytest.mark.gpu
DEVICE = "cuda"
BUDGETS = {"fp16": 0.01, "int8": 0.01, "int4": 0.1}


def scores_along(model, prompt, new):
    """The float model's log-probabilities at each of the `new` tokens."""
    ids = torch.tensor([prompt if model.config.is_encoder_decoder else prompt + new[:-1]], device=DEVICE)
    more = {}
    if model.config.is_encoder_decoder:
        start = model.generation_config.decoder_start_token_id
        more["decoder_input_ids"] = torch.tensor([[start, *new[:-1]]], device=DEVICE)
    return model(ids, **more).logits[0, -len(new) :].log_softmax(-1).cpu().numpy()


def check_generation(ours, theirs, prompts, budget):
    """Rounding may flip a near tie, so each token is judged by how far it falls short of the float model's best."""
    arguments = {"max_new_tokens": 40, "min_new_tokens": 40, "forced_eos_token_id": [], "suppress_tokens": [1]}
    alone = [ours.generate([prompt], **arguments)[0] for prompt in prompts]  # replayed
    for prompt, new in zip(prompts * 2, alone + ours.generate(prompts, **arguments), strict=True):
        scores = scores_along(theirs, prompt, new)
        assert np.mean(scores[:, 3:].max(axis=1) - scores[range(len(new)), new]) <= 3 * budget
    for prompt, greedy in zip(prompts, alone, strict=True):
        (beam,) = ours.generate([prompt], num_beams=4, **arguments)
        found, plain = (scores_along(theirs, prompt, new)[range(40), new].mean() for new in (beam, greedy))
        assert found >= plain - 0.25


@pytest.mark.parametrize(
    ("name", "precision"),
    [*(("llama-135m", p) for p in BUDGETS), ("gpt2", "int8"), ("t5-small", "fp16"), ("t5-small", "int8")],
)
def test_generators_of_real_size(tmp_path, name, precision):
    theirs, prompts = random_checkpoint(name, tmp_path / "model").to(DEVICE), oracle.random_prompts([300, 1, 40])
    ours = load(export(tmp_path / "model", tmp_path / "bundle", precision=precision, device="cuda"))
    check_generation(ours, theirs, prompts, BUDGETS[precision])
    if not theirs.config.is_encoder_decoder:
        expected = scores_along(theirs, prompts[0][:1], [*prompts[0][1:], 0])
        assert oracle.kl(expected, ours.logits(prompts[0])) <= BUDGETS[precision]


@pytest.mark.parametrize("name", [name for name in tiny.DECODERS | tiny.ENCODER_DECODERS if "longrope" not in name])
def test_every_generating_family(saved, name):
    checkpoint = saved(name)
    ours = load(checkpoint.bundle("fp16", device="cuda"))
    check_generation(ours, checkpoint.model.to(DEVICE), oracle.random_prompts([30, 1, 7]), BUDGETS["fp16"])


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("name", ["bert-base", *tiny.ENCODERS])
def test_encoders(saved, tmp_path, name, precision):
    folder = saved(name).folder if name in tiny.ENCODERS else tmp_path / "model"
    theirs = (saved(name).model if name in tiny.ENCODERS else random_checkpoint(name, folder)).to(DEVICE)
    pipe = pipeline("feature-extraction", folder, precision=precision, device="cuda")
    texts = ["a", "the army was cut off", "the king was cut off", "她在北京拍照 " * 8]
    for text, (vectors,) in zip(texts, pipe(texts, return_tensors=True), strict=True):
        expected = theirs.base_model(torch.tensor([pipe.tokenizer.encode(text)], device=DEVICE))[0][0].cpu()
        assert torch.cosine_similarity(torch.tensor(vectors), expected).mean() >= 0.998


def test_speech_and_pictures(saved):
    """Against the CPU's float bundles, which other tests hold to transformers."""
    sound, picture = {"raw": media.babble(3), "sampling_rate": media.RATE}, media.picture(320, 240)
    hear, see = (
        [pipeline(model=saved(name).bundle(*form)) for form in (("fp16", None, "cuda"), ("fp32",))]
        for name in ("whisper", "detr")
    )
    assert hear[0](dict(sound), max_new_tokens=4) == hear[1](dict(sound), max_new_tokens=4)
    ours, expected = ([found["score"] for found in pipe(picture, threshold=0)] for pipe in see)
    np.testing.assert_allclose(ours, expected, atol=0.01)
