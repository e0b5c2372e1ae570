"""Cutting rows of steps into episodes."""

import warnings
from collections.abc import Sequence

import numpy as np

from imitation_oirl.demos.endings import read_endings
from imitation_oirl.demos.ordering import check_step_numbers, sort_rows
from imitation_oirl.demos.origins import Origin
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Episode, is_obs
from imitation_oirl.demos.steps import Steps

_END_FLAGS = ("terminated", "truncated", "dones")
_ASK_FOR_BOUNDARIES = (
    "Give the episode boundaries: pass lengths=[...] (or one number, if all are equally long), "
    "or add an 'episode' id, 'episode_starts', 'done', or 'terminated' and 'truncated'."
)


def split(steps: Steps, reading: Reading, *, name: object = None) -> list[Episode]:
    """Cuts rows into episodes wherever any of the source's marks says so.

    Args:
        steps: The rows; they may be changed.
        reading: The call's settings.
        name: The episode's name, if the source holds these rows as one episode, so that they need no marks.
    """
    _check_sizes(steps)
    sort_rows(steps)
    last = _marked_ends(steps, reading.lengths)
    delimited = name is not None or reading.lengths is not None or "episode" in steps.arrays or bool(last[:-1].any())
    delimited |= not steps.arrays["acts"].size
    last = _drop_final_rows(steps, last)
    arrays, n_steps = steps.arrays, len(last)
    flags = {field: _flag(steps, field) for field in _END_FLAGS if field in arrays}
    flagged = np.any([np.zeros(n_steps, bool), *flags.values()], axis=0)
    obs = {key: array for key, array in arrays.items() if is_obs(key)}
    next_obs = {key: arrays[f"next_{key}"] for key in obs if f"next_{key}" in arrays}
    n_obs = len(next(iter(obs.values())))
    chained = n_obs == n_steps and len(next_obs) == len(obs)
    last |= flagged
    check_step_numbers(steps, last)
    if not (delimited or flagged.any() or chained or n_obs == n_steps + 1):
        raise ValueError(f"{steps.source}: nothing marks the episodes in its {n_steps:,} rows. {_ASK_FOR_BOUNDARIES}")

    jumps = np.zeros(n_steps, bool)
    if chained:
        jumps[:-1] = np.any([_differ(next_obs[key][:-1], obs[key][1:]) for key in obs], axis=0)
    ends = np.flatnonzero(last | jumps)
    lengths = np.diff(ends, prepend=-1)
    if not (delimited or chained) and set(flags) == {"terminated"} and lengths.max() > (reading.time_limit or np.inf):
        raise ValueError(
            f"{steps.source}: {lengths.max():,} rows pass without an end, but the time limit is {reading.time_limit}, "
            f"so time-outs seem to be unmarked. {_ASK_FOR_BOUNDARIES}"
        )
    if chained and flagged[:-1].sum() > 1 and not jumps.any():
        warnings.warn(
            f"{steps.source}: at every episode's end the next observation is the following episode's first. If a "
            "VecEnv's automatic reset put it there, pass names={'next_obs': None}.",
            stacklevel=2,
        )
    has_final_obs = chained or n_obs > n_steps
    if n_obs == n_steps:
        finals = next_obs if has_final_obs else obs
        obs = {key: _insert_after(array, ends, finals[key][ends]) for key, array in obs.items()}
    elif n_obs != n_steps + len(ends):
        raise ValueError(
            f"{steps.source}: {n_steps:,} actions in {len(ends):,} episodes need {n_steps:,} observations, or "
            f"{n_steps + len(ends):,} with each episode's final one; found {n_obs:,}."
        )

    endings = read_endings(steps, flags, ends, jumps & ~last, reading.time_limit, delimited=delimited)
    per_step = {field: arrays[field] for field in ("acts", "rews", "options") if field in arrays}
    columns = {key: steps.columns[key] for key in obs if len(steps.columns[key]) > 1}
    names = arrays["episode"][ends].tolist() if "episode" in arrays else range(len(ends))
    episodes = []
    for index, (start, stop) in enumerate(zip((ends + 1 - lengths).tolist(), (ends + 1).tolist(), strict=True)):
        parts = {key: array[start + index : stop + index + 1] for key, array in obs.items()}
        parts |= {field: array[start:stop] for field, array in per_step.items()}
        label = names[index] if name is None or len(ends) > 1 else name
        frames = arrays["step"][start:stop].astype(np.int64) if "step" in arrays else None
        origin = Origin(columns, episode=names[index] if "episode" in arrays else None, frames=frames)
        episodes.append(Episode(steps.source, label, parts, endings[index], has_final_obs, steps.columns, None, origin))
    return episodes


