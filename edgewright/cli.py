"""The `edgewright` command."""

import os
import sys

import click

from edgewright.commands import bundles, cache, looking, running
from edgewright.errors import EdgewrightError

COMMANDS = [
    bundles.export,
    running.run,
    running.chat,
    bundles.evaluate,
    looking.profile,
    looking.attention,
    bundles.inspect,
    cache.cache,
]


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="edgewright")
def commands() -> None:
    """Export Hugging Face Transformers to fast, measured ONNX bundles, and run them without torch.

    MODEL is a hub id, a checkpoint folder or a bundle. Anything but a bundle is exported once, into a cache.
    """


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it would announce that torch is missing
    try:
        commands()
    except EdgewrightError as error:
        click.echo(f"error: {' '.join(str(error).splitlines())}", err=True)
        sys.exit(1)
