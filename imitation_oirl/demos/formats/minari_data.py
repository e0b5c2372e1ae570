"""Minari's datasets. Each episode holds T + 1 observations, ``terminations`` and ``truncations``.

Minari builds the environment that a dataset names whenever the dataset does not store its spaces, which runs code of
the dataset's choosing. So it is used only for Arrow storage and JPEG images, and only if the spaces are stored.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from imitation_oirl.demos.formats.arrow import to_numpy
from imitation_oirl.demos.formats.hdf5 import read_hdf5
from imitation_oirl.demos.formats.nested import nested_steps
from imitation_oirl.demos.reading import Reading, parsing, require
from imitation_oirl.demos.steps import RawRecord

_KIND = "a Minari dataset"


def local_dataset(name: Path) -> Path:
    """Returns the folder in which Minari keeps the dataset with this id."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser() / name


def data_folder(folder: Path) -> Path | None:
    """Returns the folder that holds a dataset's files, or None if ``folder`` is no Minari dataset."""
    for data in (folder / "data", folder):
        if (data / "metadata.json").is_file() and b"minari_version" in (data / "metadata.json").read_bytes():
            return data
    return None


def read_minari(folder: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads a dataset's folder."""
    data = data_folder(folder) or folder
    with parsing(folder, _KIND):
        metadata = json.loads((data / "metadata.json").read_bytes())
    stored = [metadata.get(key) for key in ("observation_space", "action_space")]
    complete = all(isinstance(space, str) for space in stored)
    images = complete and metadata.get("jpeg_encoding", True) and "uint8" in "".join(stored)
    if (data / "main_data.hdf5").is_file() and not images:
        for steps in read_hdf5(data / "main_data.hdf5", reading):
            steps.name = steps.key = int(str(steps.name).rpartition("_")[2]) if steps.whole else None
            yield steps
    elif complete:
        yield from _read_through_minari(data, reading, images)
    else:
        raise ValueError(
            f"{folder} does not store its spaces, so Minari would run the code that it names to get them. If you trust "
            "it, open it with minari.MinariDataset yourself, and pass that."
        )


def _read_through_minari(data: Path, reading: Reading, images: bool) -> Iterator[RawRecord]:
    module = require("minari.dataset.minari_storage", data)
    with parsing(data, _KIND, AssertionError, NotImplementedError):
        storage = module.MinariStorage.read(data)
        reading.reserve(
            int(storage.total_steps) * _size(spaces.Tuple([storage.observation_space, storage.action_space])), data
        )
        ids = range(storage.total_episodes)
        quickly = storage.FORMAT == "arrow" and not images
        episodes = [_arrow_episode(storage, x, data) for x in ids] if quickly else list(storage.get_episodes(ids))
    for episode in episodes:
        steps = nested_steps(episode, str(data), reading)
        steps.name, steps.key, steps.whole = int(episode["id"]), int(episode["id"]), True
        yield steps


def _arrow_episode(storage: Any, index: int, data: Path) -> dict[str, Any]:
    """What Minari gives, which it builds row by row. Every column but the observations is padded with one row."""
    arrow, (file,) = require("pyarrow", data), (data / str(index)).glob("*.arrow")
    with arrow.OSFile(str(file)) as source:
        table = arrow.ipc.open_file(source, options=arrow.ipc.IpcReadOptions(use_threads=False)).read_all()

    def decoded(space: spaces.Space, values: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: decoded(part, values.field(key)) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(decoded(part, values.field(str(key))) for key, part in enumerate(space))
        if space.shape is None:
            return values.to_pylist()
        return to_numpy(values, file.name, str(data)).reshape(-1, *space.shape)

    return {
        "id": index,
        "observations": decoded(storage.observation_space, table["observations"].combine_chunks()),
        "actions": decoded(storage.action_space, table["actions"][:-1].combine_chunks()),
        **{key: to_numpy(table[key], key, str(data))[:-1] for key in ("rewards", "terminations", "truncations")},
    }


def _size(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_size, space.values() if isinstance(space, spaces.Dict) else space))
    return int(np.prod(space.shape or ())) * np.dtype(space.dtype).itemsize
