"""NumPy's files, read without unpickling.

imitation's npz, which ``save_demos`` also writes, holds all episodes end to end with their final observations,
``indices`` at which to cut them, and one ``terminal`` flag each that is true for time-outs too.

Stable-Baselines' npz has ``episode_starts``, no final observations, and one of ``episode_returns`` for each episode
that ran to its end.
"""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from imitation_oirl.demos import origins
from imitation_oirl.demos.boundaries import split
from imitation_oirl.demos.reading import Reading, parsing
from imitation_oirl.demos.records import Ending, Episode
from imitation_oirl.demos.steps import RawRecord, find_fields, gather, planned_keys

# One flag per episode. The last two are save_demos' additions, and early files lack the first.
_EPISODE_FLAGS = {"terminal": True, "terminal_is_certain": False, "has_final_obs": True}
_BOOKKEEPING = (*_EPISODE_FLAGS, "indices", "origin", "origin_frames")


def read_array(path: Path, reading: Reading) -> np.ndarray:
    """Reads an npy file."""
    reading.reserve(path.stat().st_size, path)
    with parsing(path, "a plain array"), path.open("rb") as file:
        return _plain_array(file)


def read_npy(path: Path, reading: Reading) -> Iterator[RawRecord]:
    """Reads a structured array, whose fields are columns, or a log that is one table of observations."""
    array = read_array(path, reading)
    if array.dtype.names:
        yield gather(str(path), array.dtype.names, array.__getitem__, reading, table=True)
    elif not reading.require_actions:
        yield gather(str(path), ["obs"], lambda _: array, reading)
    else:
        raise ValueError(
            f"{path} holds one array, of shape {array.shape}, but observations and actions are both needed. Pass a "
            "folder with one file per field, such as observations.npy and actions.npy, or an npz file."
        )


def read_npz(path: Path, reading: Reading) -> Iterator[RawRecord | Episode]:
    """Reads imitation's layout, Stable-Baselines', or any arrays."""
    with parsing(path, "an npz file (is it cut short, or a pickle?)"):
        archive = zipfile.ZipFile(path)
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

    def read(key: str) -> np.ndarray:
        with parsing(f"{key!r} in {path}", "a plain array"), archive.open(members[key]) as file:
            return _plain_array(file)

    with archive:
        finished = members.keys() >= {"acts", "indices"}
        extras = [key for key in (_BOOKKEEPING if finished else ("episode_returns",)) if key in members]
        keys = [key for key in members if key not in extras]
        wanted = planned_keys(find_fields(str(path), keys, reading)) + extras
        reading.reserve(sum(members[key].file_size for key in wanted), path)
        steps = gather(str(path), keys, read, reading)
        stored = {key: read(key) for key in extras}
    if finished:
        yield from _finished_episodes(steps, stored, reading)
        return
    starts = steps.arrays.get("starts")
    if starts is not None and "episode_returns" in stored and starts.sum() == stored["episode_returns"].size:
        steps.arrays.setdefault("dones", np.roll(starts, -1))
    yield steps


def _plain_array(file: IO[bytes]) -> np.ndarray:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError("it holds Python objects, which only unpickling can open, and that can run code") from None


def _finished_episodes(steps: RawRecord, stored: dict[str, np.ndarray], reading: Reading) -> list[Episode]:
    path, starts = steps.source, stored["indices"].ravel()
    if starts.size and starts.dtype.kind not in "iu":
        raise ValueError(f"{path}: expected integers in 'indices'; found {starts.dtype}.")
    steps.lengths = np.diff([0, *starts.tolist(), *steps.arrays["acts"].shape[:1]]).tolist()
    episodes = split(steps, reading)
    flags = [stored.get(key, np.full(len(episodes), default)) for key, default in _EPISODE_FLAGS.items()]
    for key, flag in zip(_EPISODE_FLAGS, flags, strict=True):
        if flag.shape != (len(episodes),):
            raise ValueError(f"{path}: expected {len(episodes)} flags in {key!r}; found shape {flag.shape}.")
    with parsing(path, "saved demonstrations", TypeError, IndexError):
        found = origins.from_arrays(stored, steps.lengths)
    for episode, origin, terminal, certain, final in zip(episodes, found, *flags, strict=True):
        episode.ending = (Ending.TERMINAL if certain else Ending.DONE) if terminal else Ending.OPEN
        episode.has_final_obs &= bool(final)
        episode.origin, episode.columns, episode.first_row = origin, {**episode.columns, **origin.columns}, None
    return episodes
