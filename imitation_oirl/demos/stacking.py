"""Arrays shaped (episodes, steps, ...) or (steps, environments, ...)."""

import math

import numpy as np

from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import is_obs
from imitation_oirl.demos.steps import RawRecord

_FLAGS = ("terminated", "truncated", "dones")


def unstack(steps: RawRecord, reading: Reading) -> None:
    """Lays stacked arrays out as one row per step, without their padding. Other arrays are left alone."""
    if not _is_stacked(steps, reading):
        return
    arrays, shape = steps.arrays, steps.arrays["acts"].shape[:2]
    stacked = [field for field, array in arrays.items() if _leads_with(array, shape, extra=is_obs(field))]
    obs = next(iter(steps.obs.values()))
    by_time = time_comes_first(obs) if obs.shape[:2] == shape else len(obs) > shape[0]
    if by_time:
        arrays |= {field: arrays[field].swapaxes(0, 1) for field in stacked}
    count, length = arrays["acts"].shape[:2]
    reading.note(f"The arrays were read as ({'steps, environments' if by_time else 'episodes, steps'}, ...).")
    sizes = _unpadded_lengths(steps, count, length)
    reading.note("{n} of padding at the ends of episodes were left out.", count * length - sizes.sum(), "row")
    for field, array in arrays.items():
        if field in stacked:
            arrays[field] = array[np.arange(array.shape[1]) < sizes[:, None] + array.shape[1] - length]
        elif array.shape in ((count,), (count, 1)):
            arrays[field] = np.repeat(array.ravel(), sizes)
            if field in _FLAGS:
                arrays[field] = arrays[field] * np.isin(np.arange(sizes.sum()), np.cumsum(sizes) - 1)
    arrays.setdefault("env" if by_time else "episode", np.repeat(np.arange(count), sizes))
    steps.in_place, steps.whole = False, False
    steps.columns = {field: names[:1] for field, names in steps.columns.items()}


def _leads_with(array: np.ndarray, shape: tuple[int, ...], *, extra: bool) -> bool:
    """Whether an array's first two axes are ``shape``, or with ``extra``, one more along either."""
    return array.ndim >= 2 and tuple(np.subtract(array.shape[:2], shape)) in ((0, 0), (0, 1), (1, 0))[: 1 + 2 * extra]


def _is_stacked(steps: RawRecord, reading: Reading) -> bool:
    acts = steps.arrays["acts"]
    key, obs = next(iter(steps.obs.items()))
    if acts.ndim < 2 or acts.shape[1] < 2 or not acts.size or not _leads_with(obs, acts.shape[:2], extra=True):
        return False
    numbers = [array for field, array in steps.arrays.items() if field in (*_FLAGS, "rews", "starts")]
    if any(array.shape[:2] == acts.shape[:2] for array in numbers):
        return True
    if key in reading.spaces:
        return math.prod(obs.shape[2:]) == math.prod(reading.spaces[key].shape or ())
    return obs.ndim > 2 and "rews" not in steps.arrays


def time_comes_first(obs: np.ndarray) -> bool:
    """Returns whether stacked observations drift apart along their first axis, and not along their second."""
    if len(obs) < 8:
        return False
    corner = obs[:256, :256]
    corner = corner.reshape(*corner.shape[:2], -1)
    corner = np.nan_to_num(corner[..., :: corner.shape[2] // 65 + 1].astype(float))
    first = _drift(corner).max()
    if (
        obs.shape[1] < 8
    ):  # Too few to measure. A short first axis may seem to drift by chance, so it must be smooth too.
        smoother = np.abs(np.diff(corner, axis=0)).mean() < np.abs(np.diff(corner, axis=1)).mean()
        return bool(first > 3 and (len(obs) >= 32 or smoother))
    second = _drift(corner.swapaxes(0, 1))  # Episodes that are sorted by their goal drift along both.
    return bool(first > max(3, 2 * second.max()) and np.median(second) < 2)


def _drift(table: np.ndarray) -> np.ndarray:
    """How many times further apart each moving column is at a long lag than at a lag of 1. Unrelated rows give 1."""
    lags = (1, 4, max(4, len(table) // 4))
    near, *far = (np.square(table[lag:] - table[:-lag]).mean(axis=(0, 1)) for lag in lags)
    return np.max(far, axis=0)[near > 0] / near[near > 0] if near.any() else np.ones(1)


def _unpadded_lengths(steps: RawRecord, count: int, length: int) -> np.ndarray:
    """Takes the given lengths. Without any, padding is zeros, NaN, or an ended episode's last observation repeated."""
    if steps.lengths is not None and np.shape(steps.lengths) == (count,):
        sizes, steps.lengths = np.asarray(steps.lengths), None
        if sizes.dtype.kind not in "iu" or sizes.min() < 1 or sizes.max() > length:
            raise ValueError(f"{steps.source}: episode lengths must be integers from 1 to {length}; found {sizes}.")
        return sizes
    arrays = steps.arrays
    parts = [part.reshape(*part.shape[:2], -1) for part in steps.obs.values()]
    blank = np.all([~(np.abs(part) > 0).any(axis=2) for part in parts], axis=0)[:, -length:]
    blank &= ~(np.abs(arrays["acts"].reshape(count, length, -1)) > 0).any(axis=2)
    blank &= any(part.dtype.kind == "f" or part.shape[2] > 4 for part in parts)  # Else zeros may be a state.
    flags = [
        arrays[field].reshape(count, length) == 1 for field in _FLAGS if field in arrays and arrays[field].size > count
    ]
    if flags:
        ended = np.logical_or.accumulate(np.any(flags, axis=0), axis=1)[:, :-1]
        frozen = np.all([(part[:, 1:] == part[:, :-1]).all(axis=2) for part in parts], axis=0)[:, 1 - length :]
        blank[:, 1:] |= ended & (frozen | np.append(frozen[:, 1:], frozen[:, -1:], axis=1))
    return np.maximum(length - np.logical_and.accumulate(blank[:, ::-1], axis=1).sum(axis=1), 1)
