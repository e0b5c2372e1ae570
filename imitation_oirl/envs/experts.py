"""Experts for the benchmark tasks: planners for the grids and the point mass, and small trained policies."""

import dataclasses
from importlib import resources
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from imitation.data.types import TrajectoryWithRew
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.demos.records import with_column_names
from imitation_oirl.envs import OUTSIDE, make_venv
from imitation_oirl.envs.mazes import MAZES, Maze
from imitation_oirl.envs.scripts import SCRIPTS, scripted_demos
from imitation_oirl.rl.episodes import run_policy
from sb3_options import OptionPolicy

WEIGHTS = resources.files("imitation_oirl.envs") / "expert_weights"


@dataclasses.dataclass
class _Downhill:
    """Pushes a point mass, with an unsteady hand, in the direction that shortens its route most."""

    maze: Maze
    rng: np.random.Generator

    def predict(self, obs: np.ndarray, *_: Any) -> tuple[np.ndarray, None]:
        def remaining(shift: np.ndarray) -> np.ndarray:
            return self.maze.remaining(obs[:, :2] + shift, obs[:, :0])

        slopes = np.stack([remaining(-shift) - remaining(shift) for shift in 0.5 * np.eye(2)], 1)
        pushes = 0.8 * slopes / np.linalg.norm(slopes, axis=1, keepdims=True).clip(min=1)
        return (pushes + self.rng.normal(0, 0.2, pushes.shape)).clip(-1, 1).astype(np.float32), None


def weights_name(env_id: str) -> str:
    """The file that holds a task's expert."""
    name = env_id.removeprefix("oirl/").removesuffix("-v0")
    return OUTSIDE[name][2].get("name", name) + "-v4.npz" if name in OUTSIDE else env_id.replace("/", "-") + ".npz"


def load_expert(env_id: str, venv: VecEnv) -> OptionPolicy:
    """The shipped policy for a task. It takes raw observations."""
    file = WEIGHTS / weights_name(env_id)
    if not file.is_file():
        shipped = sorted(entry.name.removesuffix(".npz").replace("oirl-", "oirl/") for entry in WEIGHTS.iterdir())
        raise ValueError(f"No expert ships for {env_id}. There are experts for the point mass, {[*SCRIPTS, *shipped]}.")
    with th.random.fork_rng(devices=[]):
        policy = OptionPolicy(venv.observation_space, venv.action_space, lambda _: 0.0, n_options=1)
    with file.open("rb") as stream:
        policy.load_state_dict(policy.state_dict() | {name: th.tensor(x) for name, x in np.load(stream).items()})
    return policy


def expert_demos(env_id: str, n_episodes: int = 50, seed: int = 0) -> list[TrajectoryWithRew]:
    """Episodes of a task's expert, which takes its likeliest actions."""
    if env_id in SCRIPTS:
        env = gym.make(env_id)
        demos = scripted_demos(env, SCRIPTS[env_id], n_episodes, seed)[0]
        names = getattr(env.unwrapped, "columns", None)
        return [with_column_names(demo, names) for demo in demos] if names else demos
    venv = make_venv(env_id, min(n_episodes, 10), seed)
    if maze := {f"oirl/Point{name}-v0": maze for name, maze in MAZES.items()}.get(env_id):
        return run_policy(_Downhill(maze, np.random.default_rng(seed)), venv, n_episodes).episodes
    return run_policy(load_expert(env_id, venv), venv, n_episodes).episodes
