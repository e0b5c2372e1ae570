"""Cutting rows of steps into episodes."""

import numpy as np

from imitation_oirl.demos.endings import read_endings
from imitation_oirl.demos.flags import END_FLAGS, any_flag, clear_lasting_flags, move_down, read_flag, reset_rows
from imitation_oirl.demos.motion import Motion
from imitation_oirl.demos.ordering import check_step_numbers, restarts, sort_rows
from imitation_oirl.demos.origins import NO_ORIGIN, Origin
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Ending, Episode, Layout
from imitation_oirl.demos.sizes import check_sizes, take_lengths
from imitation_oirl.demos.stacking import unstack
from imitation_oirl.demos.steps import RawRecord
from imitation_oirl.demos.transitions import breaks, reset_observations

_ASK_FOR_BOUNDARIES = (
    "Give the episode boundaries: pass lengths=[...] (--lengths; one number if all are equally long), "
    "or add an 'episode' id, 'episode_starts', 'done', or 'terminated' and 'truncated'."
)


def split(steps: RawRecord, reading: Reading) -> list[Episode]:
    """Cuts rows into episodes wherever any of the source's marks says so. The rows may be changed."""
    take_lengths(steps, reading)
    unstack(steps, reading)
    check_sizes(steps, reading)
    sort_rows(steps, reading)
    arrays, n_rows = steps.arrays, len(steps)
    stream_ends = np.arange(n_rows) == n_rows - 1
    if "env" in arrays:
        stream_ends[:-1] |= arrays["env"][1:] != arrays["env"][:-1]
    marks = _marked_ends(steps) | stream_ends
    given = steps.name is not None or steps.whole or steps.lengths is not None or "episode" in arrays
    delimited = given or bool(marks[:-1].any()) or not arrays["acts"].size

    idle = _rows_without_action(steps)
    flags = {field: read_flag(steps, field, idle) for field in END_FLAGS if field in arrays}
    closing = np.zeros(n_rows, bool)
    if idle[marks].all() and np.diff(np.flatnonzero(marks), prepend=-1).min() > 1:
        closing = marks.copy()
        move_down(flags, np.flatnonzero(closing))
    cut = breaks(steps, reading)
    flagged = any_flag(flags, n_rows)
    motion = Motion(steps.obs.values(), ~(marks | cut | flagged | np.roll(flagged, 1)))
    clear_lasting_flags(steps, flags, marks | cut, motion, reading)
    flagged = any_flag(flags, n_rows)
    check_step_numbers(steps, marks | flagged | np.roll(flagged, 1) & idle)

    plain_rows = steps.n_obs == n_rows and steps.layout is Layout.STEPS and not reading.obs_after_action
    if plain_rows and not closing.any() and arrays["acts"].size and not (flagged & cut & ~stream_ends).any():
        resets = reset_rows(steps, flagged, stream_ends, motion, reading.time_limit)
        text = "In {n} the row after the end flag is the environment's reset step. It gave the final observation."
        reading.note(text, len(resets))
        move_down(flags, resets)
        marks[resets - 1], closing[resets] = False, True
    last = marks | any_flag(flags, n_rows)
    if not steps.has_next_obs and not steps.whole and steps.n_obs == n_rows:
        cut = _unmarked_time_outs(last, motion, reading)
    _check_marks(steps, set(flags), last | cut, delimited or bool(cut.any()), reading)

    known = np.full(n_rows, steps.has_next_obs or steps.n_obs > n_rows)
    if steps.has_next_obs:
        known = ~reset_observations(flags, last & ~closing, cut, stream_ends)
        text = "In {n} the last next observation is the following episode's first, so the final one counts as missing."
        reading.note(text, (~known).sum())
        _note_fragments(steps, last, cut, reading)
    ends = np.flatnonzero(last | cut)
    success = _success(steps, ends, closing)
    endings = read_endings(steps, flags, ends, cut & ~last, stream_ends, success, reading, delimited=delimited)
    layouts = [Layout.CLOSING if closes else steps.layout for closes in closing[ends].tolist()]
    return _episodes(steps, ends, known[ends], endings, success, layouts)


