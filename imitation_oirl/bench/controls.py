"""Rewards that take no learning. A learned one means little unless it beats them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import Trajectory
from imitation.rewards.reward_nets import RewardNet
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.algorithms import OIRL
from imitation_oirl.rewards.layers import Encoder
from imitation_oirl.skills import LabelledDemos
from sb3_options import batches
from sb3_options.spaces import preprocess


class Constant(RewardNet):
    """+1 for every step."""

    def __init__(self, venv: VecEnv, demos: Sequence[Trajectory]) -> None:
        super().__init__(venv.observation_space, venv.action_space)

    def forward(self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor) -> th.Tensor:
        return th.ones_like(done)

    def preprocess(self, state: Any, action: Any, next_state: Any, done: Any) -> Any:
        """Only what the controls read, which works for Dict observations too."""
        return None, None, self._prepared(next_state), th.as_tensor(done, dtype=th.float32)

    def _prepared(self, obs: Any) -> Any:
        return preprocess(batches.to_tensor(obs, th.device("cpu")), self.observation_space)

    def predict_th(self, state: Any, action: Any, next_state: Any, done: Any) -> th.Tensor:
        return self(*self.preprocess(state, action, next_state, done))


class NearTheEnd(Constant):
    """+1 for a state as near to a demonstration's last one as those usually are to each other, in standard units."""

    def __init__(self, venv: VecEnv, demos: Sequence[Trajectory]) -> None:
        super().__init__(venv, demos)
        joined, self.encoder = LabelledDemos.of(demos), Encoder(venv.observation_space, 1)
        self.encoder.fit(self._prepared(joined.obs), 1.0)
        self.ends = self.encoder(self._prepared(joined.observations(joined.first_rows[1:] - 1, after=True)))[0]
        self.radius = th.cdist(self.ends, self.ends).fill_diagonal_(np.inf).amin(1).quantile(0.9) + 1e-2

    def forward(self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor) -> th.Tensor:
        return (th.cdist(self.encoder(next_state)[0], self.ends).amin(1) <= self.radius).float()


def route_alone(venv: VecEnv, demos: Sequence[Trajectory]) -> RewardNet:
    """OIRL's progress term, which comes from the demonstrations alone, with stages that give every state level 0."""
    reward: Any = OIRL(venv, demos).reward_test
    for stage in reward.heads.stages:
        stage.weights.zero_()
        stage.bias.copy_(stage.top - stage.span)
    return reward


CONTROLS: dict[str, Callable[[VecEnv, Sequence[Trajectory]], RewardNet]] = {
    "constant": Constant,
    "near-end": NearTheEnd,
    "route-alone": route_alone,
}
