"""profile and attention: seeing inside a model."""

import sys
from typing import Any

import click

from edgewright import api, terminal
from edgewright.commands import options

OVER_BUDGET = 3  # 1 is an error, and 2 a wrong command line

_FILE = click.Path(dir_okay=False, writable=True, readable=False)


def _numbers(context: click.Context, option: click.Parameter, value: str | None) -> list[int] | None:
    return None if value is None else [click.INT(word, option, context) for word in value.split(",")]


def _budget(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    parts = (value.rpartition("=") for value in values)
    return {
        name.replace("-", "_") or "request": click.FLOAT(ms.removesuffix("ms"), option, context)
        for name, _, ms in parts
    }


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@options.task
@click.option(
    "--input", "inputs", metavar="FILE", help="Your own inputs, as `run` reads them. Default: generated ones."
)
@click.option("--raw", is_flag=True, help="Do not put text through the model's chat template.")
@click.option("--batch", callback=_numbers, metavar="N,N...", help="Inputs in a request. Default: 1.")
@click.option("--length", callback=_numbers, metavar="N,N...", help="Of a generated input, in tokens or seconds.")
@click.option("--threads", callback=_numbers, metavar="N,N...", help="Default: the cores that this process may use.")
@click.option("--seconds", default=5.0, show_default=True, help="How long to measure each case.")
@click.option("--requests", type=int, help="Measure this many requests instead.")
@click.option("--operators/--no-operators", default=True, help="Time the operators, in a further run. Default: yes.")
@click.option(
    "--budget",
    multiple=True,
    callback=_budget,
    metavar="[FIGURE=]MS",
    help=f"Exit with status {OVER_BUDGET} above this, as in 50 (for request.p90), first_token.p99=200 or load=900.",
)
@options.as_json
@click.option("--html", type=_FILE, help="Write a page with charts.")
@click.option("--trace", type=_FILE, help="Write a trace that Perfetto opens.")
@options.arguments
@options.target
def profile(
    models: tuple[str, ...], task: str | None, as_json: bool, html: str | None, trace: str | None, **given: Any
) -> None:
    """Measure latency, throughput and memory, and show where the time goes.

    Several MODELs take turns on the same requests. Lists of numbers are swept.
    """
    from edgewright import pages
    from edgewright.commands.profile_table import show
    from edgewright.runtime.profiler import tables

    with terminal.progress_bar() as progress:
        report = api.profile(models, task, progress=progress, **options.given(given))
    try:
        if as_json:
            click.echo(terminal.as_json(report.as_dict()))
        else:
            show(report)
    finally:  # even if the reader has gone
        for file, content in ((html, report.html), (trace, report.trace)):
            if file:
                click.echo(f"Wrote {pages.save(file, content())}", err=True)
    for verdict in tables.verdicts(report):
        click.echo(verdict, err=as_json)
    sys.exit(0 if report.within_budget else OVER_BUDGET)


@click.command()
@click.argument("model")
@click.argument("text")
@click.option("-o", "--output", required=True, type=_FILE, metavar="FILE.html", help="The page to write.")
@click.option("--pair", metavar="TEXT", help="For an encoder: a second text.")
@click.option("--chat", is_flag=True, help="For a decoder: put TEXT through the model's chat template.")
@click.option("--target", metavar="TEXT", help="For an encoder-decoder: the answer. Default: the model's own.")
@options.task
@click.option("--layers", callback=_numbers, metavar="N,N...", help="Only these layers, counted from 0.")
@click.option("--source", metavar="MODEL", help="A bundle's checkpoint, if it is no longer where it was at the export.")
@options.arguments
def attention(model: str, text: str, output: str, chat: bool, **given: Any) -> None:
    """Write a page that shows what each head of each layer attends to."""
    subject = [{"role": "user", "content": text}] if chat else text
    with terminal.progress_bar() as progress:
        found = api.attention(model, subject, progress=progress, **options.given(given))
    click.echo(found.save(output))
