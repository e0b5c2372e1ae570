"""Fits the skill model to known labels, with the help of unlabelled frames where the labels show that it is a help."""

import math
from typing import NamedTuple

import numpy as np

from imitation_oirl.skills.frames import Frames
from imitation_oirl.skills.switching import Durations, SwitchingModel

_ROUNDS = 5
_FOLDS = 3
_OWN_MODE_SHARE = 0.2
_CLEARLY = 0.02


class _Plan(NamedTuple):
    """One way to fit.

    Attributes:
        found: The skills (N,) that were found without labels, if the fit is to start from them.
        rounds: How often the unlabelled frames are labelled and learned from.
        durations: For the segments.
    """

    found: np.ndarray | None
    rounds: int
    durations: Durations


def _first_modes(known: np.ndarray, found: np.ndarray | None, n_new: int) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's mode or -1, and each mode's skill.

    A found skill is a mode of each label that has a fair share in it. If it holds no label at all, it is a new skill.
    """
    names, labelled = np.unique(known[known >= 0]), known >= 0
    index = np.searchsorted(names, known)
    if found is None:
        return np.where(labelled, index, -1), names
    counts = np.zeros((found.max() + 1, len(names)))
    np.add.at(counts, (found[labelled], index[labelled]), 1)
    kept = (counts > _OWN_MODE_SHARE * counts.sum(1, keepdims=True)) | (counts == counts.max(0))
    table = np.where(kept, kept.cumsum().reshape(kept.shape) - 1, -1)
    modes = np.where(labelled, table[found, index], np.where(kept.sum(1) == 1, table.max(1), -1)[found])
    skills = names[kept.nonzero()[1]]
    by_size = np.argsort(-np.bincount(found), kind="stable")
    for new in np.sort(by_size[~kept.any(1)[by_size]][:n_new]):
        modes[found == new] = len(skills)
        skills = np.append(skills, np.setdiff1d(np.arange(len(skills) + 1), skills)[0])
    return modes, skills


def _fit(frames: Frames, plan: _Plan, n_new: int) -> SwitchingModel:
    modes, skills = _first_modes(frames.known, plan.found, n_new)
    weighed = plan.durations.weigh(frames)
    model = SwitchingModel.estimate(weighed, modes, skills)
    for _ in range(plan.rounds):
        before, modes = modes, model.decode(frames, plan.durations)[0]
        if (before == modes).all():
            break
        model = SwitchingModel.estimate(weighed, modes, skills)
    return model


def _guess(frames: Frames, model: SwitchingModel, durations: Durations) -> np.ndarray:
    """Each frame's skill, without a look at its label."""
    return model.skills[model.decode(frames.hiding(frames.known >= 0), durations)[0]]


def _shortest_labelled(frames: Frames) -> int | None:
    """The fewest frames in a segment whose two ends are both known."""
    segments = frames.time.segments(frames.known)
    before, after = frames.time.shifted(-1)[segments.first], frames.time.shifted(1)[segments.last]
    whole = (frames.known[[segments.first, before, after]] >= 0).all(0)
    return int(segments.lengths[whole].min()) if whole.any() else None


def follow_labels(
    frames: Frames, found: np.ndarray, durations: Durations, n_skills: int | None, shortest: int | None
) -> tuple[SwitchingModel, Durations, float]:
    """Tries several plans, and keeps the one that best predicts the labels of episodes that it was not shown.

    Args:
        frames: Episodes with some known skills.
        found: The skills that were found without labels, (N,).
        durations: Theirs.
        n_skills: How many skills there may be. If None, any found skill without a label is added, unless a whole
            episode is labelled: then the labels are taken to name every skill.
        shortest: The fewest frames in a segment, or None to go by the labels.

    Returns:
        The model, its durations, and the share of frames on which its fits to parts of the labels agree with it.
    """
    time, labelled = frames.time, frames.known >= 0
    n_known, covered = len(np.unique(frames.known[labelled])), time.sums(labelled.astype(int))
    n_new = n_skills - n_known if n_skills else 0 if (covered == time.lengths).any() else len(found)
    if shortest is None and (seen := _shortest_labelled(frames)):
        durations = durations._replace(shortest=min(durations.shortest, math.ceil(seen / 2)))
    # People also draw boundaries where no new movement begins, and name a rest.
    timings = dict.fromkeys([durations, durations._replace(blunt=0, even=True)])
    starts = [(None, _ROUNDS), (found, _ROUNDS), (None, 0)]
    if len(np.unique(_first_modes(frames.known, found, n_new)[1])) > n_known:
        starts = [(found, _ROUNDS)]
    plans = [_Plan(*start, timing) for timing in timings for start in starts]

    episodes = np.flatnonzero(covered)
    folds = [np.isin(time.episode, episodes[fold::_FOLDS]) for fold in range(min(_FOLDS, len(episodes)))]
    results = []
    for plan in plans:
        model = _fit(frames, plan, n_new)
        own = held_out = _guess(frames, model, plan.durations)
        stability = math.nan
        if len(folds) > 1:
            others = [_guess(frames, _fit(frames.hiding(fold), plan, n_new), plan.durations) for fold in folds]
            held_out, stability = np.select(folds, others), float((own == np.array(others)).mean())
        accuracy = np.mean([own[labelled], held_out[labelled]] == frames.known[labelled])
        results.append((accuracy, model, plan.durations, stability))
    best = max(result[0] for result in results)
    return next(result[1:] for result in results if result[0] >= best - _CLEARLY)
