"""Paying a learned reward in place of an environment's own."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from imitation.rewards import reward_nets
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize, VecTransposeImage

from imitation_oirl.demos.environment import raw_spaces
from imitation_oirl.rewards.exported import ExportedReward
from imitation_oirl.rewards.layers import has_columns
from imitation_oirl.rewards.nets import layers_of
from sb3_options import batches
from sb3_options.layers import is_symbolic_grid

_MEMORY_BYTES = 2**25


class Steps(NamedTuple):
    """Transitions in raw units. Each field's first axis runs over them."""

    obs: Any
    acts: np.ndarray
    next_obs: Any
    terminated: np.ndarray
    """True at real terminations, and False at time-outs."""

    def take(self, index: Any) -> "Steps":
        """Some of the transitions."""
        return Steps(*(batches.take(field, index) for field in self))

    @staticmethod
    def join(parts: "list[Steps]") -> "Steps":
        """All the parts' transitions, in order."""
        return Steps(*(batches.concatenate(list(field)) for field in zip(*parts, strict=True)))


class LearnedRewardEnv(VecEnvWrapper):
    """Pays ``reward_fn(steps)``. The environment's own reward stays in ``info["original_env_rew"]``."""

    def __init__(self, venv: VecEnv, reward_fn: Callable[[Steps], np.ndarray]) -> None:
        super().__init__(venv)
        self.reward_fn = reward_fn
        self._obs: Any = None

    def reset(self) -> Any:
        obs = self.venv.reset()
        self._obs = batches.map_obs(np.array, obs)
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        if self._obs is None:
            raise RuntimeError("Reset the wrapped environment before its first step.")
        self._actions = np.array(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        obs, own_rewards, dones, infos = self.venv.step_wait()
        previous, self._obs = self._obs, batches.map_obs(np.array, obs)
        next_obs, terminated = self._obs, dones.copy()
        if dones.any():
            next_obs = batches.map_obs(np.array, obs)
            for index in np.flatnonzero(dones):
                terminated[index] = not infos[index].get("TimeLimit.truncated", False)
                batches.put(next_obs, index, infos[index]["terminal_observation"])
        for info, reward in zip(infos, own_rewards, strict=True):
            info["original_env_rew"] = reward
        return obs, self.reward_fn(Steps(previous, self._actions, next_obs, terminated)), dones, infos


class _Innermost(VecEnv):
    """Shows a stack of wrappers as one bare environment.

    SB3 copies normalisation statistics to an evaluation environment by walking both stacks in step, and
    fails if the training stack is the deeper one.
    """

    def __init__(self, venv: VecEnv) -> None:
        self.venv = venv
        super().__init__(venv.num_envs, venv.observation_space, venv.action_space)


for _name in (*VecEnv.__abstractmethods__, "seed", "set_options", "get_images", "render"):
    setattr(_Innermost, _name, lambda self, *args, _name=_name, **kwargs: getattr(self.venv, _name)(*args, **kwargs))
_Innermost.__abstractmethods__ = frozenset()


def as_vec_env(env: gym.Env | VecEnv) -> VecEnv:
    """A VecEnv as it is, or one that holds a Gymnasium environment."""
    raw_spaces(env)  # It names what cannot be learned from, where SB3 would fail obscurely.
    return env if isinstance(env, VecEnv) else DummyVecEnv([lambda: Monitor(env)])


def split_stack(venv: VecEnv) -> tuple[VecEnv, list[VecEnvWrapper]]:
    """The layer that gives raw observations, and the wrappers above it from the inside out."""
    layers = [venv]
    while isinstance(layers[-1], VecEnvWrapper):
        layers.append(layers[-1].venv)
    normalizers = [depth for depth, layer in enumerate(layers) if isinstance(layer, VecNormalize)]
    depth = normalizers[-1] + 1 if normalizers else 0
    while isinstance(layers[depth], VecTransposeImage):
        depth += 1
    above: list[Any] = layers[:depth][::-1]
    for wrapper in above:
        if not isinstance(wrapper, VecTransposeImage) and _shapes(wrapper.observation_space) != _shapes(
            wrapper.venv.observation_space
        ):
            raise ValueError(f"{type(wrapper).__name__} reshapes normalised observations. Put VecNormalize outside it.")
    return layers[depth], above


def rebuild_stack(inner: VecEnv, above: list[VecEnvWrapper]) -> VecEnv:
    """Puts copies of wrappers around another environment. They share observation statistics with the originals."""
    venv = _Innermost(inner) if any(isinstance(wrapper, VecNormalize) for wrapper in above) else inner  # type: ignore[abstract]
    for wrapper in above:
        twin = object.__new__(type(wrapper))
        twin.__dict__.update(
            {name: copy.copy(x) if isinstance(x, np.ndarray) else x for name, x in vars(wrapper).items()}
        )
        twin.venv = venv
        if isinstance(twin, VecNormalize):
            twin.ret_rms = RunningMeanStd(shape=())
        venv = twin
    return venv


def _shapes(space: spaces.Space) -> Any:
    """What two spaces must share for one network to read both."""
    if isinstance(space, spaces.Dict):
        return {key: _shapes(part) for key, part in space.items()}
    return space.shape if isinstance(space, spaces.Box) else space


def check_fit(reward: reward_nets.RewardNet, venv: VecEnv) -> None:
    """Refuses an environment whose raw observations, or whose actions if they matter, the reward cannot read."""
    pairs = [("observations", reward.observation_space, venv.observation_space)]
    if isinstance(reward, ExportedReward) and reward.spec.columns and has_columns(pairs[0][2], reward.spec.columns):
        pairs.clear()  # The other columns may differ, even in number.
    if getattr(reward, "uses_actions", getattr(layers_of(reward)[-1], "use_action", True)):
        pairs.append(("actions", reward.action_space, venv.action_space))
    for name, learned, offered in pairs:
        if _shapes(learned) != _shapes(offered) or _pictures(learned) != _pictures(offered):
            raise ValueError(f"The reward was learned on {name} in {learned}, but this environment's are in {offered}.")


def _pictures(space: spaces.Space) -> list[tuple[bool, bool]]:
    """Whether each part is an image or a grid: these are encoded differently from other arrays of their shape."""
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    return [(is_image_space(part), is_symbolic_grid(part)) for part in parts]


def _remembering(reward_fn: Callable[[Steps], np.ndarray]) -> Callable[[Steps], np.ndarray]:
    """Computes a frozen reward once per distinct step."""
    known: dict[bytes, np.floating] = {}

    def remembered(steps: Steps) -> np.ndarray:
        keys = [b"".join(part.tobytes() for part in step) for step in zip(*steps, strict=True)]
        if len(known) * len(keys[0]) > _MEMORY_BYTES:
            known.clear()
        if new := [index for index, key in enumerate(keys) if key not in known]:
            known.update(zip((keys[index] for index in new), reward_fn(steps.take(new)), strict=True))
        return np.array([known[key] for key in keys])

    return remembered


def with_reward(env: gym.Env | VecEnv, reward: reward_nets.RewardNet) -> VecEnv:
    """An environment that pays a learned reward, for any SB3 algorithm.

    The reward sees raw observations, also below a ``VecNormalize``, and time-outs do not count as
    ``done`` for it. ``Monitor`` wrappers go on reporting the environment's own reward.

    Args:
        env: The target task. It is left as it is.
        reward: ``trainer.reward_test``, what ``load_reward`` gives, or any of imitation's reward nets.
    """
    raw, above = split_stack(as_vec_env(env))
    check_fit(reward, raw)
    keywords: Any = {"done_is_terminal": True} if isinstance(reward, ExportedReward) else {"update_stats": False}

    def reward_fn(steps: Steps) -> np.ndarray:
        return reward.predict_processed(*steps, **keywords)

    repeats = isinstance(reward, ExportedReward) and is_symbolic_grid(raw.observation_space)
    return rebuild_stack(LearnedRewardEnv(raw, _remembering(reward_fn) if repeats else reward_fn), above)
