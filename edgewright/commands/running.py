"""run and chat."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click

from edgewright import terminal
from edgewright.commands import media, options
from edgewright.errors import EdgewrightError
from edgewright.rows import Row, read_rows
from edgewright.runtime.batch import results_for
from edgewright.runtime.pipelines.generating import GeneratingPipeline
from edgewright.runtime.pipelines.media import MediaPipeline

CHAT_TOKENS = 1024


@click.command()
@click.argument("model")
@click.argument("texts", nargs=-1, metavar="[TEXT]...")
@options.task
@click.option("--input", "file", metavar="FILE", help="Text, one input a line, or JSON Lines; - is standard input.")
@options.as_json
@click.option("--raw", is_flag=True, help="Do not put text through the model's chat template.")
@media.flags
@options.arguments
@options.loading
def run(
    model: str, texts: tuple[str, ...], task: str | None, file: str | None, as_json: bool, raw: bool, **given: Any
) -> None:
    """Run a model on each TEXT, or on each row of a file. For sound or pictures, each is the path of a file."""
    if texts and file:
        raise click.UsageError("give TEXT or --input, not both")
    if not texts and not file and sys.stdin.isatty():
        raise click.UsageError("give TEXT or --input FILE")
    wishes = media.Wishes.taken_from(given, texts, as_json)
    pipe = options.pipeline(model, task, given)
    if wishes.served(pipe, texts):
        return
    if (
        len(texts) == 1
        and isinstance(pipe, GeneratingPipeline)
        and not as_json
        and "num_return_sequences" not in pipe.defaults
    ):
        _print_stream(pipe, pipe.read_row(texts[0], raw)[0])
        return
    typed = [Row(f"text {number}", text) for number, text in enumerate(pipe.read_words(texts) if texts else (), 1)]
    rows: Iterable[Row] = typed or read_rows(file or "-")
    if file and isinstance(pipe, MediaPipeline):
        rows = (pipe.located(row, file) for row in rows)
    several = len(typed) != 1
    with terminal.progress_bar(enabled=not texts and not sys.stdout.isatty()) as progress:
        for done, result in enumerate(results_for(pipe, rows, raw, live=not texts and file in (None, "-")), 1):
            if as_json:
                click.echo(terminal.as_json(result))
            elif several and terminal.is_listing(result):
                click.echo("".join(f"{done}\t{line}\n" for line in terminal.as_text(result).splitlines()), nl=False)
            else:
                click.echo(terminal.as_text(result))
            progress("Rows", done, 0)


@click.command()
@click.argument("model")
@click.option("--system", metavar="TEXT", help="The system message.")
@options.arguments
@options.loading
def chat(model: str, system: str | None, **given: Any) -> None:
    """Talk with a model. /clear forgets the conversation; /exit or Ctrl-D ends it; Ctrl-C stops a reply."""
    pipe = options.pipeline(model, "text-generation", given, max_new_tokens=CHAT_TOKENS)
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
