"""The terminal. Users' text is printed as it is, never as markup."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

PIPED_WIDTH = 160
COLOURS = {
    **dict.fromkeys(("holds", "pass", "passed", "improvement", "accepted"), "green"),
    **dict.fromkeys(("refuted", "regression", "invalid"), "bold red"),
    **dict.fromkeys(("inconclusive",), "yellow"),
}


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else PIPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def table(*headings: str, numeric: range = range(0)) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        made.add_column(heading, justify="right" if index in numeric else "left", overflow="fold")
    return made


def coloured(verdict: str) -> Text:
    return Text(verdict, style=COLOURS.get(verdict, "dim"))
