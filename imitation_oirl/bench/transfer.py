"""The transfer suites: their tasks, budgets, methods and seeds, and how their rows are scored and drawn."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from imitation_oirl.bench.adapting import OURS, PEERS, WITHOUT_REWARD, AdaptProtocol
from imitation_oirl.bench.protocol import (
    TRUE_REWARD,
    Measure,
    Protocol,
    success,
    true_return,
)
from imitation_oirl.bench.runner import Job, Row, Suite
from imitation_oirl.envs.mazes import MAZES, Maze
from imitation_oirl.rl.episodes import Rollouts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _nearness(rollouts: Rollouts) -> list[float]:
    """Minus the last distance from Reacher's fingertip to its target."""
    return [-float(np.hypot(*np.asarray(episode.obs)[-1, 8:10])) for episode in rollouts.episodes]


def _stride_phase(obs: np.ndarray) -> np.ndarray:
    """The angle of an ant's eight joint speeds in the plane of their first two principal components."""
    speeds = obs[:, -8:] - obs[:, -8:].mean(0)
    return np.arctan2(*np.linalg.svd(speeds, full_matrices=False)[0].T[:2])


def _route_phase(maze: Maze, obs: np.ndarray) -> np.ndarray:
    return maze.remaining(obs[:, :2], obs[:, :0])


def _maze(name: str, big_steps: int, amputated_steps: int) -> Protocol:
    steps = {f"BigAnt{name}": big_steps, f"AmputatedAnt{name}": amputated_steps}
    targets = {task: f"oirl/{task}-v0" for task in steps}
    checks: dict[str, Any] = {"measure": success, "maze": MAZES[name], "phase": partial(_route_phase, MAZES[name])}
    return Protocol(f"oirl/Ant{name}-v0", targets, 300_000, steps, **checks)


def _maze_jobs(protocol: Protocol) -> list[Job]:
    others = dict.fromkeys(("route-alone", "no-route", "oirl-1", "airl", "optiongan"), 1)
    warm = dataclasses.replace(protocol, policy_steps=500_000).jobs({"oirl-4+policy": 1})
    return protocol.jobs({TRUE_REWARD: 1, "oirl-4": 3, **others}) + warm


def share_of_true_reward(rows: Sequence[Row]) -> None:
    """Sets each score to (value - standing still) / (the true-reward learners' mean value - standing still).

    Where those learners get less than 80% of the way to the expert, they are no reference, and the expert is.
    """
    for row in rows:
        references = [x for x in rows if x["method"] == TRUE_REWARD and x["task"] == row["task"]]
        best, still, expert = (np.mean([float(x[name]) for x in references]) for name in ("value", "still", "expert"))
        best = best if best - still >= 0.8 * (expert - still) else expert
        row["score"] = round(float((float(row["value"]) - still) / (best - still or 1)), 3)


def _draw_curves(figure: Figure, rows: Sequence[Row], statistic: str) -> None:
    """One panel a target: the new policies' mean learning curve for each method, with the seeds' range."""
    tasks, names = (list(dict.fromkeys(row[column] for row in rows)) for column in ("task", "method"))
    n_rows, n_columns = math.ceil(len(tasks) / 4), min(len(tasks), 4)
    figure.set_size_inches(4 + 3.5 * n_columns, 3.6 * n_rows)
    for index, task in enumerate(tasks):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        for index, name in enumerate(names):
            curves = [
                np.array(row["curve"].split(), float) for row in rows if (row["task"], row["method"]) == (task, name)
            ]
            if curves:
                points = np.array([curve[: min(map(len, curves))] for curve in curves])
                shares = np.arange(1, points.shape[1] + 1) / 10
                style: dict[str, Any] = {"color": "k", "ls": "--"} if name == TRUE_REWARD else {"color": f"C{index}"}
                axes.plot(shares, points.mean(0), label=name, **style)
                axes.fill_between(shares, points.min(0), points.max(0), color=style["color"], alpha=0.1, lw=0)
        axes.set(title=task, xlabel="share of the new policy's training", ylabel="true return or success rate")
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)


