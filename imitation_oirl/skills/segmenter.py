"""A fitted segmentation, which labels logs of any size."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from imitation_oirl.skills.columns import Encoder, Log
from imitation_oirl.skills.signals import Signals
from imitation_oirl.skills.switching import Durations, SwitchingModel

_WINDOW_FRAMES, _MARGIN_FRAMES = 2048, 128
_BATCH_STEPS = 50_000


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
            labels = self.model.skills[self.model.decode(frames, self.durations)[0]]
            for (index, start, _, first, last), own in zip(batch, frames.time.split(labels), strict=True):
                results[index][first:last] = own.repeat(self.signals.stride)[first - start : last - start]
        if self.min_duration > 1:  # Only windows that disagree, or an episode's part-filled last frame, break it.
            results = [_without_short_segments(labels, self.min_duration) for labels in results]
        return [np.where(log.known >= 0, log.known, labels) for log, labels in zip(logs, results, strict=True)]
