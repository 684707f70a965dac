"""cache list and cache clear."""

import shutil
from pathlib import Path

import click

from edgewright import terminal
from edgewright.commands import options
from edgewright.errors import EdgewrightError


@click.group()
def cache() -> None:
    """The bundles that were exported on demand, in $EDGEWRIGHT_CACHE (default ~/.cache/edgewright)."""


@cache.command("list")
@options.as_json
def list_entries(as_json: bool) -> None:
    """Show each bundle's size, model and folder."""
    from edgewright.exporter.cache import entries

    found = entries()
    if as_json:
        click.echo(terminal.as_json([entry._asdict() | {"path": str(entry.path)} for entry in found]))
        return
    for entry in found:
        click.echo(f"{entry.bytes / 1e6:8.1f} MB  {entry.model} ({entry.holds})\n{'':13}{entry.path}")
    click.echo(f"{sum(entry.bytes for entry in found) / 1e6:8.1f} MB  in all")


@cache.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...")
def clear(models: tuple[str, ...]) -> None:
    """Delete the bundles of each MODEL, or all of them. Programs that have one loaded run on."""
    from edgewright.exporter.cache import entries

    chosen = []
    for model in models or [None]:
        names = (model, str(Path(model or "").expanduser().resolve()))
        matching = [entry for entry in entries() if model is None or {entry.model, str(entry.path)} & set(names)]
        if model is not None and not matching:
            raise EdgewrightError(f"the cache holds nothing of {model}; `edgewright cache list` gives the names")
        chosen += [entry for entry in matching if entry not in chosen]
    for entry in chosen:
        try:
            shutil.rmtree(entry.path)
        except OSError as error:
            raise EdgewrightError(f"cannot delete {entry.path}: {error.strerror}") from error
    click.echo(f"Freed {sum(entry.bytes for entry in chosen) / 1e6:.1f} MB")
