"""Excel workbooks. Each sheet is read as a CSV file would be, and several sheets as several files."""

import csv
import io
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from imitation_oirl.demos.formats.text import find_header, read_table
from imitation_oirl.demos.reading import Reading, parsing, require
from imitation_oirl.demos.steps import RawRecord


def read_workbook(path: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads the sheets that have a table of steps."""
    openpyxl, sheets = require("openpyxl", path), {}
    with parsing(path, "an Excel workbook", TypeError, SyntaxError), path.open("rb") as file:
        reading.reserve(sum(member.file_size for member in zipfile.ZipFile(file).infolist()), path)
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Other programs write them wrongly.
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(sheet.iter_rows(values_only=True))
            if text.getvalue().strip(",\n"):
                sheets[sheet.title] = text.getvalue()
    if not sheets:
        raise ValueError(f"{path} is empty.")
    tables = [
        name for name, text in sheets.items() if (found := find_header(io.StringIO(text), reading)) and found.complete
    ]
    tables = tables or list(sheets)[:1]
    others = [name for name in sheets if name not in tables]
    reading.note(f"The sheets {others} hold no table of steps, and were left out.", len(others))
    for name in tables:
        steps = read_table(partial(io.StringIO, sheets[name]), f"{path}, sheet {name}", reading)
        steps.name = steps.key = name if len(tables) > 1 else None
        yield steps
