"""export, evaluate and inspect: making a bundle, and examining one."""

from dataclasses import asdict
from typing import Any

import click

from edgewright import api, terminal
from edgewright.bundle import Bundle
from edgewright.commands import options


@click.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="DIR", help="The bundle to write.")
@options.task
@click.option("--precision", default="int8", show_default=True, metavar="int8|int4|fp16|fp32")
@click.option("--device", default="cpu", show_default=True, metavar="cpu|cuda")
@click.option("--calibration", metavar="FILE", help="Calibrate and check on your own texts: one a line, or JSON Lines.")
@click.option("--revision", metavar="REF", help="A branch, tag or commit on the hub.")
def export(model: str, output: str, **given: Any) -> None:
    """Write a bundle, and measure what quantization cost."""
    with terminal.progress_bar() as progress:
        path = api.export(model, output, progress=progress, **given)
    click.echo(terminal.summary(Bundle.open(path)))


@click.command()
@click.argument("bundle", metavar="DIR")
@click.option("--input", "file", required=True, metavar="FILE", help="Your texts: one a line, or JSON Lines.")
@click.option("--source", metavar="MODEL", help="The checkpoint, if it is no longer where it was at the export.")
@options.as_json
def evaluate(bundle: str, file: str, source: str | None, as_json: bool) -> None:
    """Measure a bundle against the float model on your own texts, and list the worst."""
    with terminal.progress_bar() as progress:
        report = api.evaluate(bundle, file, source=source, progress=progress)
    click.echo(terminal.as_json(report) if as_json else terminal.evaluation(report))


@click.command()
@click.argument("bundle", metavar="DIR")
@options.as_json
def inspect(bundle: str, as_json: bool) -> None:
    """Verify a bundle, and show its source, size, fidelity and the form of each layer."""
    opened = Bundle.open(bundle)
    click.echo(terminal.as_json(asdict(opened.manifest)) if as_json else terminal.inspection(opened))
