"""The per-user cache of bundles that were exported on demand."""

import hashlib
import re
import shutil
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
    """Bundles, saved objects and what killed exports left. The folder may be shared, so only its own names count."""
    from edgewright.exporter.staging import abandoned

    root, objects = cache_folder(), cache_folder() / "objects"
    found = {folder: (folder.name, "an unfinished export") for folder in (*abandoned(root), *abandoned(objects))}
    for folder in [*root.glob("*"), *objects.glob("*")]:
        if folder.is_dir() and not folder.is_symlink() and re.fullmatch(r".+-[0-9a-f]{16}", folder.name):
            if folder.parent == objects:
                found[folder] = folder.name[:-17], "the copy of a loaded object"
            elif is_bundle(folder):
                found[folder] = folder.name[:-17], "a damaged bundle"
                with suppress(EdgewrightError):
                    held = read_manifest(folder)
                    found[folder] = held.source["model"], f"{held.tasks[0]}, {held.precision} on {held.device}"
    return [Entry(path, sum(file.stat().st_size for file in path.rglob("*")), *found[path]) for path in sorted(found)]


def saved_copy(loaded: Any) -> Path:
    """A folder that holds a loaded transformers object, named by its content so that it is exported only once."""
    from edgewright.exporter.staging import workspace

    name, digest = cache_folder() / "objects" / type(loaded).__name__, hashlib.sha256()
    with workspace(name) as saved:
        loaded.save_pretrained(str(saved))
        for file in sorted(path for path in saved.rglob("*") if path.is_file() and path.suffix != ".md"):
            with file.open("rb") as stream:
                digest.update(bytes(file.relative_to(saved)) + hashlib.file_digest(stream, "sha256").digest())
        folder = name.with_name(f"{name.name}-{digest.hexdigest()[:16]}")
        with suppress(OSError):  # it is there already
            saved.rename(folder)
    return folder
