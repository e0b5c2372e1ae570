"""Other people's tasks and two of ours, each as it is and with a change under which its expert fails.

Every function takes ``changed``. Tasks with a goal report ``info["is_success"]``.
"""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from imitation_oirl.envs.grid_observation import GridObservation
from imitation_oirl.envs.points import PickPlaceEnv, PointGoalEnv


class Rewired(gym.ActionWrapper):
    """Multiplies continuous actions by a matrix, or looks discrete ones up in a list."""

    def __init__(self, env: gym.Env, wiring: Any) -> None:
        super().__init__(env)
        self._wiring = np.asarray(wiring)

    def action(self, action: Any) -> Any:
        return self._wiring[action] if self._wiring.ndim == 1 else (self._wiring @ action).astype(np.float32)


class Sluggish(gym.ActionWrapper):
    """Actions take effect ``delay`` steps late, and the share ``inertia`` of the last one lingers."""

    def __init__(self, env: gym.Env, delay: int, inertia: float) -> None:
        super().__init__(env)
        self._delay, self._inertia = delay, inertia

    def reset(self, **kwargs: Any) -> Any:
        self._acting = np.zeros(self.action_space.shape or (), np.float32)
        self._waiting = [self._acting] * self._delay
        return self.env.reset(**kwargs)

    def action(self, action: Any) -> Any:
        self._waiting.append(np.array(action, np.float32))
        self._acting = self._inertia * self._acting + (1 - self._inertia) * self._waiting.pop(0)
        return self._acting


class _Scored(gym.Wrapper):
    """Reports ``succeeded(obs, reward, terminated)`` as ``is_success``."""

    def __init__(self, env: gym.Env, succeeded: Callable[[Any, Any, bool], bool]) -> None:
        super().__init__(env)
        self._succeeded = succeeded

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return obs, reward, terminated, truncated, {"is_success": bool(self._succeeded(obs, reward, terminated))}


def _turned(env: gym.Env, gains: Sequence[float]) -> gym.Env:
    """The first two controls turned by a right angle, and each scaled by its gain."""
    wiring = np.diag(np.array(gains, np.float32))
    wiring[:2] = wiring[1], -wiring[0]
    return Rewired(env, wiring)


def _last_reversed(env: gym.Env) -> gym.Env:
    gains = np.ones_like(env.action_space.sample())
    gains[-1] = -1
    return Rewired(env, np.diag(gains))


def pick_place(changed: bool = False) -> gym.Env:
    """Changed: a slower hand with inertia, and turned controls."""
    return _turned(PickPlaceEnv(0.04, 0.5), [1] * 4) if changed else PickPlaceEnv()


def point_goal(changed: bool = False) -> gym.Env:
    """Changed: more inertia, and turned controls."""
    return _turned(PointGoalEnv(0.9), [1] * 2) if changed else PointGoalEnv()


def heavy(name: str, factor: float, **kwargs: Any) -> gym.Env:
    """One of Gymnasium's MuJoCo tasks, with every mass and inertia multiplied."""
    env: Any = gym.make(f"{name}-v4", **kwargs).unwrapped
    for values in (env.model.body_mass, env.model.body_inertia):
        values *= factor
    return env


def reacher(changed: bool = False, **kwargs: Any) -> gym.Env:
    """Succeeds within 2 cm. Changed: 1.5 times the mass, and the elbow's motor reversed."""
    env = Rewired(heavy("Reacher", 1.5, **kwargs), np.diag([1, -1])) if changed else heavy("Reacher", 1.0, **kwargs)
    return _Scored(env, lambda obs, *_: np.hypot(*obs[8:10]) < 0.02)


def lander(continuous: bool, changed: bool = False, **kwargs: Any) -> gym.Env:
    """Succeeds by coming to rest. Changed: gravity of 7 in place of 10, and the side engines swapped."""
    from gymnasium.envs.box2d import LunarLander

    env: gym.Env = LunarLander(continuous=continuous, gravity=-7.0 if changed else -10.0, **kwargs)
    if changed:
        env = Rewired(env, np.diag([1, -1]) if continuous else [0, 3, 2, 1])
    return _Scored(env, lambda _, reward, terminated: terminated and reward > 0)


