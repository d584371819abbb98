"""Plain text tables, the same on a terminal and in a pipe."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]], *, numbers: bool = False) -> str:
    """With `numbers`, every column but the first is aligned to the right."""
    cells = [[cell.replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(
            cell.rjust(width) if numbers and column else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    )
    return "\n".join(f"  {line}".rstrip() for line in lines)
