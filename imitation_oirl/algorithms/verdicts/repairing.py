"""Closing the holes in a reward that failing episodes have shown."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import Trajectory

from imitation_oirl.algorithms.stages.criteria import fit_criteria, rated, tightened
from imitation_oirl.algorithms.stages.learner import StageLearner
from imitation_oirl.algorithms.verdicts.judging import examiner_for, judge_with, read_episodes
from imitation_oirl.demos import column_names
from imitation_oirl.demos.records import origin_of
from imitation_oirl.rewards import ExportedReward, StagedReward
from imitation_oirl.rewards.stacks import AnyEnv, as_vec_env, split_stack
from imitation_oirl.rewards.steps import plain
from imitation_oirl.rewards.wrapper import check_fit
from imitation_oirl.rl.episodes import RandomPolicy, run_bounded
from imitation_oirl.skills import LabelledDemos

_MOST_STAGES = 4
_RANDOM_STEPS, _LONGEST_RANDOM = 2048, 128


def _marks_of(episodes: Sequence[Trajectory], marks: Mapping[int, bool] | Sequence[bool | None] | None) -> list[Any]:
    """Each episode's mark, or else its source's success flag, or else None."""
    if marks is not None and not isinstance(marks, Mapping) and len(marks) != len(episodes):
        raise ValueError(f"There are {len(episodes)} episodes, but {len(marks)} marks. Use None for an unmarked one.")
    given = marks if isinstance(marks, Mapping) else dict(enumerate(() if marks is None else marks))
    for index, mark in given.items():
        if index not in range(len(episodes)):
            raise ValueError(f"There is no episode {index!r} to mark. There are {len(episodes)}, counted from 0.")
        if mark not in (True, False, None):
            raise ValueError(f"A mark is True for a success, False for a failure, or None; found {mark!r}.")
    return [origin_of(x).success if given.get(index) is None else given[index] for index, x in enumerate(episodes)]


def _random_steps(learner: StageLearner, reward: ExportedReward, env: AnyEnv, seed: int) -> tuple[th.Tensor, th.Tensor]:
    """The readings before and after each."""
    venv = split_stack(as_vec_env(env))[0]
    check_fit(reward, venv)
    policy = RandomPolicy(venv, seed)
    states: list[th.Tensor] = []
    while sum(map(len, states)) < _RANDOM_STEPS:
        states += [learner.read(plain(x.obs)) for x in run_bounded(policy, venv, 1, _LONGEST_RANDOM).episodes]
    return th.cat([x[:-1] for x in states]), th.cat([x[1:] for x in states])


def repair(
    reward: ExportedReward,
    demos: Any,
    episodes: Any = None,
    *,
    marks: Mapping[int, bool] | Sequence[bool | None] | None = None,
    failures: Any = None,
    venv: AnyEnv | None = None,
    seed: int = 0,
) -> StagedReward:
    """A new reward under which failing episodes earn less. ``reward`` is left as it is.

    A staged reward keeps its stages, and at least its weights, so that a hole that was closed does not open again. A
    network is replaced by stages. Test the result by training a new policy on it.

    Args:
        reward: The one that is wrong.
        demos: Those that it was learned from. Like the other episodes, anything that ``load_demos`` takes.
        episodes: Such as those of a policy that trained on it. ``judge`` picks out the failures, except where an
            episode has a mark, or a success flag in its source.
        marks: True or False for some of the ``episodes``, by position: a mapping, or a list with None for the others.
        failures: Further episodes that all fail, such as failed demonstrations.
        venv: The task. Where a network is replaced, about 2,000 random steps in it show which columns are speeds,
            objects and switches. Without it, the stages rest on the demonstrations alone.
        seed: For the fit.

    Raises:
        ValueError: If no episode fails, or if the observations cannot carry stages.
    """
    shown = read_episodes(reward, demos)
    examiner = examiner_for(reward, shown)
    if examiner is None:
        raise ValueError(
            "This reward cannot be repaired: its observations do not show what the demonstrations achieve."
        )
    tried, failed = ([] if source is None else read_episodes(reward, source) for source in (episodes, failures))
    known = _marks_of(tried, marks) + [False] * len(failed)
    if not known:
        raise ValueError("There is nothing to repair the reward with. Give episodes or failures.")
    tried, judged = tried + failed, judge_with(examiner, tried + failed).success >= 0.5
    succeeded = np.array([guess if mark is None else mark for guess, mark in zip(judged, known, strict=True)], bool)
    if succeeded.all():
        raise ValueError(
            f"All {len(tried)} episodes did the task, so there is nothing to repair. Mark any that did not."
        )

    joined, spec = LabelledDemos.of(shown), reward.spec
    learner = StageLearner(joined, reward.observation_space, spec, seed, max(spec.n_options, _MOST_STAGES))
    states = [learner.read(plain(episode.obs)) for episode in tried]
    fell = ~succeeded & [learner.course.keeps_moving and episode.terminal for episode in tried]
    groups = fell, ~succeeded & ~fell, succeeded, ~succeeded & judged
    falls, bad, good, missed = ([states[x] for x in np.flatnonzero(chosen)] for chosen in groups)
    if isinstance(reward, StagedReward):
        learner.adopt(reward.heads)
    elif venv is not None and not learner.course.keeps_moving:
        learner.start_from(*_random_steps(learner, reward, venv, seed))
    if falls:
        learner.learn_from_falls(falls)
    if bad:
        learner.learn_from_failures(bad, good)

    heads, terminates = learner.export(reward.heads), reward.source_terminates or any(x.terminal for x in tried)
    repaired = StagedReward(reward.observation_space, reward.action_space, heads, reward.scale, terminates)
    repaired.to(reward.device).column_names = reward.column_names or column_names(shown)
    criteria = examiner.criteria if isinstance(reward, StagedReward) else fit_criteria(learner)
    with th.no_grad():
        repaired.criteria = rated(tightened(criteria, learner.heads.stages[-1], missed), repaired, joined)
    return repaired
