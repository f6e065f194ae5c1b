"""Reads a CSV file, as spreadsheets and data frames save it, into the rows of a model's inputs."""

from __future__ import annotations

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from pathlib import Path

import numpy as np

from ir2onnx.formatting import counted, names_text
from ir2onnx.sessions.features import dense, has_batch
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError, suggest
from irsource.frontend import Port
from irsource.gc_tuning import rare_collections
from irsource.text.decoding import read_text

SUFFIXES = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xls", ".ods")
# Rows are converted and run in chunks of at most so many rows, and so many elements.
_CHUNK_ROWS, _CHUNK_ELEMENTS = 4096, 1 << 22
_TITLE_LINES = 20
_WORDS = {"true": "1", "false": "0", **dict.fromkeys(("", "na", "n/a", "#n/a", "null"), "nan")}
_WITH_COMMA = re.compile(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
_THOUSANDS_POINT = re.compile(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")


def is_table(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in (*SUFFIXES, ".txt", *WORKBOOKS)


def _plain(text: str) -> str:
    """A name without the differences that nobody sees."""
    return unicodedata.normalize("NFC", text).strip()


def _number_type(port: Port) -> type:
    return np.float64 if port.dtype.kind == "f" else np.int64


def _row_shape(port: Port) -> tuple[int, ...]:
    sizes = port.shape[1:] if has_batch(port) else port.shape
    if None in sizes:
        hint = f"fix it with --input-shape {port.name}=..."
        raise SourceError(f"a CSV file cannot give `{port.name}`, whose size is open", hint=hint)
    return tuple(size or 0 for size in sizes)


class Table:
    """A CSV file, and which of its columns hold the elements of each input.

    `constants` has a cell for each input that is the same in every row.
    """

    def __init__(
        self,
        path: Path,
        ports: Sequence[Port],
        constants: Mapping[str, str],
        diagnostics: Diagnostics,
    ) -> None:
        self._path, self._diagnostics = path, diagnostics
        self._ports = [port for port in ports if port.kind != "state"]
        header, self._rows, self._lines = self._read(
            read_text(path, str(path), diagnostics, "CSV", "save the sheet as CSV UTF-8")
        )
        self._header = [*header, *constants]
        for row in self._rows if constants else ():
            row += constants.values()
        self._by_name: dict[str, list[int]] = {}
        for column, name in enumerate(self._header):
            self._by_name.setdefault(_plain(name), []).append(column)
        self._by_name |= {_plain(name): self._by_name[_plain(name)][-1:] for name in constants}
        self._columns = {port.name: self._columns_of(port) for port in self._ports}
        lacking = [p for p in self._ports if not self._columns[p.name] and p.default_value is None]
        if lacking:
            raise self._no_column(lacking)

    def __len__(self) -> int:
        return len(self._rows)

    def chunks(self) -> Iterator[dict[str, Array]]:
        """The inputs for successive rows, each with those rows along a new first axis."""
        width = sum(math.prod(_row_shape(port)) for port in self._ports)
        step = min(_CHUNK_ROWS, _CHUNK_ELEMENTS // max(width, 1) + 1)
        for start in range(0, len(self), step):
            cells = list(zip(*self._rows[start : start + step], strict=True))
            yield {
                port.name: self._input(port, cells, start).reshape(-1, *_row_shape(port))
                for port in self._ports
                if self._columns[port.name]
            }

    @rare_collections()
    def _read(self, text: str) -> tuple[list[str], list[list[str]], list[int]]:
        """The header, the rows, and the line on which each row ends."""
        lines = io.StringIO(text, newline="").readlines()
        stated = re.match(r"sep=(.)\s", text)  # Excel's own way to name the delimiter.
        start = self._header_line(lines, int(bool(stated)))
        first = re.sub(r'"[^"]*"', "", "".join(lines[start : start + 1]))
        self._delimiter = stated[1] if stated else max(",\t;|", key=first.count)
        reader = csv.reader(
            lines[start:], delimiter=self._delimiter, skipinitialspace=True, strict=True
        )
        try:
            records = [(row, start + reader.line_num) for row in reader]
        except csv.Error as error:
            hint = "check the quotation marks in that line and before it"
            raise SourceError(
                f"{self._path}:{start + reader.line_num}: {error}", hint=hint
            ) from None
        while records and not any(records[-1][0]):
            records.pop()
        header = records[0][0] if records else []
        positions = [str(column) for column in range(len(header))]
        is_data = header and header != positions and all(map(_NUMBER.fullmatch, header))
        if is_data and not any(str(key) in header for port in self._ports for key in port.keys):
            header = positions
        else:
            del records[:1]
        # In a file of one column, an empty line is an empty cell.
        records = [
            (row or [""], n) for row, n in records if row[1:] or any(row) or len(header) == 1
        ]
        named = len(header) - (len(header) > 1 and not header[-1])
        for row, line in records:
            if len(row) < named or any(row[named:]):
                raise SourceError(
                    f"{self._path}:{line}: this row has {counted(len(row), 'cell')}, "
                    f"but the first has {named}",
                    hint=f"put a cell that contains {self._delimiter!r} in quotation marks",
                )
            del row[named:]
        if not records:
            raise SourceError(f"{self._path} has no rows below its header", hint="add a row")
        return header[:named], [row for row, _ in records], [line for _, line in records]

    def _header_line(self, lines: Sequence[str], start: int) -> int:
        """The first line that names an input, below any title. Or else the first with a cell."""
        names = {_plain(port.name).casefold() for port in self._ports}
        cells = {
            index: {_plain(cell).casefold() for cell in re.split(r'[,\t;|"]', line)} - {""}
            for index, line in enumerate(lines[start:_TITLE_LINES], start)
        }
        return min(cells, key=lambda i: (names.isdisjoint(cells[i]), not cells[i]), default=start)

    def _column(self, name: str, any_case: bool = False) -> int | None:
        found = self._by_name.get(_plain(name), [])
        if any_case and not found:
            others = self._by_name.keys() - {_plain(port.name) for port in self._ports}
            alike = (other for other in others if other.casefold() == _plain(name).casefold())
            found = [column for other in alike for column in self._by_name[other]]
        if len(found) > 1:
            raise SourceError(f"{self._path} has several columns `{name}`", hint="keep one")
        return found[0] if found else None

    def _columns_of(self, port: Port) -> dict[int | None, int]:
        """The column of each element, or under None the one column that holds them all as JSON."""
        width, own = math.prod(_row_shape(port)), self._column(port.name, any_case=True)
        if own is not None:
            return {0 if width == 1 and not port.keys else None: own}
        for form in ("{}[{}]", "{}_{}", "{1}"):
            names = (form.format(port.name, key) for key in port.keys or range(width))
            found = {i: c for i, c in enumerate(map(self._column, names)) if c is not None}
            is_whole = len(found) == width or (found and port.keys)
            if is_whole and (form != "{1}" or port.keys):
                return dict(found.items())
        # A data frame's index is a first column without a name.
        named = [column for column, name in enumerate(self._header) if name]
        if len(self._ports) > 1 or port.keys or len(named) != width:
            return {}
        if not self._header[named[0]].isdigit():
            self._diagnostics.warn(
                f"the model has no names for the elements of `{port.name}`, "
                f"so they are the {counted(width, 'column')} of {self._path} from left to right",
                hint="check that they are in the order that the model was trained on",
            )
        return dict(enumerate(named))

    def _no_column(self, ports: Sequence[Port]) -> SourceError:
        name, width = ports[0].name, math.prod(_row_shape(ports[0]))
        hint = suggest(name, self._header, "columns")
        if ports[0].keys:
            hint = f"name columns after its keys, or give a column `{name}` of JSON objects"
        elif width > 1:
            hint = f"name {width} columns `{name}[0]` to `{name}[{width - 1}]`"
            hint += f", or keep only those of the {len(self._header)}" * (len(self._ports) == 1)
        names = names_text(port.name for port in ports)
        return SourceError(f"{self._path} has no column for {names}", hint=hint)

    def _input(self, port: Port, cells: Sequence[Sequence[str]], start: int) -> Array:
        columns, width = self._columns[port.name], math.prod(_row_shape(port))
        if (own := columns.get(None)) is not None:
            rows = enumerate(cells[own], start)
            return np.array([self._from_json(port, cell, row, own) for row, cell in rows])
        if port.dtype.kind in "OU":
            known = {_plain(str(c)): c for c in port.categories} | {c: c for c in port.categories}
            words = [known.get(c, known.get(_plain(c), _plain(c))) for c in cells[columns[0]]]
            if port.categories and not port.is_strict and set(words) - {*known, ""}:
                self._diagnostics.warn(
                    f"the column `{port.name}` has values that the model does not tell apart",
                    hint="check their spelling; " + suggest("", map(str, known), "categories"),
                )
            for row, word in enumerate(words if port.is_strict else (), start):
                if word not in known:
                    hint = suggest(str(word), map(str, port.categories), "categories")
                    raise self._bad_cell(row, columns[0], "is no category of the model", hint)
            return np.array(words, object)
        values: Array = np.zeros((len(cells[0]), width), _number_type(port))
        for element, column in columns.items():
            values[:, element] = self._numbers(port, cells[column], start, column)
        return values

    def _numbers(self, port: Port, cells: Sequence[str], start: int, column: int) -> Array:
        """Convert plain numbers in bulk. A column with any other cell is read cell by cell."""
        empty, dtype = "0" if port.keys else "nan", _number_type(port)
        with suppress(ValueError, OverflowError):
            if not self._has_decimal_commas:
                return np.array([cell or empty for cell in cells], dtype)
            if "." not in "".join(cells):
                return np.array([cell.replace(",", ".") or empty for cell in cells], dtype)
        rows = enumerate(cells, start)
        return np.array([self._number(port, cell, row, column) for row, cell in rows], dtype)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether a number shows it. Only a semicolon between cells settles that for `1,234`.

        Such a file has decimal commas unless a number shows otherwise, which `1.234` does not.
        """
        used = {column for columns in self._columns.values() for column in columns.values()}
        cells = (row[column] for row in self._rows for column in used if "," in row[column])
        numbers = filter(_WITH_COMMA.fullmatch, cells)
        if self._delimiter != ";":
            return not all(map(_THOUSANDS.fullmatch, numbers))
        points = (row[column] for row in self._rows for column in used if "." in row[column])
        shows_none = all(map(_THOUSANDS_POINT.fullmatch, filter(_NUMBER.fullmatch, points)))
        return shows_none or any(numbers)

    def _number(self, port: Port, cell: str, row: int, column: int) -> float:
        text = _WORDS.get(cell.strip().lower(), cell.replace("\N{MINUS SIGN}", "-"))
        if ("." if self._has_decimal_commas else ",") in text and _NUMBER.fullmatch(text):
            hint = "save numbers without thousands separators, and all with one decimal mark"
            hint += ", or put commas between the cells" * (self._delimiter == ";")
            raise self._bad_cell(row, column, "is ambiguous", hint)
        if text == "nan" and port.keys:
            return 0
        try:
            number = Decimal(text.replace(",", ".") if self._has_decimal_commas else text)
            if port.dtype.kind == "f":
                return float(number)
            if abs(number) < 2**63 and number == int(number):
                return int(number)
        except (ArithmeticError, ValueError):
            pass
        wanted = "a number" if port.dtype.kind == "f" else "a whole number"
        raise self._bad_cell(row, column, f"is not {wanted}", "write it in digits, with no unit")

    def _from_json(self, port: Port, cell: str, row: int, column: int) -> Array:
        try:
            value = json.loads(cell)
            vector = dense(port, [value]) if port.keys else np.array(value, np.float64)
            return vector.reshape(_row_shape(port))
        except (SourceError, ValueError, TypeError, OverflowError, RecursionError):
            count = math.prod(_row_shape(port))
            wanted = "a JSON object of numbers" if port.keys else f"a JSON list of {count} numbers"
            hint = "or give each element a column of its own"
            raise self._bad_cell(row, column, f"must be {wanted}", hint) from None

    def _bad_cell(self, row: int, column: int, problem: str, hint: str) -> SourceError:
        cell, name = self._rows[row][column], self._header[column]
        place = f"{self._path}:{self._lines[row]}"
        return SourceError(f"{place}: {cell!r:.60} in the column `{name}` {problem}", hint=hint)
