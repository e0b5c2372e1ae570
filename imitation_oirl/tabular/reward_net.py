"""A reward table as an imitation ``RewardNet``."""

import numpy as np
import torch as th
from imitation.rewards.reward_nets import RewardNet
from numpy.typing import ArrayLike

from imitation_oirl.rewards.steps import also_single_steps
from imitation_oirl.tabular.mdp import TabularMDP
from imitation_oirl.tabular.planning import Planner


class TabularReward(RewardNet):
    """Gives an MDP's rewards in its environment, which must show the MDP's observations.

    The environment stops at an absorbing state, so the step that ends there also earns the discounted value of staying.
    An agent that discounts by ``mdp.gamma`` then has the MDP's optimal policy.

    Args:
        mdp: The environment's model.
        rewards: (S,) or (S, A).
        normalize: Shifts and scales the rewards so that the optimal action values run from 0 to 1. That changes no
            policy, and gives a critic targets of the size that SB3's defaults expect.
    """

    table: th.Tensor
    ending: th.Tensor

    def __init__(self, mdp: TabularMDP, rewards: ArrayLike, *, normalize: bool = True) -> None:
        super().__init__(mdp.observation_space, mdp.action_space, normalize_images=False)
        self._states_of = mdp.states_of
        if normalize:
            q = Planner(mdp).solve(rewards).q
            rewards = (mdp.per_action(rewards) - (1 - mdp.gamma) * q.min()) / (np.ptp(q) or 1)
        self.register_buffer("table", th.tensor(mdp.per_action(rewards), dtype=th.float32))
        self.register_buffer("ending", th.tensor(mdp.ending_values(rewards), dtype=th.float32))

    predict = also_single_steps(RewardNet.predict)

    def preprocess(
        self, state: np.ndarray, action: np.ndarray, next_state: np.ndarray, done: np.ndarray
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor, th.Tensor]:
        """Turns (N, ...) observations into (N,) state numbers."""
        parts = self._states_of(state), action, self._states_of(next_state), done
        states, actions, next_states, dones = (
            th.tensor(part, device=self.table.device).long().ravel() for part in parts
        )
        return states, actions, next_states, dones

    def forward(self, state: th.Tensor, action: th.Tensor, next_state: th.Tensor, done: th.Tensor) -> th.Tensor:
        """The (N,) rewards of preprocessed transitions."""
        return self.table[state, action] + done * self.ending[next_state]
