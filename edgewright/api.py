"""The public calls. Only here do exporting and running meet: what is not a bundle is exported first."""

import functools
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgewright.bundle import Bundle, Location, is_bundle
from edgewright.errors import EdgewrightError, unknown
from edgewright.progress import Progress, silent
from edgewright.runtime.model import Model
from edgewright.runtime.pipelines import open_pipeline
from edgewright.runtime.pipelines.base import Pipeline
from edgewright.tasks import default_model

if TYPE_CHECKING:
    from edgewright.exporter.attention_maps import Attentions
    from edgewright.runtime.profiler.report import Profile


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
        from edgewright.exporter.export import export

        target = Path(_location(output)).expanduser().resolve()
        return export(Checkpoint(model, revision), target, task, precision, _kind(device), calibration, progress).path


def evaluate(
    bundle: Location, texts: Location, *, source: Location | None = None, progress: Progress = silent
) -> dict[str, Any]:
    """Measure a bundle against its float model on a file of `texts`. `source` is the checkpoint, if it has moved."""
    opened = Bundle.open(_location(bundle))
    with _export_extra("evaluating a bundle"):
        from edgewright.exporter.evaluation import evaluate, source_checkpoint

        return evaluate(opened, texts, source_checkpoint(opened, source), progress)


def load(bundle: Location, threads: int | None = None, device: str | int | None = None) -> Model:
    """A decoder-only or encoder-decoder bundle, at the level of token ids."""
    return Model(Bundle.open(_location(bundle), _device(device)), threads)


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
    return open_pipeline(
        _bundle(task, model, tokenizer, precision, device, revision, progress), task, threads, defaults
    )


def profile(
    model: Location | Sequence[Location],
    task: str | None = None,
    *,
    inputs: Location | Sequence[Any] | None = None,
    batch: int | Sequence[int] | None = None,
    length: int | Sequence[int] | None = None,
    threads: int | Sequence[int] | None = None,
    seconds: float = 5,
    requests: int | None = None,
    budget: Mapping[str, float] | None = None,
    operators: bool = True,
    raw: bool = False,
    precision: str | None = None,
    device: str | int | None = None,
    revision: str | None = None,
    progress: Progress = silent,
    **arguments: Any,
) -> "Profile":
    """Measure the latency of a model, or of several in turns, at each `batch` size, input `length` and `threads`.

    `inputs` is a file or a list of rows, as `edgewright run` reads them; without it, inputs are generated. Each case
    runs for `seconds`, or for a number of `requests`. Further arguments go to the pipeline.
    """
    from edgewright.runtime.profiler.measure import measure
    from edgewright.runtime.profiler.plan import Plan

    plan = Plan.of((threads, batch, length), inputs, raw, seconds, requests, operators, budget)
    names = [_location(name) for name in (model if isinstance(model, list | tuple) and model else [model])]
    bundles = [(str(name), _bundle(task, name, None, precision, device, revision, progress)) for name in names]
    task = task or bundles[0][1].manifest.tasks[0]
    return measure(bundles, task, plan, functools.partial(pipeline, device=device), arguments, progress)


def attention(
    model: Location,
    text: str | Sequence[Mapping[str, Any]],
    *,
    pair: str | None = None,
    target: str | None = None,
    task: str | None = None,
    layers: Collection[int] | None = None,
    source: Location | None = None,
    revision: str | None = None,
    progress: Progress = silent,
    **arguments: Any,
) -> "Attentions":
    """The float model's attention on `text`, on a `pair` of texts or on chat messages: arrays, and a page to view them.

    An encoder-decoder writes its answer, by `task` and the further arguments, unless it is given a `target`. A bundle
    leads back to its checkpoint; `source` is that, if it has moved.
    """
    with _export_extra("showing attention"):
        from edgewright.exporter.attention_inputs import Subject, attentions
        from edgewright.exporter.checkpoint import Checkpoint
        from edgewright.exporter.evaluation import source_checkpoint

        bundle = _bundle(task, model, None, None, None, revision, progress) if is_bundle(_location(model)) else None
        if source is not None and not bundle:
            raise EdgewrightError(f"a source is for a bundle whose checkpoint has moved, and {model} is no bundle")
        checkpoint = source_checkpoint(bundle, source) if bundle else Checkpoint(model, revision)

        def writer() -> Pipeline:
            if bundle and "decoder" in bundle.manifest.graphs and bundle.runs_on == "cpu":
                return pipeline(task, model, **arguments)
            commit, writes = checkpoint.revision if checkpoint.on_hub else None, task or "text2text-generation"
            return pipeline(writes, checkpoint.name, precision="fp32", revision=commit, progress=progress, **arguments)

        head = task or (bundle.manifest.tasks[0] if bundle else None)
        return attentions(checkpoint, head, Subject(text, pair, target, arguments), layers, writer, progress)


def _bundle(
    task: str | None,
    model: Any,
    tokenizer: Any,
    precision: str | None,
    device: str | int | None,
    revision: str | None,
    progress: Progress,
) -> Bundle:
    """The bundle that `model` is, or that it is exported to."""
    model, tokenizer = _on_disk(model, tokenizer)
    device = _device(device)
    if not is_bundle(model):
        if device and device != "cpu":
            from edgewright.runtime.cuda.gpu import find_gpu

            find_gpu(device)  # to fail before the export, and not after it
        with _export_extra(f"{model} is not a bundle, and exporting it"):
            from edgewright.exporter.cache import cached_bundle

            bundle = cached_bundle(model, revision, tokenizer, task, precision or "int8", _kind(device), progress)
        return replace(bundle, device=device)

    bundle = Bundle.open(model, device)
    manifest = bundle.manifest
    asked = {
        "precision": (precision, manifest.precision),
        "revision": (revision, manifest.source["revision"]),
        "tokenizer": (tokenizer, model),
    }
    for name, (wanted, actual) in asked.items():
        if wanted is not None and str(wanted) != str(actual):
            raise EdgewrightError(
                f"the {name} of the bundle {model} is fixed, and is not {wanted}; export it again with that"
            )
    return bundle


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


def _device(value: object) -> str | None:
    """The name of a device, from its name, a torch.device, or a number as transformers takes it."""
    if value is None:
        return None
    name = str(value) if not isinstance(value, int) else "cpu" if value == -1 else f"cuda:{value}"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]*))?", name):
        raise unknown("the device", value, ["cpu", "cuda", "cuda:N"])
    return name


def _kind(device: object) -> str:
    """What a bundle is exported for. It runs on any device of that kind."""
    return (_device(device) or "cpu").partition(":")[0]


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
