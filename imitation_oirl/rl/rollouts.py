"""Drives SB3 algorithms one rollout at a time.

Calling ``learn`` every round would restart schedules and callbacks, and would need the reward at every
step. Here an on-policy learner's rewards are computed once per rollout.
"""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    CheckpointCallback,
    ConvertCallback,
    EvalCallback,
    EveryNTimesteps,
    ProgressBarCallback,
)
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from imitation_oirl.rewards.stacks import rebuild_stack
from imitation_oirl.rewards.steps import Steps
from imitation_oirl.rewards.wrapper import HER_REFUSAL, RewardFn
from imitation_oirl.rl.recording import RecordingEnv
from imitation_oirl.skills.likelihood import STOCHASTIC_POLICIES
from sb3_options import OptionPPO
from sb3_options.deferral import deferring_rewards
from sb3_options.spaces import has_offset

_PERIODIC_CALLBACKS = (CheckpointCallback, EvalCallback, EveryNTimesteps, ProgressBarCallback)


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
    if isinstance(getattr(algo, "replay_buffer", None), HerReplayBuffer):
        raise TypeError(HER_REFUSAL)
    for space in (venv.observation_space, venv.action_space):
        if has_offset(space) and not isinstance(algo, OptionPPO):
            raise TypeError(f"{name} counts discrete values from 0, but {space} does not. Use OptionPPO.")
    if algo.n_envs != venv.num_envs:
        raise ValueError(f"gen_algo was built for {algo.n_envs} environments, but venv has {venv.num_envs}.")


def attach_generator(algo: BaseAlgorithm, env: RecordingEnv, wrappers: list[VecEnvWrapper]) -> VecEnv:
    """Gives the generator ``env`` inside wrappers like the user's, and returns that stack.

    As in AIRL, the user's ``VecNormalize`` does not rescale an on-policy generator's learned reward.
    """
    venv = rebuild_stack(env, wrappers)
    algo.set_env(venv)
    normalizer = algo.get_vec_normalize_env()
    if normalizer is not None and isinstance(algo, OnPolicyAlgorithm) and env.reward_fn is not None:
        normalizer.norm_reward = False
    return venv


def start_learning(algo: BaseAlgorithm, callbacks: list[Any], n_steps: int) -> BaseCallback:
    """What ``learn(n_steps)`` does before its loop, apart from the reset. Returns the callbacks as one."""
    last_obs, algo._last_obs = algo._last_obs, np.empty(0)
    given = [x if isinstance(x, BaseCallback) else ConvertCallback(x) for x in callbacks]
    total_timesteps, callback = algo._setup_learn(n_steps, given or None, reset_num_timesteps=False)
    algo._last_obs = last_obs
    callback.on_training_start({"self": algo, "total_timesteps": total_timesteps, "callback": callback}, {})
    return callback


def learn_part(algo: OptionPPO, n_steps: int, end: int, callback: BaseCallback, rate_share: float) -> None:
    """``learn(n_steps)`` in new episodes, at a share of the learning rate. Schedules run until step ``end``."""
    callback, until = start_learning(algo, [callback], end - algo.num_timesteps), algo.num_timesteps + n_steps
    _restart_episodes(algo)
    schedule = algo.lr_schedule
    algo.lr_schedule = lambda remaining: rate_share * schedule(remaining)
    try:
        while algo.num_timesteps < until:
            algo.collect_rollouts(algo.env, callback, algo.rollout_buffer, algo.n_steps)  # type: ignore[arg-type]
            algo._update_current_progress_remaining(algo.num_timesteps, end)
            algo.train()
    finally:
        algo.lr_schedule = schedule
    callback.on_training_end()


def rollout_size(algo: BaseAlgorithm) -> int:
    """The fewest environment steps that the algorithm trains on at a time."""
    return algo.n_envs * (algo.n_steps if isinstance(algo, OnPolicyAlgorithm) else 1)


