"""Finds skills that each go on for several swings to and fro, such as gaits and exercises."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from imitation_oirl.skills.frames import Frames, Timeline
from imitation_oirl.skills.switching import Durations, refine

_FLOOR = 0.3
_FIRST_CLUSTERS = 16
_DISTINCT = 1.8
"""Two skills lie this many times as far apart as the two halves of a segment do."""


def _patterns(frames: Frames, pieces: Timeline) -> np.ndarray:
    """The logarithm of each piece's second moments of state and outputs: which columns move, and which together."""
    values = np.delete(frames.values[:, 1:], slice(frames.n_state, frames.n_inputs), 1)
    sizes, axes = np.linalg.eigh(np.array([part.T @ part / len(part) for part in pieces.split(values)]))
    return ((axes * np.log(sizes + _FLOOR)[:, None]) @ axes.transpose(0, 2, 1)).reshape(len(sizes), -1)


def find_rhythms(frames: Frames, durations: Durations, window: int, count: int | None, most: int) -> np.ndarray:
    """Each frame's skill, (N,). All are 0 if the movement keeps to one rhythm.

    The likelihood alone would tell performers apart before it told their exercises apart. So it only places the
    boundaries, and whole segments are grouped by their patterns, where a long one counts as much as a short one.

    Args:
        frames: The episodes.
        durations: For the segments.
        window: Frames that hold a whole swing.
        count: The number of skills, or None to choose it.
        most: A limit to the choice.
    """
    windows = frames.time.parts(np.maximum(frames.time.lengths // window, 1))
    if len(windows.lengths) < 2 or frames.time.lengths.min() < 2:
        return np.zeros(len(frames), int)
    labels = fcluster(linkage(_patterns(frames, windows), "ward"), max(_FIRST_CLUSTERS, count or 0), "maxclust")
    segments = frames.time.segments(refine(frames, labels[windows.episode], durations, 3)[0])
    if len(segments.lengths) < 2:
        return np.zeros(len(frames), int)
    halves = _patterns(frames, segments.parts(np.full(len(segments.lengths), 2)))
    tree = linkage(_patterns(frames, segments), "average")
    found = 1 + (tree[:, 2] > _DISTINCT * np.median(np.linalg.norm(halves[::2] - halves[1::2], axis=1))).sum()
    labels = fcluster(tree, count if count and found > 1 else min(found, most), "maxclust")
    return refine(frames, labels[segments.episode], durations, 3)[0]
