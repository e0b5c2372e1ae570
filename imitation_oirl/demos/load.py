"""The one entry point for demonstrations of every kind."""

import codecs
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from imitation.data.types import Trajectory
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.demos.alignment import align
from imitation_oirl.demos.boundaries import split
from imitation_oirl.demos.checks import conform
from imitation_oirl.demos.continuity import check_continuity
from imitation_oirl.demos.endings import EARLY_ENDS, settle_endings
from imitation_oirl.demos.environment import find_time_limit, flattened_parts, raw_spaces
from imitation_oirl.demos.formats.memory import read_source
from imitation_oirl.demos.formats.rlds import apply_conventions
from imitation_oirl.demos.labels import number_labels
from imitation_oirl.demos.matching import match_columns, match_parts
from imitation_oirl.demos.names import check_names
from imitation_oirl.demos.origins import Origin
from imitation_oirl.demos.reading import Names, Reading
from imitation_oirl.demos.records import Episode
from imitation_oirl.demos.selection import Selection, choose

MAX_BYTES = 4 * 2**30


def load_demos(
    source: Any,
    env: gym.Env | VecEnv | None = None,
    *,
    names: Names | None = None,
    lengths: int | Sequence[int] | None = None,
    time_limit: float | None = None,
    early_ends: str | None = None,
    obs_after_action: bool | None = None,
    select: Selection | None = None,
    require_actions: bool | None = True,
    encoding: str = "utf-8",
    max_bytes: int = MAX_BYTES,
) -> list[Trajectory]:
    """Reads demonstrations and checks them against an environment. Nothing is unpickled, and no code is run.

    Args:
        source: imitation's trajectories, transitions or batches of them; a dict of arrays, a DataFrame, or a list
            of episodes or of steps; a Minari dataset or its local id; or the path of an npz, HDF5, zarr, Parquet,
            CSV, JSON or Excel file, of a LeRobot or saved dataset, or of a folder with a file per episode or field.
        env: Gives the spaces and the time limit. Observations stay raw, in the layout below any ``VecNormalize``
            or ``VecTransposeImage``.
        names: The source's own name for a field, a list of keys to join in order, or None to ignore the field.
            The fields are ``obs``, ``acts``, ``rews``, ``next_obs``, ``terminated``, ``truncated``, ``dones``,
            ``starts``, ``episode``, ``env``, ``step``, ``time``, ``ends``, ``lengths``, ``success`` and ``options``.
        lengths: Each episode's number of rows, or one number for all, for rows that have no episode marks.
        time_limit: The limit that the episodes were recorded under (``math.inf`` for none), if it is not the
            environment's. Where the source does not tell time-outs apart, shorter episodes count as terminated.
        early_ends: "terminated" or "cut_off": how the episodes that are shorter than the limit ended, where the
            source does not tell.
        obs_after_action: Whether each row holds the observation that its action led to. By default the format
            decides.
        select: The episodes to keep: "successful", "failed", the name of a mask or split, a range such as "0:10",
            a list of such words that must all hold, a list of positions, or a flag for each episode.
        require_actions: If False, a log without actions is read too, and gets actions of shape (T, 0). With
            None that is so only if it has no other field that could be the actions under an unknown name.
        encoding: That of text files.
        max_bytes: Files that unpack to more than this are refused.

    Returns:
        One trajectory per episode or fragment, with rewards if the source has them. ``terminal`` marks a
        termination, not a time-out. ``reading_notes`` tells what was inferred. Trajectories that already fit the
        spaces share their arrays with ``source``.

    Raises:
        ValueError: If the content is damaged, ambiguous or too large, or does not fit the environment.
    """
    check_names(names or {})
    if time_limit is not None and not time_limit >= 1:
        raise ValueError(f"time_limit must be at least 1, not {time_limit}.")
    if early_ends not in (None, *EARLY_ENDS):
        raise ValueError(f"early_ends must be one of {EARLY_ENDS}, not {early_ends!r}.")
    if obs_after_action not in (None, True, False):
        raise ValueError(f"obs_after_action must be True or False, not {obs_after_action!r}.")
    spaces = {} if env is None else raw_spaces(env)
    limit = find_time_limit(env) if env is not None and time_limit is None else time_limit
    required, codec = require_actions is not False, _codec(encoding)
    reading = Reading(names or {}, lengths, limit, max_bytes, spaces, required, obs_after_action, codec)
    reading.may_lack_actions = require_actions is None

    episodes: list[Episode] = []
    for record in read_source(source, reading):
        episodes += [record] if isinstance(record, Episode) else split(apply_conventions(record), reading)
    if not (episodes := align(episodes, reading)):
        raise ValueError("Expected at least one episode of demonstrations; found no episodes.")
    episodes = choose(episodes, select, reading)
    if not episodes[0].arrays["acts"].size:
        if require_actions:
            raise ValueError(f"{episodes[0]}: expected actions; found none.")
        spaces = {key: space for key, space in spaces.items() if key != "acts"}
    match_columns(episodes, reading)
    match_parts(episodes, {} if env is None else flattened_parts(env), reading)
    number_labels(episodes)
    for text in conform(episodes, spaces):
        reading.warn(text)
    check_continuity(episodes, reading)
    settle_endings(episodes, reading, stated=time_limit is not None, early_ends=early_ends)

    _attach_notes(episodes, reading.notes)
    for text in dict.fromkeys(reading.warnings):
        warnings.warn(text, stacklevel=2)
    return [episode.to_trajectory() for episode in episodes]


def _codec(encoding: str) -> str:
    try:
        return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise ValueError(f"encoding must be one that Python knows, such as 'cp1252'; found {encoding!r}.") from None


def _attach_notes(episodes: list[Episode], notes: tuple[str, ...]) -> None:
    noted: dict[Origin, Origin] = {}  # Fragments by the million share one origin.
    for episode in episodes if notes else ():
        if (origin := episode.origin) not in noted:
            merged = tuple(dict.fromkeys(origin.notes + notes)) if origin.notes else notes
            noted[origin] = dataclasses.replace(origin, notes=merged)
        episode.origin = noted[origin]
