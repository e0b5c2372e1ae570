"""HDF5: flat arrays, or one numbered group per episode.

D4RL's flat arrays have ``terminals`` and ``timeouts``, and sometimes ``next_observations``. Minari's and ManiSkill's
groups hold T + 1 observations and both kinds of flag. ManiSkill's episodes go on after ``terminated`` turns on, and its
``success`` has a value for each step.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from imitation_oirl.demos.formats import robomimic
from imitation_oirl.demos.names import natural_order
from imitation_oirl.demos.reading import Reading, parsing, require
from imitation_oirl.demos.steps import RawRecord, find_fields, gather, planned_keys

_ONE_EPISODE = re.compile(r"(demo|traj|trajectory|episode|ep)_?\d+")


def read_hdf5(path: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads the datasets that hold a field, once their total size is known to be within the limit."""
    h5py = require("h5py", path)
    with parsing(path, "HDF5"):
        file = h5py.File(path, "r")
    with file:
        with parsing(path, "HDF5"):
            root = file["data"] if isinstance(file.get("data"), h5py.Group) else file
            numbered = {key: root.get(key) for key in sorted(root, key=natural_order) if key[-1].isdigit()}
            groups = {key: group for key, group in numbered.items() if isinstance(group, h5py.Group)}
            trees = {key: _datasets(h5py, group) for key, group in (groups or {"": root}).items()}
            if not groups and root != file and "meta/episode_ends" in file:  # As a zarr replay buffer has it.
                trees[""].append("/meta/episode_ends")
            masks = robomimic.read_masks(file, reading)
        keys = {name: {key.removeprefix("/meta/"): key for key in tree} for name, tree in trees.items()}
        plans = {name: find_fields(f"{path}, {name}".strip(", "), list(tree), reading) for name, tree in keys.items()}
        with parsing(path, "HDF5"):
            wanted = {
                name: {
                    key: h5py.h5d.open(groups.get(name, root).id, keys[name][key].encode())
                    for key in planned_keys(plan)
                }
                for name, plan in plans.items()
            }
            sizes = (
                np.prod(data.shape or (), dtype=object) * data.dtype.itemsize
                for found in wanted.values()
                for data in found.values()
            )
            reading.reserve(sum(sizes), path)
        for name in keys:
            with parsing(path, "HDF5", TypeError):
                arrays = {key: _read(h5py, data) for key, data in wanted.pop(name).items()}
            steps = gather(str(path), list(keys[name]), arrays.__getitem__, reading)
            if groups:
                steps.name = steps.key = name
                steps.whole = bool(_ONE_EPISODE.fullmatch(name))
                steps.masks = lambda key: [mask for mask, members in masks.items() if key in members]
                robomimic.apply_conventions(steps, groups[name].attrs, root.attrs, reading)
            yield steps


def _datasets(h5py: Any, group: Any) -> list[str]:
    """Lists the datasets below a group without opening them, which takes far longer."""
    found: list[str] = []

    def visit(name: bytes, info: Any) -> None:
        if info.type == h5py.h5o.TYPE_DATASET:
            found.append(name.decode())

    h5py.h5o.visit(group.id, visit, info=True)
    return found


def _read(h5py: Any, data: Any) -> np.ndarray:
    if data.dtype.kind in "biuf" and data.shape is not None:
        array = np.empty(data.shape, data.dtype)
        if array.size:
            data.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
        return array
    dataset = h5py.Dataset(data)
    return np.asarray(dataset.asstr(errors="replace")[()] if h5py.check_string_dtype(data.dtype) else dataset[()])
