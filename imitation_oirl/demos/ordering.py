"""Putting rows in time order, and noticing lost rows."""

import numpy as np

from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.steps import RawRecord

_TOTALS = ("total", "totals", "sum", "mean", "average")
_MOST_COPIES = 4096


def sort_rows(steps: RawRecord, reading: Reading) -> None:
    """Sorts reversed, shuffled or interleaved rows, and refuses them where the order cannot be known."""
    arrays = steps.arrays
    if "step" in arrays:
        arrays["step"] = arrays["step"].astype(float)  # Unsigned differences would wrap round.
        if (arrays["step"] % 1 > 0).any():  # A clock, not a counter.
            arrays["time"], steps.columns["time"] = arrays.pop("step"), steps.columns["step"]
    if "time" in arrays:
        arrays["time"] = arrays["time"].astype(float)
    if "episode" in arrays:
        arrays["episode"] = _clean_ids(steps)
    movable = steps.n_obs == len(steps) and steps.lengths is None
    if movable and not arrays.keys() & {"episode", "env", "step"} and steps.has_next_obs:
        _order_by_next_obs(steps, reading)
    if "env" in steps.arrays:
        _group_by_env(steps, reading, movable)
    if "episode" in steps.arrays:
        _sort_episodes(steps, reading, movable)
    elif movable and (clock := _backward_clock(steps)):
        reading.note(f"The rows run backwards by {steps.label(clock)}, and were reversed.")
        steps.take(slice(None, None, -1))


def _clean_ids(steps: RawRecord) -> np.ndarray:
    ids = steps.arrays["episode"]
    if ids.dtype.kind not in "biuf":
        ids = np.char.strip(ids.astype(str))
    blank = np.isin(ids, ["", "nan", "None", "<NA>"]) if ids.dtype.kind == "U" else np.isnan(ids)
    if blank.any():
        raise ValueError(f"{steps.source}, data row {blank.argmax() + 1}: {steps.label('episode')} is empty.")
    if str(ids[-1]).casefold() in _TOTALS:
        raise ValueError(f"{steps.source}: the last row is labelled {ids[-1]}, so it is not a step. Remove it.")
    return ids.astype(np.int64) if ids.dtype.kind == "f" and not (ids % 1).any() else ids


