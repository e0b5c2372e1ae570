"""The files that commands write outside a run's folder."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from imitation_oirl.atomic import atomic_write

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_output(path: Path, overwrite: bool) -> None:
    """Refuses to replace a folder, or a file unless that was asked for."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the path of a file.")
    if path.exists() and not overwrite:
        raise ValueError(f"{path} exists. Choose another name, or replace it with --overwrite.")


def as_text(cell: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet would take it for a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], first_columns: Sequence[str] = ()) -> None:
    """Writes rows atomically. Each may have columns of its own."""
    text = io.StringIO()
    columns = dict.fromkeys([*first_columns, *(column for row in rows for column in row)])
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    with atomic_write(path) as file:
        file.write(text.getvalue().encode())
