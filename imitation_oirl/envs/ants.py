"""The ants' tasks: walk along x, or through a maze, for 500 steps that never end early."""

import os
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from mujoco import rollout
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.envs import ANT_STEPS
from imitation_oirl.envs.ant_model import ant_model
from imitation_oirl.envs.mazes import MAZES

_FRAME_SKIP = 5
_CONTROL_COST = 0.005
_RESET_NOISE = 0.1
_STATE = mujoco.mjtState.mjSTATE_FULLPHYSICS
# A state is the time, then positions (x and y first), then velocities.
_XY = slice(1, 3)


class _Ants:
    """The physics, observations and rewards of any number of ants, stepped in one native call."""

    def __init__(self, n_ants: int, n_threads: int, body: str, maze: str | None = None) -> None:
        self.maze = None if maze is None else MAZES[maze]
        self.model = ant_model(body, self.maze)
        self.dt = _FRAME_SKIP * self.model.opt.timestep
        self.states = np.zeros((n_ants, mujoco.mj_stateSize(self.model, _STATE)))
        n_block, nq = 2 if self.maze and self.maze.block else 0, self.model.nq
        self._own_sizes, self._block = (nq - n_block, self.model.nv - n_block), slice(1 + nq - n_block, 1 + nq)
        self._own = np.r_[1 : 1 + nq - n_block, 1 + nq : 1 + nq + self._own_sizes[1]]
        self._observed = self._own if self.maze else self._own[2:]
        self._progress = np.zeros(n_ants)
        self.observation_space = spaces.Box(-np.inf, np.inf, self._observed.shape, np.float32)
        self.action_space = spaces.Box(-1, 1, (self.model.nu,), np.float32)
        self._pool = rollout.Rollout(nthread=n_threads if n_threads > 1 else 0)
        self._scratch = [mujoco.MjData(self.model) for _ in range(n_threads)]
        self._frames = np.zeros((n_ants, _FRAME_SKIP, self.states.shape[1]))
        # Every step starts the solver from zero, so an ant's path does not depend on its thread.
        self._warmstart = np.zeros((n_ants, self.model.nv))

    def reset(self, index: int, rng: np.random.Generator) -> None:
        n_positions, n_velocities = self._own_sizes
        positions = self.model.qpos0[:n_positions] + rng.uniform(-_RESET_NOISE, _RESET_NOISE, n_positions)
        self.states[index] = 0
        self.states[index, self._own] = [*positions, *_RESET_NOISE * rng.standard_normal(n_velocities)]
        self._progress = self._measure_progress()

    def _measure_progress(self) -> np.ndarray:
        xy = self.states[:, _XY]
        return -self.maze.remaining(xy, self.states[:, self._block]) if self.maze else xy[:, 0].copy()

    def observe(self) -> np.ndarray:
        return self.states[:, self._observed].astype(np.float32)

    def outcome(self, index: int) -> dict[str, Any]:
        """What an episode that ended now would report."""
        return {"is_success": bool(self.maze.succeeded(self.states[index, _XY]))} if self.maze else {}

    def step(self, actions: np.ndarray) -> np.ndarray:
        controls = np.clip(actions, -1, 1, dtype=np.float64)
        self._pool.rollout(
            [self.model] * len(controls),
            self._scratch,
            self.states,
            controls[:, None].repeat(_FRAME_SKIP, 1),
            skip_checks=True,
            nstep=_FRAME_SKIP,
            initial_warmstart=self._warmstart,
            state=self._frames,
        )
        self.states[:] = self._frames[:, -1]
        before, self._progress = self._progress, self._measure_progress()
        return (self._progress - before) / self.dt - _CONTROL_COST * np.square(controls).sum(1)


