import json
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgewright.quantize.compensation import Compensator
from edgewright.quantize.forms import INT4, INT8, INT8_ROTATED
from edgewright.quantize.outliers import channel_power, smoothing
from edgewright.quantize.rounding import round_to_nearest
from tests.quantize.forms_on_this_cpu import FORMS, errors, relative, run


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def ones(width):
    return np.ones(width, np.float32)


@pytest.mark.parametrize("width", [7, 48, 128])
@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.name)
def test_the_graph_computes_what_calibration_assumes(form, width):
    weights, inputs = normal(20, width), normal(1, 5, width)
    inputs[0, 2], weights[3] = 0, 0
    rounded = round_to_nearest(weights, form, np.exp(normal(width) / 4))
    output = run(weights, rounded, inputs)
    assert relative(output, rounded.multiply(inputs[0])) < 1e-3
    assert relative(output, inputs @ weights.T) < (0.15 if form is INT4 else 0.02)
    assert not output[0, 2].any()
    if form is not INT4:
        assert relative(run(weights, rounded, np.int32([[4, 0, 19]])), weights[[4, 0, 19]]) < 0.015


@given(st.integers(0, 1000), st.integers(1, 70), st.sampled_from([INT8, INT8_ROTATED]), st.floats(-3, 3))
def test_no_pair_of_codes_can_saturate(seed, width, form, offset):
    codes = round_to_nearest(normal(9, width, seed=seed) + offset, form, ones(width)).codes[:, 0].astype(int)
    assert np.abs(codes[:, :-1:2] + codes[:, 1::2]).max(initial=0) * 255 < 2**15


def assert_unsaturated(found):
    assert found["int4"] < 0.1
    assert max(found[name] for name in ("int8", "int8-rotated", "int8-blocks")) < 0.015


def test_no_form_saturates_here():
    assert_unsaturated(errors())


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates another x86 CPU")
def test_no_form_saturates_on_avx2_without_vnni():
    qemu = shutil.which("qemu-x86_64-static")
    assert qemu, "install Debian's qemu-user-static"
    command = [qemu, "-cpu", "Haswell", sys.executable, "-m", "tests.quantize.forms_on_this_cpu"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert found["unguarded"] > 0.1  # the emulated CPU does have the fault
    assert_unsaturated(found)


def test_smoothing_tames_steady_outliers_and_rotation_passing_ones():
    weights, inputs = normal(64, 128), normal(200, 128)
    weights[:, 5] /= 100
    inputs[:, 5] *= 100

    def error(form, factors):
        return relative(round_to_nearest(weights, form, factors).multiply(inputs), inputs @ weights.T)

    factors = smoothing(channel_power(inputs), channel_power(weights))
    assert error(INT8, factors) < error(INT8, ones(128)) / 10
    inputs[np.arange(200), np.arange(200) % 128] *= 60
    assert error(INT8_ROTATED, factors) < error(INT8, factors) * 0.7


def test_compensation_beats_nearest_rounding_on_unseen_inputs():
    mixing = normal(100, 100) * (1 / np.arange(1, 101, dtype=np.float32))[:, None] ** 0.7
    weights, seen, unseen = normal(40, 100), normal(2000, 100) @ mixing, normal(300, 100) @ mixing
    compensated = Compensator(seen, seen, INT4, ones(100))(weights)
    nearest = round_to_nearest(weights, INT4, ones(100))
    exact = unseen @ weights.T
    assert relative(compensated.multiply(unseen), exact) < 0.5 * relative(nearest.multiply(unseen), exact)


def test_compensation_undoes_part_of_an_inherited_error():
    weights, exact = normal(40, 64), normal(2000, 64)
    actual = exact * 0.7
    blind, aware = (Compensator(aim, actual, INT4, ones(64))(weights).multiply(actual) for aim in (actual, exact))
    assert relative(aware, exact @ weights.T) < 0.7 * relative(blind, exact @ weights.T)
