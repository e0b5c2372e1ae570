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
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.rewards.wrapper import Steps
from imitation_oirl.rl.batched_pay import add_rewards
from imitation_oirl.rl.recording import RecordingEnv
from imitation_oirl.skills.likelihood import STOCHASTIC_POLICIES
from sb3_options import OptionPPO

RewardFn = Callable[[Steps, np.ndarray | None], np.ndarray]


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
) -> tuple[tuple[Steps, np.ndarray] | None, bool]:
    """Collects one rollout and trains on it.

    Args:
        algo: The learner. Its environment is ``env``, or wraps it.
        env: Records the steps.
        callback: An initialised SB3 callback.
        reward_fn: Pays an on-policy learner for steps under their options. None leaves that to ``env``.
        progress_remaining: The argument of the learner's schedules.

    Returns:
        The steps that happened with their options, and False if the callback has stopped training.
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
    options = algo.rollout_buffer.options.ravel() if isinstance(algo, OptionPPO) else np.zeros(len(valid), np.int64)
    algo._current_progress_remaining = progress_remaining
    if on_policy:
        if reward_fn is not None:
            add_rewards(algo, reward_fn(steps, options))
        algo.train()
    elif algo.num_timesteps > algo.learning_starts:
        gradient_steps = algo.gradient_steps if algo.gradient_steps >= 0 else rollout.episode_timesteps
        if gradient_steps > 0:
            algo.train(gradient_steps=gradient_steps, batch_size=algo.batch_size)
    return (steps.take(valid), options[valid]), True


def _restart_episodes(algo: Any) -> None:
    algo._last_obs = algo.env.reset()
    algo._last_episode_starts = np.ones(algo.n_envs, bool)
    if algo.get_vec_normalize_env() is not None:
        algo._last_original_obs = algo.get_vec_normalize_env().get_original_obs()


def adopt_bounds(algo: BaseAlgorithm, venv: VecEnv) -> None:
    """Lets a loaded model take an environment whose vectors differ only in bounds, as between Gymnasium versions."""
    ours, theirs = algo.observation_space, venv.observation_space
    if isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box) and ours.shape == theirs.shape:
        algo.observation_space = theirs
