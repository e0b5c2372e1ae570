"""Finding the ``Criteria`` in the demonstrations."""

import copy
from collections.abc import Sequence

import numpy as np
import torch as th
from imitation.data.types import Trajectory

from imitation_oirl.algorithms.stages.achievements import SHARE_OF_THE_WAY, TOLERANCES, achievements
from imitation_oirl.algorithms.stages.course import Course
from imitation_oirl.algorithms.stages.learner import StageLearner
from imitation_oirl.rewards import ExportedReward
from imitation_oirl.rewards.criteria import Criteria
from imitation_oirl.rewards.returns import reference_rates
from imitation_oirl.rewards.stages import Stage
from imitation_oirl.skills import LabelledDemos

_STEADY = 5.0
_MOST_REPLAYED, _MOST_STEPS = 16, 20_000


def typical_demos(demos: LabelledDemos, has_goals: bool) -> list[Trajectory]:
    """Up to 16 that end as they should, evenly spaced; fewer if they are long."""
    return demos.trajectories(demos.typical(has_goals, _MOST_STEPS, 2, _MOST_REPLAYED))


def _pace(course: Course, last: Stage, aimless: th.Tensor) -> dict[str, th.Tensor]:
    """The slope that adds most to the expert's reward, among those on which every demonstration is clearly ahead."""
    means, zero = th.stack([last.terms(states).mean(0) for states in course.episodes()]), last.terms(aimless).mean(0)
    gap, (up, down, _) = means.mean(0) - zero, last.weights.view(3, -1)
    worth = (up - down) * gap * (gap.abs() > _STEADY * means.std(0, correction=0))
    kept = (worth > 0) & (worth == max(worth.tolist(), default=0))
    return {
        "mix": (last.mix / gap)[:, kept],
        "center": ((last.center + zero) / gap)[kept],
        "limit": th.ones_like(gap[kept]),
    }


def fit_criteria(learner: StageLearner) -> Criteria:
    """From what a learner of stages has read in the demonstrations. Their ``rates`` are still to be set."""
    heads, course = copy.deepcopy(learner.heads), learner.course
    aimless = course.at(course.cuts[:, 0]) if course.aimless is None else course.aimless
    last = heads.stages[-1]
    arrays = _pace(course, last, aimless) if course.keeps_moving else achievements(course, last)
    lasts = course.keeps_moving or (heads.goal is None and not len(arrays["center"]))
    numbers = {"keeps_moving": lasts, "horizon": np.median(course.lengths), "arrival": np.median(course.cuts[:, -1])}
    arrays |= {name: th.tensor(float(value)) for name, value in numbers.items()}
    return Criteria(heads.readings, None if course.keeps_moving else heads.goal, arrays | {"rates": th.zeros(2)})


def tightened(criteria: Criteria, last: Stage, missed: Sequence[th.Tensor]) -> Criteria:
    """With the one term more that best rejects the episodes, as readings, that passed although they are failures."""
    if not missed or criteria.keeps_moving or criteria.goal is not None:
        return criteria
    limit = (TOLERANCES * last.tolerance).clamp(min=SHARE_OF_THE_WAY)
    remoteness = (last.terms(th.stack([states[-1] for states in missed])).abs() / limit).quantile(0.5, 0)
    kept = (remoteness > 1) & (remoteness == remoteness.max())
    arrays = {name: x.cpu() for name, x in criteria.named_buffers(recurse=False)}
    for name, more in (("mix", last.mix), ("center", last.center), ("limit", limit)):
        arrays[name] = th.cat([arrays[name], more[..., kept]], -1)
    return Criteria(criteria.readings, None, arrays)


def read_criteria(demos: LabelledDemos, reward: ExportedReward) -> Criteria | None:
    """``fit_criteria`` for a reward that is not made of stages. None if the observations do not show the task."""
    if reward.heads.encoder.has_images:
        return None
    learner = StageLearner(demos, reward.observation_space, reward.spec, seed=0, most_stages=1)
    return fit_criteria(learner) if learner.can_read_the_task else None


def rated(criteria: Criteria, reward: ExportedReward, demos: LabelledDemos) -> Criteria:
    """A copy for a reward, which knows what the demonstrations earn there."""
    criteria = copy.deepcopy(criteria)
    criteria.rates = th.tensor(reference_rates(reward, typical_demos(demos, reward.spec.has_goals)))
    return criteria.to(reward.device)
