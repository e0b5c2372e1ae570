"""The environment that a trainer's learners share: it gives them a learned reward, and records their steps."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.rewards.steps import Steps
from imitation_oirl.rewards.wrapper import LearnedRewardEnv, RewardFn
from imitation_oirl.rl.outside_use import UseDetector
from sb3_options import batches


class RecordingEnv(LearnedRewardEnv):
    """Records the steps between ``start`` and ``stop``.

    A step that follows someone else's use of the environment is replaced by a reset. The learner sees that as a
    time-out, and ``stop`` marks it as a step that did not happen.

    Args:
        venv: The raw environment.
        reward_fn: The reward outside recordings. None is the environment's own.

    Attributes:
        learner: Whose episodes are running. Any other learner, and after None any at all, must reset first.
        episode_steps: How many steps each copy's episode has had, (n_envs,).
        time_limit: The length of the longest episode that has been seen to time out.
    """

    def __init__(self, venv: VecEnv, reward_fn: RewardFn | None) -> None:
        super().__init__(venv, reward_fn)
        self.learner: Any = None
        self.episode_steps = np.zeros(self.num_envs, int)
        self.time_limit: int | None = None
        self._default_reward_fn = reward_fn
        self._recorded: list[Steps] | None = None
        self._skipped: list[int] = []
        self._detector = UseDetector(venv)
        self._steps_to_learn_from = 2

    @property
    def used_elsewhere(self) -> bool:
        """Whether the episodes have moved on since the last recorded step."""
        return self._detector.used

    def start(self, reward_fn: RewardFn | None) -> None:
        """Starts recording from the present state, with this reward. None is the environment's own."""
        self._recorded, self._skipped, self.reward_fn = [], [], reward_fn
        self._detector.mark()

    def stop(self) -> tuple[Steps, np.ndarray] | None:
        """Ends recording. Returns the steps, time by time, and which of them really happened; or None if none did."""
        recorded, self._recorded, self.reward_fn = self._recorded, None, self._default_reward_fn
        if not recorded:
            return None
        steps = Steps.join(recorded)
        happened = np.ones(len(steps.acts), bool).reshape(-1, self.num_envs)
        happened[self._skipped] = False
        return steps, happened.ravel()

    def reset(self) -> Any:
        with self._detector.learning(stepping=False):
            obs = super().reset()
        self.episode_steps[:] = 0
        return obs

    def step_wait(self) -> Any:
        if self._recorded is not None and self._detector.used:
            return self._reset_in_place_of_a_step(self._recorded)
        if self._steps_to_learn_from:
            self._steps_to_learn_from -= 1
            with self._detector.learning(stepping=True):
                obs, rewards, dones, infos = super().step_wait()
        else:
            obs, rewards, dones, infos = super().step_wait()
        self.episode_steps += 1
        if np.count_nonzero(dones):
            timed_out = [index for index in np.flatnonzero(dones) if infos[index].get("TimeLimit.truncated")]
            if timed_out and self._recorded is not None:
                self.time_limit = max(self.time_limit or 0, int(self.episode_steps[timed_out].max()))
            self.episode_steps[dones] = 0
        if self._recorded is None:
            self._detector.forget()
        else:
            self._detector.mark()
        return obs, rewards, dones, infos

    def _reset_in_place_of_a_step(self, recorded: list[Steps]) -> Any:
        last, nowhere = self.last_obs, np.zeros(self.num_envs, bool)
        self._skipped.append(len(recorded))
        rewards = self._step_rewards(Steps(last, self._actions, last, nowhere), np.zeros(self.num_envs, np.float32))
        infos = [
            {"TimeLimit.truncated": True, "terminal_observation": batches.take(last, i)} for i in range(self.num_envs)
        ]
        obs = self.reset()
        self._detector.mark()
        return obs, rewards, ~nowhere, infos

    def _step_rewards(self, steps: Steps, own_rewards: np.ndarray) -> np.ndarray:
        if self._recorded is not None:
            self._recorded.append(steps)
        return super()._step_rewards(steps, own_rewards)

    def _joined(self, steps: list[Steps]) -> Steps:
        joined = super()._joined(steps)
        if self._recorded is not None:  # They are the last that were recorded, and need not be joined again.
            self._recorded[-len(steps) :] = [joined]
        return joined
