"""Asking loaded trajectories about their source."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from imitation.data.types import Trajectory

from imitation_oirl.demos.records import obs_parts, origin_of


class SourceKeys(NamedTuple):
    """Where a trajectory's steps are in their source."""

    episode: int | str | None
    """The source's own id: a value such as LeRobot's ``episode_index``, or the name of a group or a file."""
    frames: np.ndarray
    """(T,) int64, the source's own step numbers, such as ``frame_index``. They count from 0 if it has none."""


def source_keys(trajectory: Trajectory) -> SourceKeys:
    """Returns the keys by which labels can be joined back onto the source."""
    origin = origin_of(trajectory)
    kept = origin.frames is not None and len(origin.frames) == len(trajectory)
    return SourceKeys(origin.episode, np.asarray(origin.frames) if kept else np.arange(len(trajectory)))


def column_names(trajectories: Iterable[Trajectory]) -> list[str] | dict[str, list[str]] | None:
    """Returns a name for each entry of the flattened observation, or None if the source names none.

    Dict observations give a list for each key. Entries that the source leaves unnamed are called ``key[0]``, ...
    """
    for trajectory in trajectories:
        sizes = {key: part[0].size for key, part in obs_parts(trajectory).items()}
        named = {key: names for key, names in origin_of(trajectory).columns.items() if len(names) == sizes.get(key)}
        if "obs" in named:
            return list(named["obs"])
        if named:
            short = {key: key.removeprefix("obs/") for key in sizes}
            return {short[key]: list(named.get(key) or entry_names(short[key], sizes[key])) for key in sizes}
    return None


def entry_names(key: str, size: int) -> list[str]:
    """Names the entries of a key that holds ``size`` numbers at each step."""
    return [key] if size == 1 else [f"{key}[{index}]" for index in range(size)]


def label_names(trajectories: Iterable[Trajectory]) -> list[str] | None:
    """Returns the text of known option 0, 1, ..., or None if the labels were numbers or there were none."""
    return next((list(origin.labels) for origin in map(origin_of, trajectories) if origin.labels), None)


def reading_notes(trajectories: Iterable[Trajectory]) -> list[str]:
    """Returns a sentence for each thing that ``load_demos`` inferred or corrected, and that changes the result."""
    shared = dict.fromkeys(origin_of(trajectory).notes for trajectory in trajectories)
    return list(dict.fromkeys(note for notes in shared for note in notes))
