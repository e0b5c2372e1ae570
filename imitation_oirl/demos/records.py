"""imitation's trajectories, the extras that they may carry, and the draft that every reader produces."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from imitation.data.types import DictObs, Trajectory, TrajectoryWithRew
from numpy.typing import ArrayLike

from imitation_oirl.demos.origins import NO_ORIGIN, Origin

TIME_OUT = "TimeLimit.truncated"
"""The info key with which SB3 tells a time-out from a termination."""


@dataclasses.dataclass(frozen=True, eq=False)
class Demonstration(Trajectory):
    """A trajectory with known options, a stand-in for its final observation, or a record of its source."""

    options: np.ndarray | None = dataclasses.field(default=None, kw_only=True)
    has_final_obs: bool = dataclasses.field(default=True, kw_only=True)
    origin: Origin = dataclasses.field(default=NO_ORIGIN, kw_only=True, repr=False)

    def __eq__(self, other: object) -> bool:
        """Compares the steps, wherever they came from."""
        return isinstance(other, Trajectory) and Trajectory.__eq__(_without_origin(self), _without_origin(other))


@dataclasses.dataclass(frozen=True, eq=False)
class DemonstrationWithRew(Demonstration, TrajectoryWithRew):
    """A ``Demonstration`` with rewards."""


def known_options(trajectory: Trajectory) -> np.ndarray | None:
    """Returns the labelled options, (T,) int64 with -1 for unknown steps, or None if no step has a label."""
    return trajectory.options if isinstance(trajectory, Demonstration) else None


def has_final_obs(trajectory: Trajectory) -> bool:
    """Returns False if ``trajectory.obs[-1]`` only repeats the observation before it, because none was recorded."""
    return trajectory.has_final_obs if isinstance(trajectory, Demonstration) else True


def origin_of(trajectory: Trajectory) -> Origin:
    """Returns what the trajectory remembers of its source."""
    return trajectory.origin if isinstance(trajectory, Demonstration) else NO_ORIGIN


def obs_parts(trajectory: Trajectory) -> dict[str, np.ndarray]:
    """Returns the observations, keyed like ``Episode.arrays``."""
    obs = trajectory.obs
    return {f"obs/{key}": part for key, part in obs.items()} if isinstance(obs, DictObs) else {"obs": obs}


def _without_origin(trajectory: Trajectory) -> Trajectory:
    if not isinstance(trajectory, Demonstration):
        return trajectory
    episode = Episode.from_trajectory(trajectory, "trajectory", 0)
    episode.origin = NO_ORIGIN
    return episode.to_trajectory()


def with_known_options(trajectory: Trajectory, options: ArrayLike) -> Trajectory:
    """Returns the trajectory labelled with ``options``, (T,) integers with -1 for unknown steps."""
    labels = np.asarray(options)
    if labels.shape != (len(trajectory),) or labels.dtype.kind not in "iu" or labels.min() < -1:
        raise ValueError(
            f"Expected {len(trajectory)} integer options of -1 or more, one per step; "
            f"found shape {labels.shape} of {labels.dtype}: {labels}."
        )
    episode = Episode.from_trajectory(trajectory, "trajectory", 0)
    episode.arrays["options"] = labels.astype(np.int64)
    return episode.to_trajectory()


def with_column_names(trajectory: Trajectory, names: Sequence[str]) -> Any:
    """Returns the trajectory with a name for each entry of its vector observations."""
    episode = Episode.from_trajectory(trajectory, "trajectory", 0)
    episode.origin = dataclasses.replace(episode.origin, columns={"obs": list(names)})
    return episode.to_trajectory()


class Ending(enum.Enum):
    """What a source says about an episode's last step."""

    TERMINAL = "a termination, told apart from a time-out"
    DONE = "a termination or a time-out"
    UNMARKED = "a termination, a time-out, or just where the recording stops"
    OPEN = "no termination"


class Layout(enum.Enum):
    """How an episode's rows pair observations with actions."""

    STEPS = "each action was taken in its row's observation"
    CLOSING = "the same, but the last row holds only the final observation"
    OBS_AFTER_ACTION = "each observation is the result of its row's action"
    STATES = "one of the last two: every observation has a row, so one action means nothing"


