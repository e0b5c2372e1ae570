"""Stacks of VecEnv wrappers: finding the raw environment in one, and building the same wrappers around another."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
    is_vecenv_wrapped,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from imitation_oirl.demos.environment import raw_spaces
from sb3_options.deferral import PassThrough
from sb3_options.spaces import check_spaces
from sb3_options.vector_env import from_vector_env

AnyEnv = gym.Env | VectorEnv | VecEnv


def as_vec_env(env: AnyEnv) -> VecEnv:
    """A VecEnv as it is, or one that holds a Gymnasium environment. Spaces that cannot be learned from are refused."""
    adapted = from_vector_env(env)
    raw_spaces(adapted)
    check_spaces(adapted.observation_space, adapted.action_space)
    return adapted if isinstance(adapted, VecEnv) else DummyVecEnv([lambda: Monitor(adapted)])


def split_stack(venv: VecEnv) -> tuple[VecEnv, list[VecEnvWrapper]]:
    """The environment with raw observations and its own reward, and the wrappers above it from the inside out.

    A ``VecMonitor`` or ``VecVideoRecorder`` among those wrappers is also built around the raw environment,
    where it sees the true reward.

    Raises:
        ValueError: If a wrapper outside a ``VecNormalize`` is not one that ``rebuild_stack`` knows.
    """
    layers: list[Any] = [venv]
    while isinstance(layers[-1], VecEnvWrapper):
        layers.append(layers[-1].venv)
    depth = max((depth + 1 for depth, layer in enumerate(layers) if isinstance(layer, VecNormalize)), default=0)
    while isinstance(layers[depth], VecTransposeImage):
        depth += 1
    raw, above = layers[depth], layers[:depth][::-1]
    for wrapper in above:
        if type(wrapper) is VecMonitor:
            raw = _monitor_like(wrapper, raw)
        elif type(wrapper) is VecVideoRecorder:
            schedule = wrapper.record_video_trigger, wrapper.video_length
            raw = VecVideoRecorder(raw, wrapper.video_folder, *schedule, wrapper.name_prefix)
        elif not isinstance(wrapper, VecNormalize | VecTransposeImage | VecCheckNan | PassThrough):
            raise ValueError(
                f"{type(wrapper).__name__} is outside VecNormalize, where the learned reward cannot see what it does. "
                "Put VecNormalize outside it."
            )
    return raw, above


def _monitor_like(original: VecMonitor, venv: VecEnv) -> VecMonitor:
    with warnings.catch_warnings():  # About a Monitor within, as the original has already warned.
        warnings.simplefilter("ignore")
        monitor = VecMonitor(venv, info_keywords=original.info_keywords)
    monitor.t_start, monitor.results_writer = original.t_start, original.results_writer
    return monitor


def rebuild_stack(inner: VecEnv, above: list[VecEnvWrapper]) -> VecEnv:
    """Builds the wrappers from ``split_stack`` around another environment, one layer for each.

    A new ``VecNormalize`` shares its original's observation statistics, and has its own for rewards.
    """
    venv = inner
    for wrapper in above:
        if isinstance(wrapper, VecNormalize):
            normalizer = copy.copy(wrapper)  # As in SB3's ``VecNormalize.load``, the copy has no environment yet.
            normalizer.set_venv(venv)
            normalizer.ret_rms = RunningMeanStd(shape=())
            venv = normalizer
        elif isinstance(wrapper, VecTransposeImage):
            venv = VecTransposeImage(venv, wrapper.skip)
        elif isinstance(wrapper, VecCheckNan):
            venv = VecCheckNan(venv, wrapper.raise_exception, wrapper.warn_once, wrapper.check_inf)
        else:
            venv = PassThrough(venv)
    return venv


class OpaqueWrapper(VecEnv):
    """A wrapper that SB3 takes for a bare environment, so that it does not deepen the stack around it.

    ``EvalCallback`` copies normalisation statistics by walking the training and evaluation stacks in step,
    and fails if the training stack is the deeper one.
    """

    def __init__(self, venv: VecEnv) -> None:
        self.venv = venv
        super().__init__(venv.num_envs, venv.observation_space, venv.action_space)
        self.reset_infos = venv.reset_infos

    def __getattr__(self, name: str) -> Any:
        if name == "venv" or name.startswith(("_", "getattr_")):
            raise AttributeError(name)
        return getattr(self.venv, name)

    @property
    def unwrapped(self) -> VecEnv:
        return self.venv.unwrapped

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        return self.venv.seed(seed)

    def set_options(self, options: Any = None) -> None:
        self.venv.set_options(options)

    def close(self) -> None:
        self.venv.close()

    def render(self, mode: str | None = None) -> Any:
        return self.venv.render(mode)

    def get_images(self) -> Any:
        return self.venv.get_images()

    def has_attr(self, attr_name: str) -> bool:
        return self.venv.has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self.venv.get_attr(attr_name, indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.venv.set_attr(attr_name, value, indices)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self.venv.env_method(method_name, *args, indices=indices, **kwargs)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        # ``evaluate_policy`` cannot see a VecMonitor in here, and asks this to learn whether episodes are reported.
        if wrapper_class is Monitor and is_vecenv_wrapped(self.venv, VecMonitor):
            return [True for _ in self._get_indices(indices)]
        return self.venv.env_is_wrapped(wrapper_class, indices)