def _with_baselines(n_seeds: int) -> dict[str, int]:
    return {TRUE_REWARD: 3, "oirl-4": n_seeds, "oirl-2": 3, "oirl-1": 3, "thesis": 3, "airl": 3, "optiongan": 3}


_ANTS = {name: f"oirl/{name}-v0" for name in ("BigAnt", "AmputatedAnt")}
_GAIT = Protocol("oirl/Ant-v0", _ANTS, 300_000, 1_000_000, phase=_stride_phase)
_GRIDS = [
    Protocol(f"oirl/{name}-{source}-v0", {name: f"oirl/{name}-{target}-v0"}, 60_000, 300_000, measure=success)
    for name, source, target in (("LavaCrossing", "M", "R"), ("FlowerMaze", "R", "T"))
]


def _outside(name: str, reward_steps: int, policy_steps: int, measure: Measure = success) -> Protocol:
    return Protocol(f"oirl/{name}-v0", {name: f"oirl/{name}-Changed-v0"}, reward_steps, policy_steps, measure)


OUTSIDE = {
    "PickPlace": (_outside("PickPlace", 300_000, 1_000_000), ()),
    "PointGoal": (_outside("PointGoal", 300_000, 300_000), ()),
    "Reacher": (_outside("Reacher", 300_000, 300_000, _nearness), ("mujoco",)),
    "Lander": (_outside("Lander", 300_000, 1_000_000), ("Box2D",)),
    "LanderContinuous": (_outside("LanderContinuous", 300_000, 1_000_000), ("Box2D",)),
    "Hopper": (_outside("Hopper", 300_000, 1_000_000, true_return), ("mujoco",)),
    "DoorKey": (_outside("DoorKey", 60_000, 300_000), ("minigrid",)),
    "MetaWorldReach": (_outside("MetaWorldReach", 300_000, 1_000_000), ("metaworld",)),
}
UNSEEN = (
    {
        "Walker2d": (_outside("Walker2d", 300_000, 1_000_000, true_return), ("mujoco",)),
        "Swimmer": (_outside("Swimmer", 300_000, 500_000, true_return), ("mujoco",)),
        "FetchReach": (_outside("FetchReach", 100_000, 150_000), ("gymnasium_robotics",)),
        "Unlock": (_outside("Unlock", 60_000, 300_000), ("minigrid",)),
        "MetaWorldButton": (_outside("MetaWorldButton", 300_000, 600_000), ("metaworld",)),
    },
    {
        "HalfCheetah": (_outside("HalfCheetah", 300_000, 1_000_000, true_return), ("mujoco",)),
        "InvertedDoublePendulum": (_outside("InvertedDoublePendulum", 300_000, 300_000, true_return), ("mujoco",)),
        "Acrobot": (_outside("Acrobot", 300_000, 300_000), ()),
        "RedBlueDoors": (_outside("RedBlueDoors", 60_000, 300_000), ("minigrid",)),
        "MetaWorldWindow": (_outside("MetaWorldWindow", 300_000, 600_000), ("metaworld",)),
    },
    {
        "InvertedPendulum": (_outside("InvertedPendulum", 300_000, 300_000, true_return), ("mujoco",)),
        "GymAnt": (_outside("GymAnt", 300_000, 1_000_000, true_return), ("mujoco",)),
        "GoalMaze": (_outside("GoalMaze", 300_000, 1_000_000), ("gymnasium_robotics",)),
        "MultiRoom": (_outside("MultiRoom", 60_000, 300_000), ("minigrid",)),
        "MetaWorldPlate": (_outside("MetaWorldPlate", 300_000, 600_000), ("metaworld",)),
    },
    {
        "BipedalWalker": (_outside("BipedalWalker", 300_000, 1_000_000, true_return), ("Box2D",)),
        "FetchPush": (_outside("FetchPush", 300_000, 600_000), ("gymnasium_robotics",)),
        "UnlockPickup": (_outside("UnlockPickup", 60_000, 300_000), ("minigrid",)),
        "MetaWorldDial": (_outside("MetaWorldDial", 300_000, 600_000), ("metaworld",)),
        "MetaWorldHandle": (_outside("MetaWorldHandle", 300_000, 600_000), ("metaworld",)),
    },
)
"""Each set was first run after the defaults had been frozen anew. ``first_unseen.csv`` keeps those rows."""

