"""Scripted experts. Each takes the bare environment and its observation, and returns an action and its phase."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from imitation.data.types import TrajectoryWithRew, maybe_wrap_in_dictobs

from imitation_oirl.envs import OUTSIDE
from imitation_oirl.envs.grid_planner import plan_step
from sb3_options import batches

Script = Callable[[Any, Any, np.random.Generator], tuple[Any, int]]


def _limited(command: np.ndarray, limit: float) -> np.ndarray:
    return command / max(1.0, np.abs(command).max() / limit)


def _pick_place(env: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
    phase = 2 if env.holding else int(np.linalg.norm(env.block - env.hand) < 0.025)
    move = _limited(10 * ((env.goal if env.holding else env.block) - env.hand), 0.7)
    return np.append(move, -1 if phase else 1) + rng.normal(0, 0.1, 4), phase


def _point_goal(env: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
    return _limited(5 * (env.goal - env.position), 0.8) + rng.normal(0, 0.2, 2), 0


def _lander(env: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(env, obs), 0


def _acrobot(env: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
    return 2 * int(obs[5] > obs[4]), 0  # It pumps energy into the swing.


def _inverted_pendulum(env: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
    return np.array([0.5, 8.0, 0.8, 1.2]) @ obs + rng.normal(0, 0.1, 1), 0


def _goal_maze(env: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
    maze, place, aim = env.maze, obs["achieved_goal"], obs["desired_goal"]
    here, aims = tuple(maze.cell_xy_to_rowcol(place)), {tuple(maze.cell_xy_to_rowcol(aim)): aim}
    while here not in aims:  # It spreads from the goal, and each cell aims at the one that it was reached from.
        for row, column in list(aims):
            for cell in ((row + 1, column), (row - 1, column), (row, column + 1), (row, column - 1)):
                if maze.maze_map[cell[0]][cell[1]] != 1:
                    aims.setdefault(cell, maze.cell_rowcol_to_xy(np.array([row, column])))
    return _limited(6 * (aims[here] - place) - obs["observation"][2:], 1) + rng.normal(0, 0.2, 2), 0


def _fetch_reach(env: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
    return np.append(_limited(10 * (obs["desired_goal"] - obs["achieved_goal"]), 0.7), 0) + rng.normal(0, 0.1, 4), 0


def _fetch_pick_place(env: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
    to_block, gap = obs["observation"][6:9], obs["observation"][9:11].sum()
    above = np.hypot(*to_block[:2]) > 0.015
    phase = 0 if np.linalg.norm(to_block) > 0.02 else 1 + (gap < 0.052)
    aims = to_block + np.array([0, 0, 0.06 * above]), to_block, obs["desired_goal"] - obs["achieved_goal"]
    return np.append(_limited(15 * aims[phase], 0.8), -1 if phase else 1) + rng.normal(0, 0.05, 4), phase


def _fetch_push(env: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
    """It goes over the block, comes down behind it (phase 0), and pushes (1)."""
    to_block, to_goal = obs["observation"][6:9], (obs["desired_goal"] - obs["achieved_goal"]) * [1, 1, 0]
    distance = np.linalg.norm(to_goal)
    ahead = to_goal / distance
    along, aside = to_block @ ahead, (to_block - (to_block @ ahead) * ahead) * [1, 1, 0]
    behind = 0.02 < along < 0.085 and np.linalg.norm(aside) < 0.025
    if distance < 0.02:
        aim, phase = np.zeros(3), 1
    elif behind and to_block[2] > -0.02:
        aim, phase = 1.5 * aside + min(0.5 * distance, 0.03) * ahead + [0, 0, to_block[2]], 1
    elif behind or to_block[2] < -0.04:
        aim, phase = to_block - 0.065 * ahead + [0, 0, 0.07 * (not behind)], 0
    else:
        aim, phase = np.array([0, 0, 0.07]), 0
    return np.append(_limited(20 * aim, 0.9), 0) + rng.normal(0, 0.03, 4), phase


def _meta_world(env: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
    from metaworld.policies import ENV_POLICY_MAP

    kind: Any = ENV_POLICY_MAP[env.name]
    return kind().get_action(obs.astype(float)).clip(-1, 1) + rng.normal(0, 0.05, 4), 0


SCRIPTS: dict[str, Script] = {
    "oirl/PickPlace-v0": _pick_place,
    "oirl/PointGoal-v0": _point_goal,
    "oirl/FetchReach-v0": _fetch_reach,
    **{f"oirl/{name}-v0": _lander for name in ("Lander", "LanderContinuous")},
    "oirl/FetchPickPlace-v0": _fetch_pick_place,
    "oirl/FetchPush-v0": _fetch_push,
    "oirl/Acrobot-v0": _acrobot,
    "oirl/InvertedPendulum-v0": _inverted_pendulum,
    "oirl/GoalMaze-v0": _goal_maze,
    **{f"oirl/{name}-v0": _meta_world for name in OUTSIDE if name.startswith("MetaWorld")},
    **{f"oirl/{name}-v0": plan_step for name in ("DoorKey", "Unlock", "UnlockPickup", "RedBlueDoors", "MultiRoom")},
    **{f"oirl/{name}-v0": plan_step for name in ("LavaCrossing-M", "LavaCrossing-R", "FlowerMaze-R", "FlowerMaze-T")},
}


def scripted_demos(
    env: gym.Env, script: Script, n_episodes: int, seed: int
) -> tuple[list[TrajectoryWithRew], list[np.ndarray]]:
    """A script's episodes, and each one's phases (T,)."""
    rng, episodes, phases = np.random.default_rng(seed), [], []
    env.reset(seed=seed)
    for _ in range(n_episodes):
        observations, steps = [env.reset()[0]], []
        terminated = truncated = False
        while not (terminated or truncated):
            action, phase = script(env.unwrapped, observations[-1], rng)
            if isinstance(env.action_space, gym.spaces.Box):
                action = np.clip(action, env.action_space.low, env.action_space.high).astype(np.float32)
            obs, reward, terminated, truncated, _ = env.step(action)
            observations.append(obs)
            steps.append((action, float(reward), phase))
        actions, rewards, own = map(np.array, zip(*steps, strict=True))
        shown = maybe_wrap_in_dictobs(batches.stack(observations))
        episodes.append(TrajectoryWithRew(shown, actions, None, bool(terminated), rewards))
        phases.append(own)
    return episodes, phases
