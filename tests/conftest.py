import functools
import json
import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import edgewright
from tests import environments, tiny

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
torch.set_grad_enabled(False)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it


@dataclass
class Saved:
    """A checkpoint on disk, with the transformers objects that are its oracle."""

    folder: Path
    model: object
    tokenizer: object

    def bundle(self, precision="fp32", task=None, device="cpu"):
        output = self.folder.with_name(f"{precision}-{task}-{device}")
        return output if output.exists() else edgewright.export(self.folder, output, task, precision, device)


@pytest.fixture(scope="session", autouse=True)
def export_cache(tmp_path_factory):
    os.environ["EDGEWRIGHT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    yield
    shutil.rmtree(os.environ.pop("EDGEWRIGHT_CACHE"))  # gigabytes


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """saved(name, head, **config changes) gives a tiny checkpoint, made once."""

    @functools.cache
    def make(key):
        name, head, changes = json.loads(key)
        folder = tmp_path_factory.mktemp("tiny") / "checkpoint"
        model, tokenizer = tiny.build(name, head, **changes)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return Saved(folder, model, tokenizer)

    return lambda name, head=None, **changes: make(json.dumps([name, head, changes], sort_keys=True))


@pytest.fixture
def edited(saved, tmp_path):
    """edited(name, {file: {key: value}}) gives a copy of a tiny checkpoint with changed JSON. `...` removes a key."""

    def make(name, files=None, head=None):
        folder = shutil.copytree(saved(name, head).folder, tmp_path / "edited")
        for file, changes in (files or {}).items():
            path = folder / file
            values = (json.loads(path.read_bytes()) if path.exists() else {}) | changes
            path.write_text(json.dumps({key: value for key, value in values.items() if value is not ...}))
        return folder

    return make


@pytest.fixture(scope="session")
def decoder(saved):
    return edgewright.load(saved("llama").bundle())


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    environments.pip("wheel", "-q", "--no-deps", "-w", folder, environments.copy_source(folder / "source"))
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def running(wheel, tmp_path_factory):
    """The command, where only the runtime is installed."""
    return environments.environment(tmp_path_factory.mktemp("cpu"), f"{wheel}[cpu]")
