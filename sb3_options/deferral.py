"""Computing a rollout's rewards in one batch at its end. A reward network can cost more per call than the task."""

import abc
import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecCheckNan, VecEnv, VecEnvWrapper, VecNormalize, VecTransposeImage


class DeferrableRewards(abc.ABC):
    """A VecEnv that can compute its rewards later, for many steps at once."""

    deferred: list[Any] | None = None
    """While this is a list, ``step`` appends what it needs to know about the step, and returns rewards of 0."""

    @abc.abstractmethod
    def batch_rewards(self, deferred: list[Any], options: np.ndarray | None) -> np.ndarray:
        """The rewards (T * n_envs,) of T deferred steps, given the options (T * n_envs,) that acted, if any."""


class PassThrough(VecEnvWrapper):
    """A wrapper that changes nothing."""

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        return self.venv.step_wait()


def find_deferrable(env: VecEnv) -> DeferrableRewards | None:
    """The source of an environment's rewards, if it can defer them and no wrapper on the way would notice."""
    layer: Any = env
    while type(layer) in (VecNormalize, VecTransposeImage, VecCheckNan, PassThrough):
        layer = layer.venv
    return layer if isinstance(layer, DeferrableRewards) else None


@contextlib.contextmanager
def deferring_rewards(model: OnPolicyAlgorithm, source: DeferrableRewards | None) -> Iterator[None]:
    """Defers rewards while the block fills the model's rollout buffer, and then adds them to ``buffer.rewards``.

    They are what stepping would have given, also through a ``VecNormalize``. Advantages are left to the caller.
    It does nothing if ``source`` is None or is deferring already.
    """
    if source is None or source.deferred is not None:
        yield
        return
    normalizers = _normalizers(model.env)
    saved = [(copy.copy(normalizer.ret_rms), normalizer.returns.copy()) for normalizer in normalizers]
    deferred: list[Any] = []
    source.deferred = deferred
    try:
        yield
    finally:
        source.deferred = None
        for normalizer, statistics in zip(normalizers, saved, strict=True):
            normalizer.ret_rms, normalizer.returns = statistics
    buffer: Any = model.rollout_buffer
    if not buffer.full or not deferred:
        return
    if len(deferred) != buffer.buffer_size:
        raise RuntimeError("A callback has stepped the model's own environment. Give it another one.")
    options = buffer.options.ravel() if hasattr(buffer, "options") else None
    rewards = source.batch_rewards(deferred, options).reshape(buffer.rewards.shape)
    dones = buffer.dones if options is not None else np.vstack([buffer.episode_starts[1:], model._last_episode_starts])  # type: ignore[list-item]
    for normalizer in normalizers:
        rewards = normalize_rewards(normalizer, rewards, dones.astype(bool))
    buffer.rewards += rewards  # SB3's own buffers already hold the values of time-outs there.


def _normalizers(env: VecEnv | None) -> list[VecNormalize]:
    """Every ``VecNormalize`` in a stack, from the inside out."""
    if not isinstance(env, VecEnvWrapper):
        return []
    return _normalizers(env.venv) + ([env] if isinstance(env, VecNormalize) else [])


def normalize_rewards(normalizer: VecNormalize, rewards: np.ndarray, dones: np.ndarray) -> np.ndarray:
    """Does for T steps' rewards and dones (T, n_envs) what ``VecNormalize`` does step by step, statistics included."""
    if not normalizer.training:
        return normalizer.normalize_reward(rewards)
    returns = np.empty(rewards.shape)
    for step, ended in enumerate(dones):
        returns[step] = normalizer.gamma * normalizer.returns + rewards[step]
        normalizer.returns = np.where(ended, 0.0, returns[step])
    # The variance after each step, from running sums of the deviations from the earlier mean.
    statistics = normalizer.ret_rms
    deviations = returns - statistics.mean
    counts = statistics.count + normalizer.num_envs * np.arange(1, len(returns) + 1)
    squares = statistics.count * statistics.var + np.square(deviations).sum(1).cumsum()
    variances = np.maximum(squares / counts - np.square(deviations.sum(1).cumsum() / counts), 0)
    statistics.update(returns.ravel())
    if not normalizer.norm_reward:
        return rewards
    scaled = rewards / np.sqrt(variances[:, None] + normalizer.epsilon)
    return scaled.clip(-normalizer.clip_reward, normalizer.clip_reward)
