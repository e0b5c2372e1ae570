"""Which of the last stage's terms are what the expert achieves, and which are only its way of doing so."""

import torch as th

from imitation_oirl.algorithms.stages.boundaries import best_cut
from imitation_oirl.algorithms.stages.course import SHARP, Course
from imitation_oirl.algorithms.stages.fit import LEAST_MISS, rms
from imitation_oirl.rewards.stages import Stage

SHARE_OF_THE_WAY, TOLERANCES = 0.25, 3.0
_SOON_AFTER = 1.25
_PRICE_OF_A_POSE = 30.0


def achievements(course: Course, last: Stage) -> dict[str, th.Tensor]:
    """The terms that the expert brings far nearer than they were, and how far off each may be left.

    A body that drifts a little once the objects are in place, for how far it has come, achieves nothing by it.
    """
    limits = _limits(course, last)
    furthest = th.stack([last.terms(states).abs().amax(0) for states in course.episodes()]).median(0).values
    means = _means(course, last, limits.maximum(SHARE_OF_THE_WAY * furthest))
    kept = (last.sharpness > SHARP) & ~means & ~_by_products(course, last)
    return {"mix": last.mix[:, kept], "center": last.center[kept], "limit": limits[kept]}


def waive_poses(course: Course, last: Stage) -> None:
    """Takes the floors from the terms that only say where the body is once objects are in place, and makes them dear.

    A learner can match such a pose by letting go of the objects, and then gets no further. The body's distance from
    something that it moves is no pose. The ``_by_products`` go the same way.
    """
    of_moved = (last.mix[course.objects & course.continuous & ~course.fixed] != 0).any(0)
    if (of_moved & _of_objects(course, last)).any():
        is_pose = ((_means(course, last, _limits(course, last)) & ~of_moved) | _by_products(course, last)).repeat(3)
        last.floor[is_pose], last.weights[is_pose] = 0, 0
        last.price[is_pose] *= _PRICE_OF_A_POSE


def _limits(course: Course, last: Stage) -> th.Tensor:
    way = th.stack([rms(last.terms(course.at(steps))) for steps in (course.cuts[:, 0], course.cuts[:, -2])]).amax(0)
    return (SHARE_OF_THE_WAY * way).maximum(TOLERANCES * last.tolerance).clamp(min=LEAST_MISS)


def _of_objects(course: Course, last: Stage) -> th.Tensor:
    return (last.sharpness > SHARP) & (last.mix[~course.objects] == 0).all(0)


def _by_products(course: Course, last: Stage) -> th.Tensor:
    """Which terms tie a reading to a goal that an object follows far more sharply.

    A puck that is dragged further may end up more tilted, but the goal says where it should be, and not how tilted.
    """
    by_goal = (last.mix[course.fixed] != 0) * last.sharpness
    if not by_goal.numel():
        return th.zeros_like(last.sharpness, dtype=th.bool)
    sharpest = (by_goal * _of_objects(course, last)).amax(1, keepdim=True)
    return ((by_goal > SHARP) & (by_goal < sharpest / 2)).any(0)


def _means(course: Course, last: Stage, limits: th.Tensor) -> th.Tensor:
    """Which terms are only the expert's way of moving some objects, so that another body may do without them.

    What the expert has finished with its own body soon after the objects have arrived, such as its grip, was a means.
    What it does later, by more than the ``limits``, is part of the task.
    """
    of_objects = _of_objects(course, last)
    if not of_objects.any():
        return of_objects
    terms = [last.terms(states).abs() for states in course.episodes()]
    arrived = [(own < TOLERANCES * last.tolerance)[:, of_objects].all(1).numpy() for own in terms]
    by_then = th.stack(
        [own[min(int(_SOON_AFTER * best_cut(x)), len(x) - 1)] for own, x in zip(terms, arrived, strict=True)]
    )
    return ~of_objects & (by_then.median(0).values < limits)
