"""zarr, as Diffusion Policy's replay buffer uses it.

The arrays under ``data/`` have a row per step and no final observations. ``meta/episode_ends`` holds the row after each
episode's last. Nothing says how an episode ended.
"""

import contextlib
import json
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imitation_oirl.demos.reading import Reading, parsing, require
from imitation_oirl.demos.steps import RawRecord, find_fields, gather, planned_keys

_GROUP_FILES, _ARRAY_FILES = (".zgroup", "zarr.json"), (".zarray", "zarr.json")


def is_zarr(folder: Path) -> bool:
    """Returns whether a folder is a zarr group."""
    return any((folder / name).is_file() for name in _GROUP_FILES)


def read_zarr(path: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads a group in a folder or a zip file."""
    zarr = require("zarr", path)
    with contextlib.ExitStack() as stack:
        with parsing(path, "zarr"):
            root = path if path.is_dir() else zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))
            places = dict(_arrays(root, ""))
            store = str(path) if path.is_dir() else stack.enter_context(zarr.storage.ZipStore(str(path), mode="r"))
        keys = {place.removeprefix("data/").removeprefix("meta/"): place for place in places}
        wanted = planned_keys(find_fields(str(path), list(keys), reading))
        # zarr decodes with whichever codec the metadata names, and one of those unpickles.
        if pickled := [key for key in wanted if '"pickle"' in places[keys[key]] or '.pickle"' in places[keys[key]]]:
            raise ValueError(
                f"{path}: {pickled[0]!r} is stored as a pickle, which is never opened, as it can run code."
            )
        with parsing(path, "zarr", TypeError):
            arrays = {key: zarr.open_array(store, path=keys[key], mode="r") for key in wanted}
            reading.reserve(sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays.values()), path)
            values = {key: array[...] for key, array in arrays.items()}
    yield gather(str(path), list(keys), values.__getitem__, reading)


def _arrays(node: Any, place: str) -> Iterator[tuple[str, str]]:
    """Yields the path and the metadata of each array, without opening it."""
    described = [json.loads((node / name).read_bytes()) for name in _ARRAY_FILES if (node / name).is_file()]
    if any("shape" in metadata for metadata in described):
        yield place, json.dumps([metadata | {"attributes": None} for metadata in described])
        return
    for child in sorted(node.iterdir(), key=lambda child: child.name):
        if child.is_dir():
            yield from _arrays(child, f"{place}/{child.name}".lstrip("/"))
