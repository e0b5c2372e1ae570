"""LeRobot's datasets, versions 2 and 3.

``meta/info.json`` describes the columns and names their entries. The Parquet files under ``data/`` have a row per
frame, with one episode to a file in version 2 and many in version 3. There are no final observations. The ``next.``
columns describe the result of the row's action; ``next.done`` ends failures too, so ``next.success`` counts for more.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from imitation_oirl.demos.formats.arrow import read_columns, to_numpy
from imitation_oirl.demos.formats.files import check_file
from imitation_oirl.demos.names import natural_order, shorten
from imitation_oirl.demos.reading import Reading, parsing
from imitation_oirl.demos.steps import RawRecord, find_fields, gather


def is_lerobot(folder: Path) -> bool:
    """Returns whether a folder is a LeRobot dataset."""
    return (folder / "meta/info.json").is_file() and b"codebase_version" in (folder / "meta/info.json").read_bytes()


def read_lerobot(folder: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads the numeric columns, and leaves out images and videos."""
    with parsing(folder / "meta/info.json", "LeRobot's description", TypeError, AttributeError):
        info = json.loads((folder / "meta/info.json").read_bytes())
        features = info.get("features") or {}
        entries = {key: _entries(feature.get("names")) for key, feature in features.items()}
        videos = [key for key, feature in features.items() if feature.get("dtype") == "video"]
        splits = {name: range(*map(int, str(text).split(":"))) for name, text in (info.get("splits") or {}).items()}
        n_listed = int(info.get("total_episodes") or 0)
    paths = sorted((folder / "data").rglob("[!.]*.parquet"), key=lambda path: natural_order(str(path)))
    if not paths:
        raise ValueError(f"{folder} is a LeRobot dataset, but has no Parquet files under data/.")
    for path in paths:
        check_file(path)
    source = str(folder)
    table, keys = read_columns(paths, folder, reading)
    steps = gather(source, keys, lambda key: to_numpy(table[key], key, source), reading, table=True, entries=entries)
    reading.note(f"The videos in {videos} were left out.", len(videos))
    joined = find_fields(source, keys, reading, table=True).get("obs", [])
    reading.note(f"The observation is {shorten(joined)}, joined.", len(joined) > 1 and "obs" not in reading.names)
    if "success" in steps.arrays and "dones" not in reading.names:
        steps.arrays.pop("dones", None)
    steps.masks = lambda key: [name for name, members in splits.items() if key in members]
    steps.in_place = len(paths) == 1
    if "episode" in steps.arrays and (n_found := len(np.unique(steps.arrays["episode"]))) < n_listed:
        reading.warn(f"The dataset lists {n_listed:,} episodes, but the files of {n_listed - n_found:,} are missing.")
    yield steps


def _entries(names: Any) -> list[str]:
    """Flattens the names of a column's entries: a list, a list of lists, or lists under keys such as "motors"."""
    if isinstance(names, Mapping):
        numbered = all(isinstance(value, int) for value in names.values())
        names = sorted(names, key=names.__getitem__) if numbered else list(names.values())
    if isinstance(names, list):
        return [name for part in names for name in _entries(part)]
    return [] if names is None else [str(names)]
