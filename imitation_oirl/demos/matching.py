"""Giving all episodes the same columns, and the observations the form that the environment gives them."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from imitation_oirl.demos.checks import conform
from imitation_oirl.demos.extras import entry_names
from imitation_oirl.demos.names import plain_name, shorten
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Episode, is_obs


def match_columns(episodes: list[Episode], reading: Reading) -> None:
    """Puts each episode's named columns in the order of the first episode's."""
    first = episodes[0]
    for key, wanted in first.columns.items():
        if len(wanted) < 2 or key not in first.arrays:
            continue
        order = [plain_name(name) for name in wanted]
        for episode in episodes:
            names = episode.columns.get(key, wanted)
            if names is wanted or len(names) != len(wanted) or (found := list(map(plain_name, names))) == order:
                continue
            if sorted(found) == sorted(order) and len(set(order)) == len(order):
                reading.note(f"In {{n}} the columns {shorten(wanted)} came in another order, and were matched by name.")
                episode.arrays[key] = episode.arrays[key][:, [found.index(name) for name in order]]
                _rename(episode, key, wanted)
            elif any(name in order and name != order[index] for index, name in enumerate(found)):
                raise ValueError(f"{episode} has the columns {shorten(names)}, but {first} has {shorten(wanted)}.")
            else:
                reading.note(f"In {{n}} the columns {shorten(names)} were taken for {shorten(wanted)}.")


def match_parts(episodes: list[Episode], flattened: Mapping[str, spaces.Space], reading: Reading) -> None:
    """Does to Dict or Tuple observations what the environment's wrapper does, where that is plain.

    Args:
        episodes: Changed in place.
        flattened: The parts that the environment's ``FlattenObservation`` joins, in order, if it has one.
        reading: Holds the environment's spaces, and takes the notes.
    """
    shape = reading.spaces["obs"].shape or () if "obs" in reading.spaces else None
    for episode in episodes if shape is not None else ():
        parts = {key: array for key, array in episode.arrays.items() if is_obs(key)}
        if "obs" in parts:
            table = parts["obs"]
            codes = all(key.startswith("obs/_index_") and not part.shape for key, part in flattened.items())
            if not flattened or not codes or table.shape[1:] != (len(flattened),) or table.shape[1:] == shape:
                continue
            parts = dict(zip(flattened, table.T, strict=True))
        if flattened and flattened.keys() <= parts.keys():
            reading.note(
                "The parts of each observation were joined as the environment's FlattenObservation joins them."
            )
            conform([dataclasses.replace(episode, arrays=parts)], dict(flattened))
            pieces = {key.removeprefix("obs/"): _flatten(parts[key], part) for key, part in flattened.items()}
            names = [name for key, piece in pieces.items() for name in entry_names(key, piece.shape[1])]
            _replace_obs(episode, np.hstack(list(pieces.values())), names)
        elif len(images := [key for key, part in parts.items() if part.ndim > 3 and part.shape[1:] == shape]) == 1:
            name = episode.columns.get(images[0], images)[0]
            reading.note(
                f"Of the observations, only {name!r} has the environment's shape. The other parts were left out."
            )
            _replace_obs(episode, parts[images[0]], [name])


def _flatten(array: np.ndarray, space: spaces.Space) -> np.ndarray:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return array.reshape(len(array), -1)
    return np.array([spaces.flatten(space, row) for row in array])


def _replace_obs(episode: Episode, obs: np.ndarray, names: list[str]) -> None:
    episode.arrays = {"obs": obs} | {key: array for key, array in episode.arrays.items() if not is_obs(key)}
    _rename(episode, "obs", names)


def _rename(episode: Episode, key: str, names: list[str]) -> None:
    episode.columns = {**episode.columns, key: names}
    if is_obs(key) and len(names) > 1:
        episode.origin = dataclasses.replace(episode.origin, columns={**episode.origin.columns, key: names})
