"""Fits a segmentation to logs of any size, and applies it."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from imitation_oirl.skills.columns import Encoder, Log, fit_encoders
from imitation_oirl.skills.rhythms import find_rhythms
from imitation_oirl.skills.scores import matched_accuracy
from imitation_oirl.skills.signals import Frames, Signals
from imitation_oirl.skills.strokes import MOST_SKILLS, find_strokes
from imitation_oirl.skills.switching import Durations, SwitchingModel, refine

_SCALE_STEPS, _SCALE_PIECE = 30_000, 15_000
_FIT_FRAMES, _FIT_PIECE = 8000, 1000
_SEARCH_FRAMES, _SEARCH_SHARE, _FEW_EPISODES = 4000, 0.7, 8
_WINDOW_FRAMES, _MARGIN_FRAMES = 2048, 128
_BATCH_STEPS = 50_000
_BLUNT_COST = 10
_RHYTHM_WINDOW, _RHYTHM_COST, _MOST_RHYTHMS = 24, 4, 24


def sample_logs(logs: Sequence[Log], n_steps: int, longest: int, rng: np.random.Generator) -> list[Log]:
    """Random episodes with about ``n_steps`` steps in all. Those longer than ``longest`` are cut up first."""
    pieces = []
    for index, log in enumerate(logs):
        parts = math.ceil(log.n_steps / longest)
        pieces += [(index, log.n_steps * part // parts, log.n_steps * (part + 1) // parts) for part in range(parts)]
    order = rng.permutation(len(pieces))
    enough = np.searchsorted(np.cumsum([pieces[piece][2] - pieces[piece][1] for piece in order]), n_steps) + 1
    return [logs[index].cut(start, stop) for index, start, stop in (pieces[piece] for piece in sorted(order[:enough]))]


def _without_short_segments(labels: np.ndarray, shortest: int) -> np.ndarray:
    """Joins segments that are too short to the one before them, or at the start to the one after."""
    firsts = np.flatnonzero(np.diff(labels, prepend=-1))
    firsts = firsts[np.diff(firsts, append=len(labels)) >= shortest]
    if not len(firsts):
        return np.full_like(labels, np.bincount(labels).argmax())
    return np.repeat(labels[firsts], np.diff([0, *firsts[1:], len(labels)]))


@dataclasses.dataclass(frozen=True)
class Segmenter:
    """Everything that it takes to label an episode."""

    encoders: Sequence[Encoder]
    signals: Signals
    model: SwitchingModel
    durations: Durations
    even: bool
    """Whether still frames count as much as moving ones."""
    min_duration: int
    """In steps."""

    def _windows(self, logs: Sequence[Log]) -> Iterator[list[tuple[int, int, int, int, int]]]:
        """Batches of (episode, start, stop, and the two ends of the part to keep). Long episodes overlap."""
        stride = self.signals.stride
        margin = max(_MARGIN_FRAMES, 2 * self.durations.shortest) * stride
        width = max(_WINDOW_FRAMES * stride, 4 * margin)
        windows = [
            (index, max(0, start - margin), min(start + width + margin, n), start, min(start + width, n))
            for index, n in enumerate(log.n_steps for log in logs)
            for start in range(0, n, width)
        ]
        windows.sort(key=lambda window: window[1] - window[2])  # Like lengths together, since a batch is padded.
        while windows:
            size = max(1, _BATCH_STEPS // (windows[0][2] - windows[0][1]))
            yield windows[:size]
            windows = windows[size:]

    def label(self, logs: Sequence[Log]) -> list[np.ndarray]:
        """Each episode's skills, (T,). Known ones are kept."""
        results = [np.empty(log.n_steps, np.int64) for log in logs]
        for batch in self._windows(logs):
            frames = self.signals.frames(self.encoders, [logs[index].cut(a, b) for index, a, b, *_ in batch])
            labels, _ = self.model.decode(frames.evenly() if self.even else frames, self.durations)
            for (index, start, _, first, last), own in zip(batch, frames.time.split(labels), strict=True):
                results[index][first:last] = own.repeat(self.signals.stride)[first - start : last - start]
        if self.min_duration > 1:  # Only windows that disagree, or an episode's part-filled last frame, break it.
            results = [_without_short_segments(labels, self.min_duration) for labels in results]
        return [np.where(log.known >= 0, log.known, labels) for log, labels in zip(logs, results, strict=True)]


