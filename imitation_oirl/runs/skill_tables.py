"""Tables of skills by step or by segment, as CSV or Parquet files."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from imitation.data.types import Trajectory

from imitation_oirl.atomic import atomic_write
from imitation_oirl.demos import source_keys
from imitation_oirl.demos.formats.text import find_header, open_text
from imitation_oirl.demos.labels import read_labels
from imitation_oirl.demos.load import MAX_BYTES
from imitation_oirl.demos.names import plain_name
from imitation_oirl.demos.reading import Reading, parsing, require
from imitation_oirl.runs.outputs import as_text

SUFFIXES = (".csv", ".parquet")
_COLUMNS = {
    "episode": ("episode_index", "episode"),
    "first": ("first_frame", "frame_index", "frame", "step"),
    "last": ("last_frame", "frame_index", "frame", "step"),
    "skill": ("skill_name", "skill", "label", "subtask", "option"),
}


def write_table(path: Path, table: Mapping[str, np.ndarray]) -> None:
    """Writes columns atomically, in the format that the suffix names."""
    with atomic_write(path) as file:
        if path.suffix.lower() == ".parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.table(dict(table)), file)
            return
        text = io.TextIOWrapper(file, "utf-8", newline="")
        cells = [map(as_text, x.tolist()) if x.dtype.kind in "OU" else x.tolist() for x in table.values()]
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(table)
        writer.writerows(zip(*cells, strict=True))
        text.detach()


def _read_columns(path: Path, encoding: str) -> dict[str, Any]:
    pandas, reading = require("pandas", path), Reading({}, None, None, MAX_BYTES, {}, False, encoding=encoding)
    reading.reserve(path.stat().st_size, path)
    with parsing(path, "a table"):
        if path.suffix.lower() == ".parquet":
            frame = pandas.read_parquet(path)
        else:
            with open_text(path, reading) as file:
                header = find_header(file, reading)
                file.seek(0)
                for _ in range(-header.earliness if header else 0):
                    file.readline()
                separator = header.separator if header else ","
                frame = pandas.read_csv(file, sep=separator, dtype=str, keep_default_na=False, skipinitialspace=True)
    frame = frame.rename(columns=lambda name: plain_name(str(name)))
    chosen = {field: next((name for name in names if name in frame), None) for field, names in _COLUMNS.items()}
    if None in chosen.values():
        raise ValueError(
            f"{path} needs the columns episode_index, skill, and either frame_index or first_frame and last_frame; "
            f"found {list(frame)[:20]}."
        )
    cells = {field: frame[name].astype(object).fillna("").astype(str).str.strip() for field, name in chosen.items()}
    used = cells["skill"] != ""
    # An apostrophe in front is what kept a spreadsheet from taking the text for a formula.
    return {field: column[used].str.replace(r"^'(?=[=+\-@])", "", regex=True) for field, column in cells.items()}


def read_table(path: Path, trajectories: Sequence[Trajectory], encoding: str = "utf-8-sig") -> list[np.ndarray]:
    """Each episode's labels (T,) from a table like those written: numbers with -1 elsewhere, or text with "".

    Where rows overlap, the later one counts.
    """
    columns, keys = _read_columns(path, encoding), list(map(source_keys, trajectories))
    with parsing(path, "a table with whole numbers for its frames"):
        firsts, lasts = (columns[field].to_numpy(float) for field in ("first", "last"))
    values = read_labels(columns["skill"].to_numpy(str))
    if (values == ("" if values.dtype.kind == "U" else -1)).all():
        raise ValueError(f"{path} labels no step.")
    if values.dtype.kind == "f" and not ((values % 1 == 0) & (values >= -1) & (values < 2**31)).all():
        raise ValueError(f"The skills in {path} must be text, or whole numbers from 0.")
    values = values.astype(int) if values.dtype.kind == "f" else values
    labels = [np.full(len(key.frames), "" if values.dtype.kind == "U" else -1, values.dtype) for key in keys]
    parts: dict[str, list[int]] = {}  # An episode with gaps is several trajectories.
    for index, key in enumerate(keys):
        parts.setdefault(str(index if key.episode is None else key.episode), []).append(index)
    episodes = columns["episode"].str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    for episode, rows in episodes.groupby(episodes).indices.items():
        if episode not in parts:
            raise ValueError(f"{path} labels episode {episode!r}, which the demonstrations do not have.")
        placed = np.zeros(len(rows), bool)
        for index in parts[episode]:
            frames = keys[index].frames
            starts, stops = np.searchsorted(frames, firsts[rows]), np.searchsorted(frames, lasts[rows], "right")
            placed |= starts < stops
            for start, stop, value in zip(starts.tolist(), stops.tolist(), values[rows].tolist(), strict=True):
                labels[index][start:stop] = value
        if not placed.all():
            row = rows[placed.argmin()]
            raise ValueError(f"{path} labels frames {firsts[row]:g} to {lasts[row]:g}, which episode {episode} lacks.")
    return labels
