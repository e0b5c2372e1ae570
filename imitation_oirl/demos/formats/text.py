"""CSV and other tables in text, as people save them."""

import csv
import gzip
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from imitation_oirl.demos.formats.nested import frame_steps
from imitation_oirl.demos.names import plan_fields
from imitation_oirl.demos.reading import Reading, parsing, require
from imitation_oirl.demos.records import is_obs
from imitation_oirl.demos.steps import RawRecord

_SEPARATORS = "\t;,| "
_HEAD_LINES = 200
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?|true|false|nan", re.IGNORECASE)
_Opener = Callable[[], IO[str]]


class Header(NamedTuple):
    """A line that may be a table's header. The greatest is the likeliest."""

    plausible: bool
    unspaced: bool
    """Spaces separate only where nothing else does, since titles and column names have spaces too."""
    n_named: int
    complete: bool
    """Whether it names both observations and actions."""
    earliness: int
    separator: str
    cells: list[str]


def open_text(path: Path, reading: Reading) -> IO[str]:
    """Opens a text file, which may be compressed with gzip."""
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=reading.encoding)
    return path.open(encoding=reading.encoding)


def reserve_text(path: Path, reading: Reading) -> None:
    """Counts a text file against the size limit. gzip states no size that can be trusted, so it is measured."""
    if path.suffix.lower() != ".gz":
        reading.reserve(path.stat().st_size, path)
        return
    with parsing(path, "gzip"), gzip.open(path) as file:
        while block := file.read(2**22):
            reading.reserve(len(block), path)


def read_csv(path: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads a file that holds one table."""
    reserve_text(path, reading)
    yield read_table(partial(open_text, path, reading), str(path), reading)


def read_table(opener: _Opener, source: str, reading: Reading) -> RawRecord:
    """Reads the table under the likeliest header."""
    lines = _head(opener, source)
    if (header := find_header(lines, reading)) is None:
        raise ValueError(
            f"{source} has no header. Add one that names the columns, or pass a folder with one file per field "
            "(observations.csv, actions.csv) and give the episode boundaries with lengths=[...]."
        )
    row, width = -header.earliness, len(header.cells)
    frame = _parse(opener, source, lines, row + 1, header.separator, width)
    if frame.iloc[:, width:].notna().any(axis=None):
        raise ValueError(
            f"{source}: the header on line {row + 1} has {width} columns, but the rows have {frame.shape[1]}. "
            "Decimal commas need quotes or another separator."
        )
    return frame_steps(frame.iloc[:, :width].set_axis(header.cells, axis=1), source, reading)


def find_header(lines: Iterable[str], reading: Reading) -> Header | None:
    """Returns the first line that, under some separator, names the most fields."""

    def weigh(row: int, line: str, separator: str) -> Header:
        cells = _cells(line, separator)
        n_words = sum(bool(cell) and not _NUMBER.fullmatch(cell) for cell in cells)
        try:
            plan = plan_fields(cells, reading, table=True)
        except ValueError:  # Reported later, unless another line is a better header.
            return Header(n_words > 1, separator != " ", n_words, False, -row, separator, cells)
        complete = any(map(is_obs, plan)) and ("acts" in plan or not reading.require_actions)
        n_named = sum(map(len, plan.values())) or n_words
        return Header(bool(plan) and len(cells) > 1, separator != " ", n_named, complete, -row, separator, cells)

    worded = [(row, line) for row, line in enumerate(itertools.islice(lines, _HEAD_LINES)) if _is_mostly_words(line)]
    headers = [weigh(row, line, separator) for row, line in worded for separator in _SEPARATORS]
    return max(headers, key=lambda header: header[:5], default=None)


def read_matrix(path: Path, reading: Reading) -> np.ndarray:
    """Reads a text file that holds one field, from its first line of numbers on."""
    reserve_text(path, reading)
    opener = partial(open_text, path, reading)
    lines = _head(opener, str(path))
    for row, line in enumerate(lines):
        # "0,5 1,5" has decimal commas; "0, 1" and "0,1" are two columns.
        separator = next((mark for mark in "\t;|" if mark in line), " " if re.search(r"[^,\s] +\S", line) else ",")
        cells = [cell for cell in _cells(line, separator) if cell]
        if cells and all(map(_NUMBER.fullmatch, cells)):
            if len(cells) > 1 and cells == list(map(str, range(len(cells)))) and "." in "".join(lines[row + 1 :]):
                raise ValueError(f"{path}: line {row + 1} could be a step or pandas' header. Save with header=False.")
            frame = _parse(opener, str(path), lines, row, separator, len(cells))
            return np.asarray(frame.dropna(how="all").dropna(how="all", axis=1).squeeze(axis=1).to_numpy())
    raise ValueError(f"{path}: found no row of numbers in its first {_HEAD_LINES} lines.")


def _head(opener: _Opener, source: str) -> list[str]:
    with parsing(source, "a table"), opener() as file:
        return list(itertools.islice(file, _HEAD_LINES))


def _is_mostly_words(line: str) -> bool:
    tokens = re.findall(r"[\w.+-]+", line)
    return bool(tokens) and len(tokens) >= 2 * sum(bool(_NUMBER.fullmatch(token)) for token in tokens)


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # One overlong cell: the wrong separator for a wide table.
        return []
    return [cell.strip() for cell in cells]


def _parse(opener: _Opener, source: str, lines: list[str], first_row: int, separator: str, width: int) -> Any:
    """Reads at least ``width`` columns from ``first_row`` on, with the decimal mark that the file's head uses."""
    pandas = require("pandas", source)
    rows = [_cells(line, separator) for line in lines[first_row:]]
    if not any(map(any, rows)):
        raise ValueError(f"{source} has a header but no steps.")
    cells = [cell for row in rows for cell in row]
    commas = [cell for cell in cells if re.fullmatch(r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?", cell)]
    points = [cell for cell in cells if re.fullmatch(r"[-+]?[\d,]*\.\d+([eE][-+]?\d+)?", cell)]
    if commas and (points or all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)):
        raise ValueError(
            f"{source}: the comma in {commas[0]!r} could mark decimals or thousands. "
            "Save the numbers with decimal points only, and no thousands separators."
        )
    counted = f"a table (counting lines from line {first_row + 1})"
    with parsing(source, counted), opener() as file:
        # Skipped here, since pandas would let a stray quote in a title swallow the lines below it.
        for _ in range(first_row):
            file.readline()
        frame = pandas.read_csv(
            file,
            sep=r"\s+" if separator == " " else separator,
            decimal="," if commas else ".",
            header=None,
            names=range(max(width, *map(len, rows))),
            skipinitialspace=True,
        )
    # One stray cell leaves its whole column as text, and it is that cell which the message should quote.
    return frame.replace(r"^([-+]?\d*),(\d+([eE][-+]?\d+)?)$", r"\1.\2", regex=True) if commas else frame
