"""Episodes that begin where another policy has got to."""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper


class HeadStart(VecEnvWrapper):
    """After the next reset, ``leader`` takes the first ``n_steps`` steps. So a poor learner meets late states too."""

    def __init__(self, venv: VecEnv, leader: BaseAlgorithm) -> None:
        super().__init__(venv)
        self.leader, self.n_steps = leader, 0

    def reset(self) -> Any:
        obs: Any = self.venv.reset()
        state, dones, normalizer = None, np.ones(self.num_envs, bool), self.leader.get_vec_normalize_env()
        for _ in range(self.n_steps):
            actions, state = self.leader.predict(
                normalizer.normalize_obs(obs) if normalizer else obs, state, dones, True
            )
            obs, _, dones, _ = self.venv.step(actions)
        self.n_steps = 0
        return obs

    def step_wait(self) -> Any:
        return self.venv.step_wait()
