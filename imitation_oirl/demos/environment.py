"""What demonstrations need to know about an environment: its raw spaces and its time limit."""

import contextlib
from numbers import Integral

import gymnasium as gym
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, TimeLimit
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize, VecTransposeImage

from imitation_oirl.demos.records import is_obs
from sb3_options.vector_env import from_vector_env

TEXT_ADVICE = (
    "For MiniGrid, wrap the environment in imitation_oirl.envs.GridObservation or minigrid.wrappers.ImgObsWrapper, "
    "and record the demonstrations through the same wrapper."
)


def raw_spaces(env: gym.Env | VecEnv) -> dict[str, spaces.Space]:
    """Returns the spaces below any ``VecNormalize`` or ``VecTransposeImage``, keyed like ``Episode.arrays``."""
    env = from_vector_env(env)
    if not isinstance(env, gym.Env | VecEnv):
        raise TypeError(f"env must be a Gymnasium environment or an SB3 VecEnv, not {type(env).__name__}.")
    raw = layer = env
    while isinstance(layer, VecEnvWrapper):
        if isinstance(layer, VecNormalize | VecTransposeImage):
            raw = layer.venv
        layer = layer.venv
    obs = raw.observation_space
    found = {f"obs/{key}": part for key, part in obs.items()} if isinstance(obs, spaces.Dict) else {"obs": obs}
    found["acts"] = env.action_space
    for key, space in found.items():
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            text = is_obs(key) and space.dtype is not None and space.dtype.kind == "U"
            advice = (
                TEXT_ADVICE if text else "Flatten it with a wrapper, such as gymnasium.wrappers.FlattenObservation."
            )
            raise ValueError(
                f"The environment's {key!r} is a {type(space).__name__}, but only Box, Discrete, MultiDiscrete, "
                f"MultiBinary and a flat Dict of such observations can be learned from. {advice}"
            )
    return found


def flattened_parts(env: gym.Env | VecEnv) -> dict[str, spaces.Space]:
    """Returns the parts that a ``FlattenObservation`` joins, in order, if nothing changes its result afterwards."""
    env = from_vector_env(env)
    layer = getattr(env.unwrapped, "envs", [env])[0]
    while isinstance(layer, gym.Wrapper) and not isinstance(layer, gym.ObservationWrapper):
        layer = layer.env
    return _parts(layer.env.observation_space, "obs") if isinstance(layer, FlattenObservation) else {}


def _parts(space: spaces.Space, key: str) -> dict[str, spaces.Space]:
    if isinstance(space, spaces.Tuple):
        inner = {f"_index_{index}": part for index, part in enumerate(space)}
    elif isinstance(space, spaces.Dict):
        inner = dict(space)
    else:
        return {} if key == "obs" else {key: space}
    return {name: leaf for step, part in inner.items() for name, leaf in _parts(part, f"{key}/{step}").items()}


def find_time_limit(env: gym.Env | VecEnv) -> int | None:
    """Returns the step at which episodes are cut off: by the spec, a ``TimeLimit`` or MiniGrid's ``max_steps``."""
    env = from_vector_env(env)
    limits = _limits_of_vec_env(env.unwrapped) if isinstance(env, VecEnv) else _limits_of_env(env)
    return min((int(limit) for limit in limits if isinstance(limit, Integral) and int(limit) > 0), default=None)


def _limits_of_env(env: gym.Env) -> list[object]:
    limits = [getattr(env.spec, "max_episode_steps", None), getattr(env.unwrapped, "max_steps", None)]
    while isinstance(env, gym.Wrapper):
        limits.append(vars(env).get("_max_episode_steps"))
        env = env.env
    return limits


def _limits_of_vec_env(venv: VecEnv) -> list[object]:
    if hasattr(venv, "envs"):
        return _limits_of_env(venv.envs[0])
    limits: list[object] = []
    # Asking a worker process for an attribute that it lacks kills it, so ask only for what must be there.
    with contextlib.suppress(AttributeError, NotImplementedError):
        spec = venv.get_attr("spec", [0])[0]
        limits.append(getattr(spec, "max_episode_steps", None))
        if venv.env_is_wrapped(TimeLimit, [0])[0]:
            limits += venv.env_method("get_wrapper_attr", "_max_episode_steps", indices=[0])
        minigrid = "minigrid" in str(getattr(spec, "entry_point", ""))
        if minigrid or (hasattr(venv, "has_attr") and venv.has_attr("max_steps")):
            limits += venv.env_method("get_wrapper_attr", "max_steps", indices=[0])
    return limits
