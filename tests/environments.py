"""Environments as users make them, away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def copy_source(folder):
    shutil.copytree(ROOT / "edgewright", folder / "edgewright", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments], check=True)


def install(folder, *requirements):
    pip("--python", folder / "bin/python", "install", "-q", *requirements)


def environment(folder, *requirements):
    """A function that runs `edgewright` in a new environment."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    install(folder, *requirements)
    assert any(folder.glob("lib/*/site-packages/torch")) == any("optimum]" in str(name) for name in requirements)
    return lambda *arguments: subprocess.run(
        [folder / "bin/edgewright", *arguments], cwd=folder, capture_output=True, text=True
    )