def _marked_ends(steps: RawRecord) -> np.ndarray:
    """Flags each row that ids, start flags, a clock or given lengths make an episode's last."""
    arrays, n_rows = steps.arrays, len(steps)
    last = np.zeros(n_rows, bool)
    if "episode" in arrays:
        last[:-1] |= arrays["episode"][1:] != arrays["episode"][:-1]
    elif not steps.whole:
        last[:-1] |= restarts(steps)
    if "starts" in arrays:
        last[:-1] |= read_flag(steps, "starts")[1:]
    if steps.lengths is not None:
        sizes = np.asarray(steps.lengths)
        if sizes.dtype.kind not in "iu" or sizes.ndim > 1 or not sizes.size or sizes.min() < 1:
            raise ValueError(f"{steps.source}: episode lengths must be positive integers; found {sizes}.")
        sizes = sizes if sizes.ndim else np.full(max(n_rows // int(sizes), 1), sizes)
        if sizes.sum() != n_rows:
            raise ValueError(f"{steps.source}: the lengths add up to {sizes.sum():,} steps, but there are {n_rows:,}.")
        last[np.cumsum(sizes, dtype=int) - 1] = True
    return last


def _rows_without_action(steps: RawRecord) -> np.ndarray:
    """A table can hold a final observation only in a row of its own."""
    acts = steps.arrays["acts"].reshape(len(steps), -1)
    idle = np.zeros(len(steps), bool)
    if steps.table and acts.size and acts.dtype.kind == "f":
        rows = np.flatnonzero(np.isnan(acts[:, 0]))
        idle[rows] = np.isnan(acts[rows]).all(axis=1)
    return idle


def _unmarked_time_outs(last: np.ndarray, motion: Motion, reading: Reading) -> np.ndarray:
    """Flags the rows at which the time limit falls, if the observations jump there as they do at a reset."""
    found, limit, ends = np.zeros_like(last), reading.time_limit, np.flatnonzero(last)
    lengths = np.diff(ends, prepend=-1)
    if limit is None or lengths.max() <= limit:
        return found
    step, long = int(limit), zip(ends[lengths > limit], lengths[lengths > limit], strict=True)
    rows = np.concatenate([np.arange(end - length + step, end, step) for end, length in long])
    share, others = motion.jumps(rows).mean(), np.setdiff1d(motion.unusual_rows(), rows)
    n_others = motion.jumps(others).sum()
    if (share == 1 and (n_others / len(last)) ** len(rows) < 1e-3) or (share >= 0.75 and not n_others):
        found[rows] = True
        reading.note(
            f"Nothing marks the end of {{n}}, but the observations jump at the time limit of {step}.", len(rows)
        )
    return found


def _check_marks(steps: RawRecord, flags: set[str], last: np.ndarray, delimited: bool, reading: Reading) -> None:
    n_rows, n_obs, n_episodes = len(steps), steps.n_obs, int(last.sum())
    longest = np.diff(np.flatnonzero(last), prepend=-1).max()
    if not (delimited or steps.has_next_obs):
        if n_episodes == 1 and n_obs != n_rows + 1 and not any(steps.arrays[field][-1] == 1 for field in flags):
            raise ValueError(
                f"{steps.source}: nothing marks the episodes in its {n_rows:,} rows. {_ASK_FOR_BOUNDARIES}"
            )
        if flags == {"terminated"} and longest > (reading.time_limit or np.inf):
            raise ValueError(
                f"{steps.source}: {longest:,} rows pass without an end, but the time limit is {reading.time_limit}, "
                f"so time-outs seem to be unmarked. {_ASK_FOR_BOUNDARIES}"
            )
    if n_obs not in (n_rows, n_rows + n_episodes):
        raise ValueError(
            f"{steps.source}: {n_rows:,} actions in {n_episodes:,} episodes need {n_rows:,} observations, or "
            f"{n_rows + n_episodes:,} with each episode's final one; found {n_obs:,}."
        )


def _note_fragments(steps: RawRecord, last: np.ndarray, cut: np.ndarray, reading: Reading) -> None:
    count = (cut & ~last).sum()
    numbered = count > len(steps) / 2 and steps.arrays.keys() >= {"episode", "step"}
    if numbered and np.median(np.diff(steps.arrays["step"])) == 1:
        raise ValueError(
            f"{steps.source}: the rows are consecutive steps, but in {count:,} of {len(steps):,} the next "
            "observation is not the following row's. Check its units and its order, or pass names={'next_obs': None}."
        )
    reading.note(
        "In {n} the next observation is not the following row's, so an episode was cut off there.", count, "row"
    )


def _success(steps: RawRecord, ends: np.ndarray, closing: np.ndarray) -> np.ndarray:
    """(E,) 1, 0, or NaN where the source does not say. What counts is the last step."""
    if "success" in steps.arrays:
        values = steps.arrays["success"].astype(float)
        return np.fmax(values[ends], values[ends - closing[ends]])
    if steps.success is not None and steps.success.size == len(ends):
        return steps.success.astype(float).ravel()
    return np.full(len(ends), np.nan)


def _episodes(
    steps: RawRecord,
    ends: np.ndarray,
    known: np.ndarray,
    endings: list[Ending],
    success: np.ndarray,
    layouts: list[Layout],
) -> list[Episode]:
    arrays, obs = steps.arrays, steps.obs
    if steps.n_obs == len(steps):
        for key, array in obs.items():
            finals = array[ends]
            if known.any():
                finals = np.where(known.reshape(-1, *[1] * (array.ndim - 1)), arrays[f"next_{key}"][ends], finals)
            obs[key] = np.insert(array.astype(finals.dtype, copy=False), ends + 1, finals, axis=0)
    per_step = {field: arrays[field] for field in ("acts", "rews", "options") if field in arrays}
    columns = {key: steps.columns[key] for key in obs if len(steps.columns[key]) > 1}
    numbers = arrays["step"].astype(np.int64) if "step" in arrays else None
    starts = np.append(0, ends[:-1] + 1)
    ids = arrays["episode"][starts].tolist() if "episode" in arrays else None
    episodes = []
    for index, (start, stop) in enumerate(zip(starts.tolist(), (ends + 1).tolist(), strict=True)):
        parts = {key: array[start + index : stop + index + 1] for key, array in obs.items()}
        parts |= {field: array[start:stop] for field, array in per_step.items()}
        own_id = ids[index] if ids else steps.key if len(ends) == 1 else None
        name = next(name for name in (own_id, steps.name if len(ends) == 1 else None, index) if name is not None)
        episode = Episode(steps.source, name, parts, endings[index], bool(known[index]), steps.columns)
        frames = None if numbers is None else numbers[start:stop]
        did = None if success[index] != success[index] else bool(success[index])
        episode.origin = Origin(columns, episode=own_id, frames=frames, success=did) or NO_ORIGIN
        episode.layout, episode.first_row = layouts[index], start if steps.in_place else None
        episode.masks = steps.masks(own_id) if steps.masks else ()
        episodes.append(episode)
    return episodes
