"""The rollout buffer of OptionPPO."""

from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_options import batches, option_math
from sb3_options.policies import OptionPolicy
from sb3_options.vector_env import final_observation


class OptionSamples(NamedTuple):
    """Samples of a rollout as tensors. Each is (B,) unless it says otherwise."""

    observations: Any
    actions: th.Tensor
    """(B, action_dim)."""
    options: th.Tensor
    prev_options: th.Tensor
    old_values: th.Tensor
    old_log_prob: th.Tensor
    advantages: th.Tensor
    returns: th.Tensor
    old_option_prob: th.Tensor
    """P(w | s, w_prev) when the sample was collected."""
    old_arrival_values: th.Tensor
    """U(w_prev, s)."""
    old_q_values: th.Tensor
    """(B, K)."""

    def take(self, index: th.Tensor) -> OptionSamples:
        """The samples at ``index``."""
        return OptionSamples(*(batches.map_obs(lambda x: x.index_select(0, index), field) for field in self))


class OptionRolloutBuffer(RolloutBuffer):
    """SB3's rollout arrays, (n_steps, n_envs, ...), with the options beside them. It takes Dict observations too.

    Collecting stores only what happened; ``evaluate`` then fills in values and probabilities in large
    batches. ``values`` holds Q(s, w). ``rewards`` stay as the environment gave them, because time-outs
    are bootstrapped through ``next_values``.
    """

    observations: Any

    def reset(self) -> None:
        shape = (self.buffer_size, self.n_envs)
        space: Any = self.observation_space
        self.observations = batches.map_obs(
            lambda part: np.zeros((*shape, *part.shape), part.dtype), getattr(space, "spaces", space)
        )
        self.actions = np.zeros((*shape, self.action_dim), np.float32)
        self.options = np.zeros(shape, np.int64)
        self.prev_options = np.zeros(shape, np.int64)
        self.rewards = np.zeros(shape, np.float32)
        self.dones = np.zeros(shape, bool)
        self._timeouts: list[tuple[int, int, Any]] = []
        self.pos, self.full = 0, False

    def add_step(
        self, obs: Any, actions: np.ndarray, options: np.ndarray, prev_options: np.ndarray, rewards: np.ndarray
    ) -> None:
        """Stores one step of every environment."""
        step = self.pos
        batches.put(self.observations, step, obs)
        self.actions[step] = actions.reshape(self.n_envs, -1)
        self.options[step] = options
        self.prev_options[step] = prev_options
        self.rewards[step] = rewards
        self.pos += 1
        self.full = self.pos == self.buffer_size

    def end_episode(self, env_index: int, info: dict[str, Any]) -> None:
        """Notes that the last stored step ended an environment's episode."""
        self.dones[self.pos - 1, env_index] = True
        if info.get("TimeLimit.truncated"):
            last_obs = batches.take(self.observations, (self.pos - 1, env_index))
            self._timeouts.append((self.pos - 1, env_index, final_observation(info, last_obs)))

    @th.no_grad()
    def evaluate(self, policy: OptionPolicy, last_obs: Any) -> th.Tensor:
        """Computes the policy's values and probabilities for a full buffer. Returns U at ``last_obs``, (n_envs, 1)."""
        shape = (self.buffer_size, self.n_envs)
        columns = [batches.merge_steps(x) for x in (self.observations, self.actions, self.options, self.prev_options)]
        parts = []
        for chunk in batches.chunks(columns[0]):
            obs, actions, options, prev_options = (self._tensor(batches.take(x, chunk)) for x in columns)
            heads, q_values = policy(obs)
            transition = heads.transition(prev_options)
            parts.append(
                (
                    q_values,
                    option_math.pick(q_values, options),
                    option_math.arrival_value(q_values, transition),
                    option_math.pick(transition, options),
                    policy.action_dist.log_prob(option_math.pick(heads.action_params, options), actions),
                )
            )
        self.q_values, self.values, self.arrival_values, self.option_probs, self.log_probs = (
            th.cat(part).unflatten(0, shape).cpu().numpy() for part in zip(*parts, strict=True)
        )
        self.episode_starts = (self.prev_options == option_math.NO_OPTION).astype(np.float32)

        last_values = policy.predict_values(self._tensor(last_obs), self._tensor(self.options[-1]))
        self.next_values = np.concatenate([self.arrival_values[1:], last_values.cpu().numpy().T])
        self.next_values[self.dones] = 0
        if self._timeouts:
            steps, envs, final_obs = map(list, zip(*self._timeouts, strict=True))
            values = policy.predict_values(
                self._tensor(batches.stack(final_obs)), self._tensor(self.options[steps, envs])
            )
            self.next_values[steps, envs] = values.cpu().numpy().ravel()
        return last_values

    def compute_returns_and_advantage(self, last_values: Any = None, dones: Any = None) -> None:
        """Computes advantages from ``rewards``. SB3's two arguments are unused: ``evaluate`` has stored both."""
        self.advantages = option_math.advantages(
            self.rewards, self.values, self.next_values, self.dones, self.gamma, self.gae_lambda
        )
        self.returns = self.advantages + self.values

    def samples(self) -> OptionSamples:
        """The whole rollout, step by step."""
        arrays = (
            *(self.observations, self.actions, self.options, self.prev_options, self.values, self.log_probs),
            *(self.advantages, self.returns, self.option_probs, self.arrival_values, self.q_values),
        )
        return OptionSamples(*(self._tensor(batches.merge_steps(array)) for array in arrays))

    def shuffled_indices(self, batch_size: int | None) -> tuple[th.Tensor, ...]:
        """One epoch's minibatches, as indices into ``samples``."""
        order = self._tensor(np.random.permutation(self.buffer_size * self.n_envs))
        return order.split(batch_size or len(order))

    def get(self, batch_size: int | None = None) -> Generator[Any]:
        """One epoch's minibatches."""
        samples = self.samples()
        return (samples.take(index) for index in self.shuffled_indices(batch_size))

    def _tensor(self, batch: Any) -> Any:
        return batches.to_tensor(batch, self.device)
