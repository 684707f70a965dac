"""The per-user cache of bundles that were exported on demand."""

import hashlib
import re
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from edgewright.bundle import Bundle, Location, is_bundle
from edgewright.exporter.checkpoint import Checkpoint, cache_folder
from edgewright.progress import Progress
from edgewright.tasks import canonical


def cached_bundle(
    model: Location,
    revision: str | None,
    tokenizer: Location | None,
    task: str | None,
    precision: str,
    device: str,
    progress: Progress,
) -> Bundle:
    """The bundle for this version of the checkpoint and these options, exported now if it never was."""
    checkpoint = Checkpoint(model, revision, tokenizer)
    key = (checkpoint.identity, task and canonical(task), precision, device)
    digest = hashlib.sha256(repr((key, metadata.version("edgewright"))).encode()).hexdigest()[:16]
    folder = cache_folder() / f"{re.sub(r'[^A-Za-z0-9.-]', '_', Path(checkpoint.name).name)[:60]}-{precision}-{digest}"
    if is_bundle(folder):
        return Bundle.open(folder)
    from edgewright.exporter.export import export  # slow to import, and a cached bundle needs none of it

    return export(checkpoint, folder, task, precision, device, None, progress)


def saved_copy(loaded: Any) -> Path:
    """A folder that holds a loaded transformers object, named by its content so that it is exported only once."""
    (parent := cache_folder() / "objects").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        saved, digest = Path(scratch) / "saved", hashlib.sha256()
        loaded.save_pretrained(str(saved))
        for file in sorted(path for path in saved.rglob("*") if path.is_file() and path.suffix != ".md"):
            with file.open("rb") as stream:
                digest.update(bytes(file.relative_to(saved)) + hashlib.file_digest(stream, "sha256").digest())
        folder = parent / f"{type(loaded).__name__}-{digest.hexdigest()[:16]}"
        with suppress(OSError):  # it is there already
            saved.rename(folder)
    return folder
