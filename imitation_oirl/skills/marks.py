"""What sets each skill apart, in terms of the log's own signals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from imitation.data.types import Trajectory

from imitation_oirl.skills.columns import encode
from imitation_oirl.skills.finding import Skills
from imitation_oirl.skills.frames import Timeline

_MOST_EPISODES, _MOST_STEPS = 100, 100_000
_NOTABLE = 0.5
_SAME_SIGNAL = 0.97


class Marks(NamedTuple):
    """Each skill's signals, in deviations over all steps. Of signals that copy each other only one is kept.

    Attributes:
        skills: The skills that occur, (K,).
        signals: The names of n signals, the most telling first.
        levels: Their mean in each skill, less their overall mean, (K, n).
        changes: Their mean change from the start of a segment to its end, (K, n).
        speeds: The logarithm to base 2 of how much faster they move than they do overall, (K, n).
        traces: Their values in the first episodes, (T, n) each. A very long episode is cut short.
    """

    skills: np.ndarray
    signals: list[str]
    levels: np.ndarray
    changes: np.ndarray
    speeds: np.ndarray
    traces: list[np.ndarray]

    def words(self, index: int, most: int = 3) -> str:
        """The strongest marks of the skill at that index, such as "gap falls, hand_z low"."""
        strengths = np.array([self.changes[index], self.levels[index] / 1.5, self.speeds[index].clip(0) / 2])
        terms = (("falls", "rises"), ("low", "high"), ("", "moves fast"))
        kinds, best = abs(strengths).argmax(0), abs(strengths).max(0, initial=0)
        chosen = [column for column in np.argsort(-best, kind="stable")[:most] if best[column] > _NOTABLE / 2]
        phrases = [f"{self.signals[n]} {terms[kinds[n]][int(strengths[kinds[n], n] > 0)]}" for n in chosen]
        return ", ".join(phrases) or "nothing stands out"


def find_marks(skills: Skills, trajectories: Sequence[Trajectory]) -> Marks:
    """Measures them on the first of the episodes that ``skills`` labels."""
    encoders, logs, room = skills.segmenter.encoders, [], _MOST_STEPS
    for log in skills.logs(trajectories[:_MOST_EPISODES]):
        if room > 0:
            logs.append(log.cut(0, room))
        room -= log.n_steps
    episodes, time = [encode(encoders, log) for log in logs], Timeline([log.n_steps for log in logs])
    before = np.vstack([np.hstack([states[:-1], actions]) for states, actions in episodes])
    after = np.vstack([np.hstack([states[1:], actions]) for states, actions in episodes])
    names = [name for encoder in encoders for name in encoder.names(skills.columns.get(encoder.key))]
    varying = np.flatnonzero(before.std(0) > 1e-9 * abs(before).max(0))
    values = (before[:, varying] - before.mean(0)[varying]) / before.std(0)[varying]
    moves = (after - before)[:, varying] / before.std(0)[varying]

    labels = np.concatenate([own[:length] for own, length in zip(skills.labels, time.lengths, strict=False)])
    present, segments = np.unique(labels), time.segments(labels)
    totals = segments.sums(moves)
    levels = np.array([values[labels == skill].mean(0) for skill in present])
    changes = np.array([totals[labels[segments.first] == skill].mean(0) for skill in present])
    paces = np.array([abs(moves[labels == skill]).mean(0) for skill in present])
    speeds = np.log2((paces + 1e-9) / (abs(moves).mean(0) + 1e-9))

    copies = abs(values.T @ values / len(values)) > _SAME_SIGNAL
    originals = np.flatnonzero(~np.triu(copies, 1).any(0))
    telling = abs(changes).mean(0) + np.sqrt(np.bincount(np.searchsorted(present, labels)) @ levels**2 / len(labels))
    kept = originals[np.argsort(-telling[originals], kind="stable")]
    signals, traces = [names[column] for column in varying[kept]], time.split(values[:, kept])
    return Marks(present, signals, levels[:, kept], changes[:, kept], speeds[:, kept], traces)
