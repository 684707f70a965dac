"""The main job in environments as users make them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
JOBS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (["What is the capital of France?"], "Paris"),
    "openai-community/gpt2": (["one, two, three, four,", "--temperature", "0"], "five"),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (["I love you"], "POSITIVE"),
    "sentence-transformers/all-MiniLM-L6-v2": (["I love you", "--json"], "[-0."),
    "google-t5/t5-small": (["translate English to German: The house is wonderful."], "Das Haus"),
    "google/flan-t5-small": (["translate English to German: The house is wonderful."], "Das Haus"),
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT / "edgewright", folder / "source/edgewright")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "source")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, folder / "source"], check=True
    )
    return next(folder.glob("*.whl"))


def environment(folder, *requirements):
    """A function that runs `edgewright` in a new environment, away from the checkout."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "-q", *requirements], check=True
    )
    assert any(folder.glob("lib/*/site-packages/torch")) == any("optimum]" in name for name in requirements)
    return lambda *arguments: subprocess.run(
        [folder / "bin/edgewright", *arguments], cwd=folder, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def exporting(wheel, tmp_path_factory):
    return environment(tmp_path_factory.mktemp("export"), f"{wheel}[cpu,export]")


@pytest.fixture(scope="module")
def running(wheel, tmp_path_factory):
    return environment(tmp_path_factory.mktemp("cpu"), f"{wheel}[cpu]")


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("model", JOBS)
def test_export_without_torch_then_move_and_run_with_the_runtime_alone(exporting, running, tmp_path, model, precision):
    done = exporting("export", model, "-o", tmp_path / "bundle", "--precision", precision)
    assert done.returncode == 0, done.stderr
    moved, (arguments, expected) = (tmp_path / "bundle").rename(tmp_path / "moved"), JOBS[model]
    assert expected in running("run", moved, *arguments).stdout
    shutil.rmtree(moved)


def test_the_runtime_alone_says_what_exporting_needs(running, saved):
    done = running("run", saved("bert").folder, "a")
    assert done.returncode == 1 and "[export]" in done.stderr


def test_transformers_4_builds_the_same_tokenizer(wheel, tmp_path):
    older = environment(tmp_path / "older", f"{wheel}[cpu,export]", "transformers==4.57.*")
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    assert older("run", model, "I LOVE you", "--precision", "fp32").stdout == "POSITIVE\t0.99987\n"
