"""The per-user cache of bundles that were exported on demand."""

import hashlib
import re
import shutil
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from edgewright.bundle import Bundle, Location, is_bundle, read_manifest
from edgewright.errors import EdgewrightError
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
    with suppress(EdgewrightError):
        return Bundle.open(folder)
    from filelock import FileLock

    from edgewright.exporter.export import export  # slow to import, and a cached bundle needs none of it

    try:
        (locks := cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
        with FileLock(locks / f"{digest}.lock"):  # of workers that start together, one exports and the others wait
            with suppress(EdgewrightError):
                return Bundle.open(folder)
            shutil.rmtree(folder, ignore_errors=True)  # it is damaged, if it is there
            return export(checkpoint, folder, task, precision, device, None, progress)
    except OSError as error:
        raise EdgewrightError(
            f"cannot write the cache {cache_folder()}: {error.strerror}; set EDGEWRIGHT_CACHE to another folder"
        ) from error


class Entry(NamedTuple):
    path: Path
    bytes: int
    model: str
    holds: str


def entries() -> list[Entry]:
    """The bundles and the saved objects. The cache may share its folder, so only what it names itself counts."""
    found = []
    for folder in sorted([*cache_folder().glob("*"), *cache_folder().glob("objects/*")]):
        if folder.is_dir() and not folder.is_symlink() and re.fullmatch(r".+-[0-9a-f]{16}", folder.name):
            model, holds = folder.name[:-17], "the copy of a loaded object"
            if folder.parent != cache_folder() / "objects":
                if not is_bundle(folder):
                    continue
                holds = "a damaged bundle"
                with suppress(EdgewrightError):
                    manifest = read_manifest(folder)
                    model = manifest.source["model"]
                    holds = f"{manifest.tasks[0]}, {manifest.precision} on {manifest.device}"
            found.append(Entry(folder, sum(file.stat().st_size for file in folder.rglob("*")), model, holds))
    return found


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