ADAPTED = {"FetchPickPlace": ("gymnasium_robotics",)} | {
    f"MetaWorld{name}": ("metaworld",) for name in ("PickPlace", "Drawer", "Door")
}
ADAPTED_LATER = {f"MetaWorld{name}": ("metaworld",) for name in ("Push", "Faucet", "Peg", "Dial", "Handle", "Lock")}
"""Two sets of three, each first run after the defaults had been frozen."""
_ADAPTING = dict.fromkeys(("no-actions+adapt", "oirl-1+adapt", WITHOUT_REWARD, *PEERS), 3)
_MAZES = {"Maze": _maze("Maze", 1_200_000, 2_500_000), "Push": _maze("Push", 1_200_000, 2_000_000)}


def _adapt_jobs() -> Iterator[Job]:
    for name, modules in (ADAPTED | ADAPTED_LATER).items():
        protocol = AdaptProtocol(**vars(_outside(name, 75_000, 150_000)))
        yield from protocol.jobs({OURS: 3} | (_ADAPTING if name in ADAPTED else {}), modules)
    for cold, task in ((_GAIT, "AmputatedAnt"), (_MAZES["Maze"], "AmputatedAntMaze")):
        target, steps = {task: cold.targets[task]}, cold.steps_for(task) // 3
        protocol = AdaptProtocol(cold.source, target, cold.reward_steps, steps, cold.measure)
        yield from protocol.jobs({OURS: 3, WITHOUT_REWARD: 3})


_IMITATION = [Protocol(f"{name}-v4", {}, 300_000, 0) for name in ("Ant", "HalfCheetah", "Walker2d")]
_ON_EVERY_TASK = {TRUE_REWARD: 3, "oirl": 3}
_CONTROLS = dict.fromkeys(("oirl-1", "airl", "airl-cloned", "constant", "near-end"), 3)
_ABLATIONS = dict.fromkeys((TRUE_REWARD, "oirl", "no-scout", "one-scout", "no-cloning", "network", "bare-network"), 3)

_relative = partial(Suite, draw=_draw_curves, reference=TRUE_REWARD, rescore=share_of_true_reward)
SUITES = {
    "outside": _relative(
        [
            job
            for tasks in (OUTSIDE, *UNSEEN)
            for protocol, modules in tasks.values()
            for job in protocol.jobs(_ON_EVERY_TASK | (_CONTROLS if tasks is OUTSIDE else {}), modules)
        ],
        "mean",
    ),
    "gait": _relative(_GAIT.jobs(_with_baselines(5))),
    "grids": Suite([job for protocol in _GRIDS for job in protocol.jobs(_with_baselines(10))], draw=_draw_curves),
    "mazes": Suite([job for protocol in _MAZES.values() for job in _maze_jobs(protocol)], "mean", _draw_curves),
    "adapt": Suite(list(_adapt_jobs()), "mean"),
    "imitation": Suite([job for protocol in _IMITATION for job in protocol.jobs({"oirl-4": 3})]),
    "ablation": _relative(
        [
            job
            for name in ("PickPlace", "PointGoal", "Reacher", "Lander", "Hopper")
            for job in OUTSIDE[name][0].jobs(_ABLATIONS)
        ],
        "mean",
    ),
}
