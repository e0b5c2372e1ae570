"""How well one labelling agrees with another. Each takes one array of labels per episode, and skips a true -1."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

TOLERANCE = 2


class Agreement(NamedTuple):
    """Found labels against true ones."""

    accuracy: float
    """The share of steps that are right."""
    nmi: float
    """Their mutual information, over the mean of their entropies."""
    boundary_f1: float
    """Of the changes of skill. Each true one can be matched by one found within the tolerance."""

    def __str__(self) -> str:
        return f"accuracy {self.accuracy:.3f}, NMI {self.nmi:.3f}, boundary F1 {self.boundary_f1:.3f}"


def _joint(found: np.ndarray, true: np.ndarray) -> np.ndarray:
    (_, rows), (_, columns) = (np.unique(labels, return_inverse=True) for labels in (found, true))
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), 1)
    return table / len(true)


def matched_accuracy(found: np.ndarray, true: np.ndarray) -> float:
    """The share of equal labels under the best one-to-one renaming."""
    joint = _joint(found, true)
    return float(joint[linear_sum_assignment(joint, maximize=True)].sum())


def _entropy(shares: np.ndarray) -> float:
    return float(-(shares[shares > 0] * np.log(shares[shares > 0])).sum())


def _boundary_f1(found: Sequence[np.ndarray], true: Sequence[np.ndarray], tolerance: int) -> float:
    hits = total = 0
    for guess, truth in zip(found, true, strict=True):
        seen = (truth[1:] >= 0) & (truth[:-1] >= 0)
        ours, theirs = (np.flatnonzero((np.diff(labels) != 0) & seen).tolist() for labels in (guess, truth))
        total += len(ours) + len(theirs)
        while ours and theirs:
            gap = ours[-1] - theirs[-1]
            hits += abs(gap) <= tolerance
            if gap >= -tolerance:
                ours.pop()
            if gap <= tolerance:
                theirs.pop()
    return 2 * hits / total if total else 1.0


def agreement(
    found: Sequence[np.ndarray], true: Sequence[np.ndarray], *, tolerance: int = TOLERANCE, match: bool = True
) -> Agreement:
    """Scores found labels.

    Args:
        found: Each episode's labels, (T,).
        true: The same for the truth, with -1 where it is unknown.
        tolerance: By how many steps a boundary may be off.
        match: Whether the accuracy is that of the best one-to-one renaming, or of the labels as they are.
    """
    if [len(labels) for labels in found] != [len(labels) for labels in true]:
        raise ValueError("The true labels must have the same episodes as the found ones, with one label per step.")
    guess, truth = np.concatenate(found), np.concatenate(true)
    guess, truth = guess[truth >= 0], truth[truth >= 0]
    if not len(truth):
        raise ValueError("No step has a true label.")
    joint = _joint(guess, truth)
    apart = _entropy(joint.sum(0)) + _entropy(joint.sum(1))
    return Agreement(
        matched_accuracy(guess, truth) if match else float((guess == truth).mean()),
        max(0.0, 2 * (1 - _entropy(joint) / apart)) if apart > 1e-12 else 1.0,
        _boundary_f1(found, true, tolerance),
    )
