"""Finds skills that each begin with a new movement, such as reach, grasp and carry, by splitting and merging."""

import itertools

import numpy as np

from imitation_oirl.skills.signals import Frames, Timeline
from imitation_oirl.skills.switching import Durations, misfit, moments, refine, switch_sums

MOST_SKILLS = 12
_WORTH = 0.25
"""What one more skill has to gain, in nats per active frame, in the share of episodes below."""
_SHARE_OF_EPISODES = 0.6
_PATIENCE = 2
_SPARE_SKILLS = 3


class _Search:
    """Keeps the best labels found for each number of skills."""

    def __init__(self, frames: Frames, durations: Durations) -> None:
        self.frames, self.durations, self.costs = frames, durations, durations.costs(frames)
        self.labels: dict[int, np.ndarray] = {}
        self.scores: dict[int, np.ndarray] = {}

    def refine(self, labels: np.ndarray) -> np.ndarray:
        labels, scores = refine(self.frames, labels, self.durations)
        count, scores = labels.max() + 1, scores / self.frames.time.sums(self.frames.activity)
        if count not in self.scores or scores.mean() > self.scores[count].mean():
            self.labels[count], self.scores[count] = labels, scores
        return labels

    def best_count(self, most: int) -> int:
        """Since most episodes must gain, a mishap in a few of them does not become a skill."""
        counts = sorted(count for count in self.scores if count <= most)
        gains = [
            np.quantile(self.scores[more] - self.scores[fewer], 1 - _SHARE_OF_EPISODES) - _WORTH * (more - fewer)
            for fewer, more in itertools.pairwise(counts)
        ]
        return counts[np.cumsum([0, *gains]).argmax()]

    def _after_strongest_onset(self, labels: np.ndarray) -> np.ndarray:
        """Which frames come at or after the strongest onset inside their segment."""
        segments, shortest = self.frames.time.segments(labels), self.durations.shortest
        inside = (segments.step >= shortest) & (segments.lengths[segments.episode] - segments.step >= shortest)
        onset = self.frames.onset * inside
        hits = (onset > 0) & (onset == np.maximum.reduceat(onset, segments.first)[segments.episode])
        return hits.cumsum() > (hits.cumsum() - hits)[segments.first][segments.episode]

    def _other_kind(self, labels: np.ndarray) -> np.ndarray:
        """Sorts each skill's movements, from one onset to the next, into two kinds. Marks the frames of one."""
        frames = self.frames
        pieces = frames.time.segments(labels + (labels.max() + 1) * np.cumsum(frames.onset > 0))
        weights, owners = pieces.sums(frames.activity), labels[pieces.first]
        outputs = pieces.sums(frames.values[:, 1 + frames.n_inputs :] * frames.activity[:, None]) / weights[:, None]
        other = np.zeros(len(owners), bool)
        for own in (owners == skill for skill in np.unique(owners)):
            centred = outputs[own] - np.average(outputs[own], 0, weights[own])
            other[own] = centred @ np.linalg.eigh((centred.T * weights[own]) @ centred)[1][:, -1] > 0
        return other[pieces.episode]

    def split(self, labels: np.ndarray) -> np.ndarray:
        """With the most promising skill split in two."""
        frames, count, options = self.frames, labels.max() + 1, []
        for marked in (self._after_strongest_onset(labels), self._other_kind(labels)):
            halves = 2 * labels + marked
            sums, costs = moments(frames, halves, 2 * count), switch_sums(frames, halves, 2 * count, self.costs)
            gains = misfit(frames, sums[::2] + sums[1::2]) - misfit(frames, sums).reshape(-1, 2).sum(1)
            gains = gains - np.diagonal(costs + costs.T, 1)[::2]
            gains[(sums[:, 0, 0] == 0).reshape(-1, 2).any(1)] = -np.inf
            options.append((gains.max(), (labels == gains.argmax()) & marked))
        gain, moved = max(options, key=lambda option: option[0])
        return np.where(moved, count, labels) if gain > -np.inf else labels

    def merge(self, labels: np.ndarray) -> np.ndarray:
        """With the two skills joined that lose least by it."""
        frames, count = self.frames, labels.max() + 1
        sums, costs = moments(frames, labels, count), switch_sums(frames, labels, count, self.costs)
        alone, (first, second) = misfit(frames, sums), np.triu_indices(count, 1)
        losses = misfit(frames, sums[first] + sums[second]) - alone[first] - alone[second]
        pair = (losses - (costs + costs.T)[first, second]).argmin()
        return np.where(labels == second[pair], first[pair], labels)


def by_progress(time: Timeline, activity: np.ndarray, count: int) -> np.ndarray:
    """Cuts each episode into ``count`` parts of equal activity."""
    done = activity.cumsum() - activity / 2
    done -= (done - activity / 2)[time.first][time.episode]
    return (done / time.sums(activity)[time.episode] * count).astype(int).clip(0, count - 1)


def find_strokes(frames: Frames, durations: Durations, count: int | None, most: int = MOST_SKILLS) -> np.ndarray:
    """Each frame's skill, (N,).

    Args:
        frames: The episodes.
        durations: For the segments.
        count: The number of skills, or None to choose it. There are fewer if the frames cannot hold that many.
        most: A limit to the choice.
    """
    search, most = _Search(frames, durations), count or most
    grown = search.refine(np.zeros(len(frames), int))
    for tried in range(2, most + _PATIENCE + 1):
        grown = search.refine(search.split(grown))
        if count is None and tried >= search.best_count(most) + _PATIENCE:
            break
    # Splitting alone can miss a boundary that shows only once others are there, so also start from too many parts.
    room = int(frames.activity.sum() / len(frames.time.lengths) / durations.shortest)
    parts = by_progress(
        frames.time, frames.activity, max(2, min((count or search.best_count(most)) + _SPARE_SKILLS, room))
    )
    for labels in (grown, search.refine(refine(frames, parts, durations._replace(blunt=0), 3)[0])):
        while labels.max() > 1:
            labels = search.refine(search.merge(labels))
    if count is None:
        return search.labels[search.best_count(most)]
    return search.labels[max(found for found in search.labels if found <= count)]
