"""The settings of the generator, the scout and new learners."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.demos.environment import find_time_limit
from imitation_oirl.rewards import ExportedReward
from imitation_oirl.rl.landmarks import Landmarks
from sb3_options import OptionPPO
from sb3_options.layers import is_symbolic_grid

_CONTINUOUS_ENTROPY, _DISCRETE_ENTROPY = 0.002, 0.02
ROUTE_DISCOUNT, _ROUTE_LAMBDA = 0.99, 0.8
"""A route's progress rewards each step at once, so looking further ahead would only add noise."""
_SCOUT_ENTROPY = 0.25
"""A discrete scout that has found out what is deadly would otherwise stand still, and find nothing more."""


def policy_name(space: spaces.Space) -> str:
    """The kind of policy that suits an observation space."""
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(space) or is_symbolic_grid(space) else "MlpPolicy"


def is_vector(space: spaces.Space) -> bool:
    """Whether a space holds measurements, and not a picture or categories."""
    return isinstance(space, spaces.Box) and policy_name(space) == "MlpPolicy"


def default_device(space: Any) -> str:
    """A GPU is for convolutions. PPO's small dense networks take longer there than on one core."""
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    return "auto" if any(policy_name(part) == "CnnPolicy" for part in parts) else "cpu"


def generator_settings(venv: VecEnv) -> dict[str, Any]:
    """The arguments, for OptionPPO or PPO, of the generator that OIRL builds when it is given none."""
    n_steps = 256 * max(1, 8 // venv.num_envs) if venv.num_envs % 2 else 128 * max(1, 16 // venv.num_envs)
    return {
        "policy": policy_name(venv.observation_space),
        "env": venv,
        "n_steps": n_steps,
        "batch_size": 256,
        "n_epochs": 5,
    }


def _falling_rate(progress_remaining: float) -> float:
    """SB3's own learners pass a negative progress where the last rollout overshoots the budget."""
    return 1e-3 * max(0.0, progress_remaining) + 1e-5


def _late_falling_rate(progress_remaining: float) -> float:
    return _falling_rate(min(1.0, progress_remaining / 0.4))


def _cautious_rate(progress_remaining: float) -> float:
    return 3e-4 * min(1.0, 3 * max(0.0, progress_remaining))


def _fading_entropy(progress_remaining: float) -> float:
    """Explores for half of the run, and then commits, so that the likeliest actions do not go round in circles."""
    return float(np.interp(progress_remaining, [0.2, 0.5], [0.0, _DISCRETE_ENTROPY]))


def _searching_entropy(progress_remaining: float) -> float:
    """Begins as a scout's. Pictures give a sparse reward, and a learner must not settle before it has found that."""
    searching = float(np.interp(progress_remaining, [0.7, 0.8], [0.0, _SCOUT_ENTROPY]))
    return max(searching, _fading_entropy(progress_remaining))


def cautious_settings(venv: VecEnv) -> dict[str, Any]:
    """Smaller and more frequent updates than ``new_learner``'s own. The Hopper and Walker2d experts use them."""
    rollout = {"n_steps": max(32, 2048 // venv.num_envs), "batch_size": 64, "ent_coef": 0.0}
    return {**rollout, "learning_rate": _cautious_rate, "policy_kwargs": {}}


def learner_settings(venv: VecEnv, **changes: Any) -> dict[str, Any]:
    """OptionPPO's arguments for a flat learner, which depend only on the spaces and the time limit.

    A rollout covers whole episodes where it can, or learning one stretch of them would undo another. The critic has
    ReLUs: with tanh it cannot tell a lunge from a hop. Beyond four actions the noise keeps its overall size, or a body
    with many joints would learn to move by it.
    """
    grid = policy_name(venv.observation_space) == "CnnPolicy"
    steps = 1024 if grid else int(np.clip((find_time_limit(venv) or 0) * venv.num_envs, 4096, 8192))
    discrete = not isinstance(venv.action_space, spaces.Box)
    settings: dict[str, Any] = {
        "n_options": 1,
        "device": default_device(venv.observation_space),
        "n_steps": max(32, 2 ** round(math.log2(steps)) // venv.num_envs),
        "n_epochs": 4 if grid else 8,
        "learning_rate": _late_falling_rate if discrete else _falling_rate,
        "ent_coef": (_searching_entropy if grid else _fading_entropy) if discrete else _CONTINUOUS_ENTROPY,
        "policy_kwargs": {
            "log_std_init": -0.5 - math.log(max(1, spaces.flatdim(venv.action_space) / 4)) / 2,
            "critic_activation_fn": th.nn.ReLU,
        },
    }
    if is_symbolic_grid(venv.observation_space):
        settings["policy_kwargs"] |= {"features_extractor_class": Landmarks, "activation_fn": th.nn.ReLU}
    settings |= changes
    size = settings["n_steps"] * venv.num_envs
    settings.setdefault("batch_size", min(n for n in range(min(size, 256), size + 1) if size % n == 0))
    return settings


def reward_settings(reward: Any) -> dict[str, Any]:
    """What a learned reward tells its learner: the discount, and how far back a step's reward should reach."""
    if not isinstance(reward, ExportedReward):
        return {}
    return {"gamma": reward.spec.gamma} | ({"gae_lambda": _ROUTE_LAMBDA} if reward.heads.progress else {})


def scout_settings(generator: OptionPPO, **changes: Any) -> dict[str, Any]:
    """Changes to ``learner_settings`` for a learner that never settles, and whose rollouts fit into the generator's."""
    discrete = not isinstance(generator.action_space, spaces.Box)
    longest = max(32, (1024 if discrete else 2048) // generator.n_envs)
    n_steps = max(n for n in range(1, longest + 1) if generator.n_steps % n == 0)
    settings = {"n_steps": n_steps if n_steps >= 16 else generator.n_steps, "gamma": generator.gamma}
    steady = {"learning_rate": 1e-3, "ent_coef": _SCOUT_ENTROPY if discrete else _CONTINUOUS_ENTROPY}
    return settings | steady | {"device": generator.device} | changes
