"""Columns of plain text."""

from collections.abc import Sequence

from clwatch.system.text import printable


def grid(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """The columns whose numbers are in `right` are aligned there."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if number in right else cell.ljust(width)
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]