def _in_order(frames: Frames, labels: np.ndarray) -> np.ndarray:
    """Numbers the skills by when, on average, they first appear in the episodes that have them."""
    time, count = frames.time, labels.max() + 1
    _, firsts = np.unique(time.episode * count + labels, return_index=True)
    when = np.bincount(labels[firsts], time.step[firsts] / time.lengths[time.episode[firsts]])
    return np.argsort(np.argsort(when / np.bincount(labels[firsts]), kind="stable"))[labels]


def _search(
    frames: Frames, period: int, shortest: int | None, count: int | None, most: int | None, rng: np.random.Generator
) -> tuple[SwitchingModel, Durations, bool]:
    """One search on a random share of the episodes. Also returns whether it weighed the frames evenly."""
    lengths = frames.time.lengths
    if len(lengths) > _FEW_EPISODES:
        share = min(_SEARCH_SHARE, _SEARCH_FRAMES / len(frames))
        frames = frames.take(np.sort(rng.permutation(len(lengths))[: max(_FEW_EPISODES, round(share * len(lengths)))]))
    if frames.values.shape[1] == 1 + frames.n_inputs or 1 in (count, most):
        return SwitchingModel.estimate(frames, np.zeros(len(frames), int)), Durations(1, 0, 0), False
    if period:
        window = round(max(period, _RHYTHM_WINDOW, shortest or 0) * rng.uniform(0.8, 1.25))
        durations = Durations(max(shortest or 3 * window // 4, 2), _RHYTHM_COST * frames.span, 0)
        labels = find_rhythms(frames.evenly(), durations, window, count, most or _MOST_RHYTHMS)
        if labels.any():
            return SwitchingModel.estimate(frames.evenly(), labels), durations, True
    durations = Durations(shortest or max(2, round(0.3 * frames.span)), frames.span, _BLUNT_COST * frames.span)
    labels = find_strokes(frames, durations, count, most or MOST_SKILLS)
    if count and labels.max() + 1 < count:  # More skills are wanted than there are onsets to begin them.
        durations = durations._replace(switch=0.1, blunt=0)
        labels = find_strokes(frames, durations, count)
    return SwitchingModel.estimate(frames, labels), durations, False


def fit_segmenter(
    logs: Sequence[Log],
    n_skills: int | None = None,
    *,
    max_skills: int | None = None,
    min_duration: int | None = None,
    n_searches: int = 5,
    seed: int = 0,
) -> tuple[Segmenter, float]:
    """Searches several times, on random shares of the logs, and keeps the result that agrees most with the others.

    Args:
        logs: Episodes. Known skills are not looked at.
        n_skills: The number of skills, or None to choose it. There are fewer if the logs cannot hold that many.
        max_skills: A limit to the choice.
        min_duration: The fewest steps in a segment, or None to choose it.
        n_searches: How many.
        seed: For the shares.

    Returns:
        The segmenter, and the mean share of frames on which the other searches agree with it.
    """
    rng = np.random.default_rng(seed)
    logs = [log.unlabelled() for log in logs]
    sample = sample_logs(logs, _SCALE_STEPS, _SCALE_PIECE, rng)
    encoders = fit_encoders(sample)
    signals = Signals.fit(encoders, sample)
    shortest = math.ceil(min_duration / signals.stride) if min_duration else None
    longest = max(_FIT_PIECE, 4 * (shortest or 0)) * signals.stride
    frames = signals.frames(encoders, sample_logs(logs, _FIT_FRAMES * signals.stride, longest, rng))

    searches = [_search(frames, signals.period, shortest, n_skills, max_skills, rng) for _ in range(n_searches)]
    found = [model.decode(frames.evenly() if even else frames, durations)[0] for model, durations, even in searches]
    agreements = np.array([[matched_accuracy(one, other) for other in found] for one in found])
    complete = [len(np.unique(labels)) if n_skills else 0 for labels in found]
    best = max(range(n_searches), key=lambda index: (complete[index], agreements[index].sum()))
    _, durations, even = searches[best]
    frames = frames.evenly() if even else frames
    labels = refine(frames, found[best], durations)[0]
    if labels.max() + 1 < complete[best]:
        labels = np.unique(found[best], return_inverse=True)[1]
    model = SwitchingModel.estimate(frames, _in_order(frames, labels))
    stability = np.delete(agreements[best], best).mean() if n_searches > 1 else math.nan
    return Segmenter(encoders, signals, model, durations, even, min_duration or 1), float(stability)
