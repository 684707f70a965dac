"""What the command prints."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import click
import numpy as np

from edgewright.bundle import Bundle
from edgewright.progress import Progress

_FIGURES = {
    "kl": "KL {:.4f}",
    "top1_agreement": "same next token {:.1%}",
    "cosine": "mean cosine {:.4f}",
    "worst_cosine": "worst cosine {:.4f}",
    "drift": "probability moved {:.2%}",
    "label_agreement": "same label {:.1%}",
    "iou": "mean IoU {:.3f}",
}
_NOTABLE_GROWTH = 1.25


@contextmanager
def progress_bar(enabled: bool = True) -> Iterator[Progress]:
    """A bar on a terminal, and a line for each stage elsewhere. A total of 0 is unknown."""
    with ExitStack() as stack:
        bar: Any = None
        current = None

        def report(stage: str, done: int, total: int) -> None:
            nonlocal bar, current
            if not sys.stderr.isatty():
                if stage != current and total:
                    click.echo(stage, err=True)
            elif enabled:
                bar = bar or stack.enter_context(_bar())
                if stage != current:
                    bar.reset(0, total=total or None, description=stage)
                bar.update(0, completed=done)
            current = stage

        yield report


def _bar() -> Any:
    from rich import console, progress  # slow to import, and most runs show no bar

    columns = ("{task.description}", progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("", total=None)
    return bar


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=np.ndarray.tolist)


def as_text(result: Any) -> str:
    """One input's result, for a person or a shell pipe."""
    if isinstance(result, np.ndarray):
        return as_text(result.tolist())
    if isinstance(result, list):
        return (
            " ".join(f"{value:.6g}" for value in result)
            if result and isinstance(result[0], float)
            else "\n".join(map(as_text, result))
        )
    if lost := result.get("unreadable"):
        click.echo(f"warning: the model cannot read: {' '.join(lost)}", err=True)
    if "labels" in result:
        return as_text(
            [{"label": label, "score": score} for label, score in zip(result["labels"], result["scores"], strict=True)]
        )
    if "box" in result:
        return as_text({"label": result["label"], "score": result["score"], **result["box"]})
    if "chunks" in result:
        return as_text(result["chunks"])
    if "timestamp" in result:
        times = [f"{seconds:.2f}" for seconds in result["timestamp"]]
        return "\t".join([*times, *filter(None, [result.get("language")]), result["text"].strip()])
    if result.keys() == {"text"}:
        return result["text"].strip()
    shown = (value for key, value in result.items() if key != "unreadable")
    return "\t".join(f"{value:.5f}" if isinstance(value, float) else str(value) for value in shown)


def is_listing(result: Any) -> bool:
    """Whether a result takes a line for each thing found, so that among others its lines need its number."""
    if isinstance(result, Mapping):
        return "labels" in result or "chunks" in result
    if not isinstance(result, list):
        return False
    return all("score" in part if isinstance(part, Mapping) else is_listing(part) for part in result)


def figures(values: Mapping[str, float]) -> str:
    return ", ".join(_FIGURES[name].format(value) for name, value in values.items())


def summary(bundle: Bundle) -> str:
    manifest = bundle.manifest
    forms = Counter(manifest.layers.values())
    lines = {
        "Bundle": f"{bundle.path} (format {manifest.format})",
        "Source": "{model} at {revision:.12} ({family})".format_map(manifest.source),
        "Tasks": ", ".join(manifest.tasks),
        "Precision": f"{manifest.precision} on {manifest.device}: "
        + ", ".join(f"{n} {f}" for f, n in forms.most_common()),
        "Size": f"{manifest.model_bytes / 1e6:.1f} MB of graphs and weights",
        "Limit": ", ".join(f"{limit} tokens ({graph})" for graph, limit in manifest.max_tokens.items()),
    }
    if manifest.media.get("kind") == "picture":
        lines["Limit"] = "pictures are scaled to " + ", ".join(f"{k} {v}" for k, v in manifest.media["size"].items())
    if fidelity := manifest.fidelity:
        lines["Fidelity"] = (
            f"{figures(fidelity['figures'])}, on {fidelity['tokens']} held-out tokens ({fidelity['text']})"
        )
        lines["Budget"] = figures(fidelity["budget"])
        if fidelity["growth"] >= _NOTABLE_GROWTH:
            lines["Note"] = (
                f"the budget made this bundle {fidelity['growth']:.1f} times as large as plain {manifest.precision}"
            )
    return _table(lines)


def inspection(bundle: Bundle) -> str:
    return f"{summary(bundle)}\n\n{_table(bundle.manifest.layers)}"


def evaluation(report: Mapping[str, Any]) -> str:
    lines = {
        "Fidelity": f"{figures(report['figures'])}, on {report['texts']} texts ({report['tokens']} tokens)",
        "Budget": f"{figures(report['budget'])}: "
        + ("kept" if report["within_budget"] else "MISSED; export again with --calibration on texts like these"),
    }
    worst = (f"  {row['place']}: {figures(row['figures'])}\n    {as_json(row['text']):.110}" for row in report["worst"])
    return "\n".join([_table(lines), "", "The worst texts:", *worst])


def _table(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows.items())
