"""How shapes, sizes and counts are written for people."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_WIDEST_PADDED_CELL = 48


def shape_text(shape: Iterable[int | str | None]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def bytes_text(count: float) -> str:
    for unit, size in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def names_text(names: Iterable[str], most: int = 8) -> str:
    listed = [f"`{name}`" for name in names]
    rest = len(listed) - most
    return ", ".join(listed[:most]) + (f" and {rest} more" if rest > 0 else "")


def table(rows: Iterable[Sequence[str]], indent: str = "  ") -> list[str]:
    """Rows of equal length, their columns aligned."""
    cells = list(rows)
    widths = [min(max(map(len, c)), _WIDEST_PADDED_CELL) for c in zip(*cells, strict=True)]
    return [
        indent
        + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width)
        for row in cells
    ]
