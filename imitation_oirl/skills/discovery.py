"""Finds skills without labels: several searches, of which the one that agrees most with the others is kept."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from imitation_oirl.skills.frames import Frames
from imitation_oirl.skills.rhythms import find_rhythms
from imitation_oirl.skills.scores import matched_accuracy
from imitation_oirl.skills.signals import Signals
from imitation_oirl.skills.strokes import Strokes, best_count, find_strokes
from imitation_oirl.skills.switching import Durations, refine, renumbered, switch_unit

MOST_STROKES, MOST_RHYTHMS = 12, 24
_SEARCH_FRAMES, _SEARCH_SHARE = 3500, 0.7
_CYCLIC_FRAMES, _CYCLIC_PIECE = 2000, 200
_BLUNT_COST = 10
_RHYTHM_WINDOW = 24


class _Results(NamedTuple):
    """Each search's labels (N,): with the number of skills that all chose together, and with its own choice."""

    together: list[np.ndarray]
    alone: list[np.ndarray]
    durations: Durations


def _in_order(frames: Frames, labels: np.ndarray) -> np.ndarray:
    """Numbers the skills by when, on average, they first appear in the episodes that have them."""
    time, count = frames.time, labels.max() + 1
    _, firsts = np.unique(time.episode * count + labels, return_index=True)
    when = np.bincount(labels[firsts], time.step[firsts] / time.lengths[time.episode[firsts]])
    return np.argsort(np.argsort(when / np.bincount(labels[firsts]), kind="stable"))[labels]


@dataclasses.dataclass(frozen=True)
class Discovery:
    """The task.

    Attributes:
        frames: The episodes.
        shortest: The fewest frames in a segment, or None to choose it.
        count: The number of skills, or None to choose it.
        most: A limit to the choice.
        n_searches: How many.
        rng: For what differs between them.
    """

    frames: Frames
    shortest: int | None
    count: int | None
    most: int | None
    n_searches: int
    rng: np.random.Generator

    def _rhythms(self, swing: int) -> _Results | None:
        """The searches differ in their windows. Returns None unless most of them find several rhythms."""
        window = max(swing, _RHYTHM_WINDOW, self.shortest or 0)
        shortest = max(self.shortest or 3 * window // 4, 2)
        durations = Durations(shortest, _BLUNT_COST * switch_unit(self.frames), 0, even=True)
        found = [
            find_rhythms(self.frames, durations, round(factor * window), self.count, self.most or MOST_RHYTHMS)
            for factor in self.rng.uniform(0.8, 1.25, self.n_searches)
        ]
        several = [labels for labels in found if labels.any()]
        return _Results(several, found, durations) if 2 * len(several) > len(found) else None

    def _search_shares(self, frames: Frames, n_frames: int, durations: Durations) -> list[Strokes]:
        """Each search fits about ``n_frames``, and holds out other episodes."""
        order, searches = self.rng.permutation(len(frames.time.lengths)), []
        size = math.ceil(len(order) * min(_SEARCH_SHARE, n_frames / len(frames)))
        for index in range(self.n_searches if size < len(order) else 1):
            turned = np.roll(order, index * len(order) // self.n_searches)
            share = frames.take(np.sort(turned[:size]))
            held_out = frames.take(np.sort(turned[size : 2 * size])) if size < len(order) else share
            most = self.count or self.most or MOST_STROKES
            searches.append(find_strokes(share, held_out, durations, most, exact=self.count is not None))
        return searches

    def _strokes(self, durations: Durations, swing: int) -> _Results:
        frames, n_frames, most = self.frames, _SEARCH_FRAMES, self.most or MOST_STROKES
        if swing:  # A few cycles show as much as many, and short episodes are quicker to decode.
            longest = max(_CYCLIC_PIECE, 6 * swing, 4 * durations.shortest)
            pieces = frames.time.parts(np.ceil(frames.time.lengths / longest).astype(int))
            frames, n_frames = dataclasses.replace(frames, time=pieces), _CYCLIC_FRAMES
        searches = self._search_shares(frames, n_frames, durations)
        if self.count and all(self.count not in search.models for search in searches):
            durations = durations._replace(switch=durations.switch / 10, blunt=0)  # Too few onsets for so many skills.
            searches = self._search_shares(frames, n_frames, durations)

        def labels(search: Strokes, judges: list[Strokes]) -> np.ndarray:
            return renumbered(search.model(self.count or best_count(judges, most)).decode(self.frames, durations)[0])

        return _Results([labels(s, searches) for s in searches], [labels(s, [s]) for s in searches], durations)

    def run(self, signals: Signals) -> tuple[np.ndarray, Durations, float]:
        """Each frame's skill, the durations, and the mean share of frames on which a single search agrees.

        The last is NaN if there are too few episodes for the searches to differ.
        """
        frames, unit = self.frames, switch_unit(self.frames)
        shortest = self.shortest or (1 if signals.stepwise else max(2, round(0.3 * frames.span)))
        durations = Durations(shortest, unit, _BLUNT_COST * unit)
        if frames.values.shape[1] == 1 + frames.n_inputs or 1 in (self.count, self.most):
            return np.zeros(len(frames), int), durations, 1.0
        rhythms = self._rhythms(signals.swing) if signals.swing else None
        together, alone, durations = rhythms or self._strokes(durations, signals.swing)

        def standing(labels: np.ndarray) -> tuple[int, float]:
            return labels.max() if self.count else 0, sum(matched_accuracy(labels, other) for other in together)

        labels = max(together, key=standing)
        refined = refine(frames, labels, durations)[0]
        labels = labels if self.count and refined.max() < labels.max() else refined
        stability = np.mean([matched_accuracy(labels, other) for other in alone]) if len(alone) > 1 else math.nan
        return _in_order(frames, labels), durations, float(stability)
