"""The whole of a MiniGrid world as one array of codes."""

from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_AGENT, _EMPTY = 10, (1, 0, 0)
_HIGHEST_CODES = (_AGENT, 5, 3)


def grid_space(width: int, height: int) -> spaces.Box:
    """Object, colour and state per cell. The bounds are tight, so networks read codes and not pixels."""
    return spaces.Box(0, np.tile(np.array(_HIGHEST_CODES, np.uint8), (width, height, 1)), dtype=np.uint8)


def with_agent(cells: np.ndarray, env: Any) -> np.ndarray:
    """A copy of a MiniGrid environment's encoded cells, with the agent in its place."""
    cells = cells.copy()
    cells[env.agent_pos[0], env.agent_pos[1]] = (_AGENT, 0, env.agent_dir)
    return cells


def agent_cells(observations: np.ndarray) -> np.ndarray:
    """The agent's (x, y) in each of a batch of grids, (B, 2)."""
    return np.argwhere(observations[..., 0] == _AGENT)[:, 1:]


class GridObservation(gym.ObservationWrapper):
    """Makes any MiniGrid environment fully observed, as a (width, height, 3) grid without the mission text."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._world = cast(Any, env.unwrapped)
        self.observation_space = grid_space(self._world.width, self._world.height)

    def observation(self, observation: Any) -> np.ndarray:
        grid = self._world.grid  # Its own ``encode`` gives the same, several times more slowly.
        codes = bytes(code for cell in grid.grid for code in (_EMPTY if cell is None else cell.encode()))
        return with_agent(
            np.frombuffer(codes, np.uint8).reshape(grid.height, grid.width, 3).swapaxes(0, 1), self._world
        )
