"""Testing a reward by the policy that it trains."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import Trajectory
from imitation.rewards import reward_nets

from imitation_oirl.algorithms.verdicts.judging import Judgement, examiner_for, judge_with
from imitation_oirl.demos import load_demos
from imitation_oirl.rewards import ExportedReward
from imitation_oirl.rewards.layers import Encoder
from imitation_oirl.rewards.stacks import AnyEnv, as_vec_env, split_stack
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.skills import LabelledDemos
from sb3_options import OptionPPO, batches
from sb3_options.spaces import preprocess

_COMPARED_STATES = 2000


@dataclasses.dataclass(frozen=True)
class RewardEvaluation:
    """How close a policy that learned from a reward alone comes to the demonstrations."""

    closeness: float
    """1 - distance / untrained_distance: 1 matches the demonstrations, and 0 is no nearer than an untrained policy."""
    distance: float
    """The root of the energy distance between its states and the demonstrated ones, in standardised units."""
    untrained_distance: float
    episode_length: float
    demo_episode_length: float
    model: OptionPPO = dataclasses.field(repr=False)
    """The new learner. Its policy takes observations that ``model.get_vec_normalize_env()`` has normalised."""
    judgement: Judgement | None = None
    """``judge`` of its episodes. None for a reward that is not one of this library's."""


def _visited(episodes: LabelledDemos, horizon: int, rng: np.random.Generator) -> Any:
    """States drawn over the horizon. An episode that has terminated stays in its last state."""
    spans = np.where(episodes.terminal, horizon, episodes.lengths)
    chosen = rng.choice(len(spans), _COMPARED_STATES, p=spans / spans.sum())
    times = np.minimum(rng.integers(spans[chosen]), episodes.lengths[chosen])
    return batches.take(episodes.obs, episodes.first_rows[chosen] + chosen + times)


def energy_distance(first: th.Tensor, second: th.Tensor) -> float:
    """The root of 2 E|x - y| - E|x - x'| - E|y - y'| (Szekely and Rizzo), which is 0 only for equal distributions."""
    within = sum(th.cdist(points, points).sum() / (len(points) * (len(points) - 1)) for points in (first, second))
    return float((2 * th.cdist(first, second).mean() - within).clamp(min=0).sqrt())


def evaluate_reward(
    reward: reward_nets.RewardNet,
    env: AnyEnv,
    demos: Any,
    total_timesteps: int = 300_000,
    *,
    n_episodes: int = 20,
    seed: int | None = None,
) -> RewardEvaluation:
    """Trains a new policy on a reward, and compares the states that it visits with the demonstrations'.

    Neither the environment's reward nor the learned one enters the score, so a reward cannot flatter itself.

    Args:
        reward: Such as ``trainer.reward_test``.
        env: The task that was demonstrated, with episodes that end. Several copies train faster.
        demos: Anything that ``load_demos`` takes.
        total_timesteps: For the new policy.
        n_episodes: How many of its episodes to compare.
        seed: For the new policy and the comparison.
    """
    venv = split_stack(as_vec_env(env))[0]
    groups: list[Sequence[Trajectory]] = [load_demos(demos, venv)]
    model = new_learner(venv, reward, seed)
    groups.append(run_policy(model, venv, n_episodes, deterministic=False).episodes)
    groups.append(run_policy(model.learn(total_timesteps), venv, n_episodes).episodes)

    shown, _, trained = episodes = [LabelledDemos.of(group) for group in groups]
    horizon, rng = max(group.lengths.max() for group in episodes), np.random.default_rng(seed)
    states = batches.to_tensor(
        batches.concatenate([_visited(group, horizon, rng) for group in episodes]), th.device("cpu")
    )
    encoder, states = Encoder(venv.observation_space, 1), preprocess(states, venv.observation_space)
    encoder.fit(batches.take(states, slice(2 * _COMPARED_STATES)), rate=1.0)
    expert, *others = encoder(states)[0].split(_COMPARED_STATES)
    before, after = (energy_distance(expert, points) for points in others)
    if before == 0:
        raise ValueError("An untrained policy already visits the demonstrated states, so they cannot score a reward.")
    judgement = judge_with(examiner_for(reward, groups[0]), groups[2]) if isinstance(reward, ExportedReward) else None
    lengths = float(trained.lengths.mean()), float(shown.lengths.mean())
    return RewardEvaluation(1 - after / before, after, before, *lengths, model, judgement)
