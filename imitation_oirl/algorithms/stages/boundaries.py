"""Where one stage ends and the next begins, and which of those boundaries are real."""

from collections.abc import Sequence

import numpy as np
import torch as th

from imitation_oirl.algorithms.stages.course import SHARP, Course
from imitation_oirl.algorithms.stages.fit import Examples, fit_weights, rms
from imitation_oirl.rewards.stages import Stage

_MOST_ERRORS = 0.15


def best_cut(later: np.ndarray) -> int:
    """The step before which most are False, and from which most are True."""
    return int(np.argmin(np.append(0, np.cumsum(np.where(later, 1, -1)))))


def _test_of(course: Course, stage: int, rng: np.random.Generator, among: np.ndarray | None = None) -> Stage:
    """A stage's test, from some of the demonstrations alone."""
    test = course.untrained(stage, rng, among)
    sides = (course.done(stage, rng, among), 1), (course.early(stage, rng, among), -1)
    fit_weights(test, [Examples(test.features(states), sign, 2.0) for states, sign in sides])
    return test


def _sharpened(course: Course, stage: int, rng: np.random.Generator) -> Course:
    """With a stage's end moved to where each episode gets as near as it then stays."""
    if course.switches[stage] is not None:
        return _at_its_switch(course, stage)
    test, inner = _test_of(course, stage, rng), list(course.cuts.T[1:-1])
    logits = test(course.done(stage, rng))
    least, spans = logits.quantile(0.25).minimum(logits.median() - 1), course.cuts[:, [stage, stage + 2]]
    passed = [(test(states[a:b]) >= least).numpy() for states, (a, b) in zip(course.episodes(), spans, strict=True)]
    inner[stage] = spans[:, 0] + [best_cut(own) for own in passed]
    course = course.with_cuts(inner)
    return course if course.switches[stage] is None else _at_its_switch(course, stage)


def _at_its_switch(course: Course, stage: int) -> Course:
    (column, _, on), inner = course.switches[stage], list(course.cuts.T[1:-1])  # type: ignore[misc]
    inner[stage] = np.array([best_cut((states[:, int(column)] == on).numpy()) for states in course.episodes()])
    return course.with_cuts(inner)


def _reality(course: Course, stage: int, rng: np.random.Generator) -> float:
    """At least 1 if a stage ends in a precondition of the next. That takes three things.

    The stage achieves something, and keeps it. Its test holds on episodes that it was not fitted to. And something
    that the next stage achieves has hardly moved until then. A switch is all of that by itself.
    """
    if np.median(np.diff(course.cuts)[:, stage]) == 0:  # Most episodes do without it.
        return 0.0
    if course.switches[stage] is not None:
        return np.inf
    fitted, held_out = (
        np.arange(len(course.lengths))[::2],
        np.arange(len(course.lengths))[::-1][len(course.lengths) % 2 :: 2],
    )
    held_out = held_out if len(held_out) else fitted
    test, following = _test_of(course, stage, rng, fitted), course.untrained(stage + 1, rng)
    errors = (test(course.done(stage, rng, held_out)) < 0), (test(course.early(stage, rng, held_out)) > 0)

    def achieved(of: Stage, index: int) -> th.Tensor:
        return of.sharpness.minimum(rms(of.terms(course.at(course.cuts[:, index]))) / (of.tolerance + 0.03))

    def pace(index: int) -> th.Tensor:
        start, end = course.cuts[:, index : index + 2].T
        moves = following.terms(course.at(end)) - following.terms(course.at(start))
        return (moves.abs() / th.tensor(end - start).clamp(min=1)[:, None]).mean(0)

    waited = (pace(stage + 1) / (pace(stage) + 1e-9)).minimum(achieved(following, stage + 1))
    sharpest = min(max(x.tolist(), default=0.0) for x in (achieved(test, stage), waited))
    return min(sharpest / SHARP, _MOST_ERRORS / (max(float(x.float().mean()) for x in errors) + 1e-3))


def real_stages(course: Course, skills: Sequence[np.ndarray], rng: np.random.Generator) -> Course:
    """Cuts a single stage wherever the episodes' ``skills`` change, and then drops the cuts that are not real.

    A stage that is not real would only keep a new learner from the reward of the next.
    """
    labels, times = np.concatenate(skills), np.concatenate([np.linspace(0, 1, len(own)) for own in skills])
    order = sorted(np.unique(labels), key=lambda skill: times[labels == skill].mean())
    inner = [np.array([best_cut(np.isin(own, order[index:])) for own in skills]) for index in range(1, len(order))]
    course = course.with_cuts([cut for cut in inner if np.mean(cut < course.cuts[:, -1]) > 0.8])
    for stage in range(course.n_stages - 1):
        course = _sharpened(course, stage, rng)
    while course.n_stages > 1:
        realities = [_reality(course, stage, rng) for stage in range(course.n_stages - 1)]
        if min(realities) >= 1:
            break
        course = course.with_cuts(list(np.delete(course.cuts.T[1:-1], np.argmin(realities), 0)))
    return course
