"""The settings of the generator, the scout and new learners."""

from typing import Any

import numpy as np
from gymnasium import spaces
from imitation.rewards import reward_nets
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.demos.environment import find_time_limit
from imitation_oirl.rewards import ExportedReward
from sb3_options.layers import is_symbolic_grid

EXPLORING_ENTROPY = 0.25
_LONGEST_EPISODE = 1000


def policy_name(space: spaces.Space) -> str:
    """The kind of policy that suits an observation space."""
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(space) or is_symbolic_grid(space) else "MlpPolicy"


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


def cold_settings(venv: VecEnv, **changes: Any) -> dict[str, Any]:
    """OptionPPO's arguments for a flat learner that learns small tasks quickly.

    Discrete actions get a large entropy bonus: a learner that has found out what is deadly would
    otherwise stand still before it has found the goal.
    """
    continuous = isinstance(venv.action_space, spaces.Box)
    settings: dict[str, Any] = {
        "n_options": 1,
        "n_steps": max(32, (4096 if continuous else 1024) // venv.num_envs),
        "n_epochs": 8 if continuous else 4,
        "learning_rate": 1e-3,
        "ent_coef": 0.0 if continuous else EXPLORING_ENTROPY,
        "policy_kwargs": {"log_std_init": -0.5},
        **changes,
    }
    size = settings["n_steps"] * venv.num_envs
    settings.setdefault("batch_size", min(n for n in range(min(size, 256), size + 1) if size % n == 0))
    return settings


def _decaying_rate(progress_remaining: float) -> float:
    return 1e-3 * progress_remaining + 1e-5


def _late_decaying_rate(progress_remaining: float) -> float:
    return _decaying_rate(min(1.0, progress_remaining / 0.4))


def _cautious_rate(progress_remaining: float) -> float:
    return 3e-4 * min(1.0, 3 * progress_remaining)


def _fading_entropy(progress_remaining: float) -> float:
    """Explores for half of the run, and then commits, so that the likeliest actions do not go round in circles."""
    return float(np.interp(progress_remaining, [0.2, 0.5], [0.0, EXPLORING_ENTROPY]))


def cautious_settings(venv: VecEnv) -> dict[str, Any]:
    """For bodies that have to balance, such as Hopper and Walker2d. With the quick settings they lunge and fall."""
    rollout = {"n_steps": max(32, 2048 // venv.num_envs), "batch_size": 64}
    return {**rollout, "learning_rate": _cautious_rate, "gae_lambda": 0.95, "policy_kwargs": {}}


def route_settings(venv: VecEnv) -> dict[str, Any]:
    """What a learner with continuous actions needs on a long route, where each stretch calls for other behaviour.

    Each rollout covers whole episodes, or learning one stretch would undo another. Gentler noise keeps a body
    from falling over for the rest of its episode, and the entropy bonus leaves some for the last stretch.
    """
    if not isinstance(venv.action_space, spaces.Box):
        return {}
    episode = min(find_time_limit(venv) or _LONGEST_EPISODE, _LONGEST_EPISODE)
    n_steps = episode * max(1, round(8192 / (episode * venv.num_envs)))
    return {"n_steps": n_steps, "gae_lambda": 0.8, "ent_coef": 0.002, "policy_kwargs": {"log_std_init": -1.0}}


def learner_settings(venv: VecEnv, reward: reward_nets.RewardNet | None, **changes: Any) -> dict[str, Any]:
    """The arguments that ``new_learner`` gives OptionPPO."""
    if isinstance(reward, ExportedReward) and reward.heads.progress is not None:
        changes = route_settings(venv) | changes
    if isinstance(venv.action_space, spaces.Box):
        return cold_settings(venv, **{"learning_rate": _decaying_rate, "gae_lambda": 0.9} | changes)
    return cold_settings(venv, **{"learning_rate": _late_decaying_rate, "ent_coef": _fading_entropy} | changes)
