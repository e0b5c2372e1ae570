"""The skill model: a switching linear system with heavy-tailed noise, fitted by Viterbi training.

Each skill has one Gaussian over the columns of ``Frames.values``. Its Cholesky factor gives both a linear law for
the outputs, and the states in which the skill is used.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from imitation_oirl.skills.segments import best_segments
from imitation_oirl.skills.signals import Frames

_INPUT_FLOOR, _OUTPUT_FLOOR = 0.4, 0.03
_STATE_WEIGHT = 0.1
_DEGREES_OF_FREEDOM = 5
_PRIOR_FRAMES = 5
_PRIOR_SWITCHES = 0.1
_SETTLED = 0.005
_CONTRADICTION = -1e5


class Durations(NamedTuple):
    """What keeps segments from flickering.

    Attributes:
        shortest: The fewest frames in a segment.
        switch: What a switch costs at least, in nats. It also multiplies the log-probabilities of switches.
        blunt: What it costs on top, where no new movement begins.
        even: Whether still frames count as much as moving ones.
    """

    shortest: int
    switch: float
    blunt: float
    even: bool = False

    def weigh(self, frames: Frames) -> Frames:
        """The frames with the weights to fit and decode them with."""
        return dataclasses.replace(frames, activity=np.ones(len(frames))) if self.even else frames

    def costs(self, frames: Frames) -> np.ndarray:
        """Of a switch at each frame, (N,)."""
        return self.switch + self.blunt * ~frames.sharp


def moments(frames: Frames, labels: np.ndarray, n_skills: int) -> np.ndarray:
    """Each skill's weighted sum of outer products, (K, 1 + D, 1 + D). Those of two skills add up when they merge."""
    parts = ((frames.values[own], frames.activity[own]) for own in (labels == skill for skill in range(n_skills)))
    return np.array([(values.T * weights) @ values for values, weights in parts])


def _gaussians(frames: Frames, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means (K, D) and Cholesky factors (K, D, D). A skill with few frames leans on the covariance of all."""
    counts = sums[:, :1, :1] + 1e-9
    means = sums[:, :1, 1:] / counts
    scatter = sums[:, 1:, 1:] - counts * means * means.transpose(0, 2, 1)
    floor = np.where(np.arange(means.shape[-1]) < frames.n_inputs, _INPUT_FLOOR, _OUTPUT_FLOOR)
    covariances = (scatter + _PRIOR_FRAMES * frames.covariance) / (counts + _PRIOR_FRAMES) + np.diag(floor)
    return means[:, 0], np.linalg.cholesky(covariances)


def _groups(frames: Frames) -> np.ndarray:
    """Which columns are the state's and which the outputs', (D, 2)."""
    columns = np.arange(frames.values.shape[1] - 1)
    return np.stack([columns < frames.n_state, columns >= frames.n_inputs], 1).astype(float)


def misfit(frames: Frames, sums: np.ndarray) -> np.ndarray:
    """About minus the log-likelihood of each skill's own frames, up to a constant per frame, (K,)."""
    widths = np.log(np.diagonal(_gaussians(frames, sums)[1], axis1=1, axis2=2))
    return sums[:, 0, 0] * (widths @ _groups(frames) @ (_STATE_WEIGHT, 1))


def switch_sums(frames: Frames, labels: np.ndarray, n_skills: int, weights: np.ndarray | None = None) -> np.ndarray:
    """How often skill j follows skill i, or the sum of ``weights`` (N,) over the frames where it does, (K, K)."""
    before = labels[frames.time.shifted(-1)]
    rows = np.flatnonzero((before != labels) & (before >= 0) & (labels >= 0))
    pairs = before[rows] * n_skills + labels[rows]
    return np.bincount(pairs, None if weights is None else weights[rows], n_skills**2).reshape(n_skills, n_skills)


def _log_shares(counts: np.ndarray) -> np.ndarray:
    return np.log((counts + _PRIOR_SWITCHES) / (counts + _PRIOR_SWITCHES).sum(-1, keepdims=True))


@dataclasses.dataclass(frozen=True)
class SwitchingModel:
    """K modes. Each is a skill, unless known labels show that a skill has several.

    Attributes:
        means: (K, D).
        factors: The Cholesky factors of the covariances, (K, D, D).
        starts: The log-probability that an episode begins with each, (K,).
        ends: That it ends with each, (K,).
        switches: That j follows i, (K, K).
        skills: The skill that each belongs to, (K,).
    """

    means: np.ndarray
    factors: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    switches: np.ndarray
    skills: np.ndarray

    @classmethod
    def estimate(cls, frames: Frames, modes: np.ndarray, skills: np.ndarray | None = None) -> "SwitchingModel":
        """From each frame's mode (N,), where -1 is ignored."""
        skills = np.arange(modes.max() + 1) if skills is None else skills
        count, time = len(skills), frames.time
        starts, ends = (np.bincount(modes[rows] + 1, minlength=count + 1)[1:] for rows in (time.first, time.last))
        switches = _log_shares(switch_sums(frames, modes, count))
        means, factors = _gaussians(frames, moments(frames, modes, count))
        return cls(means, factors, _log_shares(starts), _log_shares(ends), switches, skills)

    def scores(self, frames: Frames) -> np.ndarray:
        """Each frame's log-likelihood under each mode, times its activity, (N, K)."""
        groups = _groups(frames)
        used = groups.any(1)
        whiteners = np.linalg.inv(self.factors)[:, used]
        maps = np.concatenate([-whiteners @ self.means[..., None], whiteners], 2).astype(np.float32)
        values, members = frames.values.astype(np.float32), groups[used].astype(np.float32)
        distances = np.stack([np.square(values @ matrix.T) @ members for matrix in maps], 1).astype(float)
        widths = np.log(np.diagonal(self.factors, axis1=1, axis2=2)) @ groups
        fits = -(_DEGREES_OF_FREEDOM + groups.sum(0)) / 2 * np.log1p(distances / _DEGREES_OF_FREEDOM) - widths
        return fits @ (_STATE_WEIGHT, 1) * frames.activity[:, None]

    def decode(self, frames: Frames, durations: Durations) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's likeliest mode, (N,), and each episode's score. Known skills are kept."""
        known = frames.known[:, None]
        scores = self.scores(durations.weigh(frames)) + _CONTRADICTION * ((known >= 0) & (known != self.skills))
        scores[frames.time.last] += durations.switch * self.ends
        starts, switches = durations.switch * self.starts, durations.switch * self.switches
        return best_segments(scores, frames.time, starts, switches, durations.costs(frames), durations.shortest)


def renumbered(labels: np.ndarray) -> np.ndarray:
    """Without gaps in the numbers."""
    return np.cumsum(np.bincount(labels) > 0)[labels] - 1


def refine(frames: Frames, labels: np.ndarray, durations: Durations, rounds: int = 5) -> tuple[np.ndarray, np.ndarray]:
    """Fits and decodes in turn. Returns the labels, without the skills that died out, and each episode's score."""
    for _ in range(rounds):
        before = renumbered(labels)
        labels, scores = SwitchingModel.estimate(durations.weigh(frames), before).decode(frames, durations)
        if (labels != before).mean() < _SETTLED:
            break
    return renumbered(labels), scores