def _order_by_next_obs(steps: RawRecord, reading: Reading) -> None:
    """Where most transitions lead to the row a fixed distance away, that distance is the number of copies."""
    key = max(steps.obs, key=lambda key: steps.arrays[key][0].size)
    obs, after = (steps.arrays[name][: 4 * _MOST_COPIES] for name in (key, f"next_{key}"))

    def equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.asarray((first == second).all(axis=tuple(range(1, first.ndim))))

    if len(obs) < 8 or equal(obs[1:], after[:-1]).mean() > 0.5:
        return
    if equal(obs[:-1], after[1:]).mean() > 0.75:
        reading.note("Each transition leads to the row above it, so the rows were reversed.")
        steps.take(slice(None, None, -1))
        return
    for copies in np.flatnonzero(equal(obs[2 : len(obs) // 4 + 1], after[:1]))[:8] + 2:
        if equal(obs[copies:], after[:-copies]).mean() > 0.75:
            steps.arrays["env"], steps.columns["env"] = np.arange(len(steps)) % copies, steps.columns[f"next_{key}"]
            return


def _group_by_env(steps: RawRecord, reading: Reading, movable: bool) -> None:
    """Brings each copy's rows together. Afterwards ``env`` is a number that changes only between copies."""
    arrays = steps.arrays
    ids = arrays.pop("env")
    copies, codes = np.unique(ids if ids.dtype.kind in "biuf" else ids.astype(str), return_inverse=True)
    changes = codes[1:] != codes[:-1]
    if len(copies) == 1:
        return
    if "episode" in arrays:
        same = arrays["episode"][1:] == arrays["episode"][:-1]
        if not (changes & same).any() and (~same).sum() + 1 == len(np.unique(arrays["episode"])):
            return  # It only says where each episode was recorded.
    arrays["env"] = codes
    if movable and changes.sum() >= len(copies):
        reading.note(f"The rows of {len(copies)} environments alternate, and were split by {steps.label('env')}.")
        steps.take(np.argsort(codes, kind="stable"))


def _sort_episodes(steps: RawRecord, reading: Reading, movable: bool) -> None:
    arrays = steps.arrays
    ids = groups = arrays["episode"]
    if "env" in arrays:  # Each copy may count its own episodes.
        groups = arrays["env"] * len(ids) + np.unique(ids, return_inverse=True)[1]
    same = groups[1:] == groups[:-1]
    firsts = np.flatnonzero(np.append(True, ~same))
    _, where, n_runs = np.unique(groups[firsts], return_index=True, return_counts=True)
    scattered = n_runs.max() > 1
    clock = next((field for field in ("step", "time") if field in arrays), None)
    if clock and movable and (scattered or (np.diff(arrays[clock])[same] < 0).any()):
        order = np.lexsort((arrays[clock], groups))
        gaps = np.diff(arrays[clock][order])[groups[order][1:] == groups[order][:-1]]
        # A column called "time" may be each step's duration. A clock runs one way, or ticks evenly once sorted.
        one_way = (np.diff(arrays[clock])[same] < 0).all() and not scattered
        rising = (np.diff(arrays[clock][np.argsort(groups, kind="stable")]) <= 0).sum() < len(n_runs)
        even = gaps.min() > 0 and np.quantile(gaps, 0.9) < 2 * np.quantile(gaps, 0.1)
        if clock == "step" or one_way or rising or even:
            reading.note(
                f"The rows were out of order, and were sorted by {steps.label('episode')} and {steps.label(clock)}."
            )
            steps.take(order)
            return
    if scattered:
        raise ValueError(
            f"{steps.source}: the rows of episode {ids[firsts[where[n_runs.argmax()]]]} are not together. Sort them, "
            "add a 'step' column, or give each episode an id of its own."
        )


def _backward_clock(steps: RawRecord) -> str | None:
    clock = next((field for field in ("step", "time") if field in steps.arrays), None)
    if clock is None or len(steps) < 4:
        return None
    return clock if (np.diff(steps.arrays[clock]) < 0).mean() > (0.5 if clock == "step" else 0.9) else None


def restarts(steps: RawRecord) -> np.ndarray:
    """Flags the N - 1 rows after which the step count, or a clock that otherwise runs forwards, starts again."""
    if "step" in steps.arrays:
        return np.asarray(steps.arrays["step"][1:] <= steps.arrays["step"].min())
    if "time" in steps.arrays and len(steps) > 1:
        clock = steps.arrays["time"]
        ticks = np.diff(clock)
        if (ticks > 0).mean() > 0.75:
            return np.asarray((ticks < 0) & (clock[1:] <= clock.min() + np.median(ticks)))
    return np.zeros(len(steps) - 1, bool)


def check_step_numbers(steps: RawRecord, last: np.ndarray) -> None:
    """Refuses step numbers that repeat or skip within an episode, whose last rows ``last`` flags."""
    arrays = steps.arrays
    if "step" not in arrays:
        return
    numbers = arrays["step"]
    gaps = np.diff(numbers)
    stride = gaps[~last[:-1] & (gaps > 0)].min(initial=np.inf)
    wrong = ~last[:-1] & (gaps != stride)
    if "episode" in arrays and "env" not in arrays:  # Two recordings that share an id interleave when sorted.
        wrong |= (gaps == 0) & (arrays["episode"][1:] == arrays["episode"][:-1])
    if wrong.any():
        row = int(wrong.argmax())
        episode = arrays["episode"][row] if "episode" in arrays else last[:row].sum()
        raise ValueError(
            f"{steps.source}, episode {episode}: {steps.label('step')} goes from {numbers[row]:.0f} to "
            f"{numbers[row + 1]:.0f}, so rows are missing, repeated or out of order. "
            "If that column does not count steps, pass names={'step': None}."
        )
