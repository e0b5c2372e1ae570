"""Drives SB3 algorithms one rollout at a time.

Calling ``learn`` every round would restart schedules and callbacks, and would need the reward at every
step. Here an on-policy learner's rewards are computed once per rollout.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from imitation_oirl.algorithms.batched_pay import BatchPaidPPO, add_rewards
from imitation_oirl.algorithms.pools import Pool, Rows
from imitation_oirl.algorithms.recording import RecordingEnv
from imitation_oirl.inference.likelihood import STOCHASTIC_POLICIES
from imitation_oirl.rewards.wrapper import Steps
from sb3_options import OptionPPO
from sb3_options.layers import is_symbolic_grid

EXPLORING_ENTROPY = 0.25

RewardFn = Callable[[Steps, np.ndarray | None], np.ndarray]


def policy_name(space: spaces.Space) -> str:
    """The kind of policy that suits an observation space."""
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(space) or is_symbolic_grid(space) else "MlpPolicy"


def generator_settings(venv: VecEnv) -> dict[str, Any]:
    """The arguments, for OptionPPO or PPO, of the generator that OIRL builds when it is given none."""
    n_steps = 256 * max(1, 8 // venv.num_envs) if venv.num_envs % 2 else 128 * max(1, 16 // venv.num_envs)
    return {
        "policy": policy_name(venv.observation_space),
        "env": venv,
        "n_steps": n_steps,
        "batch_size": 256,
        "n_epochs": 5,
    }


def check_generator(algo: Any, venv: VecEnv) -> None:
    """Refuses a generator that does not fit, or whose action probabilities the discriminator cannot have."""
    if not isinstance(algo, OnPolicyAlgorithm | OffPolicyAlgorithm):
        raise TypeError(f"gen_algo must be an SB3 algorithm such as OptionPPO, PPO or SAC, not {type(algo).__name__}.")
    name = type(algo).__name__
    if hasattr(algo.policy, "lstm_actor"):
        raise TypeError(
            f"{name} cannot be the generator: its action probabilities depend on the whole history, but the "
            "discriminator scores single steps. OptionPPO has a memory that it can use."
        )
    if "Maskable" in type(algo.policy).__name__ or hasattr(getattr(algo, "rollout_buffer", None), "action_masks"):
        raise TypeError(
            f"{name} cannot be the generator: its action probabilities depend on action masks, which "
            "demonstrations do not record."
        )
    if not isinstance(algo.policy, STOCHASTIC_POLICIES) and not hasattr(getattr(algo, "actor", None), "action_dist"):
        raise TypeError(f"{name} cannot be the generator: the discriminator needs a stochastic policy's probabilities.")
    if algo.n_envs != venv.num_envs:
        raise ValueError(f"gen_algo was built for {algo.n_envs} environments, but venv has {venv.num_envs}.")


def start_learning(algo: BaseAlgorithm, callbacks: list[Any], n_steps: int) -> BaseCallback:
    """What ``learn(n_steps)`` does before its loop, apart from the reset. Returns the callbacks as one."""
    last_obs, algo._last_obs = algo._last_obs, np.empty(0)
    given = [x if isinstance(x, BaseCallback) else ConvertCallback(x) for x in callbacks]
    total_timesteps, callback = algo._setup_learn(n_steps, given or None, reset_num_timesteps=False)
    algo._last_obs = last_obs
    callback.on_training_start({"self": algo, "total_timesteps": total_timesteps, "callback": callback}, {})
    return callback


def rollout_size(algo: BaseAlgorithm) -> int:
    """The fewest environment steps that the algorithm trains on at a time."""
    return algo.n_envs * (algo.n_steps if isinstance(algo, OnPolicyAlgorithm) else 1)


def run_rollout(
    algo: Any, env: RecordingEnv, callback: BaseCallback, reward_fn: RewardFn | None, progress_remaining: float
) -> tuple[Rows | None, bool]:
    """Collects one rollout and trains on it.

    Args:
        algo: The learner. Its environment is ``env``, or wraps it.
        env: Records the steps.
        callback: An initialised SB3 callback.
        reward_fn: Pays an on-policy learner for steps under their options. None leaves that to ``env``.
        progress_remaining: The argument of the learner's schedules.

    Returns:
        The steps that happened, and False if the callback has stopped training.
    """
    on_policy = isinstance(algo, OnPolicyAlgorithm)
    env.start(defer_rewards=on_policy and reward_fn is not None)
    try:
        if algo._last_obs is None or env.disturbed:
            _restart_episodes(algo)
        if on_policy:
            going = algo.collect_rollouts(algo.env, callback, algo.rollout_buffer, algo.n_steps)
        else:
            rollout = algo.collect_rollouts(
                algo.env, callback, algo.train_freq, algo.replay_buffer, algo.action_noise, algo.learning_starts
            )
            going = rollout.continue_training
    finally:
        recorded = env.stop()
    if not going or recorded is None:
        algo._last_obs = None
        return None, False

    steps, valid = recorded
    if on_policy and len(valid) != rollout_size(algo):
        raise RuntimeError(
            "A callback has stepped the generator's own environment. Give it trainer.venv or another one."
        )
    options = algo.rollout_buffer.options.ravel() if isinstance(algo, OptionPPO) else None
    algo._current_progress_remaining = progress_remaining
    if on_policy:
        if reward_fn is not None:
            add_rewards(algo, reward_fn(steps, options))
        algo.train()
    elif algo.num_timesteps > algo.learning_starts:
        gradient_steps = algo.gradient_steps if algo.gradient_steps >= 0 else rollout.episode_timesteps
        if gradient_steps > 0:
            algo.train(gradient_steps=gradient_steps, batch_size=algo.batch_size)
    return Pool(steps, options).rows(np.flatnonzero(valid)), True


def _restart_episodes(algo: Any) -> None:
    algo._last_obs = algo.env.reset()
    algo._last_episode_starts = np.ones(algo.n_envs, bool)
    if algo.get_vec_normalize_env() is not None:
        algo._last_original_obs = algo.get_vec_normalize_env().get_original_obs()


def cold_settings(venv: VecEnv, **changes: Any) -> dict[str, Any]:
    """OptionPPO's arguments for a flat learner that learns small tasks quickly.

    Discrete actions get a large entropy bonus: a learner that has found out what is deadly would
    otherwise stand still before it has found the goal.
    """
    continuous = isinstance(venv.action_space, spaces.Box)
    settings: dict[str, Any] = {
        "n_options": 1,
        "n_steps": max(32, (4096 if continuous else 1024) // venv.num_envs),
        "n_epochs": 8 if continuous else 4,
        "learning_rate": 1e-3,
        "ent_coef": 0.0 if continuous else EXPLORING_ENTROPY,
        "policy_kwargs": {"log_std_init": -0.5},
        **changes,
    }
    size = settings["n_steps"] * venv.num_envs
    settings.setdefault("batch_size", min(n for n in range(min(size, 256), size + 1) if size % n == 0))
    return settings


def cold_learner(venv: VecEnv, normalize_rewards: bool, **changes: Any) -> OptionPPO:
    """An untrained learner with ``cold_settings``, on standardised vectors."""
    policy = policy_name(venv.observation_space)
    vectors = policy == "MlpPolicy" and isinstance(venv.observation_space, spaces.Box)
    if vectors or normalize_rewards:
        venv = VecNormalize(venv, norm_obs=vectors, norm_reward=normalize_rewards)
    return BatchPaidPPO(policy, venv, **cold_settings(venv, **changes))


def make_scout(generator: OptionPPO, env: RecordingEnv, changes: dict[str, Any]) -> OptionPPO:
    """A ``cold_learner`` with the generator's discount, whose rollouts fit into the generator's."""
    longest = max(32, (2048 if isinstance(env.action_space, spaces.Box) else 1024) // env.num_envs)
    n_steps = max(n for n in range(1, longest + 1) if generator.n_steps % n == 0)
    shared = {"n_steps": n_steps if n_steps >= 16 else generator.n_steps, "gamma": generator.gamma}
    return cold_learner(env, normalize_rewards=False, device=generator.device, **shared | changes)
