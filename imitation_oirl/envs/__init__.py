"""Benchmark tasks. Importing this registers them with Gymnasium, and loads no simulator."""

from typing import Any

import gymnasium as gym
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.envs.grid_observation import GridObservation
from imitation_oirl.envs.mazes import MAZES

__all__ = ["GridObservation", "make_venv"]

GRID_STEPS = 324
ANT_STEPS = 500
_BODIES = {"Ant": "plain", "BigAnt": "big", "AmputatedAnt": "amputated"}
ANTS = {name: {"body": body} for name, body in _BODIES.items()} | {
    name + maze: {"body": body, "maze": maze} for maze in MAZES for name, body in (_BODIES | {"Point": "point"}).items()
}
"""The arguments of each task that runs on ``AntVecEnv``."""
_WITHOUT_GOAL = ("Hopper", "Walker2d", "Swimmer", "HalfCheetah", "InvertedPendulum", "InvertedDoublePendulum")
OUTSIDE: dict[str, tuple[str, int, dict[str, Any]]] = {
    "PickPlace": ("pick_place", 60, {}),
    "PointGoal": ("point_goal", 200, {}),
    "Reacher": ("reacher", 50, {}),
    "Lander": ("lander", 1000, {"continuous": False}),
    "LanderContinuous": ("lander", 1000, {"continuous": True}),
    "DoorKey": ("mini_grid", 360, {"name": "DoorKey-6x6"}),
    "Unlock": ("mini_grid", 288, {"name": "Unlock"}),
    "FetchReach": ("fetch", 50, {"name": "Reach"}),
    "MetaWorldReach": ("meta_world", 100, {"name": "reach"}),
    "MetaWorldButton": ("meta_world", 150, {"name": "button-press"}),
    "MetaWorldPickPlace": ("meta_world", 150, {"name": "pick-place"}),
    "MetaWorldDrawer": ("meta_world", 150, {"name": "drawer-open", "delay": 2}),
    "MetaWorldDoor": ("meta_world", 150, {"name": "door-open", "once": True, "inertia": 0.5}),  # It opens too far.
    "MetaWorldWindow": ("meta_world", 150, {"name": "window-open"}),
    "MetaWorldPush": ("meta_world", 150, {"name": "push", "inertia": 0.5}),
    "MetaWorldFaucet": ("meta_world", 150, {"name": "faucet-open", "delay": 2}),
    "MetaWorldPeg": ("meta_world", 150, {"name": "peg-insert-side"}),
    "RedBlueDoors": ("mini_grid", 720, {"name": "RedBlueDoors-6x6"}),
    "MultiRoom": ("mini_grid", 40, {"name": "MultiRoom-N2-S4"}),
    "MetaWorldPlate": ("meta_world", 150, {"name": "plate-slide"}),
    "GoalMaze": ("goal_maze", 600, {}),
    "GymAnt": ("walker", 1000, {"name": "Ant"}),
    "Acrobot": ("acrobot", 200, {}),
    "FetchPickPlace": ("fetch", 50, {"name": "PickAndPlace"}),
    "FetchPush": ("fetch", 50, {"name": "Push"}),
    "BipedalWalker": ("bipedal_walker", 1600, {}),
    "UnlockPickup": ("mini_grid", 288, {"name": "UnlockPickup"}),
    "MetaWorldDial": ("meta_world", 150, {"name": "dial-turn"}),
    "MetaWorldHandle": ("meta_world", 150, {"name": "handle-pull"}),
    "MetaWorldLock": ("meta_world", 150, {"name": "door-unlock", "inertia": 0.5}),
    **{name: ("walker", 1000, {"name": name}) for name in _WITHOUT_GOAL},
}
"""For each task that also comes as ``<name>-Changed``: its function in ``outside``, time limit and arguments."""


def _register(name: str, entry_point: str, max_episode_steps: int, /, **kwargs: Any) -> None:
    gym.register(f"oirl/{name}-v0", f"{__name__}.{entry_point}", max_episode_steps=max_episode_steps, kwargs=kwargs)


for _layout in ("LavaCrossing-M", "LavaCrossing-R", "FlowerMaze-R", "FlowerMaze-T"):
    _register(_layout, "grids:GridEnv", GRID_STEPS, layout=_layout, max_steps=GRID_STEPS)
for _name, _arguments in ANTS.items():
    _register(_name, "ants:AntEnv", ANT_STEPS, **_arguments)
for _name, (_function, _limit, _arguments) in OUTSIDE.items():
    _register(_name, f"outside:{_function}", _limit, **_arguments)
    _register(f"{_name}-Changed", f"outside:{_function}", _limit, changed=True, **_arguments)


def has_own_venv(env_id: str) -> bool:
    """Whether a task is one of the ants'."""
    return env_id in {f"oirl/{name}-v0" for name in ANTS}


def make_venv(env_id: str, n_envs: int, seed: int | None = None) -> VecEnv:
    """Copies of any registered task. The ants run on ``AntVecEnv``, with as many threads as PyTorch has."""
    if has_own_venv(env_id):
        from imitation_oirl.envs.ants import AntVecEnv

        return AntVecEnv(env_id, n_envs, seed, min(n_envs, th.get_num_threads()))
    return make_vec_env(lambda: gym.make(env_id), n_envs, seed)
