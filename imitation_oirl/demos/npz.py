"""Reading NumPy's files, without unpickling."""

import dataclasses
import zipfile
from pathlib import Path

import numpy as np

from imitation_oirl.demos import origins
from imitation_oirl.demos.boundaries import split
from imitation_oirl.demos.reading import Reading, parsing
from imitation_oirl.demos.records import Ending, Episode
from imitation_oirl.demos.steps import gather


def read_npy(path: Path, reading: Reading) -> np.ndarray:
    """Reads one array."""
    reading.reserve(path.stat().st_size, path)
    with parsing(path, "an npy file"), path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def read_npz(path: Path, reading: Reading, name: object) -> list[Episode]:
    """Reads arrays with a row per step, or imitation's layout, which ``save_demos`` also writes."""
    with parsing(path, "an npz file (is it cut short, or a pickle?)"):
        archive = zipfile.ZipFile(path)
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

    def read(key: str) -> np.ndarray:
        with parsing(f"{key!r} in {path}", "a plain array"), archive.open(members[key]) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    with archive:
        reading.reserve(sum(member.file_size for member in members.values()), path)
        if not members.keys() >= {"acts", "indices"}:
            return split(gather(str(path), list(members), read, reading), reading, name=name)
        steps = gather(str(path), [key for key in members if key != "terminal"], read, reading)
        # One flag per episode. The last two are save_demos' additions, and early files lack the first.
        defaults = {"terminal": True, "terminal_is_certain": False, "has_final_obs": True}
        flags = {key: read(key) for key in defaults if key in members}
        stored = {key: read(key) for key in members if key.startswith("origin")}
        starts = read("indices").ravel()
    if starts.size and starts.dtype.kind not in "iu":
        raise ValueError(f"{path}: expected integers in 'indices'; found {starts.dtype}.")
    lengths = np.diff([0, *starts.tolist(), *steps.arrays["acts"].shape[:1]]).tolist()
    episodes = split(steps, dataclasses.replace(reading, lengths=lengths))
    for key, default in defaults.items():
        if flags.setdefault(key, np.full(len(episodes), default)).shape != (len(episodes),):
            raise ValueError(f"{path}: expected {len(episodes)} flags in {key!r}; found shape {flags[key].shape}.")
    for episode, terminal, certain, final in zip(episodes, *(flags[key] for key in defaults), strict=True):
        episode.ending = (Ending.TERMINAL if certain else Ending.DONE) if terminal else Ending.OPEN
        episode.has_final_obs &= bool(final)
    with parsing(path, "saved demonstrations"):
        for episode, origin in zip(episodes, origins.from_arrays(stored, lengths), strict=True):
            episode.origin = origin
    return episodes
