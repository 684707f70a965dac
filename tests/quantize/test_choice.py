import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgewright.quantize.choice import AIM, Option, choose, path
from edgewright.quantize.fidelity import Embeddings, Labels, TokenDistributions
from edgewright.quantize.forms import FLOAT, INT8, INT8_BLOCKS
from tests import oracle

LEFT = {INT8: 1.0, INT8_BLOCKS: 0.1, FLOAT: 0.0}


def chosen(estimates, truths):
    def share(plan):
        return sum(truths[int(name)] * LEFT[form] for name, form in plan.items())

    options = {str(n): [Option(f, f.cost * 100, e * left) for f, left in LEFT.items()] for n, e in enumerate(estimates)}
    rungs = path(options)
    plan = choose(rungs, share(rungs[0].plan), share)
    return plan, share(plan)


def test_the_worst_layers_go_first_and_no_further_than_needed():
    errors = [0.01, 3.0, 0.02, 1.0, 0.03]
    plan, _ = chosen(errors, errors)
    assert list(plan.values()) == [INT8, INT8_BLOCKS, INT8, INT8_BLOCKS, INT8]


@given(st.lists(st.tuples(st.floats(0, 10), st.floats(0.8, 100)), min_size=1, max_size=30))
def test_the_aim_is_met_however_wrong_the_estimates_are(layers):
    assert chosen(*zip(*layers, strict=True))[1] <= AIM


def test_measures():
    exact, noise = np.random.default_rng(0).standard_normal((2, 50, 20), np.float32)
    actual = exact + noise / 3

    def figures(measure):
        return measure.figures(measure.compare(exact, actual))

    same = np.mean(exact.argmax(1) == actual.argmax(1))
    assert figures(TokenDistributions()) == pytest.approx(
        {"kl": oracle.kl(exact, actual), "top1_agreement": same}, rel=1e-4
    )
    cosines = (exact * actual).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(actual, axis=1)
    assert figures(Embeddings()) == pytest.approx({"cosine": cosines.mean(), "worst_cosine": cosines.min()}, rel=1e-5)
    moved = Labels("softmax").compare(np.log([[0.6, 0.4]]), np.log([[0.45, 0.55]]))
    assert moved.tolist() == [[pytest.approx(0.15), 0]]


def test_the_share_is_that_of_the_worst_figure():
    assert Embeddings().share({"cosine": 0.999, "worst_cosine": 0.98}, "int8") == pytest.approx(2)
    assert TokenDistributions().share({"kl": float("nan")}, "int8") == np.inf
