"""The one entry point for demonstrations of every kind."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from imitation.data.types import Trajectory
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.demos.checks import conform
from imitation_oirl.demos.endings import settle_endings
from imitation_oirl.demos.environment import find_time_limit, raw_spaces
from imitation_oirl.demos.labels import number_labels
from imitation_oirl.demos.names import check_names
from imitation_oirl.demos.objects import read_source
from imitation_oirl.demos.reading import Names, Reading

MAX_BYTES = 4 * 2**30


def load_demos(
    source: Any,
    env: gym.Env | VecEnv | None = None,
    *,
    names: Names | None = None,
    lengths: int | Sequence[int] | None = None,
    time_limit: float | None = None,
    require_actions: bool = True,
    max_bytes: int = MAX_BYTES,
) -> list[Trajectory]:
    """Reads demonstrations and checks them against an environment. Nothing is ever unpickled.

    Args:
        source: imitation's trajectories, transitions or batches of them; a dict of arrays, a DataFrame or a list
            of episodes; a Minari dataset or its local id; or the path of an npz, HDF5, CSV or Parquet file, of a
            saved dataset, or of a folder with one file per episode or per field.
        env: Gives the spaces and the time limit. Observations stay raw, in the layout below any ``VecNormalize``
            or ``VecTransposeImage``.
        names: The source's own name for a field, a list of keys to join in order, or None to ignore the field.
            The fields are ``obs``, ``acts``, ``rews``, ``next_obs``, ``terminated``, ``truncated``, ``dones``,
            ``starts``, ``episode``, ``step`` and ``options``.
        lengths: Each episode's number of rows, or one number for all, for rows that have no episode marks.
        time_limit: The limit that the episodes were recorded under (``math.inf`` for none), if it is not the
            environment's. Where the source does not tell time-outs apart, shorter episodes count as terminated.
        require_actions: If False, a log without actions is read too, and gets actions of shape (T, 0).
        max_bytes: Files that unpack to more than this are refused.

    Returns:
        One trajectory per episode or fragment, with rewards if the source has them. ``terminal`` marks a
        termination, not a time-out. Arrays that already fit the spaces are shared with ``source``.

    Raises:
        ValueError: If the content is damaged, ambiguous or too large, or does not fit the environment.
    """
    check_names(names or {})
    stated = time_limit is not None
    if time_limit is not None and not time_limit >= 1:
        raise ValueError(f"time_limit must be at least 1, not {time_limit}.")
    spaces = None if env is None else raw_spaces(env)
    if env is not None and not stated:
        time_limit = find_time_limit(env)
    obs_keys = tuple(key.removeprefix("obs/") for key in spaces or () if key.startswith("obs/"))
    reading = Reading(names or {}, lengths, time_limit, max_bytes, obs_keys, require_actions)
    episodes = read_source(source, reading)
    if not episodes:
        raise ValueError("Expected at least one episode of demonstrations; found no episodes.")
    if not episodes[0].arrays["acts"].size:
        if require_actions:
            raise ValueError(f"{episodes[0]}: expected actions; found none.")
        spaces = spaces and {key: space for key, space in spaces.items() if key != "acts"}
    number_labels(episodes)
    conform(episodes, spaces)
    settle_endings(episodes, reading, stated=stated)
    for episode in episodes if reading.notes else ():
        notes = tuple(dict.fromkeys([*episode.origin.notes, *reading.notes]))
        episode.origin = dataclasses.replace(episode.origin, notes=notes)
    return [episode.to_trajectory() for episode in episodes]
