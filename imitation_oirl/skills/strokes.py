"""Finds skills that each begin with a new movement, such as reach, grasp and carry, by splitting and merging."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imitation_oirl.skills.frames import Frames, Timeline
from imitation_oirl.skills.switching import Durations, SwitchingModel, misfit, moments, refine, switch_sums

_WORTH, _ONSET_CREDIT = 7.5, 5
"""What one more skill has to gain in an episode, and what a full onset at its start counts for, in switches."""
_MOST, _SOME, _RARITY = 0.4, 0.8, 15
_HELD_OUT_SHARE = 2 / 3
"""With few episodes the fitted ones flatter more skills, and the held-out ones fewer. Both have a say."""
_USUAL_SPANS = 10
_PATIENCE = 2
_SPARE_SKILLS = 3


def _quantiles(gains: np.ndarray) -> np.ndarray:
    """What most episodes gain at least, and what some do. One or two episodes are not some."""
    return np.quantile(gains, [_MOST, np.clip(1 - 3 / len(gains), _MOST, _SOME)])


class _Search:
    """Keeps the best labels found for each number of skills."""

    def __init__(self, frames: Frames, held_out: Frames, durations: Durations) -> None:
        self.frames, self.held_out, self.durations, self.costs = frames, held_out, durations, durations.costs(frames)
        self.labels: dict[int, np.ndarray] = {}
        self._fits: dict[int, float] = {}
        self._merits: dict[int, list[np.ndarray]] = {}

    def refine(self, labels: np.ndarray) -> np.ndarray:
        labels, scores = refine(self.frames, labels, self.durations)
        count, fit = labels.max() + 1, (scores / self.frames.time.sums(self.frames.activity)).mean()
        if fit > self._fits.get(count, -np.inf):
            self.labels[count], self._fits[count] = labels, fit
            self._merits.pop(count, None)
        return labels

    def _merit(self, count: int, frames: Frames) -> np.ndarray:
        """Each episode's score, with a credit for the onsets at which its skills begin and a charge for the skills."""
        model, time = SwitchingModel.estimate(self.frames, self.labels[count]), frames.time
        labels, scores = model.decode(frames, self.durations)
        switches = labels != labels[time.shifted(-1)]
        onsets = time.sums(switches * time.most(frames.onset, -1, frames.span // 2 + 1).clip(max=1))
        # Any split gains more in a long episode, and once for each cycle in one of many cycles.
        length = max(1, time.sums(frames.activity).mean() / frames.span / _USUAL_SPANS)
        charged = np.maximum(count * length**0.5, time.sums(switches.astype(int)) / 2)
        return scores / self.durations.switch + _ONSET_CREDIT * onsets - _WORTH * charged

    def merits(self, held_out_share: float) -> np.ndarray:
        """What 1, 2, ... skills gain over one. Unless it is large, a gain counts only if most episodes have it."""
        counts = sorted(self.labels)
        for count in set(counts) - set(self._merits):
            self._merits[count] = [self._merit(count, frames) for frames in (self.frames, self.held_out)]
        gains = [0.0]
        for fewer, more in itertools.pairwise(self._merits[count] for count in counts):
            in_most, in_some = np.transpose([_quantiles(b - a) for a, b in zip(fewer, more, strict=True)])
            gains.append(np.maximum(in_most, in_some - _RARITY) @ (1 - held_out_share, held_out_share))
        return np.interp(np.arange(1, counts[-1] + 1), counts, np.cumsum(gains))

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


def _by_progress(time: Timeline, activity: np.ndarray, count: int) -> np.ndarray:
    """Cuts each episode into ``count`` parts of equal activity."""
    done = activity.cumsum() - activity / 2
    done -= (done - activity / 2)[time.first][time.episode]
    return (done / time.sums(activity)[time.episode] * count).astype(int).clip(0, count - 1)


class Strokes(NamedTuple):
    """What one search found."""

    models: dict[int, SwitchingModel]
    """For each number of skills that it reached."""
    merits: np.ndarray
    """What 1, 2, ... skills gain over one."""

    def model(self, count: int) -> SwitchingModel:
        """With as many skills as it can, up to ``count``."""
        return self.models[max(found for found in self.models if found <= count)]


def best_count(searches: Sequence[Strokes], most: int) -> int:
    """The number of skills with the best mean merit. Beyond where a search gave up, more skills gain nothing."""
    counts = np.arange(most)
    beyond = [(counts - len(merits) + 1).clip(0) for _, merits in searches]
    curves = [merits[counts - extra] - _WORTH * extra for (_, merits), extra in zip(searches, beyond, strict=True)]
    return int(np.sum(curves, 0).argmax()) + 1


def find_strokes(frames: Frames, held_out: Frames, durations: Durations, most: int, exact: bool) -> Strokes:
    """Searches for up to ``most`` skills.

    Args:
        frames: The episodes to fit.
        held_out: Others, on which to judge each number of skills.
        durations: For the segments.
        most: The limit.
        exact: Whether to go on to the limit when more skills no longer gain anything.
    """
    search = _Search(frames, held_out, durations)
    grown, promising = search.refine(np.zeros(len(frames), int)), most
    for tried in range(2, most + _PATIENCE + 1):
        grown = search.refine(search.split(grown))
        promising = most if exact else int(search.merits(0)[:most].argmax()) + 1
        if tried >= promising + _PATIENCE:
            break
    # Splitting alone can miss a boundary that shows only once others are there, so also start from too many parts.
    room = int(frames.activity.sum() / len(frames.time.lengths) / durations.shortest)
    parts = _by_progress(frames.time, frames.activity, max(2, min(promising + _SPARE_SKILLS, room)))
    for labels in (grown, search.refine(refine(frames, parts, durations._replace(blunt=0), 3)[0])):
        while labels.max() > 1:
            labels = search.refine(search.merge(labels))
    models = {count: SwitchingModel.estimate(frames, labels) for count, labels in search.labels.items()}
    return Strokes(models, np.zeros(1) if exact else search.merits(_HELD_OUT_SHARE))
