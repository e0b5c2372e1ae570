"""The environment that the learners train in: it records their steps, and pays the learned reward."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.rewards.wrapper import LearnedRewardEnv, Steps
from sb3_options import batches


class _CountedMethod:
    """A method that counts its calls."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method, self.n_calls = method, 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.n_calls += 1
        return self.method(*args, **kwargs)


class RecordingEnv(LearnedRewardEnv):
    """Pays ``reward_fn`` per step, except while it records a rollout whose rewards are computed afterwards.

    It notices when someone else, such as ``evaluate_policy``, has used the environment. A step that
    follows such use is replaced by a reset, which the learner sees as a time-out and which is never
    recorded as valid.
    """

    def __init__(self, venv: VecEnv, reward_fn: Callable[[Steps], np.ndarray] | None) -> None:
        super().__init__(venv, self._record)
        self._pay = reward_fn
        self._deferring = False
        self._recorded: list[Steps] | None = None
        self._invalid: list[int] = []
        base = venv.unwrapped
        for name in ("reset", "step_async"):
            if not isinstance(getattr(base, name), _CountedMethod):
                setattr(base, name, _CountedMethod(getattr(base, name)))
        self._counters: Any = (base.reset, base.step_async)
        self._own_calls = -1
        self._ages = np.zeros(self.num_envs, int)
        self.time_limit: int | None = None
        """The length of the longest episode that has been seen to time out."""

    def _n_calls(self) -> int:
        return self._counters[0].n_calls + self._counters[1].n_calls

    @property
    def disturbed(self) -> bool:
        """Whether the episodes have moved on since this wrapper last recorded them."""
        return self._own_calls != self._n_calls()

    def start(self, defer_rewards: bool) -> None:
        """Starts recording. With ``defer_rewards``, steps pay 0."""
        self._recorded, self._invalid, self._deferring = [], [], defer_rewards

    def stop(self) -> tuple[Steps, np.ndarray] | None:
        """Ends recording. Returns the steps, time by time, and which of them really happened; or None if none did."""
        recorded, self._recorded, self._deferring = self._recorded, None, False
        if not recorded:
            return None
        valid = np.ones((len(recorded), self.num_envs), bool)
        valid[self._invalid] = False
        return Steps.join(recorded), valid.ravel()

    def reset(self) -> Any:
        obs = super().reset()
        self._ages[:] = 0
        self._own_calls = self._n_calls() if self._recorded is not None else -1
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._restarting = self._recorded is not None and self.disturbed
        if self._restarting:
            self._actions = np.array(actions)
        else:
            super().step_async(actions)

    def step_wait(self) -> Any:
        if self._restarting:
            return self._restart()
        obs, rewards, dones, infos = super().step_wait()
        if self._recorded is not None:
            self._own_calls = self._n_calls()
            self._ages += 1
            for index in np.flatnonzero(dones):
                if infos[index].get("TimeLimit.truncated"):
                    self.time_limit = max(self.time_limit or 0, int(self._ages[index]))
                self._ages[index] = 0
        if self._pay is None:
            rewards = np.array([info["original_env_rew"] for info in infos])
        return obs, rewards, dones, infos

    def _restart(self) -> Any:
        last, stay = self._obs, np.zeros(self.num_envs, bool)
        self._invalid.append(len(self._recorded or ()))
        rewards = self._record(Steps(last, self._actions, last, stay))
        infos = [
            {"TimeLimit.truncated": True, "terminal_observation": batches.take(last, i)} for i in range(self.num_envs)
        ]
        return self.reset(), rewards, ~stay, infos

    def _record(self, steps: Steps) -> np.ndarray:
        if self._recorded is not None:
            self._recorded.append(steps)
        return np.zeros(self.num_envs, np.float32) if self._deferring or self._pay is None else self._pay(steps)
