"""Choosing the reader for a file or a folder."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from imitation_oirl.demos.formats import arrow, lerobot, minari_data, numpy_files, text, zarr_store
from imitation_oirl.demos.formats.excel import read_workbook
from imitation_oirl.demos.formats.files import check_file
from imitation_oirl.demos.formats.hdf5 import read_hdf5
from imitation_oirl.demos.formats.json_files import read_json
from imitation_oirl.demos.names import natural_order, plan_fields, shorten
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Episode
from imitation_oirl.demos.steps import RawRecord, gather

Reader = Callable[[Path, Reading], Iterator[RawRecord | Episode]]

_TABLES = (".csv", ".tsv", ".txt")
_READERS: dict[str, Reader] = {
    ".npz": numpy_files.read_npz,
    ".npy": numpy_files.read_npy,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
    ".parquet": arrow.read_parquet,
    ".arrow": arrow.read_stream,
    ".zarr.zip": zarr_store.read_zarr,
    ".xlsx": read_workbook,
    **{suffix + packed: text.read_csv for suffix in _TABLES for packed in ("", ".gz")},
    **{suffix + packed: read_json for suffix in (".jsonl", ".ndjson", ".json") for packed in ("", ".gz")},
}
# In a folder, these are read only if it has nothing of a lower number. Beside other files they are logs or notes.
_SECONDARY = {".xlsx": 1, ".jsonl": 1, ".ndjson": 1, ".npy": 1, ".json": 2, ".txt": 3}
_PICKLES = (".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib")


def read_path(path: Path, reading: Reading, name: str | None = None) -> Iterator[RawRecord | Episode]:
    """Reads a file, a folder or a local Minari dataset's id; one that is one of several has a ``name``."""
    if not path.exists():
        is_id = re.search(r"-v\d+$", path.name) and not path.is_absolute()
        if not is_id or not minari_data.local_dataset(path).is_dir():
            advice = f" If it is a Minari id, fetch it with 'minari download {path.as_posix()}'." if is_id else ""
            raise FileNotFoundError(f"There are no demonstrations at {path}: no such file or folder.{advice}")
        path = minari_data.local_dataset(path)
    reader = (_dataset_reader(path, reading) or _read_folder) if path.is_dir() else _file_reader(path)
    for record in reader(path, reading):
        if isinstance(record, RawRecord) and record.name is None and name is not None:
            record.name = record.key = name
        yield record


def _suffix(path: Path) -> str | None:
    return next((suffix for suffix in _READERS if path.name.lower().endswith(suffix)), None)


def _stem(path: Path) -> str:
    return path.name[: len(path.name) - len(_suffix(path) or "")]


def _file_reader(path: Path) -> Reader:
    check_file(path)
    if suffix := _suffix(path):
        return _READERS[suffix]
    if path.suffix.lower() in _PICKLES:
        advice = (
            "Pickles are never opened, as they can run code: open one that you trust yourself, and pass its contents."
        )
    elif ".tfrecord" in path.name:
        advice = "Open an RLDS dataset with tensorflow_datasets, and pass tfds.as_numpy(dataset)."
    else:
        advice = "Save it as one of those, or open it yourself and pass a dict of arrays."
    kinds = ", ".join(suffix for suffix in _READERS if not suffix.endswith(".gz"))
    raise ValueError(f"{path}: expected a folder or one of {kinds}; text may be gzipped. {advice}")


def _visible(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not path.name.startswith((".", "~$", "__")))
    return sorted(paths, key=lambda path: (path.is_dir(), natural_order(path.name)))


def _dataset_reader(folder: Path, reading: Reading) -> Reader | None:
    """Returns the reader of a folder that is one dataset, as opposed to a collection of them."""
    if arrow.is_saved_dataset(folder):
        return arrow.read_saved_dataset
    if minari_data.data_folder(folder):
        return minari_data.read_minari
    if lerobot.is_lerobot(folder):
        return lerobot.read_lerobot
    if zarr_store.is_zarr(folder):
        return zarr_store.read_zarr
    try:
        plan = plan_fields(list(_field_files(folder)), reading, table=False)
    except ValueError:  # The user's names are those of columns within the files.
        return None
    return _read_fields if "acts" in plan or ("obs" in plan and not reading.require_actions) else None


def _field_files(folder: Path) -> dict[str, Path]:
    files = [path for path in _visible(folder) if (_suffix(path) or "").removesuffix(".gz") in (*_TABLES, ".npy")]
    return {_stem(path): path for path in files if path.is_file() and not _stem(path)[-1].isdigit()}


def _read_fields(folder: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads a folder with one file per field."""
    files = _field_files(folder)

    def read(stem: str) -> np.ndarray:
        check_file(path := files[stem])
        return numpy_files.read_array(path, reading) if _suffix(path) == ".npy" else text.read_matrix(path, reading)

    inner = [path.name for path in _visible(folder) if path.is_dir()]
    reading.note(
        f"The subfolders {shorten(inner)} were left out, as they lie beside a file for each field.", len(inner)
    )
    yield gather(str(folder), list(files), read, reading)


def _read_folder(folder: Path, reading: Reading) -> Iterator[RawRecord | Episode]:
    """Reads every file and dataset below a folder."""
    found = list(_contents(folder, reading, set()))
    readable = [path for path in found if path.is_dir() or _suffix(path)]
    ranks = {
        path: 0 if path.is_dir() else _SECONDARY.get(str(_suffix(path)).removesuffix(".gz"), 0) for path in readable
    }
    best = min(ranks.values(), default=0)
    paths = [path for path in readable if ranks[path] == best]
    if not paths or best > 1:
        for path in found:
            if path.suffix.lower() in _PICKLES or ".tfrecord" in path.name:
                _file_reader(path)
    if not paths:
        raise ValueError(f"{folder} holds no demonstration files ({', '.join(_READERS)}).")
    others = [path for path in found if ranks.get(path, best) != best or path.suffix.lower() in _PICKLES]
    reading.note(
        f"These files were left out: {shorten([path.relative_to(folder).as_posix() for path in others])}.", len(others)
    )
    reading.check_room(sum(path.stat().st_size for path in paths if _suffix(path) in (*_TABLES, ".npy")), folder)
    for path in paths:  # A lone file is not evidence of one file per episode.
        name = path.relative_to(folder).with_name(_stem(path)).as_posix()
        yield from read_path(path, reading, name if len(paths) > 1 else None)


def _contents(folder: Path, reading: Reading, seen: set[Path]) -> Iterator[Path]:
    """Yields the files and the datasets below a folder. Links that lead back are not followed twice."""
    seen.add(folder.resolve())
    for path in _visible(folder):
        if path.is_file() or (path.is_dir() and _dataset_reader(path, reading)):
            yield path
        elif path.is_dir() and path.resolve() not in seen:
            yield from _contents(path, reading, seen)