@dataclasses.dataclass(slots=True)
class Episode:
    """An episode between reading and checking.

    Attributes:
        source: The file or object that it came from, for messages.
        name: Its id or position there.
        arrays: ``obs`` (or ``obs/<key>`` for each key of a Dict) with T + 1 rows; ``acts`` and perhaps ``rews``
            and ``options`` with T rows.
        ending: What is known about its last step.
        has_final_obs: False if the last observation is a stand-in.
        columns: The source's own names for each array's columns, for messages.
        infos: The info dicts of a trajectory that was passed as an object.
        origin: What the trajectory will remember of its source.
        layout: What its rows mean, until they are aligned.
        first_row: The source's row of its first step, counted from 0, if that is known.
        masks: The source's named subsets that it belongs to.
    """

    source: str
    name: object
    arrays: dict[str, np.ndarray]
    ending: Ending
    has_final_obs: bool = True
    columns: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
    infos: np.ndarray | None = None
    origin: Origin = NO_ORIGIN
    layout: Layout = Layout.STEPS
    first_row: int | None = None
    masks: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.arrays["acts"])

    def __str__(self) -> str:
        return f"{self.source}, episode {self.name}"

    def recorded_obs(self) -> list[np.ndarray]:
        """Returns the observations, or each part of them in the order of their keys, without any stand-in."""
        return [self.arrays[key][: None if self.has_final_obs else -1] for key in sorted(filter(is_obs, self.arrays))]

    @classmethod
    def from_trajectory(cls, trajectory: Trajectory, source: str, name: object) -> Episode:
        """Takes a trajectory apart without copying its arrays."""
        parts = {**obs_parts(trajectory), "acts": trajectory.acts, "rews": getattr(trajectory, "rews", None)}
        parts["options"] = known_options(trajectory)
        arrays = {key: np.asarray(part) for key, part in parts.items() if part is not None}
        # A saved dataset's infos are another kind of sequence, which runs jsonpickle when it is indexed.
        infos = np.asarray(trajectory.infos) if isinstance(trajectory.infos, np.ndarray | list) else None
        timed_out = None if infos is None else says_time_out(infos[-1])
        if not trajectory.terminal or timed_out:
            ending = Ending.OPEN
        else:
            ending = Ending.DONE if timed_out is None else Ending.TERMINAL
        origin = origin_of(trajectory)
        return cls(source, name, arrays, ending, has_final_obs(trajectory), origin.columns, infos, origin)

    def to_trajectory(self) -> Trajectory:
        """Builds the plainest kind of trajectory that holds the episode."""
        arrays, infos = self.arrays, self.infos
        if self.ending is Ending.TERMINAL and (infos is None or says_time_out(infos[-1]) is None):
            # Said in SB3's way, so that loading this trajectory again does not weigh it against a time limit.
            infos = np.full(len(self), {}) if infos is None else infos.astype(object)
            infos[-1] = {**(infos[-1] or {}), TIME_OUT: False}
        parts = {key.removeprefix("obs/"): part for key, part in arrays.items() if key.startswith("obs/")}
        values: dict[str, Any] = {
            "obs": DictObs(parts) if parts else arrays["obs"],
            "acts": arrays["acts"],
            "infos": infos,
            "terminal": self.ending in (Ending.TERMINAL, Ending.DONE),
        }
        if "rews" in arrays:
            values["rews"] = arrays["rews"]
        options = arrays["options"] if "options" in arrays and arrays["options"].max() >= 0 else None
        if options is None and self.has_final_obs and not self.origin:
            return (TrajectoryWithRew if "rews" in arrays else Trajectory)(**values)
        kind = DemonstrationWithRew if "rews" in arrays else Demonstration
        return kind(**values, options=options, has_final_obs=self.has_final_obs, origin=self.origin)


def says_time_out(info: object) -> bool | None:
    """Returns whether a step's info reports a time-out, or None if it does not say."""
    return bool(info[TIME_OUT]) if isinstance(info, dict) and TIME_OUT in info else None


def is_obs(key: str) -> bool:
    """Returns whether an array's key names the observations, or one part of Dict observations."""
    return key == "obs" or key.startswith("obs/")
