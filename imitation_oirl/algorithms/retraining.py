"""Training a new policy from scratch, which is the only real test of a reward."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from imitation.data.types import Trajectory
from imitation.rewards import reward_nets
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from imitation_oirl.algorithms.batched_pay import BatchPaidPPO
from imitation_oirl.algorithms.learners import EXPLORING_ENTROPY, cold_learner, cold_settings
from imitation_oirl.demos import load_demos
from imitation_oirl.demos.environment import find_time_limit
from imitation_oirl.envs.episodes import run_episodes
from imitation_oirl.inference import LabelledDemos
from imitation_oirl.rewards import ExportedReward
from imitation_oirl.rewards.layers import Encoder
from imitation_oirl.rewards.wrapper import as_vec_env, split_stack, with_reward
from sb3_options import OptionPolicy, OptionPPO, batches

_COMPARED_STATES = 2000
_LONGEST_EPISODE = 1000


def _decaying_rate(progress_remaining: float) -> float:
    return 1e-3 * progress_remaining + 1e-5


def _late_decaying_rate(progress_remaining: float) -> float:
    return _decaying_rate(min(1.0, progress_remaining / 0.4))


def _cautious_rate(progress_remaining: float) -> float:
    return 3e-4 * min(1.0, 3 * progress_remaining)


def _fading_entropy(progress_remaining: float) -> float:
    """Explores for half of the run, and then commits, so that the likeliest actions do not go round in circles."""
    return float(np.interp(progress_remaining, [0.2, 0.5], [0.0, EXPLORING_ENTROPY]))


def cautious_settings(venv: VecEnv) -> dict[str, Any]:
    """For bodies that have to balance, such as Hopper and Walker2d. With the quick settings they lunge and fall."""
    rollout = {"n_steps": max(32, 2048 // venv.num_envs), "batch_size": 64}
    return {**rollout, "learning_rate": _cautious_rate, "gae_lambda": 0.95, "policy_kwargs": {}}


def route_settings(venv: VecEnv) -> dict[str, Any]:
    """What a learner with continuous actions needs on a long route, where each stretch calls for other behaviour.

    Each rollout covers whole episodes, or learning one stretch would undo another. Gentler noise keeps a body
    from falling over for the rest of its episode, and the entropy bonus leaves some for the last stretch.
    """
    if not isinstance(venv.action_space, spaces.Box):
        return {}
    episode = min(find_time_limit(venv) or _LONGEST_EPISODE, _LONGEST_EPISODE)
    n_steps = episode * max(1, round(8192 / (episode * venv.num_envs)))
    return {"n_steps": n_steps, "gae_lambda": 0.8, "ent_coef": 0.002, "policy_kwargs": {"log_std_init": -1.0}}


def learner_settings(venv: VecEnv, reward: reward_nets.RewardNet | None, **changes: Any) -> dict[str, Any]:
    """The arguments that ``new_learner`` gives OptionPPO."""
    if isinstance(reward, ExportedReward) and reward.heads.progress is not None:
        changes = route_settings(venv) | changes
    if isinstance(venv.action_space, spaces.Box):
        return cold_settings(venv, **{"learning_rate": _decaying_rate, "gae_lambda": 0.9} | changes)
    return cold_settings(venv, **{"learning_rate": _late_decaying_rate, "ent_coef": _fading_entropy} | changes)


def new_learner(
    env: VecEnv | gym.Env,
    reward: reward_nets.RewardNet | None,
    seed: int | None = None,
    *,
    start_from: OptionPolicy | None = None,
    **kwargs: Any,
) -> OptionPPO:
    """An untrained flat PPO with settings that suit most small tasks, on normalised rewards and vectors.

    Args:
        env: The task.
        reward: What it trains on. None is the environment's own reward.
        seed: Its seed.
        start_from: The source's policy, for policy transfer. The learner then has its options and starts from
            its actor's weights, so its success is no longer the reward's alone.
        **kwargs: Changes to OptionPPO's arguments.
    """
    venv = split_stack(as_vec_env(env))[0]
    kwargs = learner_settings(venv, reward, **kwargs)
    venv = venv if reward is None else with_reward(venv, reward)
    if start_from is None:
        return cold_learner(venv, True, seed=seed, **kwargs)
    return _warm_learner(venv, start_from, seed=seed, **kwargs)


def _warm_learner(venv: VecEnv, source: OptionPolicy, **kwargs: Any) -> OptionPPO:
    """A ``cold_learner`` with a source's actor and input scaling. Its critic and its exploration start afresh."""
    if not isinstance(source, OptionPolicy):
        raise TypeError(f"start_from takes an OptionPPO's policy, not a {type(source).__name__}.")
    design = source._get_constructor_parameters()
    for name in ("observation_space", "action_space", "lr_schedule", "use_sde", "n_options"):
        del design[name]
    if not source.use_sde:
        design["log_std_init"] = kwargs["policy_kwargs"].get("log_std_init", 0.0)
    normalizer = source.vec_normalize
    statistics = normalizer is not None and normalizer.norm_obs
    venv = VecNormalize(venv, norm_obs=statistics, norm_obs_keys=normalizer.norm_obs_keys if normalizer else None)
    if normalizer is not None and statistics:
        venv.obs_rms = copy.deepcopy(normalizer.obs_rms)
    given: dict[str, Any] = {"n_options": source.n_options, "use_sde": source.use_sde, "policy_kwargs": design}
    model = BatchPaidPPO(type(source), venv, **kwargs | given)
    weights, fresh = model.policy.state_dict(), ("value_net", "mlp_extractor.value_net", "log_std")
    if {name: x.shape for name, x in source.state_dict().items()} != {name: x.shape for name, x in weights.items()}:
        raise ValueError(
            f"The source's policy maps {source.observation_space} to {source.action_space}. "
            "Its weights do not fit this environment."
        )
    model.policy.load_state_dict(weights | {k: x for k, x in source.state_dict().items() if not k.startswith(fresh)})
    return model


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
    env: VecEnv | gym.Env,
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
    groups.append(run_episodes(model, venv, n_episodes, deterministic=False))
    groups.append(run_episodes(model.learn(total_timesteps), venv, n_episodes))

    shown, _, trained = episodes = [LabelledDemos.of(group) for group in groups]
    horizon, rng = max(group.lengths.max() for group in episodes), np.random.default_rng(seed)
    states = batches.to_tensor(
        batches.concatenate([_visited(group, horizon, rng) for group in episodes]), th.device("cpu")
    )
    encoder, states = Encoder(venv.observation_space, 1), preprocess_obs(states, venv.observation_space)
    encoder.fit(batches.take(states, slice(2 * _COMPARED_STATES)), rate=1.0)
    expert, *others = encoder(states)[0].split(_COMPARED_STATES)
    before, after = (energy_distance(expert, points) for points in others)
    if before == 0:
        raise ValueError("An untrained policy already visits the demonstrated states, so they cannot score a reward.")
    return RewardEvaluation(
        1 - after / before, after, before, float(trained.lengths.mean()), float(shown.lengths.mean()), model
    )
