"""What transformers gives, in the shapes that Edgewright returns."""

import numpy as np
import torch


def random_prompts(lengths, seed=0, vocabulary=500):
    random = np.random.default_rng(seed)
    return [random.integers(5, vocabulary, length).tolist() for length in lengths]


def generate(model, prompts, **arguments):
    """Each prompt alone; the new ids up to and with the end token."""
    ends = np.ravel(arguments.get("eos_token_id", model.generation_config.eos_token_id)).tolist()
    results = []
    for prompt in prompts:
        ids = torch.tensor([prompt])
        for row in model.generate(ids, attention_mask=torch.ones_like(ids), **arguments).tolist():
            new = row[1 if model.config.is_encoder_decoder else len(prompt) :]
            results.append(new[: next((at + 1 for at, token in enumerate(new) if token in ends), None)])
    return results


def logits(model, ids):
    return model(torch.tensor([ids])).logits[0].numpy()


def kl(exact, actual):
    first, second = (torch.tensor(x).double().log_softmax(-1) for x in (exact, actual))
    return float((first.exp() * (first - second)).sum(-1).mean())


def assert_same(actual, expected, tolerance=1e-4):
    """Equal results, with plain Python floats equal to `tolerance`."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same(actual[key], expected[key], tolerance)
    elif isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected), (actual, expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(expected, float | np.floating):
        assert type(actual) is float and abs(actual - expected) <= tolerance, (actual, expected)
    else:
        assert actual == expected
