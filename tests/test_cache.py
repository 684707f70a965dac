"""The cache of bundles that were exported on demand."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from edgewright import EdgewrightError, pipeline
from edgewright.cli import commands
from edgewright.exporter.staging import workspace


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def command(*words):
    return CliRunner().invoke(commands, ["cache", *map(str, words)], catch_exceptions=False).output


def test_list_and_clear_touch_only_what_the_cache_made(saved, cache):
    assert json.loads(command("list", "--json")) == [] and command("clear") == "Freed 0.0 MB\n"
    bert, llama = saved("bert"), saved("llama")
    loaded = pipeline(model=bert.folder, precision="fp32")
    pipeline(model=llama.model, tokenizer=llama.tokenizer, precision="fp32")
    (mine := cache / "notes-0123456789abcdef").mkdir()
    assert len(json.loads(command("list", "--json"))) == 4
    assert f"{bert.folder} (text-classification, fp32 on cpu)" in command("list")

    with pytest.raises(EdgewrightError, match="nothing of other"):
        command("clear", bert.folder, "other")
    before = loaded("a")
    command("clear", bert.folder)
    assert len(json.loads(command("list", "--json"))) == 3 and loaded("a") == before
    command("clear")
    assert json.loads(command("list", "--json")) == [] and mine.exists()


def test_clear_removes_a_killed_export_and_spares_a_running_one(saved, cache):
    dying = "import os, sys, edgewright; edgewright.pipeline(model=sys.argv[1], progress=lambda *_: os._exit(9))"
    assert subprocess.run([sys.executable, "-c", dying, saved("bert").folder]).returncode == 9
    with workspace(cache / "other") as running:
        assert command("list").count("an unfinished export") == 1
        command("clear")
        assert list(cache.glob(".*")) == [running.parent]


@pytest.mark.parametrize("name", ["weights.bin", "edgewright.json"])
def test_a_damaged_bundle_is_exported_again(saved, name):
    first = pipeline(model=saved("bert").folder, precision="fp32")
    expected = first("a")
    (first.bundle.path / name).unlink()
    (first.bundle.path / name).write_text("{")
    assert pipeline(model=saved("bert").folder, precision="fp32")("a") == expected


def test_callers_that_start_together_export_once(saved):
    stages, folder = [], saved("bert").folder
    with ThreadPoolExecutor(4) as pool:
        opened = pool.map(
            lambda _: pipeline(model=folder, precision="fp32", progress=lambda *a: stages.append(a)), "abcd"
        )
    assert len({pipe.bundle.path for pipe in opened}) == 1 and len(stages) == 1
