"""Telling terminations from time-outs, and from recordings that just stop."""

import numpy as np

from imitation_oirl.demos.flags import Flags
from imitation_oirl.demos.motion import state_table
from imitation_oirl.demos.reading import Reading, counted
from imitation_oirl.demos.records import Ending, Episode
from imitation_oirl.demos.steps import RawRecord

EARLY_ENDS = ("terminated", "cut_off")
_SETTLE = "early_ends='terminated' or 'cut_off' (--early-ends)"


def read_endings(
    steps: RawRecord,
    flags: Flags,
    ends: np.ndarray,
    cut: np.ndarray,
    stream_ends: np.ndarray,
    success: np.ndarray,
    reading: Reading,
    *,
    delimited: bool,
) -> list[Ending]:
    """Returns what the source itself says about each episode's last step.

    Args:
        steps: The rows.
        flags: Their end flags.
        ends: The row of each episode's last step.
        cut: (N,) bool, true where no mark ends an episode but the next row does not follow on.
        stream_ends: (N,) bool, the last row of the recording, or of each environment's.
        success: (E,) 1, 0 or NaN.
        reading: Holds the time limit, and takes the notes.
        delimited: Whether anything but end flags and jumps says where episodes end.
    """
    stopped, time_limit = flags.get("terminated", flags.get("dones")), reading.time_limit
    if stopped is None:
        stopped = ~cut & ~flags.get("truncated", np.zeros_like(cut))
        # Start flags and time-out flags come from the environment, but say nothing about the recording's last row.
        from_env = "starts" in steps.arrays
        stopped[stream_ends] &= not from_env and (delimited or not (flags or cut.any()))
        kind = Ending.DONE if from_env else Ending.UNMARKED
        if not from_env and not np.isnan(success).any():
            reading.note("The source records success, so only a successful episode can count as terminated.")
            stopped[ends] &= success > 0
            kind = Ending.DONE
    elif len(flags) > 1:
        stopped = stopped if "terminated" in flags else stopped & ~flags["truncated"]
        kind = Ending.TERMINAL
    else:
        kind = Ending.DONE
        if time_limit and stopped.any() and cut.sum() > (~stopped).sum() / 2:  # Shuffled, so lengths say nothing.
            if len(stopped) == stopped.sum() * time_limit:  # Only full-length episodes give so many steps.
                reading.note("The transitions are out of order, and their number shows that every end is a time-out.")
                kind = Ending.OPEN
            else:
                reading.warn(
                    f"{steps.source}: the transitions are out of order, so time-outs cannot be found by length and "
                    f"all {stopped.sum()} episode ends count as terminations. Keep the order, or add 'truncated'."
                )
    return [kind if stop else Ending.OPEN for stop in stopped[ends].tolist()]


def settle_endings(episodes: list[Episode], reading: Reading, *, stated: bool, early_ends: str | None) -> None:
    """Decides the endings that the source left in doubt.

    Args:
        episodes: Changed in place.
        reading: Holds the time limit, and takes the notes.
        stated: Whether the user gave that limit for these recordings, which makes shorter episodes terminated.
        early_ends: The user's word on those shorter episodes.
    """
    limit = np.inf if reading.time_limit is None else reading.time_limit
    doubtful = [episode for episode in episodes if episode.ending in (Ending.DONE, Ending.UNMARKED)]
    early = [episode for episode in doubtful if len(episode) < limit]
    _set([episode for episode in doubtful if len(episode) >= limit], Ending.OPEN)
    reading.note(f"{{n}} reached the time limit of {limit:g}, which counts as a time-out.", len(doubtful) - len(early))
    before = f" before the time limit of {limit:g}" if limit < np.inf else ""
    if early_ends == "cut_off":
        _set(early, Ending.OPEN)
        reading.note(f"On your word, {{n}} that ended{before} did not terminate.", len(early))
    elif early_ends or stated:
        _set(early, Ending.TERMINAL)
        reading.note(f"On your word, {{n}} that ended{before} terminated.", len(early))
    else:
        _weigh_marked(episodes, [episode for episode in early if episode.ending is Ending.DONE], before, reading)
        _weigh_unmarked(episodes, [episode for episode in early if episode.ending is Ending.UNMARKED], reading)


def _set(episodes: list[Episode], ending: Ending) -> None:
    for episode in episodes:
        episode.ending = ending


def _weigh_marked(episodes: list[Episode], done: list[Episode], before: str, reading: Reading) -> None:
    """These stay terminations. Their mark is kept in doubt, for a later load that knows the time limit."""
    done = [episode for episode in done if not episode.origin.notes]
    text = (
        f"{{n}} ended{before} with a mark that does not tell terminations from time-outs. That counts as a termination."
    )
    reading.note(text, len(done))
    longest = max(map(len, episodes))
    at_longest = sum(len(episode) == longest for episode in done)
    if longest > 1 and at_longest > max(2, len(episodes) / 2):
        reading.warn(
            f"{at_longest} of {len(episodes)} episodes end after exactly {longest} steps and count as terminated, but "
            "may be time-outs. Pass time_limit= (--time-limit) with the limit that they were recorded under."
        )


def _weigh_unmarked(episodes: list[Episode], unmarked: list[Episode], reading: Reading) -> None:
    """Without marks, the evidence of terminations is that episodes end where none goes on."""
    _set(unmarked, Ending.OPEN)
    if not unmarked or not (reading.require_actions or reading.spaces):
        return
    count = counted(len(unmarked))
    share = _share_at_an_edge(episodes, unmarked) if reading.spaces else 0
    if share >= 0.9:
        _set(unmarked, Ending.DONE)
        reading.note(
            f"Nothing says how {count} ended, but they stop where no episode goes on. That counts as a termination."
        )
    elif share >= 0.5:
        raise ValueError(
            f"{unmarked[0].source}: nothing says how {count} ended, and {share:.0%} of them stop where no episode goes "
            f"on, as if terminated. Say which with {_SETTLE}, or add a 'terminated' flag."
        )
    else:
        reading.warn(f"Nothing says how {count} ended, so none counts as terminated. Settle it with {_SETTLE}.")


def _share_at_an_edge(episodes: list[Episode], ended: list[Episode]) -> float:
    """The share of ``ended`` whose last observation is among the most extreme of all, in one and the same column."""
    if len(ended) < 5 or len(set(map(len, ended))) < 3:  # Equal lengths would make a clock such a column.
        return 0
    tables = {id(episode): state_table(episode.recorded_obs()) for episode in episodes}
    lasts = np.array([tables[id(episode)][-1] for episode in ended])
    others = np.concatenate([table[:-1] for table in tables.values()])
    # The step before a missing final observation is near the edge, but others may have come as near.
    n_beyond = min(2 * len(ended), len(others) // 20)
    if not lasts.size or not n_beyond:
        return 0
    ranked = np.partition(others.T, (n_beyond, len(others) - 1 - n_beyond), axis=1)
    beyond = (lasts < ranked[:, n_beyond]) | (lasts > ranked[:, -1 - n_beyond])
    return float(beyond.mean(axis=0).max())
