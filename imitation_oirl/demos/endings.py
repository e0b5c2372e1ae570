"""Telling terminations from time-outs."""

import warnings

import numpy as np

from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Ending, Episode
from imitation_oirl.demos.steps import Steps


def read_endings(
    steps: Steps,
    flags: dict[str, np.ndarray],
    ends: np.ndarray,
    jumps: np.ndarray,
    time_limit: float | None,
    *,
    delimited: bool,
) -> list[Ending]:
    """Returns what the source itself says about each episode's last step.

    Args:
        steps: The rows.
        flags: Whichever of ``terminated``, ``truncated`` and ``dones`` the source has, each (N,) bool.
        ends: The row of each episode's last step.
        jumps: (N,) bool, true where no mark ends an episode but the next row does not follow on.
        time_limit: The step at which episodes are cut off, if known.
        delimited: Whether anything but end flags and jumps says where episodes end.
    """
    stopped = flags.get("terminated", flags.get("dones"))
    if stopped is None:
        stopped = ~jumps & ~flags.get("truncated", np.zeros_like(jumps))
        # Start flags and time-out flags come from the environment, but say nothing about the recording's last row.
        from_env = "starts" in steps.arrays
        stopped[-1] &= not from_env and (delimited or not (flags or jumps.any()))
        kind = Ending.DONE if from_env else Ending.UNMARKED
    elif len(flags) > 1:
        stopped = stopped if "terminated" in flags else stopped & ~flags["truncated"]
        kind = Ending.TERMINAL
    else:
        kind = Ending.DONE
        if time_limit and stopped.any() and jumps.sum() > (~stopped).sum() / 2:  # Shuffled, so lengths say nothing.
            if len(stopped) == stopped.sum() * time_limit:  # Only full-length episodes give so many steps.
                kind = Ending.OPEN
            else:
                warnings.warn(
                    f"{steps.source}: the transitions are out of order, so time-outs cannot be found by length and "
                    f"all {stopped.sum()} episode ends count as terminations. Keep the order, or add 'truncated'.",
                    stacklevel=2,
                )
    return [kind if stop else Ending.OPEN for stop in stopped[ends]]


def settle_endings(episodes: list[Episode], reading: Reading, *, stated: bool) -> None:
    """Decides the endings that the source left in doubt, by each episode's length.

    Args:
        episodes: Changed in place.
        reading: Holds the time limit, and takes the notes.
        stated: Whether the user gave that limit for these recordings, which settles every doubt.
    """
    time_limit = reading.time_limit
    lengths = [len(episode) for episode in episodes]
    longest = max(lengths)
    # An episode that stops exactly at the limit shows that the recordings run to the environment's own ends.
    confirmed = stated or longest == time_limit
    unmarked, at_longest = 0, 0
    for episode, length in zip(episodes, lengths, strict=True):
        if episode.ending not in (Ending.DONE, Ending.UNMARKED):
            continue
        if time_limit is not None and length >= time_limit:
            episode.ending = Ending.OPEN
        elif confirmed:
            episode.ending = Ending.TERMINAL if stated else Ending.DONE
        elif episode.ending is Ending.UNMARKED:
            episode.ending = Ending.OPEN
            unmarked += 1
        else:
            at_longest += length == longest
    advice = "Pass time_limit= with the limit that they were recorded under (math.inf for none)"
    if not reading.require_actions:
        return
    if unmarked:
        reading.notes.append(f"Nothing says how {unmarked} episodes ended, so none of them counts as terminated.")
        warnings.warn(
            f"{episodes[0].source}: nothing says how {unmarked} episodes ended, so none counts as terminated. "
            f"{advice} to count the shorter ones, or add a 'terminated' flag.",
            stacklevel=3,
        )
    elif longest > 1 and at_longest > max(2, len(episodes) / 2):
        warnings.warn(
            f"{episodes[0].source}: {at_longest} of {len(episodes)} episodes end after exactly {longest} steps and "
            f"count as terminated, but may be time-outs. {advice}.",
            stacklevel=3,
        )
