"""Whatever ``load_demos`` is given: paths, and demonstrations that are already in memory."""

import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
from imitation.data.types import Trajectory, TransitionsMinimal
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler

from imitation_oirl.demos.formats.nested import BATCH_KEYS, are_steps, frame_steps, leaves, nested_steps, record_steps
from imitation_oirl.demos.formats.paths import read_path
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Episode, says_time_out
from imitation_oirl.demos.steps import RawRecord, gather

MAX_ITEMS = 200_000
"""The most items taken from an iterator of unknown length, which may be endless."""

_SOURCE = "demonstrations"


def read_source(source: Any, reading: Reading) -> Iterator[RawRecord | Episode]:
    """Reads anything that ``load_demos`` takes."""
    loader = isinstance(source, DataLoader)
    if loader and type(getattr(source.batch_sampler, "sampler", None)) in (RandomSampler, SequentialSampler):
        # A loader shuffles, and drops its last batch; the transitions behind it are whole and in order.
        source = source.dataset if isinstance(source.dataset, TransitionsMinimal) else source
    if (records := _read_one(source, reading, None)) is not None:
        yield from records
        return
    if not isinstance(source, Iterable) or (isinstance(source, np.ndarray) and source.dtype != object):
        raise TypeError(f"Cannot read demonstrations from a {type(source).__name__}; see load_demos for what it takes.")
    items = list(_bounded(source, reading))
    if items and not loader and all(isinstance(item, Mapping) for item in items) and are_steps(items, reading):
        yield record_steps(items, _SOURCE, reading)
        return
    batches = []
    for index, item in enumerate(items):
        if isinstance(item, Mapping) and (loader or item.keys() >= BATCH_KEYS):
            batches.append(item)
        elif (records := _read_one(item, reading, index)) is not None:
            yield from records
        else:
            raise ValueError(
                f"{_SOURCE}: item {index} is a {type(item).__name__}; expected a Trajectory, a path, a DataFrame, "
                "or a dict such as {'obs': ..., 'acts': ...}."
            )
    if batches:
        yield _read_transitions(batches, reading)


def _read_one(item: Any, reading: Reading, index: int | None) -> Iterable[RawRecord | Episode] | None:
    """Reads a path, trajectory, table or dict, which is one episode if it has an ``index`` in a list."""
    if isinstance(item, Trajectory):
        return [Episode.from_trajectory(item, _SOURCE, index or 0)]
    if isinstance(item, TransitionsMinimal):
        return [_read_transitions([vars(item)], reading)]
    if isinstance(item, str | os.PathLike):
        return read_path(Path(item).expanduser(), reading, None if index is None else Path(item).stem)
    source = _SOURCE if index is None else f"{_SOURCE}[{index}]"
    if "pandas" in sys.modules and isinstance(item, sys.modules["pandas"].DataFrame):
        steps = frame_steps(item, "DataFrame", reading)
    elif isinstance(item, np.ndarray) and item.dtype.kind in "biuf" and item.ndim and not reading.require_actions:
        steps = nested_steps({"obs": item}, source, reading)
    elif dataclasses.is_dataclass(item):  # Such as Minari's EpisodeData.
        steps = nested_steps(vars(item), source, reading)
        steps.key, steps.whole = (
            (int(item.id), True) if hasattr(item, "truncations") and hasattr(item, "id") else (None, False)
        )
    elif isinstance(item, Mapping):
        steps = nested_steps(item, source, reading)
    elif index is not None and isinstance(item, list) and item and all(isinstance(row, Mapping) for row in item):
        steps = record_steps(item, source, reading)
    else:
        return None
    steps.name = index
    return [steps]


def _bounded(source: Iterable, reading: Reading) -> Iterator:
    """Yields the items, but gives up on an iterator that shows no sign of ending."""
    for index, item in enumerate(source):
        if not isinstance(source, Sized):
            if index == MAX_ITEMS:
                raise ValueError(f"{_SOURCE}: the iterator gave over {MAX_ITEMS:,} items. If it ends, pass a list.")
            fields = item if isinstance(item, Mapping) else getattr(item, "__dict__", {})
            reading.reserve(sum(getattr(leaf, "nbytes", 0) for _, leaf in leaves(fields)), _SOURCE)
        yield item


def _read_transitions(batches: list[Mapping], reading: Reading) -> RawRecord:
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
        reading.warn(
            "The transitions have no next observations and no episode marks, so each is a one-step fragment. "
            "If they are in order, pass the episodes' lengths to load_demos."
        )
        arrays["truncated"] = np.ones(arrays["acts"].shape[:1], bool)
    return steps