def run_rollout(
    algo: Any, env: RecordingEnv, callback: BaseCallback, reward_fn: RewardFn | None, progress_remaining: float
) -> tuple[tuple[Steps, np.ndarray] | None, bool]:
    """Collects one rollout and trains on it. Episodes start afresh if anyone else has used ``env`` since its last.

    Args:
        algo: The learner. Its environment is ``env``, or wraps it. Such a wrapper must take one step of ``env``
            per step, but its ``reset`` may take any number, which are not recorded.
        env: Records the steps.
        callback: An initialised SB3 callback.
        reward_fn: What the learner trains on. None is the environment's own reward.
        progress_remaining: The argument of the learner's schedules.

    Returns:
        The steps that happened with their options, and False if the callback has stopped training.
    """
    if env.learner is not algo or env.used_elsewhere or algo._last_obs is None:
        _restart_episodes(algo)
    on_policy, before = isinstance(algo, OnPolicyAlgorithm), algo.num_timesteps
    env.learner = None  # Until the rollout is whole, the learner has not seen the latest observations.
    env.start(reward_fn)
    try:
        going = _collect_on_policy(algo, env, callback) if on_policy else _collect_off_policy(algo, callback)
    finally:
        recorded = env.stop()
    if not going or recorded is None:
        return None, False
    env.learner = algo

    steps, happened = recorded
    options = algo.rollout_buffer.options.ravel() if isinstance(algo, OptionPPO) else np.zeros(len(happened), np.int64)
    algo._current_progress_remaining = progress_remaining
    if on_policy:
        algo.train()
    elif algo.num_timesteps > algo.learning_starts:
        gradient_steps = algo.gradient_steps if algo.gradient_steps >= 0 else algo.num_timesteps - before
        if gradient_steps > 0:
            algo.train(gradient_steps=gradient_steps, batch_size=algo.batch_size)
    return (steps.take(happened), options[happened]), True


def _collect_on_policy(algo: Any, env: RecordingEnv, callback: BaseCallback) -> bool:
    buffer = algo.rollout_buffer
    with deferring_rewards(algo, env):
        going = algo.collect_rollouts(algo.env, callback, buffer, algo.n_steps)
    if going:
        with th.no_grad():
            last_values = algo.policy.predict_values(obs_as_tensor(algo._last_obs, algo.device))
        buffer.compute_returns_and_advantage(last_values, algo._last_episode_starts)
    return going


def _collect_off_policy(algo: Any, callback: BaseCallback) -> bool:
    settings = algo.train_freq, algo.replay_buffer, algo.action_noise, algo.learning_starts
    return algo.collect_rollouts(algo.env, callback, *settings).continue_training


def _restart_episodes(algo: Any) -> None:
    algo._last_obs = algo.env.reset()
    algo._last_episode_starts = np.ones(algo.n_envs, bool)
    if algo.get_vec_normalize_env() is not None:
        algo._last_original_obs = algo.get_vec_normalize_env().get_original_obs()


def count_other_steps(algo: BaseAlgorithm, callback: BaseCallback, n_steps: int) -> bool:
    """Adds another learner's environment steps to an algorithm's. Returns False if a callback stops training.

    SB3's callbacks that act every so many steps are called for them. Others would look for a step's data in vain.
    """
    end, periodic, going = algo.num_timesteps + n_steps, _periodic(callback), True
    while periodic and going and algo.num_timesteps < end:
        algo.num_timesteps += algo.n_envs
        going = False not in [bool(each.on_step()) for each in periodic]
    algo.num_timesteps = end
    return going


def _periodic(callback: BaseCallback) -> list[BaseCallback]:
    if isinstance(callback, CallbackList):
        return [each for child in callback.callbacks for each in _periodic(child)]
    return [callback] if isinstance(callback, _PERIODIC_CALLBACKS) else []


def adopt_bounds(algo: BaseAlgorithm, venv: VecEnv) -> None:
    """Lets a loaded model take an environment whose vectors differ only in bounds, as between Gymnasium versions."""
    ours, theirs = algo.observation_space, venv.observation_space
    if isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box) and ours.shape == theirs.shape:
        algo.observation_space = theirs
