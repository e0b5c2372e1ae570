"""What recorded next observations say about the rows."""

import numpy as np

from imitation_oirl.demos.flags import Flags, any_flag
from imitation_oirl.demos.motion import sample_of
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.steps import RawRecord

_BLOCK = 2**18
# Rounding is an error of up to this share of a column's spread, and on average of this share of a step.
_OF_SPREAD, _OF_STEP = 0.05, 0.1


def breaks(steps: RawRecord, reading: Reading) -> np.ndarray:
    """Flags the rows whose next observation is not the following row's, allowing for rounding."""
    found = np.zeros(len(steps), bool)
    for key, obs in steps.obs.items() if steps.has_next_obs else ():
        obs, after = (array.reshape(len(obs), -1) for array in (obs, steps.arrays[f"next_{key}"]))
        rows = np.flatnonzero(_differ(after[:-1], obs[1:], 0.0))
        if len(rows) > 2 and obs.dtype.kind == after.dtype.kind == "f":
            far = _differ(
                after[:-1], obs[1:], _OF_SPREAD * np.nan_to_num(sample_of(obs[:: obs.size // 2**22 + 1])).std(axis=0)
            )[rows]
            near = sample_of(rows[~far])[: 2**22 // obs.shape[1] + 1]
            error, step = (np.abs(after[near] - obs[index]).sum() for index in (near + 1, near))
            if (~far).sum() > far.sum() and error < _OF_STEP * step:
                reading.note("Next observations match the following rows only up to rounding, and were joined to them.")
                rows = rows[far]
        found[rows] = True
    return found


def _differ(first: np.ndarray, second: np.ndarray, tolerance: np.ndarray | float) -> np.ndarray:
    """Flags the rows that differ by more than the tolerance and single precision. NaN is left to the checks."""
    found, size = np.zeros(len(first), bool), _BLOCK // max(first.shape[1], 1) + 1
    for start in range(0, len(first), size):
        a, b = first[start : start + size], second[start : start + size]
        unequal = a != b
        if a.dtype.kind == "f" and unequal.any():
            with np.errstate(invalid="ignore", over="ignore"):
                unequal = np.abs(a - b) > 1e-6 * np.abs(a) + tolerance
        found[start + np.flatnonzero(unequal) // max(a.shape[1], 1)] = True
    return found


def reset_observations(flags: Flags, ends: np.ndarray, cut: np.ndarray, stream_ends: np.ndarray) -> np.ndarray:
    """Flags the endings whose next observation is not the final one but the reset that followed it.

    D4RL's ``qlearning_dataset`` writes those, and so does a loop over a ``VecEnv``. One ending can lead to the next
    start by chance, so every ending of its kind must do so.

    Args:
        flags: The end flags.
        ends: (N,) bool, each episode's last row, if it is not a closing row.
        cut: (N,) bool, where the next observation is not the following row's.
        stream_ends: (N,) bool, the rows that have no following row to compare with.
    """
    found = np.zeros_like(ends)
    for kind in (*flags.values(), any_flag(flags, len(ends)) if flags else ends):
        compared = kind & ends & ~stream_ends
        if compared.any() and not cut[compared].any():
            found |= kind & ends
    return found
