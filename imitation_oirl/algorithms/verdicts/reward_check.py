"""A verdict on a reward: from wrong behaviours that are built out of the demonstrations, and from a cold learner."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import Trajectory, maybe_wrap_in_dictobs

from imitation_oirl.algorithms.stages.boundaries import best_cut
from imitation_oirl.algorithms.stages.criteria import typical_demos
from imitation_oirl.algorithms.verdicts.judging import (
    AS_GOOD,
    FAILS,
    LEARNER,
    NO_CRITERIA,
    REWARD,
    SUCCEEDS,
    UNSURE,
    Examiner,
    Verdict,
    judge_with,
)
from imitation_oirl.rewards import StagedReward
from imitation_oirl.rewards.returns import replayed
from imitation_oirl.rewards.steps import plain
from imitation_oirl.skills import LabelledDemos
from sb3_options import batches

_HARDLY = 0.1


def _edited(edit: Callable[..., np.ndarray], episode: Trajectory, *others: Trajectory) -> Trajectory:
    """With each array of measurements replaced by ``edit`` of it, and of the same array in other episodes."""

    def of_measurements(own: np.ndarray, *theirs: np.ndarray) -> np.ndarray:
        return edit(own, *theirs).astype(own.dtype) if own.dtype.kind == "f" else own

    obs: Any = batches.map_obs(of_measurements, *(plain(x.obs) for x in (episode, *others)))
    return Trajectory(maybe_wrap_in_dictobs(obs), episode.acts, None, False)


def with_another_goal(episode: Trajectory, other: Trajectory) -> Trajectory:
    """Whatever stays the same throughout an episode is taken from another."""
    return _edited(lambda own, theirs: np.where(np.ptp(own, axis=0) == 0, theirs[0], own), episode, other)


def without_stage(episode: Trajectory, start: int, end: int) -> Trajectory:
    """A stage's steps are skipped, and what had waited for its end never moves."""
    times = np.minimum(np.arange(len(episode) + 1), len(episode) - (end - start))
    skipping = replayed(episode, times + (end - start) * (times >= start))

    def edit(own: np.ndarray, shown: np.ndarray) -> np.ndarray:
        waited = np.ptp(shown[: end + 1], axis=0) <= _HARDLY * np.ptp(shown, axis=0)
        return np.where(waited, shown[0], own)

    return _edited(edit, skipping, episode)


def wrong_behaviours(examiner: Examiner, demos: Sequence[Trajectory]) -> Iterator[tuple[str, list[Trajectory]]]:
    """Changes to the demonstrations that may spoil the task, each with its name."""
    criteria, reward = examiner.criteria, examiner.reward

    def retimed(times: Callable[[np.ndarray, int], np.ndarray]) -> list[Trajectory]:
        """``times`` maps steps, given the step of arrival, to the demonstration's."""
        ways = [len(x) if criteria.goal is not None else min(len(x), int(criteria.arrival)) for x in demos]
        return [replayed(x, times(np.arange(2 * way + 2), way)) for x, way in zip(demos, ways, strict=True)]

    yield "standing still", retimed(lambda steps, way: 0 * steps)
    if criteria.keeps_moving:  # One state of a gait shows its speed, so replaying states cannot stop or reverse it.
        return
    yield "stopping short", retimed(lambda steps, way: np.minimum(steps, way // 2))
    yield "going backwards", retimed(lambda steps, way: np.maximum(way - steps, 0))
    yield "going to another episode's goal", list(map(with_another_goal, demos, [*demos[1:], demos[0]], strict=True))
    if isinstance(reward, StagedReward):
        stages = [reward.locate(demo.obs)[1] for demo in demos]
        for stage in range(reward.n_heads - 1):
            cuts = [sorted((best_cut(own[:-1] >= stage), best_cut(own[:-1] > stage))) for own in stages]
            yield f"leaving out stage {stage + 1}", [without_stage(x, *cut) for x, cut in zip(demos, cuts, strict=True)]


def _spoiled(examiner: Examiner, episode: Trajectory) -> bool:
    """Whether it ends far from the goal. It is taken to terminate there, or every built episode would count."""
    as_if_ended = Trajectory(episode.obs, episode.acts, None, examiner.criteria.goal is not None)
    return examiner.score(as_if_ended) < _HARDLY


@th.no_grad()
def check_reward(examiner: Examiner | None, demos: LabelledDemos, cold: Sequence[Trajectory]) -> Verdict:
    """Whether a reward is fit to train on.

    Args:
        examiner: The reward's.
        demos: Those that it was learned from.
        cold: Episodes of a learner that started cold and trained on the reward; or none.
    """
    if examiner is None:
        return Verdict(UNSURE, [NO_CRITERIA])
    earned = {}
    for name, episodes in wrong_behaviours(examiner, typical_demos(demos, examiner.reward.spec.has_goals)):
        if len(spoiled := [x for x in episodes if _spoiled(examiner, x)]) > len(episodes) / 2:
            earned[name] = examiner.earned(spoiled)
    if rivals := [f"{name} earns {share:.0%}" for name, share in earned.items() if share >= AS_GOOD]:
        return Verdict(FAILS, [f"The reward is wrong: {', and '.join(rivals)} of what the demonstrations do."], REWARD)
    shares = ", ".join(f"{name} ({round(100 * share)}%)" for name, share in earned.items())
    reasons = [f"Wrong behaviours earn clearly less than the demonstrations: {shares}."] * bool(earned)
    if not cold:
        return Verdict(UNSURE, [*reasons, f"No learner that started cold has tested the reward. {_TEST}"])
    result = judge_with(examiner, cold)
    if result.verdict == SUCCEEDS:
        return Verdict(SUCCEEDS, ["A scout that started cold learned the task from it.", result.reasons[0], *reasons])
    if result.cause == REWARD and result.verdict == FAILS:
        return Verdict(FAILS, ["A scout that started cold exploits it.", *result.reasons, *reasons], REWARD)
    found = f"No fault was found, but the last scout has not learned the task in its few steps. {_TEST}"
    return Verdict(UNSURE, [found, *result.reasons, *reasons], LEARNER if result.cause == LEARNER else None)


_TEST = "Train a new policy on it, and judge that."
