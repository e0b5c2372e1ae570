"""The skill model: a switching linear system with heavy-tailed noise, fitted by Viterbi training.

Each skill has one Gaussian over the columns of ``Frames.values``. It gives the states in which the skill is used, a
linear law for its outputs, and their usual direction. The law alone could bend round a corner that all episodes share.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from imitation_oirl.skills.frames import Frames
from imitation_oirl.skills.segments import best_segments

_INPUT_FLOOR, _OUTPUT_FLOOR = 0.4, 0.03
_WEIGHTS = (0.25, 1.0, 0.3)
"""Of the three terms of a frame's score: its state, its outputs given its inputs, and its outputs alone."""
_DEGREES_OF_FREEDOM = 5
_PRIOR_FRAMES = 5
_UNSEEN_SHARE = 0.03
_AMPLE_NATS = 12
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


def switch_unit(frames: Frames) -> float:
    """The nats in which switches are charged: one for each frame of a movement, or less if the outputs say little."""
    if not frames.n_inputs:  # Stepwise signals say all that they have to in one frame.
        return 1.0
    variances = np.linalg.eigvalsh(frames.covariance[frames.n_inputs :, frames.n_inputs :])
    return float(frames.span * np.clip(np.log1p(variances / _OUTPUT_FLOOR).sum() / 2, 1, _AMPLE_NATS) / _AMPLE_NATS)


def moments(frames: Frames, labels: np.ndarray, n_skills: int) -> np.ndarray:
    """Each skill's weighted sum of outer products, (K, 1 + D, 1 + D). Those of two skills add up when they merge."""
    parts = ((frames.values[own], frames.activity[own]) for own in (labels == skill for skill in range(n_skills)))
    return np.array([(values.T * weights) @ values for values, weights in parts])


def _gaussians(frames: Frames, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means (K, D) and covariances (K, D, D). A skill with few frames leans on the covariance of all."""
    counts = sums[:, :1, :1] + 1e-9
    means = sums[:, :1, 1:] / counts
    scatter = sums[:, 1:, 1:] - counts * means * means.transpose(0, 2, 1)
    floor = np.where(np.arange(means.shape[-1]) < frames.n_inputs, _INPUT_FLOOR, _OUTPUT_FLOOR)
    covariances = (scatter + _PRIOR_FRAMES * frames.covariance) / (counts + _PRIOR_FRAMES) + np.diag(floor)
    return means[:, 0], covariances


def _factors(frames: Frames, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Cholesky factors for all columns and for the outputs, and each term's log-deviations summed, (K, 3)."""
    outputs = slice(frames.n_inputs, None)
    whole, alone = np.linalg.cholesky(covariances), np.linalg.cholesky(covariances[:, outputs, outputs])
    logs, logs_alone = (np.log(np.diagonal(factors, axis1=1, axis2=2)) for factors in (whole, alone))
    return whole, alone, np.c_[logs[:, : frames.n_state].sum(1), logs[:, outputs].sum(1), logs_alone.sum(1)]


def misfit(frames: Frames, sums: np.ndarray) -> np.ndarray:
    """About minus the log-likelihood of each skill's own frames, up to a constant per frame, (K,)."""
    return sums[:, 0, 0] * (_factors(frames, _gaussians(frames, sums)[1])[2] @ _WEIGHTS)


def switch_sums(frames: Frames, labels: np.ndarray, n_skills: int, weights: np.ndarray | None = None) -> np.ndarray:
    """How often skill j follows skill i, or the sum of ``weights`` (N,) over the frames where it does, (K, K)."""
    before = labels[frames.time.shifted(-1)]
    rows = np.flatnonzero((before != labels) & (before >= 0) & (labels >= 0))
    pairs = before[rows] * n_skills + labels[rows]
    return np.bincount(pairs, None if weights is None else weights[rows], n_skills**2).reshape(n_skills, n_skills)


def _log_shares(counts: np.ndarray) -> np.ndarray:
    counts = counts + np.clip(_UNSEEN_SHARE * counts.sum(-1).mean(), 0.1, 1)
    return np.log(counts / counts.sum(-1, keepdims=True))


@dataclasses.dataclass(frozen=True)
class SwitchingModel:
    """K modes. Each is a skill, unless known labels show that a skill has several.

    Attributes:
        means: (K, D).
        covariances: (K, D, D).
        starts: The log-probability that an episode begins with each, (K,).
        ends: That it ends with each, (K,).
        switches: That j follows i, (K, K).
        skills: The skill that each belongs to, (K,).
    """

    means: np.ndarray
    covariances: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    switches: np.ndarray
    skills: np.ndarray

    @classmethod
    def estimate(cls, frames: Frames, modes: np.ndarray, skills: np.ndarray | None = None) -> SwitchingModel:
        """From each frame's mode (N,), where -1 is ignored."""
        skills = np.arange(modes.max() + 1) if skills is None else skills
        count, time = len(skills), frames.time
        starts, ends = (np.bincount(modes[rows] + 1, minlength=count + 1)[1:] for rows in (time.first, time.last))
        switches = _log_shares(switch_sums(frames, modes, count))
        means, covariances = _gaussians(frames, moments(frames, modes, count))
        return cls(means, covariances, _log_shares(starts), _log_shares(ends), switches, skills)

    def scores(self, frames: Frames) -> np.ndarray:
        """Each frame's log-likelihood under each mode, times its activity, (N, K)."""
        whole, alone, widths = _factors(frames, self.covariances)
        sizes = np.array([frames.n_state, alone.shape[1], alone.shape[1]])
        whiteners = np.concatenate(
            [
                np.delete(np.linalg.inv(whole), slice(frames.n_state, frames.n_inputs), 1),
                np.pad(np.linalg.inv(alone), ((0, 0), (0, 0), (frames.n_inputs, 0))),
            ],
            1,
        )
        maps = np.concatenate([-whiteners @ self.means[..., None], whiteners], 2).astype(np.float32)
        values, terms = frames.values.astype(np.float32), np.eye(3, dtype=np.float32).repeat(sizes, 0)
        distances = np.stack([np.square(values @ matrix.T) @ terms for matrix in maps], 1).astype(float)
        fits = -(_DEGREES_OF_FREEDOM + sizes) / 2 * np.log1p(distances / _DEGREES_OF_FREEDOM) - widths
        return fits @ _WEIGHTS * frames.activity[:, None]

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
