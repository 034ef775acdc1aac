"""Rows as a table on a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime

from rich import filesize
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from taskstate.cli.output import Bytes, plain_text
from taskstate.cli.progress_bars import counting

_MOST_FOLDED_ROWS = 500
"""Rich folds each cell to fit the terminal, which is slow. A longer table is only aligned, and its lines may wrap."""


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    texts: list[Sequence[str]] = []
    with counting("Listing") as count:
        for row in rows:
            texts.append([_friendly(cell) for cell in row])
            count(len(texts))
    if len(texts) > _MOST_FOLDED_ROWS:
        _print_aligned(headings, texts)
    else:
        Console().print(_folded(headings, texts) if texts else Text(empty))


def _folded(headings: Sequence[str], rows: list[Sequence[str]]) -> Table:
    table = Table(box=None, header_style="bold", pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _print_aligned(headings: Sequence[str], rows: list[Sequence[str]]) -> None:
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        return "  ".join(map(set_cell_size, row, widths)).rstrip()

    Console().print(Text(line(headings), style="bold"), soft_wrap=True)
    print("\n".join(map(line, rows)))


def _friendly(cell: object) -> str:
    if isinstance(cell, datetime):
        return cell.astimezone().strftime("%Y-%m-%d %H:%M:%S")
    return filesize.decimal(cell) if isinstance(cell, Bytes) else plain_text(cell)
