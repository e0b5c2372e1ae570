"""Fits a segmenter to a sample of the logs, so that the time it takes does not grow with them."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from imitation_oirl.skills.columns import Log, fit_encoders
from imitation_oirl.skills.rhythms import find_rhythms
from imitation_oirl.skills.scores import matched_accuracy
from imitation_oirl.skills.segmenter import Segmenter
from imitation_oirl.skills.signals import Frames, Signals
from imitation_oirl.skills.strokes import MOST_SKILLS, find_strokes
from imitation_oirl.skills.switching import Durations, SwitchingModel, refine, renumbered
from imitation_oirl.skills.teaching import follow_labels

_SCALE_STEPS, _SCALE_PIECE = 30_000, 15_000
_FIT_FRAMES, _FIT_PIECE = 8000, 1000
_SEARCH_FRAMES, _SEARCH_SHARE, _FEW_EPISODES = 4000, 0.7, 8
_BLUNT_COST = 10
_RHYTHM_WINDOW, _RHYTHM_COST, _MOST_RHYTHMS = 24, 4, 24


def sample_logs(logs: Sequence[Log], n_steps: int, longest: int, rng: np.random.Generator) -> list[Log]:
    """Random episodes with about ``n_steps`` steps in all. Those longer than ``longest`` are cut up first.

    As many steps again come from episodes with known skills, and every known skill is among them.
    """
    pieces = []
    for log in logs:
        parts = math.ceil(log.n_steps / longest)
        pieces += [log.cut(log.n_steps * part // parts, log.n_steps * (part + 1) // parts) for part in range(parts)]
    chosen, room, seen = [], [n_steps, n_steps], {-1}
    for index in rng.permutation(len(pieces)):
        skills = set(np.unique(pieces[index].known).tolist())
        labelled = skills != {-1}
        if room[labelled] > 0 or skills - seen:
            chosen.append(index)
            room[labelled] -= pieces[index].n_steps
            seen |= skills
    return [pieces[index] for index in sorted(chosen)]


def _in_order(frames: Frames, labels: np.ndarray) -> np.ndarray:
    """Numbers the skills by when, on average, they first appear in the episodes that have them."""
    time, count = frames.time, labels.max() + 1
    _, firsts = np.unique(time.episode * count + labels, return_index=True)
    when = np.bincount(labels[firsts], time.step[firsts] / time.lengths[time.episode[firsts]])
    return np.argsort(np.argsort(when / np.bincount(labels[firsts]), kind="stable"))[labels]


@dataclasses.dataclass(frozen=True)
class _Discovery:
    """The search for skills without labels. ``period`` is as in ``Signals``, and ``shortest`` is in frames."""

    period: int
    shortest: int | None
    count: int | None
    most: int | None
    rng: np.random.Generator

    def _search(self, frames: Frames) -> tuple[np.ndarray, Durations]:
        count, shortest, span = self.count, self.shortest, frames.span
        durations = Durations(shortest or max(2, round(0.3 * span)), span, _BLUNT_COST * span)
        if frames.values.shape[1] == 1 + frames.n_inputs or 1 in (count, self.most):
            return np.zeros(len(frames), int), durations
        if self.period:
            window = round(max(self.period, _RHYTHM_WINDOW, shortest or 0) * self.rng.uniform(0.8, 1.25))
            steady = Durations(max(shortest or 3 * window // 4, 2), _RHYTHM_COST * span, 0, even=True)
            labels = find_rhythms(frames, steady, window, count, self.most or _MOST_RHYTHMS)
            if labels.any():
                return labels, steady
        labels = find_strokes(frames, durations, count, self.most or MOST_SKILLS)
        if count and labels.max() + 1 < count:  # More skills are wanted than there are onsets to begin them.
            durations = durations._replace(switch=0.1, blunt=0)
            labels = find_strokes(frames, durations, count)
        return labels, durations

    def _search_a_share(self, frames: Frames) -> tuple[np.ndarray, Durations]:
        """Searches some of the episodes, and labels them all."""
        n_episodes = len(frames.time.lengths)
        size = max(_FEW_EPISODES, round(n_episodes * min(_SEARCH_SHARE, _SEARCH_FRAMES / len(frames))))
        share = frames.take(np.sort(self.rng.permutation(n_episodes)[:size]))
        labels, durations = self._search(share)
        model = SwitchingModel.estimate(durations.weigh(share), labels)
        return renumbered(model.decode(frames, durations)[0]), durations

    def run(self, frames: Frames, n_searches: int) -> tuple[np.ndarray, Durations, float]:
        """The result that agrees most with the others, and the mean share of frames on which it does."""
        results = [self._search_a_share(frames) for _ in range(n_searches)]
        agreements = np.array([[matched_accuracy(one, other) for other, _ in results] for one, _ in results])
        complete = [labels.max() + 1 if self.count else 0 for labels, _ in results]
        best = max(range(n_searches), key=lambda index: (complete[index], agreements[index].sum()))
        labels, durations = results[best]
        refined = refine(frames, labels, durations)[0]
        stability = float(np.delete(agreements[best], best).mean()) if n_searches > 1 else math.nan
        return _in_order(frames, refined if refined.max() + 1 >= complete[best] else labels), durations, stability


def fit_segmenter(
    logs: Sequence[Log],
    n_skills: int | None = None,
    *,
    max_skills: int | None = None,
    min_duration: int | None = None,
    n_searches: int = 5,
    seed: int = 0,
) -> tuple[Segmenter, float]:
    """Searches several times, on random shares of the logs, and then follows the known skills if there are any.

    Args:
        logs: Episodes.
        n_skills: The number of skills, or None to choose it. There are fewer if the logs cannot hold that many.
        max_skills: A limit to the choice.
        min_duration: The fewest steps in a segment, or None to choose it.
        n_searches: How many.
        seed: For the samples.

    Returns:
        The segmenter, and its stability: the mean share of frames on which the other searches agree with it. With
        known skills it is the share on which fits to parts of the labels do, and NaN if there are no such parts.
    """
    rng = np.random.default_rng(seed)
    sample = sample_logs(logs, _SCALE_STEPS, _SCALE_PIECE, rng)
    encoders = fit_encoders(sample)
    signals = Signals.fit(encoders, sample)
    shortest = math.ceil(min_duration / signals.stride) if min_duration else None
    longest = max(_FIT_PIECE, 4 * (shortest or 0)) * signals.stride
    frames = signals.frames(encoders, sample_logs(logs, _FIT_FRAMES * signals.stride, longest, rng))
    discovery = _Discovery(signals.period, shortest, n_skills, max_skills, rng)
    labels, durations, stability = discovery.run(frames.hiding(frames.known >= 0), n_searches)
    if frames.known.max() < 0:
        model = SwitchingModel.estimate(durations.weigh(frames), labels)
    else:
        model, durations, stability = follow_labels(frames, labels, durations, n_skills, shortest)
    return Segmenter(encoders, signals, model, durations, min_duration or 1), stability
