"""Demonstrations whose phases are known, for the suite ``skills``."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit
from imitation.data.types import Trajectory

from imitation_oirl.envs import outside
from imitation_oirl.envs.grid_planner import plan_step
from imitation_oirl.envs.scripts import SCRIPTS, scripted_demos

_PAUSE_CHANCE, _PAUSE_STEPS = 0.03, (4, 13)
_MISS_CHANCE, _MISS_METRES = 0.4, 0.09
_PATIENCE = 60


class _Scene(NamedTuple):
    hand: np.ndarray
    thing: np.ndarray
    goal: np.ndarray


class _Phase(NamedTuple):
    """Moves the hand towards ``aim`` until it is ``near`` it, or for a number of ``steps``."""

    aim: Callable[[_Scene], np.ndarray]
    grip: float
    near: float = 0.0
    steps: int = _PATIENCE
    gain: float = 10.0


def _at(x: float = 0.0, y: float = 0.0, z: float = 0.0) -> Callable[[_Scene], np.ndarray]:
    return lambda scene: scene.thing + np.array([x, y, z])


def _carry(x: float = 0.0) -> Callable[[_Scene], np.ndarray]:
    return lambda scene: scene.hand + scene.goal - scene.thing + np.array([x, 0, 0])


def _behind(height: float) -> Callable[[_Scene], np.ndarray]:
    def aim(scene: _Scene) -> np.ndarray:
        away = (scene.thing - scene.goal) * (1, 1, 0)
        return scene.thing + 0.07 * away / np.linalg.norm(away) + np.array([0, 0, height])

    return aim


def _push(scene: _Scene) -> np.ndarray:
    """Forwards, and sideways to stay behind the block, until it is within 3 cm of the goal."""
    way, gap = (scene.goal - scene.thing) * (1, 1, 0), scene.thing - scene.hand
    left = float(np.linalg.norm(way))
    return scene.hand + (gap + way / left * (min(left / 2, 0.03) - gap @ way / left)) * (left > 0.03)


class _Arm(NamedTuple):
    """A task for a gripper. A missed attempt is noticed at the end of the phase ``noticed``, and begun again."""

    build: Callable[[], gym.Env]
    scene: Callable[[Any], _Scene]
    phases: Sequence[_Phase]
    noticed: int
    top_speed: float
    noise: float


def _point(obs: np.ndarray) -> _Scene:
    return _Scene(obs[:3], obs[4:7], obs[-3:])


def _fetch(obs: dict[str, np.ndarray]) -> _Scene:
    return _Scene(obs["observation"][:3], obs["achieved_goal"], obs["desired_goal"])


def _sawyer(name: str, noticed: int, *phases: _Phase) -> _Arm:
    return _Arm(partial(outside.meta_world, name), _point, phases, noticed, 1.0, 0.05)


_ARMS = {
    "pick-place": _Arm(
        outside.pick_place,
        _point,
        [_Phase(_at(), 1, near=0.025), _Phase(_at(), -1, steps=3), _Phase(_carry(), -1, steps=40)],
        1,
        0.7,
        0.1,
    ),
    "fetch-pick": _Arm(
        partial(outside.fetch, "PickAndPlace"),
        _fetch,
        [
            _Phase(_at(z=0.08), 1, near=0.015),
            _Phase(_at(), 1, near=0.012),
            _Phase(_at(), -1, steps=5),
            _Phase(_carry(), -1, steps=25),
        ],
        2,
        0.6,
        0.05,
    ),
    "mw-pick-place": _sawyer(
        "pick-place",
        2,
        _Phase(_at(x=-0.005, z=0.12), -1, near=0.025),
        _Phase(_at(x=-0.005, z=0.02), -1, near=0.02),
        _Phase(_at(x=-0.005, z=0.02), 1, steps=12),
        _Phase(_carry(), 1, steps=40),
    ),
    "mw-drawer-open": _sawyer(
        "drawer-open",
        1,
        _Phase(_at(z=0.2), -1, near=0.04, gain=6),
        _Phase(_at(z=-0.02), -1, near=0.04, gain=6),
        _Phase(_at(y=-0.06, z=-0.02), -1, steps=40, gain=20),
    ),
    "fetch-push": _Arm(
        partial(outside.fetch, "Push"),
        _fetch,
        [
            _Phase(lambda scene: np.append(scene.hand[:2], 0.52), 0, near=0.02),
            _Phase(_behind(0.09), 0, near=0.015),
            _Phase(_behind(0.0), 0, near=0.015),
            _Phase(_push, 0, steps=40),
        ],
        2,
        0.6,
        0.05,
    ),
    "mw-peg-insert": _sawyer(
        "peg-insert-side",
        2,
        _Phase(_at(z=0.15), -1, near=0.025),
        _Phase(_at(), -1, near=0.03),
        _Phase(_at(), 1, steps=12),
        _Phase(_carry(x=0.25), 1, near=0.02),
        _Phase(_carry(x=0.1), 1, steps=30),
    ),
}
SCRIPTED = ("pick-place", "fetch-pick", "mw-pick-place", "mw-drawer-open", "door-key")
UNSEEN = ("fetch-push", "mw-peg-insert")
"""No default was chosen with these in view."""


class _Operator(gym.Wrapper):
    """Follows a task's phases. A ``messy`` one pauses now and then, and gets some first attempts wrong."""

    def __init__(self, env: gym.Env, messy: bool, rng: np.random.Generator) -> None:
        super().__init__(env)
        self.messy, self.rng = messy, rng

    def reset(self, **kwargs: Any) -> Any:
        self.phase = self.steps = self.paused = 0
        self.misses, self.finished = self.messy and self.rng.random() < _MISS_CHANCE, False
        self.angle = self.rng.uniform(0, 2 * np.pi)
        return super().reset(**kwargs)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated or self.finished, info

    def pauses(self) -> bool:
        """Whether to wait for this step. No pause opens a phase, since nothing would show whose it is."""
        if self.paused:
            self.paused -= 1
        elif self.messy and self.steps and self.rng.random() < _PAUSE_CHANCE:
            self.paused = int(self.rng.integers(*_PAUSE_STEPS))
        return self.paused > 0

    def move_arm(self, arm: _Arm, _: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
        """A script for ``scripted_demos``."""

        def way() -> np.ndarray:
            scene, miss = arm.scene(obs), self.misses * _MISS_METRES
            seen = scene._replace(thing=scene.thing + miss * np.array([np.cos(self.angle), np.sin(self.angle), 0]))
            return arm.phases[self.phase].aim(seen) - scene.hand

        if self.steps >= arm.phases[self.phase].steps or np.linalg.norm(way()) < arm.phases[self.phase].near:
            again = self.misses and self.phase == arm.noticed
            self.phase, self.steps, self.misses = 0 if again else self.phase + 1, 0, self.misses and not again
        phase, move = arm.phases[self.phase], np.zeros(3)
        if not self.pauses():
            move, self.steps = phase.gain * way(), self.steps + 1
            move /= max(1.0, np.abs(move).max() / arm.top_speed)
        self.finished = self.phase == len(arm.phases) - 1 and self.steps >= phase.steps
        return np.append(move, phase.grip) + rng.normal(0, arm.noise, 4), self.phase

    def cross_grid(self, world: Any, obs: Any, rng: np.random.Generator) -> tuple[Any, int]:
        """A script for ``scripted_demos``. Its mistake is to drop the key on the way to the door."""
        action, phase = plan_step(world, obs, rng)
        self.phase, self.steps = phase, self.steps * (phase == self.phase)
        if self.pauses():
            return int(world.actions.done), phase
        self.steps += 1
        if self.misses and phase == 1 and self.steps > 2 and world.grid.get(*world.front_pos) is None:
            self.misses = False
            return int(world.actions.drop), phase
        return action, phase


def scripted(task: str, messy: bool, n_episodes: int, seed: int) -> tuple[Sequence[Trajectory], list[np.ndarray]]:
    """A task's episodes, and each one's phases (T,). ``messy`` adds pauses and retries."""
    rng = np.random.default_rng([seed, 1])
    if task == "pick-place" and not messy:
        return scripted_demos(gym.make("oirl/PickPlace-v0"), SCRIPTS["oirl/PickPlace-v0"], n_episodes, seed)
    if task == "door-key":
        operator = _Operator(TimeLimit(outside.mini_grid("DoorKey-6x6"), 360), messy, rng)
        return scripted_demos(operator, operator.cross_grid, n_episodes, seed)
    operator = _Operator(_ARMS[task].build(), messy, rng)
    return scripted_demos(operator, partial(operator.move_arm, _ARMS[task]), n_episodes, seed)


def mocap6(folder: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The six recordings of Fox, Hughes, Sudderth and Jordan (2014): joint angles (T + 1, 12) and exercises (T,)."""
    from scipy.io import loadmat

    sequences = loadmat(folder / "mocap6.mat", simplify_cells=True)["DataBySeq"]
    angles = [np.vstack([sequence["Xprev"][:1], sequence["X"]]) for sequence in sequences]
    return angles, [sequence["TrueZ"].astype(int) - 1 for sequence in sequences]
