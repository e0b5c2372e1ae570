"""Running an MDP: as a Gymnasium environment, for demonstrations, or in expectation."""

from typing import Any

import gymnasium as gym
import numpy as np
from imitation.data.types import Trajectory
from numpy.typing import ArrayLike

from imitation_oirl.tabular.mdp import TabularMDP, checked_distribution


class TabularEnv(gym.Env):
    """Simulates an MDP. An episode terminates in an absorbing state and is truncated after ``horizon`` steps.

    Args:
        mdp: The dynamics.
        rewards: (S,) or (S, A), for acting in a state, zero by default. A terminal step adds the value of staying.
        horizon: The time limit.
    """

    def __init__(self, mdp: TabularMDP, rewards: ArrayLike | None = None, horizon: int = 100) -> None:
        check_count("horizon", horizon)
        self.mdp, self.horizon = mdp, horizon
        self.rewards = mdp.per_action(np.zeros(mdp.n_states) if rewards is None else rewards)
        self._ending_values = mdp.ending_values(self.rewards)
        self.observation_space, self.action_space = mdp.observation_space, mdp.action_space
        self.state = self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Draws the first state."""
        super().reset(seed=seed)
        self.state, self._steps = _draw(self.mdp.initial, self.np_random), 0
        return self.mdp.observations[self.state].copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Rewards the action and draws the next state."""
        if not 0 <= action < self.mdp.n_actions:
            raise ValueError(f"The action must be from 0 to {self.mdp.n_actions - 1}, found {action}.")
        matrix, row = self.mdp.transitions, self.state * self.mdp.n_actions + int(action)
        start, stop = matrix.indptr[row : row + 2]
        reward = float(self.rewards[self.state, int(action)])
        self.state = int(matrix.indices[start + _draw(matrix.data[start:stop], self.np_random)])
        reward += float(self._ending_values[self.state])
        self._steps += 1
        terminated = bool(self.mdp.absorbing[self.state])
        truncated = not terminated and self._steps >= self.horizon
        return self.mdp.observations[self.state].copy(), reward, terminated, truncated, {}


def sample_demos(
    mdp: TabularMDP, policy: ArrayLike, n_episodes: int, horizon: int, rng: np.random.Generator
) -> list[Trajectory]:
    """Episodes of an (S, A) policy, each at most ``horizon`` steps long."""
    check_count("n_episodes", n_episodes)
    table = checked_distribution("policy", policy, (mdp.n_states, mdp.n_actions))
    env = TabularEnv(mdp, horizon=horizon)
    env.np_random = rng
    demos = []
    for _ in range(n_episodes):
        observations, actions = [env.reset()[0]], []
        terminated = truncated = False
        while not (terminated or truncated):
            actions.append(_draw(table[env.state], rng))
            observation, _, terminated, truncated, _ = env.step(actions[-1])
            observations.append(observation)
        demos.append(Trajectory(np.array(observations), np.array(actions), None, terminated))
    return demos


def visitation(mdp: TabularMDP, policy: ArrayLike, horizon: int) -> np.ndarray:
    """The (S,) share of an (S, A) policy's first ``horizon`` steps spent in each state that is not absorbing."""
    check_count("horizon", horizon)
    table = checked_distribution("policy", policy, (mdp.n_states, mdp.n_actions))
    arrivals = mdp.transitions.T
    current, total = mdp.initial, np.zeros(mdp.n_states)
    for _ in range(horizon):
        total += current * ~mdp.absorbing
        current = arrivals @ (current[:, None] * table).ravel()
    return total / (total.sum() or 1)


def check_count(name: str, value: int) -> None:
    """Refuses anything but a positive integer."""
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer, found {value!r}.")


def _draw(probabilities: np.ndarray, rng: np.random.Generator) -> int:
    totals = probabilities.cumsum()
    return int(totals.searchsorted(rng.random() * totals[-1], side="right"))
