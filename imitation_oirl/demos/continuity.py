"""The check that every source gets: do the rows of each episode look like steps of one system?"""

import numpy as np

from imitation_oirl.demos.alignment import check_alignment
from imitation_oirl.demos.motion import Motion, state_table
from imitation_oirl.demos.reading import Reading, counted
from imitation_oirl.demos.records import Episode

_MOST_COPIES = 64


def check_continuity(episodes: list[Episode], reading: Reading) -> None:
    """Names episodes over the time limit, interleaved rows, unmarked resets and shifted actions.

    Raises:
        ValueError: If rows are interleaved and also pass the time limit, which leaves no doubt.
    """
    longest, limit = max(episodes, key=len), reading.time_limit or np.inf
    unseen = [episode for episode in episodes if not episode.origin.notes and len(episode) > 3]
    if unseen and (copies := _interleaved_copies(max(unseen, key=len))):
        text = (
            f"{max(unseen, key=len)}: each row continues the one {copies} rows above it, as when {copies} environments "
            "are recorded in turn. Name the column that tells them apart with names={'env': ...} (--name env=...)."
        )
        if len(longest) > limit:
            raise ValueError(text)
        reading.warn(text)
    elif unseen:
        _check_jumps(unseen, reading)
        check_alignment(unseen, reading)
    if n_long := sum(len(episode) > limit for episode in episodes):
        text = (
            f"The time limit is {limit:g}, but is passed by {counted(n_long)}, with up to {len(longest):,} steps. "
            "If they were recorded under another, pass time_limit= (--time-limit); if not, their ends are unmarked."
        )
        if text not in longest.origin.notes:
            reading.warn(text)


def _interleaved_copies(episode: Episode) -> int | None:
    """Returns the lag at which most columns change far less than from one row to the next, if there is one."""
    states = state_table(part[:2048] for part in episode.recorded_obs()).astype(float)
    lags = range(1, min(_MOST_COPIES, len(states) // 16) + 1)
    changes = np.array([np.square(states[lag:] - states[:-lag]).mean(axis=0) for lag in lags])
    if len(changes) < 2 or (moving := changes.min(axis=0) > 0).sum() < 2:
        return None
    ratios = np.quantile(changes[:, moving] / changes[0, moving], 0.75, axis=1)
    return lags[ratios.argmin()] if ratios.min() < 0.2 else None


def _check_jumps(episodes: list[Episode], reading: Reading) -> None:
    """A reset leads to where episodes start: most columns jump, or some jump there from elsewhere."""
    tables = [state_table(episode.recorded_obs()) for episode in episodes]
    starts = np.cumsum([0, *map(len, tables)])
    ordinary = np.ones(starts[-1], bool)
    ordinary[starts[1:] - 1] = False
    states = np.concatenate(tables)
    if (
        not states.size or not (states[:: len(states) // 1000 + 1] % 1).any()
    ):  # Codes and counts need not move gradually.
        return
    motion = Motion([states], ordinary)
    rows = motion.unusual_rows()
    rows = rows[ordinary[rows - 1] | (rows == 0)]  # Some environments begin with a stale observation.
    moving = motion.usual > 0
    jumping = motion.jumping_columns(rows)[:, moving]
    resets = (jumping.sum(axis=1) > moving.sum() / 2) & (rows > 0)
    if len(episodes) > 2:
        low, high = states[starts[:-1]].min(axis=0), states[starts[:-1]].max(axis=0)
        margin = (high - low) * 4 / len(episodes) ** 0.5
        before, after = (
            (states[index] >= low - margin) & (states[index] <= high + margin) for index in (rows, rows + 1)
        )
        resets &= after[:, moving].sum(axis=1) > moving.sum() / 2  # A joint that hits its stop can jolt a whole body.
        homeward = jumping & ~before[:, moving] & after.all(axis=1, keepdims=True)
        # A column that often jumps elsewhere, such as that of a slow sensor, is no evidence.
        resets |= homeward[:, 2 * homeward.sum(axis=0) > jumping.sum(axis=0)].any(axis=1)
    if resets.any():
        row = rows[resets][0]
        index = int(np.searchsorted(starts, row, side="right")) - 1
        episode, step = episodes[index], row - starts[index] + 1
        where = "" if episode.first_row is None else f" (data row {episode.first_row + step + 1})"
        reading.warn(
            f"{episode}, step {step}{where}: the observation jumps as it would at a reset, but nothing ends the "
            f"episode there. Found {counted(resets.sum(), 'such jump')}. Mark the ends, or pass lengths= (--lengths)."
        )