class AntEnv(gym.Env):
    """One ant. It observes its 13 positions (all but x and y) and 14 velocities, and earns speed - 0.005 |a|^2.

    In a ``maze`` (``"Maze"`` or ``"Push"``) x and y come first in its observation, a step lasts 0.1 s, speed
    is measured along the route, and ``info["is_success"]`` says whether it is within 5 m of the goal.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, body: str = "plain", render_mode: str | None = None, maze: str | None = None) -> None:
        self._ants = _Ants(1, 1, body, maze)
        self.metadata = {**self.metadata, "render_fps": round(1 / self._ants.dt)}
        self.model = self._ants.model
        self.observation_space, self.action_space = self._ants.observation_space, self._ants.action_space
        self.render_mode = render_mode
        self._renderer: mujoco.Renderer | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._ants.reset(0, self.np_random)
        return self._ants.observe()[0], {}

    def step(self, action: np.ndarray) -> Any:
        reward = float(self._ants.step(np.reshape(action, (1, self.model.nu)))[0])
        return self._ants.observe()[0], reward, False, False, self._ants.outcome(0)

    def render(self) -> Any:
        """The ant from the side, or its maze from above. Without a display, set ``MUJOCO_GL`` to ``osmesa``."""
        if self.render_mode is None:
            return None
        if self._renderer is None:
            self._renderer = mujoco.Renderer(self.model, 240, 320)
        data, camera = mujoco.MjData(self.model), mujoco.MjvCamera()
        mujoco.mj_setState(self.model, data, self._ants.states[0], _STATE)
        mujoco.mj_forward(self.model, data)
        camera.lookat, camera.distance, camera.elevation = [*data.qpos[:2], 0.6], 5.0, -25.0
        if maze := self._ants.maze:
            middle = (maze.cells.min(0) + maze.cells.max(0)) / 2
            camera.lookat, camera.distance, camera.elevation = [*middle, 0], 34.0, -90.0
        self._renderer.update_scene(data, camera)
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None


class AntVecEnv(VecEnv):
    """Many ants on threads. With the same seeds they follow the paths of the registered environments exactly.

    Finished episodes are reported in ``info["episode"]``, as by SB3's ``Monitor``.

    Args:
        env_id: A registered ant, such as ``"oirl/BigAnt-v0"``.
        n_envs: How many.
        seed: Ant i is seeded with ``seed + i``.
        n_threads: By default, one per processor.
    """

    def __init__(self, env_id: str, n_envs: int, seed: int | None = None, n_threads: int | None = None) -> None:
        self.spec, self.render_mode = gym.spec(env_id), None
        self._ants = _Ants(n_envs, n_threads or min(n_envs, os.cpu_count() or 1), **self.spec.kwargs)
        self._rngs = [seeding.np_random()[0] for _ in range(n_envs)]
        self._returns, self._n_steps = np.zeros(n_envs), 0
        super().__init__(n_envs, self._ants.observation_space, self._ants.action_space)
        if seed is not None:
            self.seed(seed)

    def reset(self) -> np.ndarray:
        for index, seed in enumerate(self._seeds):
            if seed is not None:
                self._rngs[index] = seeding.np_random(seed)[0]
            self._ants.reset(index, self._rngs[index])
        self._reset_seeds()
        self._returns, self._n_steps = np.zeros(self.num_envs), 0
        return self._ants.observe()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.reshape(actions, (self.num_envs, self._ants.model.nu))

    def step_wait(self) -> Any:
        rewards, obs = self._ants.step(self._actions), self._ants.observe()
        self._returns += rewards
        self._n_steps += 1
        done = self._n_steps == ANT_STEPS
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": done} for _ in range(self.num_envs)]
        if done:
            for index, (info, final, total) in enumerate(zip(infos, obs, self._returns, strict=True)):
                info |= self._ants.outcome(index)
                info |= {"terminal_observation": final, "episode": {"r": total, "l": ANT_STEPS}}
            obs = AntVecEnv.reset(self)
        return obs, rewards.astype(np.float32), np.full(self.num_envs, done), infos

    def close(self) -> None:
        self._ants._pool.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("The ants share one model. Use make_vec_env for separate environments.")

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Sequence[Any]:  # type: ignore[override]
        raise NotImplementedError("The ants share one model. Use make_vec_env for separate environments.")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: Any = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
