"""End flags, which do not always sit on an episode's last row and only there."""

import numpy as np

from imitation_oirl.demos.motion import Motion
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.steps import RawRecord

END_FLAGS = ("truncated", "dones", "terminated")
Flags = dict[str, np.ndarray]
"""Whichever of the end flags the source has, each (N,) bool."""


def read_flag(steps: RawRecord, field: str, may_be_empty: np.ndarray | bool = False) -> np.ndarray:
    """Returns a field as (N,) bool, and refuses any other value."""
    values = steps.arrays[field]
    if values.dtype != bool and (wrong := (values != 0) & (values != 1) & ~(may_be_empty & np.isnan(values))).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"{steps.source}, data row {row + 1}, column {steps.label(field)}: expected true, false, 1 or 0; found "
            f"{'nothing' if np.isnan(values[row]) else values[row]}. If the row is a total, a note or cut short, "
            "remove it."
        )
    return np.asarray(values == 1)


def any_flag(flags: Flags, n_rows: int) -> np.ndarray:
    """(N,) bool, where any kind of flag is on."""
    return np.asarray(np.any([np.zeros(n_rows, bool), *flags.values()], axis=0))


def clear_lasting_flags(steps: RawRecord, flags: Flags, ends: np.ndarray, motion: Motion, reading: Reading) -> None:
    """Where a flag stays on while the episode goes on, as in D4RL's mazes and ManiSkill, keeps it only at the end.

    Args:
        steps: The rows.
        flags: Changed in place.
        ends: (N,) bool, the rows that something else makes an episode's last.
        motion: Tells a flag that stays on from a series of one-step episodes.
        reading: Takes the note.
    """
    for field, flag in flags.items():
        inner = flag & ~ends
        staying, falling = np.flatnonzero(inner & np.roll(flag, -1)), np.flatnonzero(inner & ~np.roll(flag, -1))
        if steps.whole:
            cuts = falling[:0]
        elif len(staying) and not flag.all() and (_within_marks(steps, falling) or _go_on(staying, falling, motion)):
            reset = motion.jumps(falling) if steps.n_obs == len(steps) else np.zeros(len(falling), bool)
            cuts = falling[reset] if reset.any() or ends[:-1].any() or steps.n_obs > len(steps) else falling
        else:
            ends = ends | flag
            continue
        ends = ends.copy()
        ends[cuts] = True
        flags[field] = flag & ends
        text = f"{steps.label(field)} is on in {{n}} after which the episode goes on. Only its last row counts."
        reading.note(text, (flag & ~ends).sum(), "row")


def _within_marks(steps: RawRecord, falling: np.ndarray) -> bool:
    """Whether the source delimits its episodes, and the flag never goes off inside one."""
    marked = steps.name is not None or steps.lengths is not None or steps.n_obs == len(steps) + 1
    return not len(falling) and (marked or bool(steps.arrays.keys() & {"episode", "starts", "step"}))


def _go_on(staying: np.ndarray, falling: np.ndarray, motion: Motion) -> bool:
    return len(staying) >= len(falling) and motion.follow_on(staying)


def reset_rows(
    steps: RawRecord, flagged: np.ndarray, stream_ends: np.ndarray, motion: Motion, limit: float | None
) -> np.ndarray:
    """Finds the row that Gymnasium 1's vector environments add after each ending.

    It holds the final observation, an action that is ignored and no reward, and it leads to the reset.

    Args:
        steps: The rows.
        flagged: (N,) bool, where an end flag is on.
        stream_ends: (N,) bool, the last row of the recording, or of each environment's.
        motion: Shows whether observations jump after the flagged row, or after the next.
        limit: The time limit, which such a row makes episodes pass by one.

    Returns:
        The numbers of those rows: one after every ending that has a row after it, or none.
    """
    ends = np.flatnonzero(flagged & ~stream_ends)
    after, rews, none = ends + 1, steps.arrays.get("rews"), ends[:0]
    if not len(ends) or flagged[after].any():
        return none
    if np.isnan(steps.arrays["acts"][after]).all():
        return after
    if rews is not None and (np.abs(rews[after]) > 0).any():
        return none
    at_end, at_next = motion.jumps(ends).mean(), motion.jumps(after).mean()
    if at_end > at_next:
        return none
    lengths = np.diff(np.flatnonzero(flagged | stream_ends), prepend=-1)
    one_too_long = lengths.max() - 1 == limit and lengths[0] != lengths.max()
    unrewarded = rews is not None and rews[0] != 0 and np.mean(~(np.abs(rews) > 0)) ** len(ends) < 0.01
    return after if one_too_long or unrewarded or at_next > max(0.5, 4 * at_end) else none


def move_down(flags: Flags, rows: np.ndarray) -> None:
    """Moves the flags of the rows above ``rows`` onto them."""
    for flag in flags.values():
        flag[rows] |= flag[rows - 1]
        flag[rows - 1] = False
