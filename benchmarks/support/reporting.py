"""The output format of all benchmarks."""

import json
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Table


def print_report(
    columns: Sequence[str], rows: Sequence[Sequence[object]], summary: Mapping[str, object]
) -> None:
    """Print a table, and then `summary` as one line of JSON."""
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*map(_format_cell, row))
    Console(markup=False, highlight=False, width=120).print(table)
    print(json.dumps(summary))


def format_percentages(fractions: Iterable[float]) -> str:
    return ", ".join(f"{fraction:.0%}" for fraction in fractions)


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:,.2f}"
