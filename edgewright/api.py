"""The public calls. Only here do exporting and running meet: what is not a bundle is exported first."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgewright.bundle import Bundle, is_bundle
from edgewright.errors import EdgewrightError
from edgewright.progress import Progress, silent
from edgewright.runtime.model import Model
from edgewright.runtime.pipelines import open_pipeline
from edgewright.runtime.pipelines.base import Pipeline
from edgewright.tasks import default_model

Location = str | os.PathLike[str]


def export(
    model: Location,
    output: Location,
    task: str | None = None,
    precision: str = "int8",
    device: str = "cpu",
    *,
    calibration: Location | None = None,
    revision: str | None = None,
    progress: Progress = silent,
) -> Path:
    """Write a bundle of `model`, a hub id or a checkpoint folder, and return its path.

    A quantized bundle is measured against the float model, and keeps the budget of its precision.
    """
    if is_bundle(_location(model)):
        raise EdgewrightError(f"{model} is a bundle already; export from the checkpoint that it was made from")
    with _export_extra(f"exporting {model}"):
        from edgewright.exporter.checkpoint import Checkpoint
        from edgewright.exporter.export import check_target, export

        check_target(precision, device)
        target = Path(_location(output)).expanduser().resolve()
        return export(Checkpoint(model, revision), target, task, precision, device, calibration, progress).path


def evaluate(
    bundle: Location, texts: Location, *, source: Location | None = None, progress: Progress = silent
) -> dict[str, Any]:
    """Measure a bundle against its float model on a file of `texts`. `source` is the checkpoint, if it has moved."""
    opened = Bundle.open(_location(bundle))
    with _export_extra("evaluating a bundle"):
        from edgewright.exporter.evaluation import evaluate, source_checkpoint

        return evaluate(opened, texts, source_checkpoint(opened, source), progress)


def load(bundle: Location, threads: int | None = None) -> Model:
    """A decoder-only or encoder-decoder bundle, at the level of token ids."""
    return Model(Bundle.open(_location(bundle)), threads)


def pipeline(
    task: str | None = None,
    model: Any = None,
    tokenizer: Any = None,
    precision: str | None = None,
    device: str | int | None = None,
    threads: int | None = None,
    *,
    revision: str | None = None,
    progress: Progress = silent,
    **defaults: Any,
) -> Pipeline:
    """A callable for `task`, as transformers.pipeline gives. Further arguments become the defaults of its calls.

    `model` is a bundle, a hub id, a checkpoint folder or a loaded transformers object. Anything but a bundle is
    exported once, into a cache. `tokenizer` is any of the last three.
    """
    if model is None:
        model = default_model(task, defaults.get("src_lang"), defaults.get("tgt_lang"))
    model, tokenizer = _on_disk(model, tokenizer)
    device = "cpu" if device == -1 else device if device is None or isinstance(device, str) else f"cuda:{device}"
    if not is_bundle(_location(model)):
        with _export_extra(f"{model} is not a bundle, and exporting it"):
            from edgewright.exporter.cache import cached_bundle

            bundle = cached_bundle(model, revision, tokenizer, task, precision or "int8", device or "cpu", progress)
        return open_pipeline(bundle, task, threads, defaults)

    bundle = Bundle.open(model)
    manifest = bundle.manifest
    asked = {
        "precision": (precision, manifest.precision),
        "device": (device, manifest.device),
        "revision": (revision, manifest.source["revision"]),
        "tokenizer": (tokenizer, model),
    }
    for name, (wanted, actual) in asked.items():
        if wanted is not None and str(wanted) != str(actual):
            raise EdgewrightError(
                f"the {name} of the bundle {model} is fixed, and is not {wanted}; export it again with that"
            )
    return open_pipeline(bundle, task, threads, defaults)


def _on_disk(model: Any, tokenizer: Any) -> tuple[Location, Location | None]:
    """Loaded transformers objects become folders. A model's tokenizer is by default the one from where it came."""
    loaded = [hasattr(value, "save_pretrained") for value in (model, tokenizer)]
    if any(loaded):
        with _export_extra("using a loaded model or tokenizer"):
            from edgewright.exporter.cache import saved_copy

        if loaded[0] and tokenizer is None and not hasattr(model, "tokenizer"):
            tokenizer = getattr(model, "name_or_path", None) or None
        model, tokenizer = (
            saved_copy(value) if is_loaded else value
            for value, is_loaded in zip((model, tokenizer), loaded, strict=True)
        )
    return _location(model), None if tokenizer is None else _location(tokenizer)


def _location(value: object) -> Location:
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise EdgewrightError(f"expected a path or a hub id, not {value!r:.60}")
    return value


@contextmanager
def _export_extra(action: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise EdgewrightError(f"{action} needs {error.name}; install Edgewright with its [export] extra") from error
