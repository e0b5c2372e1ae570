"""Writing demonstrations in imitation's npz layout."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from imitation.data.types import Trajectory

from imitation_oirl.atomic import atomic_write
from imitation_oirl.demos import origins
from imitation_oirl.demos.checks import conform
from imitation_oirl.demos.labels import number_labels
from imitation_oirl.demos.records import Ending, Episode


def save_demos(path: str | os.PathLike[str], demos: Iterable[Trajectory]) -> None:
    """Saves trajectories atomically, as an npz file that ``load_demos`` and imitation's ``serialize.load`` read.

    Known options, missing final observations, true terminals, names, keys and notes are kept; info dicts are not.
    imitation has no layout for Dict observations, so only ``load_demos`` reads those back.

    Args:
        path: The file to write, exactly as given.
        demos: The trajectories; either all have rewards or none has.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The path comes first, as in save_demos(path, demos); found a {type(path).__name__}.")
    episodes = [Episode.from_trajectory(demo, "demonstrations", index) for index, demo in enumerate(demos)]
    if not episodes:
        raise ValueError("There are no episodes to save.")
    if len({"rews" in episode.arrays for episode in episodes}) > 1:
        raise ValueError("Some trajectories have rewards and others do not, which one file cannot hold.")
    number_labels(episodes)
    conform(episodes, {})
    if any("options" in episode.arrays for episode in episodes):
        for episode in episodes:
            episode.arrays.setdefault("options", np.full(len(episode), -1, np.int64))
    arrays: dict[str, Any] = {key: np.concatenate([e.arrays[key] for e in episodes]) for key in episodes[0].arrays}
    arrays["indices"] = np.cumsum([len(episode) for episode in episodes])[:-1]
    arrays["terminal"] = [episode.ending is not Ending.OPEN for episode in episodes]
    arrays["terminal_is_certain"] = [episode.ending is Ending.TERMINAL for episode in episodes]
    arrays["has_final_obs"] = [episode.has_final_obs for episode in episodes]
    arrays |= origins.to_arrays([episode.origin for episode in episodes], list(map(len, episodes)))
    arrays["infos"] = np.full(len(arrays["acts"]), {})  # imitation needs a dict per step; load_demos never opens it.
    with atomic_write(path) as file:
        np.savez(file, **arrays)
