"""The `edgewright` command: parse, call, print. Results go to standard output, all else to standard error."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import click

from edgewright import api, terminal
from edgewright.bundle import Bundle
from edgewright.errors import EdgewrightError
from edgewright.rows import Row, read_rows
from edgewright.runtime.batch import results_for
from edgewright.runtime.generation.options import overlaid
from edgewright.runtime.pipelines.base import Pipeline
from edgewright.runtime.pipelines.generating import GeneratingPipeline

Command = Callable[..., None]
CHAT_TOKENS = 1024

_task = click.option(
    "--task", metavar="TASK", help="As transformers names it. Default: what the model was trained for."
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_loading = _options(
    click.option("--precision", metavar="int8|int4|fp32", help="For a model that is not a bundle yet. Default: int8."),
    click.option("--device", metavar="DEVICE", help="Default: the bundle's, else cpu."),
    click.option("--threads", type=int, help="Default: the cores that this process may use."),
)
_arguments = _options(
    click.option("--max-new-tokens", type=int, help="The most tokens to generate."),
    click.option("--temperature", type=float, help="Sample at this temperature; 0 is greedy."),
    click.option("--num-beams", type=int, help="Search with this many beams."),
    click.option("--seed", type=int, help="Make sampling repeatable."),
    click.option(
        "--set", "settings", multiple=True, metavar="NAME=VALUE", help="Any pipeline argument: --set top_p=0.9"
    ),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="edgewright")
def commands() -> None:
    """Export Hugging Face Transformers to fast, measured ONNX bundles, and run them without torch.

    MODEL is a hub id, a checkpoint folder or a bundle. Anything but a bundle is exported once, into a cache.
    """


@commands.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="DIR", help="The bundle to write.")
@_task
@click.option("--precision", default="int8", show_default=True, metavar="int8|int4|fp32")
@click.option("--device", default="cpu", show_default=True, metavar="DEVICE")
@click.option("--calibration", metavar="FILE", help="Calibrate and check on your own texts: one a line, or JSON Lines.")
@click.option("--revision", metavar="REF", help="A branch, tag or commit on the hub.")
def export(model: str, output: str, **options: Any) -> None:
    """Write a bundle, and measure what quantization cost."""
    with terminal.progress_bar() as progress:
        path = api.export(model, output, progress=progress, **options)
    click.echo(terminal.summary(Bundle.open(path)))


@commands.command()
@click.argument("model")
@click.argument("texts", nargs=-1, metavar="[TEXT]...")
@_task
@click.option("--input", "file", metavar="FILE", help="Text, one input a line, or JSON Lines; - is standard input.")
@_json
@click.option("--raw", is_flag=True, help="Do not put text through the model's chat template.")
@_arguments
@_loading
def run(
    model: str, texts: tuple[str, ...], task: str | None, file: str | None, as_json: bool, raw: bool, **options: Any
) -> None:
    """Run a model on each TEXT, or on each row of a file."""
    if texts and file:
        raise click.UsageError("give TEXT or --input, not both")
    if not texts and not file and sys.stdin.isatty():
        raise click.UsageError("give TEXT or --input FILE")
    pipe = _pipeline(model, task, options)
    if (
        len(texts) == 1
        and isinstance(pipe, GeneratingPipeline)
        and not as_json
        and "num_return_sequences" not in pipe.defaults
    ):
        _print_stream(pipe, pipe.read_row(texts[0], raw)[0])
        return
    rows = [
        Row(f"text {number}", text) for number, text in enumerate(pipe.read_words(texts) if texts else (), 1)
    ] or read_rows(file or "-")
    with terminal.progress_bar(enabled=not texts and not sys.stdout.isatty()) as progress:
        for done, result in enumerate(results_for(pipe, rows, raw), 1):
            click.echo(terminal.as_json(result) if as_json else terminal.as_text(result))
            progress("Rows", done, 0)


@commands.command()
@click.argument("model")
@click.option("--system", metavar="TEXT", help="The system message.")
@_arguments
@_loading
def chat(model: str, system: str | None, **options: Any) -> None:
    """Talk with a model. /clear forgets the conversation; /exit or Ctrl-D ends it; Ctrl-C stops a reply."""
    pipe = _pipeline(model, "text-generation", options, max_new_tokens=CHAT_TOKENS)
    assert isinstance(pipe, GeneratingPipeline)
    if not pipe.tokenizer.chat_template:
        raise EdgewrightError(f"{model} has no chat template; use `edgewright run`, or an instruction-tuned model")
    opening = [{"role": "system", "content": system}] if system else []
    messages = opening
    for line in _typed_lines():
        if line == "/clear":
            messages = opening
            continue
        asked = [*messages, {"role": "user", "content": line}]
        try:
            messages = [*asked, {"role": "assistant", "content": _print_stream(pipe, asked)}]
        except KeyboardInterrupt:
            click.echo("\n(stopped)", err=True)
        except EdgewrightError as error:
            if not sys.stdin.isatty():
                raise
            click.echo(f"error: {error} (/clear starts again)", err=True)


@commands.command()
@click.argument("bundle", metavar="DIR")
@click.option("--input", "file", required=True, metavar="FILE", help="Your texts: one a line, or JSON Lines.")
@click.option("--source", metavar="MODEL", help="The checkpoint, if it is no longer where it was at the export.")
@_json
def evaluate(bundle: str, file: str, source: str | None, as_json: bool) -> None:
    """Measure a bundle against the float model on your own texts, and list the worst."""
    with terminal.progress_bar() as progress:
        report = api.evaluate(bundle, file, source=source, progress=progress)
    click.echo(terminal.as_json(report) if as_json else terminal.evaluation(report))


@commands.command()
@click.argument("bundle", metavar="DIR")
@_json
def inspect(bundle: str, as_json: bool) -> None:
    """Verify a bundle, and show its source, size, fidelity and the form of each layer."""
    opened = Bundle.open(bundle)
    click.echo(terminal.as_json(asdict(opened.manifest)) if as_json else terminal.inspection(opened))


def _pipeline(model: str, task: str | None, options: dict[str, Any], **defaults: Any) -> Pipeline:
    settings, given = options.pop("settings"), {name: value for name, value in options.items() if value is not None}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals or name in ("task", "model", "progress"):
            raise click.UsageError(f"--set takes NAME=VALUE for an argument of the task, not {setting!r}")
        try:
            given[name] = json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
        except ValueError:
            given[name] = value
    with terminal.progress_bar() as progress:
        return api.pipeline(task, model, progress=progress, **overlaid(defaults, given))


def _print_stream(pipe: GeneratingPipeline, prompt: Any) -> str:
    if isinstance(prompt, str) and (lost := pipe.tokenizer.unreadable(prompt)):
        click.echo(f"warning: the model cannot read: {' '.join(lost)}", err=True)
    pieces = []
    for piece in pipe.stream(prompt):
        click.echo(piece, nl=False)
        pieces.append(piece)
    click.echo()
    return "".join(pieces)


def _typed_lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            click.echo("> ", nl=False, err=True)
        line = sys.stdin.readline()
        if not line or line.strip() == "/exit":
            return
        if line.strip():
            yield line.strip()


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it would announce that torch is missing
    try:
        commands()
    except EdgewrightError as error:
        click.echo(f"error: {' '.join(str(error).splitlines())}", err=True)
        sys.exit(1)