def _check_sizes(steps: Steps) -> None:
    """Makes sure that every field has a row per step, and that the one-number fields are flat."""
    arrays = steps.arrays
    if not arrays["acts"].ndim or not len(arrays["acts"]):
        raise ValueError(f"{steps.source}: expected a row of actions for each step; found no steps.")
    n_steps = len(arrays["acts"])
    obs_rows = next(array.shape[:1] for key, array in arrays.items() if is_obs(key)) or (n_steps,)
    for field, array in arrays.items():
        if field in _END_FLAGS and not array.ndim:  # One flag for the whole episode.
            arrays[field] = np.append(np.zeros(n_steps - 1), array)
        elif field == "episode" and not array.ndim:
            arrays[field] = np.full(n_steps, array)
        elif is_obs(field) or field.startswith(("next_obs", "acts")):
            rows = obs_rows if is_obs(field) else (n_steps,)
            shape = arrays.get(field.removeprefix("next_"), array).shape[1:]
            if array.shape != rows + shape:
                raise ValueError(f"{steps.source}: {steps.label(field)} has shape {array.shape}, not {rows + shape}.")
        elif array.shape in ((n_steps,), (n_steps, 1)):
            arrays[field] = array.reshape(n_steps)
        else:
            raise ValueError(
                f"{steps.source}: expected one value in {steps.label(field)} for each of the {n_steps:,} rows of "
                f"actions; found shape {array.shape}. Pass separate episodes as a list with one dict each, or "
                f"ignore the key with names={{{field!r}: None}}."
            )


def _marked_ends(steps: Steps, lengths: int | Sequence[int] | None) -> np.ndarray:
    """Flags the last row, and each row that ids, start flags, step numbers or given lengths make an episode's last."""
    arrays, n_steps = steps.arrays, len(steps.arrays["acts"])
    last = np.arange(n_steps) == n_steps - 1
    if "episode" in arrays:
        last[:-1] |= arrays["episode"][1:] != arrays["episode"][:-1]
    elif "step" in arrays:
        last[:-1] |= arrays["step"][1:] <= arrays["step"].min()
    if "starts" in arrays:
        last[:-1] |= _flag(steps, "starts")[1:]
    if lengths is not None:
        sizes = np.asarray(lengths)
        if sizes.dtype.kind not in "iu" or sizes.ndim > 1 or not sizes.size or sizes.min() < 1:
            raise ValueError(f"{steps.source}: episode lengths must be positive integers; found {sizes}.")
        sizes = sizes if sizes.ndim else np.full(max(n_steps // int(sizes), 1), sizes)
        if sizes.sum() != n_steps:
            raise ValueError(f"{steps.source}: the lengths add up to {sizes.sum():,} steps, but there are {n_steps:,}.")
        last[np.cumsum(sizes) - 1] = True
    return last


def _drop_final_rows(steps: Steps, last: np.ndarray) -> np.ndarray:
    """Where each episode of a table closes with a row that has no action, keeps only that row's observation."""
    arrays = steps.arrays
    if (
        not steps.table
        or not arrays["acts"].size
        or not np.isnan(arrays["acts"][last]).all()
        or np.diff(np.flatnonzero(last), prepend=-1).min() < 2
    ):
        return last
    before = np.roll(last, -1)
    for field, array in arrays.items():
        if field in _END_FLAGS:
            array = np.where(before, np.fmax(array, np.roll(array, -1)), array)
        if not is_obs(field):
            arrays[field] = array[~last]
    return before[~last]


def _flag(steps: Steps, field: str) -> np.ndarray:
    values = steps.arrays[field]
    if (wrong := np.flatnonzero((values != 0) & (values != 1))).size:
        found = "nothing" if np.isnan(values[wrong[0]]) else values[wrong[0]]
        raise ValueError(
            f"{steps.source}, data row {wrong[0] + 1}, column {steps.label(field)}: expected true, false, 1 or 0; "
            f"found {found}. If the row is a total, a note or cut short, remove it."
        )
    return values.astype(bool)


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Flags the rows that differ by more than single precision. NaN is left to the checks."""
    with np.errstate(invalid="ignore", over="ignore"):
        unequal = np.abs(first - second) > 1e-6 * np.abs(first) if first.dtype.kind == "f" else first != second
    return np.asarray(unequal.any(axis=tuple(range(1, unequal.ndim))))


def _insert_after(array: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.insert(array.astype(np.result_type(array, values), copy=False), rows + 1, values, axis=0)
