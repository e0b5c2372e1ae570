"""Reading demonstrations that are already in memory."""

import dataclasses
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
from imitation.data.types import Trajectory, TransitionsMinimal
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler

from imitation_oirl.demos.boundaries import split
from imitation_oirl.demos.files import read_path
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Episode, says_time_out
from imitation_oirl.demos.steps import gather, leaves, nested_steps
from imitation_oirl.demos.tables import frame_steps

MAX_ITEMS = 200_000
"""The most items taken from an iterator of unknown length, which may be endless."""

_SOURCE = "demonstrations"
_BATCH_KEYS = {"obs", "acts", "next_obs", "dones"}


def read_source(source: Any, reading: Reading) -> list[Episode]:
    """Reads anything that ``load_demos`` takes."""
    loader = isinstance(source, DataLoader)
    if loader and type(getattr(source.batch_sampler, "sampler", None)) in (RandomSampler, SequentialSampler):
        # A loader shuffles, and drops its last batch; the transitions behind it are whole and in order.
        source = source.dataset if isinstance(source.dataset, TransitionsMinimal) else source
    if isinstance(source, TransitionsMinimal):
        return _read_transitions([vars(source)], reading)
    if (episodes := _read_one(source, reading, None)) is not None:
        return episodes
    if not isinstance(source, Iterable) or (isinstance(source, np.ndarray) and source.dtype != object):
        raise TypeError(f"Cannot read demonstrations from a {type(source).__name__}; see load_demos for what it takes.")
    episodes, batches = [], []
    for index, item in enumerate(_bounded(source, reading)):
        if isinstance(item, TransitionsMinimal):
            episodes += _read_transitions([vars(item)], reading)
        elif isinstance(item, Mapping) and (loader or item.keys() >= _BATCH_KEYS):
            batches.append(item)
        elif (found := _read_one(item, reading, index)) is not None:
            episodes += found
        else:
            raise ValueError(
                f"{_SOURCE}: item {index} is a {type(item).__name__}; expected a Trajectory, a path, a DataFrame, "
                "or a dict such as {'obs': ..., 'acts': ...}."
            )
    return episodes + (_read_transitions(batches, reading) if batches else [])


def _read_one(item: Any, reading: Reading, index: int | None) -> list[Episode] | None:
    """Reads a path, trajectory, table or dict, which is one episode if it has an ``index`` in a list."""
    if isinstance(item, Trajectory):
        return [Episode.from_trajectory(item, _SOURCE, index or 0)]
    if isinstance(item, str | os.PathLike):
        return read_path(Path(item).expanduser(), reading, index)
    if "pandas" in sys.modules and isinstance(item, sys.modules["pandas"].DataFrame):
        return split(frame_steps(item, "DataFrame", reading), reading, name=index)
    if isinstance(item, np.ndarray) and item.ndim == 2 and not reading.require_actions:
        item = {"obs": item}
    if dataclasses.is_dataclass(item):  # Such as Minari's EpisodeData.
        item = vars(item)
    if not isinstance(item, Mapping):
        return None
    source = _SOURCE if index is None else f"{_SOURCE}[{index}]"
    return split(nested_steps(item, source, reading), reading, name=index)


def _bounded(source: Iterable, reading: Reading) -> Iterator:
    """Yields the items, but gives up on an iterator that shows no sign of ending."""
    for index, item in enumerate(source):
        if not isinstance(source, Sized):
            if index == MAX_ITEMS:
                raise ValueError(f"{_SOURCE}: the iterator gave over {MAX_ITEMS:,} items. If it ends, pass a list.")
            fields = item if isinstance(item, Mapping) else getattr(item, "__dict__", {})
            reading.reserve(sum(getattr(leaf, "nbytes", 0) for _, leaf in leaves(fields)), _SOURCE)
        yield item


def _read_transitions(batches: list[Mapping], reading: Reading) -> list[Episode]:
    """Joins batches of transitions, whose rows need not follow on from each other."""
    flat = [dict(leaves(batch)) for batch in batches]

    def read(key: str) -> np.ndarray:
        try:
            return flat[0][key] if len(flat) == 1 else np.concatenate([batch[key] for batch in flat])
        except (KeyError, ValueError) as error:
            raise ValueError(f"{_SOURCE}: the batches do not all have {key!r} in one shape: {error}") from error

    steps = gather(_SOURCE, list(flat[0]), read, reading)
    arrays = steps.arrays
    infos = [info for batch in batches if isinstance(batch.get("infos"), np.ndarray | list) for info in batch["infos"]]
    if infos and arrays["acts"].shape[:1] == (len(infos),):
        # SB3's VecEnv and Monitor leave these keys on an episode's last step.
        ended = [isinstance(info, dict) and ("terminal_observation" in info or "episode" in info) for info in infos]
        if any(ended):
            arrays.setdefault("dones", np.array(ended))
        if "dones" in arrays and all(says_time_out(infos[row]) is not None for row in np.flatnonzero(arrays["dones"])):
            arrays.setdefault("truncated", np.array([bool(says_time_out(info)) for info in infos]))
    if reading.lengths is None and all(key.startswith(("obs", "acts", "rews", "options")) for key in arrays):
        warnings.warn(
            f"{_SOURCE}: the transitions have no next observations and no episode marks, so each is a one-step "
            "fragment. If they are in order, pass the episodes' lengths to load_demos.",
            stacklevel=4,
        )
        arrays["truncated"] = np.ones(arrays["acts"].shape[:1], bool)
    return split(steps, reading)
