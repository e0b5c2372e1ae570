"""Whole episodes of a policy."""

from typing import Any

import numpy as np
from imitation.data.types import TrajectoryWithRew, maybe_wrap_in_dictobs
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_options import batches
from sb3_options.vector_env import final_observation


def run_episodes(
    policy: Any,
    venv: VecEnv,
    n_episodes: int,
    deterministic: bool = True,
    vec_normalize: VecNormalize | None = None,
    last_infos: list[dict[str, Any]] | None = None,
) -> list[TrajectoryWithRew]:
    """Runs a policy with its state. Each copy gives an equal share, so short episodes are not favoured.

    Args:
        policy: Anything with SB3's ``predict``.
        venv: The task, with raw observations.
        n_episodes: How many.
        deterministic: Whether to take the likeliest actions.
        vec_normalize: What normalised the policy's observations in training. An option policy knows its own.
        last_infos: If given, it gets each episode's last ``info``.
    """
    normalizer = vec_normalize or getattr(getattr(policy, "policy", policy), "vec_normalize", None)
    wanted = [(n_episodes + index) // venv.num_envs for index in range(venv.num_envs)]
    running: list[list[Any]] = [[] for _ in wanted]
    episodes = []
    obs, state, dones = venv.reset(), None, np.ones(venv.num_envs, bool)
    while any(wanted):
        seen = obs if normalizer is None else normalizer.normalize_obs(obs)  # type: ignore[arg-type]
        actions, state = policy.predict(seen, state, dones, deterministic)
        previous = batches.map_obs(np.array, obs)
        obs, rewards, dones, infos = venv.step(actions)
        for index in np.flatnonzero(wanted):
            running[index].append((batches.take(previous, index), actions[index], rewards[index]))
            if dones[index]:
                before, taken, earned = zip(*running[index], strict=True)
                final = final_observation(infos[index], before[-1])
                observations = maybe_wrap_in_dictobs(batches.stack([*before, final]))
                terminal = not infos[index].get("TimeLimit.truncated", False)
                episodes.append(
                    TrajectoryWithRew(observations, np.array(taken), None, terminal, np.array(earned, float))
                )
                if last_infos is not None:
                    last_infos.append(infos[index])
                running[index], wanted[index] = [], wanted[index] - 1
    return episodes
