"""Bundles on other machines: an emulated Arm processor, and Ray's workers."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from edgewright import pipeline
from tests import oracle
from tests.environments import ROOT, environment, pip
from tests.test_real_models import MINILM, PROSE, SMOL

pytestmark = pytest.mark.slow
NEOVERSE = "Features\t: fp asimd aes sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp\nCPU implementer\t: 0x41\n"
NEOVERSE += "CPU architecture: 8\nCPU variant\t: 0x3\nCPU part\t: 0xd0c\nCPU revision\t: 1\n\n"
ON_ARM = """
import json, platform, sys, numpy, edgewright
assert platform.machine() == "aarch64"
encoder, decoder, texts = sys.argv[1], edgewright.load(sys.argv[2]), json.loads(sys.argv[3])
logits = decoder.logits(decoder.tokenizer.encode(texts[0]))
numpy.savez("results", vectors=edgewright.pipeline(model=encoder)(texts), logits=logits)
"""


@pytest.fixture
def arm_python(wheel, tmp_path):
    """The command that runs an aarch64 Python which has Edgewright."""
    home, packages, version = tmp_path / "arm", tmp_path / "packages", "{}.{}".format(*sys.version_info)
    create = ["micromamba", "create", "-qy", "-p", home, "--platform", "linux-aarch64", "--no-pyc", "-c", "conda-forge"]
    subprocess.run(
        [*create, "--override-channels", f"python={version}", "sysroot_linux-aarch64=2.28", "libstdcxx"], check=True
    )
    platforms = [f"--platform={name}_aarch64" for name in ("manylinux_2_28", "manylinux2014")]
    pip("install", "-q", "--target", packages, *platforms, "--only-binary=:all:", f"{wheel}[cpu]")
    root = home / "aarch64-conda-linux-gnu/sysroot"
    (root / "proc").mkdir(exist_ok=True)  # ONNX Runtime crashes on an x86 description of the processor
    (root / "proc/cpuinfo").write_text("".join(f"processor\t: {n}\n{NEOVERSE}" for n in range(os.cpu_count())))
    yield [
        "qemu-aarch64-static",
        "-cpu",
        "neoverse-n1",
        "-L",
        root,
        "-E",
        f"PYTHONPATH={packages}",
        home / "bin/python",
    ]
    shutil.rmtree(home)


def test_int8_bundles_from_x86_keep_their_budgets_on_arm(arm_python, tmp_path):
    texts = [PROSE, "A short one.", "北京欢迎你"]
    encoder, decoder = pipeline(model=MINILM), pipeline(model=SMOL)
    arguments = [encoder.bundle.path, decoder.bundle.path, json.dumps(texts)]
    subprocess.run([*arm_python, "-c", ON_ARM, *arguments], cwd=tmp_path, check=True)
    results = np.load(tmp_path / "results.npz")
    cosines = (results["vectors"] * SentenceTransformer(MINILM).encode(texts)).sum(axis=1)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    divergence = oracle.kl(oracle.logits(theirs, decoder.tokenizer.encode(PROSE)), results["logits"])
    print(f"cosines {cosines}, KL {divergence}")
    assert cosines.mean() >= 0.998 and cosines.min() >= 0.99 and divergence <= 0.01


def test_the_ray_example_labels_every_line(wheel, saved, tmp_path):
    environment(tmp_path / "ray", f"{wheel}[cpu]", "ray[data]")
    bundle, texts = saved("bert").bundle(), [f"{'the army ' * (n % 7)}北京 {n}" for n in range(1500)]
    (tmp_path / "texts.txt").write_text("\n".join(texts), encoding="utf-8")
    with tempfile.TemporaryDirectory() as short:  # the paths of its sockets may not be long
        # One machine, on its loopback address, that reports to nobody.
        # Without that file in its home, Ray would ask the cloud providers' metadata services where it runs.
        (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        local = {
            "HOME": str(tmp_path),
            "RAY_TMPDIR": short,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        start = "import ray, runpy, sys; sys.argv.pop(0); ray.init('local', num_cpus=3, include_dashboard=False)"
        program = f"{start}; runpy.run_path(sys.argv[0], run_name='__main__')"
        arguments = [ROOT / "examples/ray_data.py", bundle, tmp_path / "texts.txt", tmp_path / "labels"]
        subprocess.run(
            [tmp_path / "ray/bin/python", "-c", program, *arguments], env=os.environ | local, check=True, timeout=900
        )
    rows = [json.loads(line) for file in (tmp_path / "labels").iterdir() for line in file.read_bytes().splitlines()]
    expected = [{"text": text, **result} for text, result in zip(texts, pipeline(model=bundle)(texts), strict=True)]
    oracle.assert_same(*(sorted(found, key=lambda row: row["text"]) for found in (rows, expected)))
    shutil.rmtree(tmp_path / "ray")
