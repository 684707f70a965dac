"""The per-user cache of bundles that were exported on demand."""

import hashlib
import os
import re
from importlib import metadata
from pathlib import Path

from edgewright.bundle import Bundle, is_bundle
from edgewright.exporter.checkpoint import Checkpoint
from edgewright.progress import Progress
from edgewright.tasks import canonical

Location = str | os.PathLike[str]


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "edgewright"
    return Path(os.environ.get("EDGEWRIGHT_CACHE") or default).expanduser().resolve()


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
    words = checkpoint.tokenizer_source
    key = (
        checkpoint.name,
        checkpoint.revision,
        words.name,
        words.revision,
        task and canonical(task),
        precision,
        device,
    )
    digest = hashlib.sha256(repr((key, metadata.version("edgewright"))).encode()).hexdigest()[:16]
    folder = cache_folder() / f"{re.sub(r'[^A-Za-z0-9.-]', '_', Path(checkpoint.name).name)[:60]}-{precision}-{digest}"
    if is_bundle(folder):
        return Bundle.open(folder)
    from edgewright.exporter.export import check_target, export  # slow to import, and a cached bundle needs none of it

    check_target(precision, device)
    return export(checkpoint, folder, task, precision, device, None, progress)
