"""The options that several commands take."""

import json
from collections.abc import Callable
from typing import Any

import click

from edgewright import api, terminal
from edgewright.runtime.generation.options import overlaid
from edgewright.runtime.pipelines.base import Pipeline

Command = Callable[..., None]

task = click.option("--task", metavar="TASK", help="As transformers names it. Default: what the model was trained for.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


target = _together(
    click.option("--precision", metavar="int8|int4|fp16|fp32", help="For what is not a bundle yet. Default: int8."),
    click.option("--device", metavar="cpu|cuda|cuda:N", help="Default: the bundle's, else cpu."),
)
loading = _together(target, click.option("--threads", type=int, help="Default: the cores that this process may use."))
arguments = _together(
    click.option("--max-new-tokens", type=int, help="The most tokens to generate."),
    click.option("--temperature", type=float, help="Sample at this temperature; 0 is greedy."),
    click.option("--num-beams", type=int, help="Search with this many beams."),
    click.option("--seed", type=int, help="Make sampling repeatable."),
    click.option(
        "--set", "settings", multiple=True, metavar="NAME=VALUE", help="Any pipeline argument: --set top_p=0.9"
    ),
)


def pipeline(model: str, task: str | None, options: dict[str, Any], **defaults: Any) -> Pipeline:
    """The pipeline that the `loading` and `arguments` options describe."""
    arguments = overlaid(defaults, given(options))
    with terminal.progress_bar() as progress:
        return api.pipeline(task, model, progress=progress, **arguments)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that have values, with what --set adds, as the arguments of a call."""
    settings, values = options.pop("settings"), {name: value for name, value in options.items() if value is not None}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals or name in ("task", "model", "text", "inputs", "progress"):
            raise click.UsageError(f"--set takes NAME=VALUE for an argument of the task, not {setting!r}")
        try:
            values[name] = json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
        except ValueError:
            values[name] = value
    return values
