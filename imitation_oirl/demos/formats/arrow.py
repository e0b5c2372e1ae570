"""Parquet and Arrow: a row per step, or a row per episode as imitation saves its datasets.

imitation's rows hold T + 1 observations and one ``terminal`` flag, which is true for time-outs too. Their ``infos`` can
run code when decoded, and are never opened.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imitation_oirl.demos.reading import Reading, parsing, require
from imitation_oirl.demos.steps import RawRecord, find_fields, gather, planned_keys

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}


def is_saved_dataset(folder: Path) -> bool:
    """Returns whether Hugging Face's ``datasets`` saved this folder."""
    return (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()


def read_saved_dataset(folder: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads the shards that a saved dataset lists, as one table."""
    with parsing(folder, "a saved dataset", TypeError):
        shards = [
            folder / shard["filename"] for shard in json.loads((folder / "state.json").read_bytes())["_data_files"]
        ]
    yield from _read_streams(shards, folder, reading)


def read_stream(path: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads an Arrow stream."""
    return _read_streams([path], path, reading)


def _read_streams(paths: Sequence[Path], source: Path, reading: Reading) -> Iterator[RawRecord]:
    arrow, tables = require("pyarrow", source), []
    with parsing(source, "an Arrow stream"):
        reading.reserve(sum(path.stat().st_size for path in paths), source)
        for path in paths:
            with arrow.ipc.open_stream(str(path)) as stream:
                tables.append(stream.read_all())
        table = arrow.concat_tables(tables)
    yield from _steps(_flatten(table), _keys(table.schema), str(source), reading)


def read_parquet(path: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads one Parquet file."""
    yield from _steps(*read_columns([path], path, reading), str(path), reading)


def read_columns(paths: Sequence[Path], source: Path, reading: Reading) -> tuple[Any, list[str]]:
    """Returns those columns of some Parquet files that hold a field, as one table, and the names of all columns."""
    arrow, parquet = require("pyarrow", source), require("pyarrow.parquet", source)
    described = []
    for path in paths:
        with parsing(path, "Parquet"):
            described.append(parquet.read_metadata(path))
    schema = described[0].schema.to_arrow_schema()
    keys = _keys(schema)
    wanted = planned_keys(find_fields(str(source), keys, reading, table=not _holds_episodes(schema)))
    columns = [name for name in schema.names if any(key == name or key.startswith(f"{name}.") for key in wanted)]
    if media := [field.name for field in schema if _is_media(field.type)]:
        reading.note(f"The images in {media} were left out.")
    prefixes = tuple(f"{name}." for name in columns)
    groups = [metadata.row_group(index) for metadata in described for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    chunks = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes)]
    reading.reserve(
        sum(max(c.total_uncompressed_size, c.num_values * _WIDTHS.get(c.physical_type, 8)) for c in chunks), source
    )
    tables = []
    for path, metadata in zip(paths, described, strict=True):
        with parsing(path, "Parquet"), parquet.ParquetFile(path, metadata=metadata) as file:
            tables.append(file.read(columns, use_threads=len(paths) == 1))
    with parsing(source, "one table"):
        table = _flatten(arrow.concat_tables(tables))
    if _holds_episodes(schema):
        table = table.replace_schema_metadata({"rows": "episodes"})
    return table, keys


def _is_media(kind: Any) -> bool:
    """An encoded image, or a reference to a frame of a video."""
    return str(kind).startswith("struct") and "path" in [field.name for field in kind]


def _keys(fields: Any, prefix: str = "") -> list[str]:
    """The columns' names once structs are flattened, without the images."""
    keys = []
    for field in fields:
        if not str(field.type).startswith("struct"):
            keys.append(prefix + field.name)
        elif not _is_media(field.type):
            keys += _keys(field.type, f"{prefix}{field.name}.")
    return keys


def _flatten(table: Any) -> Any:
    while (flat := table.flatten()).column_names != table.column_names:
        table = flat
    return table


def _holds_episodes(schema: Any) -> bool:
    if (schema.metadata or {}).get(b"rows") == b"episodes":
        return True
    return {"obs", "acts", "infos", "terminal"} <= set(schema.names) and hasattr(
        schema.field("infos").type, "value_type"
    )


def to_numpy(values: Any, key: str, source: str) -> np.ndarray:
    """Converts a column, whose entries may be lists of one length. A missing list becomes NaN."""
    values = values.combine_chunks() if hasattr(values, "combine_chunks") else values
    present = values.is_valid().to_numpy(zero_copy_only=False) if values.null_count else None
    if present is not None and hasattr(values, "value_lengths"):
        rows = to_numpy(values.drop_null(), key, source)
        array = np.full((len(present), *rows.shape[1:]), np.nan)
        array[present] = rows
        return array
    shape = [len(values)]
    while hasattr(values, "value_lengths"):
        sizes = values.value_lengths().fill_null(0).to_numpy()
        if len(sizes) and sizes.min() < sizes.max():
            raise ValueError(f"{source}: the entries of {key!r} differ in length, from {sizes.min()} to {sizes.max()}.")
        shape.append(int(sizes[:1].sum()))
        values = values.flatten()
    return np.asarray(values.to_numpy(zero_copy_only=False, writable=True).reshape(shape))


def _steps(table: Any, keys: list[str], source: str, reading: Reading) -> Iterator[RawRecord]:
    if not _holds_episodes(table.schema):
        yield gather(source, keys, lambda key: to_numpy(table[key], key, source), reading, table=True)
        return
    for row in range(len(table)):

        def read(key: str, row: int = row) -> Any:
            cell = table[key][row]
            return to_numpy(cell.values, key, source) if hasattr(cell, "values") else cell.as_py()

        steps = gather(source, keys, read, reading)
        steps.name, steps.whole = row, True
        yield steps
