"""Fully observed MiniGrid tasks with lava."""

from typing import Any

import numpy as np
from gymnasium import spaces
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Goal, Lava, Wall
from minigrid.minigrid_env import MiniGridEnv

from imitation_oirl.envs.grid_observation import grid_space, with_agent

# "#" is a wall, "~" lava, "G" the goal and "S" the start, where the agent faces a random way.
LAYOUTS = {
    "LavaCrossing-M": """
        #########
        #S......#
        #.......#
        #.......#
        #~~~.~~~#
        #.......#
        #.......#
        #......G#
        #########
    """,
    "LavaCrossing-R": """
        #########
        #S......#
        #.......#
        #.......#
        #~~~~~~.#
        #.......#
        #.......#
        #......G#
        #########
    """,
    # Routes fan out from the start, and reach the goal along the top or up the right. Lava closes one of the two.
    "FlowerMaze-R": """
        #########
        #......G#
        #.##.##.#
        #.#...#~#
        #.......#
        #.#...#.#
        #.##.##.#
        #S......#
        #########
    """,
    "FlowerMaze-T": """
        #########
        #....~.G#
        #.##.##.#
        #.#...#.#
        #.......#
        #.#...#.#
        #.##.##.#
        #S......#
        #########
    """,
}
_OBJECTS = {"#": Wall, "~": Lava, "G": Goal}


def _mission() -> str:
    return "get to the goal and keep out of the lava"


class GridEnv(MiniGridEnv):
    """Turn left, turn right or step forward. The goal earns 1 - 0.9 n / max_steps, and lava ends the episode.

    Observations are those of ``GridObservation``. ``info["is_success"]`` says whether the goal was reached.
    """

    def __init__(self, layout: str, max_steps: int, **kwargs: Any) -> None:
        self.rows = LAYOUTS[layout].split()
        width, height = len(self.rows[0]), len(self.rows)
        kwargs = {"highlight": False, **kwargs}
        super().__init__(MissionSpace(_mission), width=width, height=height, max_steps=max_steps, **kwargs)
        self.action_space = spaces.Discrete(3)
        self.observation_space = grid_space(width, height)
        self.grid = Grid(width, height)
        for y, row in enumerate(self.rows):
            for x, symbol in enumerate(row):
                if symbol in _OBJECTS:
                    self.put_obj(_OBJECTS[symbol](), x, y)
                elif symbol == "S":
                    self._start = (x, y)
        self._cells = self.grid.encode()

    def _gen_grid(self, width: int, height: int) -> None:
        self.agent_pos, self.agent_dir = self._start, int(self._rand_int(0, 4))

    def gen_obs(self) -> np.ndarray:
        return with_agent(self._cells, self)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, _ = super().step(int(action))
        return obs, float(reward), terminated, truncated, {"is_success": float(reward) > 0}
