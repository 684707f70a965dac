"""The main job in environments as users make them."""

import shutil
import subprocess

import pytest

from tests.environments import copy_source, environment

pytestmark = pytest.mark.slow
JOBS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (["What is the capital of France?"], "Paris"),
    "openai-community/gpt2": (["one, two, three, four,", "--temperature", "0"], "five"),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (["I love you"], "POSITIVE"),
    "sentence-transformers/all-MiniLM-L6-v2": (["I love you", "--json"], "[-0."),
    "google-t5/t5-small": (["translate English to German: The house is wonderful."], "Das Haus"),
    "google/flan-t5-small": (["translate English to German: The house is wonderful."], "Das Haus"),
}


@pytest.fixture(scope="module")
def exporting(wheel, tmp_path_factory):
    return environment(tmp_path_factory.mktemp("export"), f"{wheel}[cpu,export]")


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


def test_a_git_url_installs_and_the_runtime_alone_is_small(saved, tmp_path):
    source, author = copy_source(tmp_path / "source"), ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Source"]):
        subprocess.run(["git", *command], cwd=source, check=True)
    run = environment(tmp_path / "cpu", f"edgewright[cpu] @ git+file://localhost{source}")  # older pips need a host
    assert "LABEL_" in run("run", saved("bert").bundle("int8"), "a").stdout
    assert sum(file.lstat().st_size for file in (tmp_path / "cpu").rglob("*")) <= 250e6
