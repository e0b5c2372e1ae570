"""Episodes laid end to end, and what the skill model knows about each of their frames."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np


class Timeline:
    """The rows of episodes that are laid end to end."""

    def __init__(self, lengths: Sequence[int] | np.ndarray) -> None:
        self.lengths = np.asarray(lengths)
        self.first = self.lengths.cumsum() - self.lengths
        self.last = self.first + self.lengths - 1
        self.episode = np.repeat(np.arange(len(self.lengths)), self.lengths)
        self.step = np.arange(len(self.episode)) - self.first[self.episode]

    def shifted(self, offset: int) -> np.ndarray:
        """The row ``offset`` after each, or the nearest one in its episode."""
        return self.first[self.episode] + (self.step + offset).clip(0, self.lengths[self.episode] - 1)

    def mean(self, values: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The mean of the rows from ``start`` to before ``stop``, counted from each row."""
        sums = np.concatenate([np.zeros_like(values[:1]), values.cumsum(0)])
        low, high = self.shifted(start), self.shifted(stop - 1) + 1
        return (sums[high] - sums[low]) / (high - low)[:, None]

    def most(self, values: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The largest of the same rows."""
        return functools.reduce(np.maximum, (values[self.shifted(offset)] for offset in range(start, stop)))

    def segments(self, labels: np.ndarray) -> Timeline:
        """The runs of equal labels within the episodes."""
        return Timeline(
            np.diff(np.flatnonzero((np.diff(labels, prepend=0) != 0) | (self.step == 0)), append=len(labels))
        )

    def parts(self, counts: np.ndarray) -> Timeline:
        """Each episode cut into so many equal parts."""
        return self.segments(self.step * counts[self.episode] // self.lengths[self.episode])

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each episode's sum."""
        return np.add.reduceat(values, self.first)

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Each episode's rows."""
        return np.split(values, self.first[1:])


@dataclasses.dataclass(frozen=True)
class Frames:
    """Episodes as the model sees them.

    Attributes:
        time: Their rows.
        values: A 1, the state, the last movement, and then the outputs: the movement and the commands, (N, 1 + D).
        n_state: How many columns the state has.
        n_inputs: How many the state and the last movement have together.
        span: For how many frames a movement keeps its direction.
        activity: From nearly 0 to 1, (N,).
        onset: The strength of each frame's onset where that is a peak, else 0, (N,).
        sharp: Whether a frame is near such a peak, (N,).
        known: Each frame's skill where it is known, else -1, (N,).
    """

    time: Timeline
    values: np.ndarray
    n_state: int
    n_inputs: int
    span: int
    activity: np.ndarray
    onset: np.ndarray
    sharp: np.ndarray
    known: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        """Of all the frames, (D, D)."""
        centred = self.values[:, 1:] - self.values[:, 1:].mean(0)
        return centred.T @ centred / len(self)

    def hiding(self, rows: np.ndarray) -> Frames:
        """Without the known skills of the frames that a mask (N,) marks."""
        return dataclasses.replace(self, known=np.where(rows, -1, self.known))

    def take(self, episodes: np.ndarray) -> Frames:
        """Some of the episodes, given in rising order."""
        rows = np.isin(self.time.episode, episodes)
        arrays = {name: getattr(self, name)[rows] for name in ("values", "activity", "onset", "sharp", "known")}
        return dataclasses.replace(self, time=Timeline(self.time.lengths[episodes]), **arrays)
