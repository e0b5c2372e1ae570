"""A learner that computes a frozen reward once per rollout, where one call per step would cost as much as the task."""

import copy
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from imitation_oirl.rewards.wrapper import LearnedRewardEnv, Steps
from sb3_options import OptionPPO
from sb3_options.callbacks import watches_steps
from sb3_options.layers import is_symbolic_grid


def add_rewards(algo: Any, rewards: np.ndarray) -> None:
    """Adds to the rewards of an on-policy learner's buffer, where SB3 has already put the values of time-outs."""
    buffer = algo.rollout_buffer
    buffer.rewards += rewards.reshape(buffer.rewards.shape)
    with th.no_grad():
        last_values = algo.policy.predict_values(obs_as_tensor(algo._last_obs, algo.device))
    buffer.compute_returns_and_advantage(last_values, algo._last_episode_starts)


class BatchPaidPPO(OptionPPO):
    """OptionPPO, quicker on ``VecNormalize(with_reward(...))``. It is saved and loaded as an OptionPPO."""

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Fills the buffer. Rewards come step by step if a callback watches, and on grids, which remember them."""
        paying = getattr(env, "venv", None)
        suits = isinstance(env, VecNormalize) and type(paying) is LearnedRewardEnv and env.training and env.norm_reward
        if not suits or watches_steps(callback) or is_symbolic_grid(env.observation_space):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        return self._collect_and_pay(env, callback, rollout_buffer, n_rollout_steps)

    def _collect_and_pay(self, env: Any, callback: BaseCallback, buffer: Any, n_steps: int) -> bool:
        recorded: list[Steps] = []

        def record(steps: Steps) -> np.ndarray:
            recorded.append(steps)
            return np.zeros(env.num_envs, np.float32)

        callback.on_rollout_start()  # It may save the statistics, so it runs before they are set aside.
        kept = env.venv.reward_fn, copy.deepcopy(env.ret_rms), env.returns.copy()
        env.venv.reward_fn = record
        try:
            super().collect_rollouts(env, self._init_callback(None), buffer, n_steps)
        finally:
            env.venv.reward_fn, env.ret_rms, env.returns = kept
        rewards = env.venv.reward_fn(Steps.join(recorded)).reshape(n_steps, -1)
        returns = np.empty(rewards.shape)
        for step, ended in enumerate(buffer.dones):
            returns[step] = env.gamma * env.returns + rewards[step]
            env.returns = returns[step] * ~ended
        env.ret_rms.update(returns.ravel())
        add_rewards(self, env.normalize_reward(rewards))
        callback.on_rollout_end()
        return True
