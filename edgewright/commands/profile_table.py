"""A profile in the terminal: a column for each case, in as many tables as the width calls for, then an overview."""

import textwrap

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edgewright.runtime.profiler import tables
from edgewright.runtime.profiler.report import Profile

_LABEL_WIDTH, _CASE_WIDTH = 28, 16
_LAYERS = 4


def show(profile: Profile) -> None:
    console, names = Console(markup=False, highlight=False, emoji=False), tables.names(profile.cases)
    models = ", ".join(dict.fromkeys(case.model for case in profile.cases))
    console.print(f"{models}: {profile.task}", style="bold", soft_wrap=True)
    console.print(f"Load: {profile.load}\nMachine: {profile.machine}", style="dim", soft_wrap=True)
    abreast = max(1, (console.width - _LABEL_WIDTH) // _CASE_WIDTH)
    for start in range(0, len(names), abreast):
        cases, table = profile.cases[start : start + abreast], _table()
        table.show_header = len(names) > 1
        for name in names[start : start + abreast]:
            table.add_column(name.replace(", ", "\n"), justify="right", overflow="fold")
        for title, rows in (*tables.figures(cases), *tables.breakdowns(cases, _LAYERS)):
            table.add_row(Text(title, style="bold"))
            for label, cells in rows:
                table.add_row(f"  {label}", *cells)
        console.print("", table)
    if len(names) > 2:
        overview, table = tables.overview(profile.cases), _table()
        for heading in overview:
            table.add_column("\n".join(textwrap.wrap(heading, 9)), justify="right")
        for row in zip(names, *overview.values(), strict=True):
            table.add_row(*row)
        console.print("", table)


def _table() -> Table:
    return Table("", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
