"""Two small tasks with a goal that moves between episodes. They need no simulator."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_GRIP, _NEAR = 0.3, 0.05


def _length(vector: np.ndarray) -> float:
    return float(vector.dot(vector)) ** 0.5


class PickPlaceEnv(gym.Env):
    """A point gripper has to close on a block, and hold it within 5 cm of a goal in the air.

    It observes the hand (3), the fingers' gap, the block (3) and the goal (3), all in absolute terms. Its actions
    are the hand's velocity and the change of the gap. The fingers grip only if they close around the block.

    Args:
        speed: Metres per step at full command.
        inertia: The share of its velocity that the hand keeps from step to step.
    """

    observation_space = spaces.Box(-1, 1, (10,), np.float32)
    action_space = spaces.Box(-1, 1, (4,), np.float32)
    columns = ("hand_x", "hand_y", "hand_z", "gap", *(f"{part}_{axis}" for part in ("block", "goal") for axis in "xyz"))

    def __init__(self, speed: float = 0.05, inertia: float = 0.0) -> None:
        self.speed, self.inertia = speed, inertia
        self._state = np.zeros(10)
        self.hand, self.block, self.goal = self._state[:3], self._state[4:7], self._state[7:]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._state[:] = self.np_random.uniform(-0.3, 0.3, 10)
        self._state[[2, 3, 6, 9]] = self.np_random.uniform([0.2, 1, 0, 0.15], [0.4, 1, 0, 0.4])
        self._velocity, self.holding = np.zeros(3), False
        return self._state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> Any:
        self._velocity += (1 - self.inertia) * (self.speed * action[:3] - self._velocity)
        self.hand[:] = np.minimum(np.maximum(self.hand + self._velocity, (-0.6, -0.6, 0.0)), 0.6)
        was_open = self._state[3] >= _GRIP
        self._state[3] = gap = min(max(self._state[3] + 0.35 * action[3], 0.0), 1.0)
        reach = _length(self.hand - self.block)
        self.holding = gap < _GRIP and (self.holding or (was_open and reach < _NEAR))
        if self.holding:
            self.block[:], reach = self.hand, 0.0
        else:
            self.block[2] = max(0.0, self.block[2] - 0.05)
        error = _length(self.block - self.goal)
        reward = float(1 - np.tanh(5 * reach) + self.holding * (3 - 2 * np.tanh(5 * error)))
        return self._state.astype(np.float32), reward, False, False, {"is_success": error < _NEAR}


class PointGoalEnv(gym.Env):
    """A puck has to be pushed to within 0.1 of a goal, which ends the episode. Each step costs the distance left.

    It observes its position (2), its velocity (2) and the goal (2), in a walled square from -1 to 1.

    Args:
        inertia: The share of its velocity that the puck keeps from step to step.
    """

    observation_space = spaces.Box(-1, 1, (6,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)
    columns = ("x", "y", "speed_x", "speed_y", "goal_x", "goal_y")

    def __init__(self, inertia: float = 0.7) -> None:
        self.inertia = inertia
        self._state = np.zeros(6)
        self.position, self.velocity, self.goal = self._state.reshape(3, 2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._state[:] = 0
        while _length(self.position - self.goal) < 0.5:
            self.position[:], self.goal[:] = self.np_random.uniform(-0.9, 0.9, (2, 2))
        return self._state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> Any:
        self.velocity += (1 - self.inertia) * (action - self.velocity)
        self.position[:] = np.minimum(np.maximum(self.position + 0.02 * self.velocity, -1), 1)
        distance = _length(self.position - self.goal)
        return self._state.astype(np.float32), -distance, distance < 0.1, False, {"is_success": distance < 0.1}