def mini_grid(name: str, changed: bool = False, **kwargs: Any) -> gym.Env:
    """A fully observed MiniGrid task. Changed: left and right are swapped, and so are picking up and toggling."""
    import minigrid  # noqa: F401

    spec = gym.spec(f"MiniGrid-{name}-v0")

    class WithoutView(load_env_creator(spec.entry_point)):  # type: ignore[misc,arg-type]
        def gen_obs(self) -> None:
            """The agent's own view would take most of each step, and ``GridObservation`` replaces it."""

    env = GridObservation(WithoutView(**spec.kwargs | kwargs))
    return _Scored(Rewired(env, [1, 0, 2, 5, 4, 3, 6]) if changed else env, lambda _, reward, __: reward > 0)


def acrobot(changed: bool = False, **kwargs: Any) -> gym.Env:
    """Succeeds by swinging up. Changed: a second link 1.5 times as heavy, and the motor reversed."""
    env: Any = gym.make("Acrobot-v1", **kwargs).unwrapped
    env.LINK_MASS_2 *= 1.5 if changed else 1.0
    return _Scored(Rewired(env, [2, 1, 0]) if changed else env, lambda _, __, terminated: terminated)


def fetch(name: str, changed: bool = False, **kwargs: Any) -> gym.Env:
    """A Fetch task with its dense reward. Changed: turned controls, 0.7 times as strong, and a block twice as heavy."""
    import gymnasium_robotics  # noqa: F401

    env: Any = gym.make(f"Fetch{name}Dense-v4", **kwargs).unwrapped
    if changed and env.has_object:
        env.model.body("object0").mass *= 2
        env.model.body("object0").inertia *= 2
    return _turned(env, [0.7, 0.7, 0.7, 1]) if changed else env


def goal_maze(changed: bool = False, **kwargs: Any) -> gym.Env:
    """Gymnasium-Robotics' medium point maze, between any two cells. Changed: turned controls, 0.7 times as strong."""
    import gymnasium_robotics  # noqa: F401

    env = gym.make("PointMaze_Medium-v3", continuing_task=False, **kwargs).unwrapped
    return _Scored(_turned(env, [0.7, 0.7]) if changed else env, lambda _, __, terminated: terminated)


class _MetaWorld(gym.Env):
    """A Meta-World task whose goal is observed, and drawn anew for each episode."""

    observation_space = spaces.Box(-np.inf, np.inf, (39,), np.float32)
    action_space = spaces.Box(-1, 1, (4,), np.float32)

    def __init__(self, name: str, once: bool) -> None:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS

        self.name, self._once = f"{name}-v3", once
        self._task = task = ALL_V3_ENVIRONMENTS[self.name]()
        task._set_task_called = task.seeded_rand_vec = True
        task._partially_observable = task._freeze_rand_vec = False
        vars(task).pop("sawyer_observation_space", None)  # Bounds that were cached for a hidden goal clip it to 0.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._task.seed(seed)
        self._task.reset()
        self._succeeded = False
        return self.step(np.zeros(4, np.float32))[0], {}  # Until it steps, it shows the last episode's objects.

    def step(self, action: np.ndarray) -> Any:
        obs, reward, _, _, info = self._task.step(action)
        self._succeeded = bool(info["success"]) or (self._once and self._succeeded)
        return obs.astype(np.float32), reward, False, False, {"is_success": self._succeeded}


def meta_world(name: str, changed: bool = False, once: bool = False, delay: int = 0, inertia: float = 0.0) -> gym.Env:
    """Success counts at the last step, or with ``once`` at any. Changed: turned, weaker and ``Sluggish`` controls."""
    env = _MetaWorld(name, once)
    return _turned(Sluggish(env, delay, inertia), [0.7, 0.7, 0.7, 1]) if changed else env


def walker(name: str, changed: bool = False, **kwargs: Any) -> gym.Env:
    """One of Gymnasium's MuJoCo tasks that have no goal. Changed: 1.5 times the mass, and the last motor reversed."""
    return _last_reversed(heavy(name, 1.5, **kwargs)) if changed else heavy(name, 1.0, **kwargs)


def bipedal_walker(changed: bool = False, **kwargs: Any) -> gym.Env:
    """Gymnasium's BipedalWalker. Changed: the last motor reversed."""
    env = gym.make("BipedalWalker-v3", **kwargs).unwrapped
    return _last_reversed(env) if changed else env
