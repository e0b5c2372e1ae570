"""Gymnasium's vector environments as SB3's."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from stable_baselines3.common.vec_env import VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_options import batches
from sb3_options.spaces import check_spaces

_FINAL_OBS = "final_observation" if gym.__version__.startswith("0.") else "final_obs"


def from_vector_env(env: Any) -> Any:
    """A Gymnasium ``VectorEnv`` as a monitored SB3 ``VecEnv``. Anything else is returned as it is."""
    return VecMonitor(GymnasiumVecEnv(env)) if isinstance(env, VectorEnv) else env


def final_observation(info: dict[str, Any], last_obs: Any) -> Any:
    """The observation that ended an episode. Where a VecEnv does not report it, the one before stands in."""
    final = info.get("terminal_observation")
    return last_obs if final is None else final


def _autoreset_mode(env: Any) -> str:
    if gym.__version__.startswith("0."):
        return "SameStep"
    # The attribute comes first because environments of one class can share their metadata.
    mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", "NextStep"))
    return str(getattr(mode, "value", mode))


def _info_of(infos: Any, index: int) -> dict[str, Any]:
    """One copy's entries in Gymnasium's dict of arrays, where ``"_key"`` marks the copies that have ``"key"``."""
    if isinstance(infos, list):
        return dict(infos[index])
    return {
        key: _info_of(value, index) if isinstance(value, dict) else value[index]
        for key, value in infos.items()
        if not (str(key).startswith("_") and str(key)[1:] in infos)
        and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


class GymnasiumVecEnv(VecEnv):
    """Steps a ``VectorEnv`` by SB3's rules: a copy that ends is reset at once, and no step is spent on that.

    Raises:
        ValueError: If the environment resets on the next step, and cannot reset single copies before that.
    """

    def __init__(self, env: VectorEnv) -> None:
        self.env: Any = env
        self._base: Any = env.unwrapped
        self._has_copies = isinstance(self._base, SyncVectorEnv | AsyncVectorEnv)
        if isinstance(self._base, SyncVectorEnv):
            self.envs = self._base.envs
        check_spaces(env.single_observation_space, env.single_action_space)
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        mode = _autoreset_mode(env)
        self._resets_itself = mode == "SameStep"
        if mode == "NextStep" and not self._resets_single_copies():
            raise ValueError(
                f"{env} spends a step on each reset and cannot reset one copy alone, so false transitions would be "
                "learned from. Use SB3's make_vec_env; or, from Gymnasium 1.1, "
                "gymnasium.make_vec(..., vectorization_mode='sync') with its wrappers on the single environments."
            )

    def _resets_single_copies(self) -> bool:
        if not (self._has_copies and hasattr(self._base, "autoreset_mode")):
            return False
        if not getattr(self._base, "shared_memory", True):  # Its workers would reset again on the next step.
            return False
        if self.env is not self._base:  # Some wrappers refuse, and only trying shows which.
            self.env.reset()
            try:
                self.env.reset(options={"reset_mask": np.arange(self.num_envs) == 0})
            except AssertionError, ValueError:
                return False
        return True

    def reset(self) -> Any:
        obs, infos = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self.reset_infos = [_info_of(infos, index) for index in range(self.num_envs)]
        self._reset_seeds()
        self._reset_options()
        return batches.map_obs(np.array, obs)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        obs, rewards, terminated, truncated, vector_infos = self.env.step(self._actions)
        obs, rewards = batches.map_obs(np.array, obs), np.array(rewards, np.float32)
        dones, timed_out = np.logical_or(terminated, truncated), np.logical_and(truncated, np.logical_not(terminated))
        infos = [_info_of(vector_infos, index) for index in range(self.num_envs)]
        for index in np.flatnonzero(dones):
            final = batches.map_obs(np.array, batches.take(obs, index))
            if self._resets_itself:
                final, infos[index] = infos[index].get(_FINAL_OBS), dict(infos[index].get("final_info") or {})
            if final is not None:
                infos[index]["terminal_observation"] = batches.map_obs(np.asarray, final)
            infos[index]["TimeLimit.truncated"] = bool(timed_out[index])
        if dones.any() and not self._resets_itself:
            first = self.env.reset(options={"reset_mask": dones.copy()})[0]
            batches.put(obs, dones, batches.take(first, dones))
        return obs, rewards, dones, infos

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self._base.call("render") if self._has_copies else self.env.render()

    def has_attr(self, attr_name: str) -> bool:
        if not self._has_copies:
            return hasattr(self._base, attr_name)
        # Asking a worker process for an attribute that it lacks kills it.
        if hasattr(gym.Env, "has_wrapper_attr"):
            return all(self._base.call("has_wrapper_attr", attr_name))
        return all(attr_name in names for names in self._base.call("__dir__"))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if not self.has_attr(attr_name):
            raise AttributeError(f"The copies in {self.env} have no attribute {attr_name!r}.")
        if not self._has_copies:
            return [getattr(self._base, attr_name) for _ in self._get_indices(indices)]
        values = self._base.get_attr(attr_name)
        return [values[index] for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._check_all(indices)
        self._base.set_attr(attr_name, [value] * self.num_envs)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        self._check_all(indices)
        return list(self._base.call(method_name, *args, **kwargs))

    def _check_all(self, indices: VecEnvIndices) -> None:
        if not self._has_copies or list(self._get_indices(indices)) != list(range(self.num_envs)):
            raise NotImplementedError("Only a SyncVectorEnv or AsyncVectorEnv passes calls on, and to all its copies.")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
