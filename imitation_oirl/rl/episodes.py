"""Running a policy for whole episodes. Every score in this library comes from here."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from imitation.data.types import Trajectory, TrajectoryWithRew, maybe_wrap_in_dictobs
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from tqdm.auto import tqdm

from sb3_options import batches
from sb3_options.vector_env import final_observation

_MAX_EPISODE_STEPS = 100_000
PATIENCE = 20
"""An episode that is to be judged may take this many times as long as a demonstration."""


class Rollouts(NamedTuple):
    """Whole episodes, with the environment's own rewards."""

    episodes: list[TrajectoryWithRew]
    successes: list[bool]
    """``is_success``, for those that report it."""


class RandomPolicy:
    """Draws each action anew from an environment's space, whatever it observes."""

    def __init__(self, venv: VecEnv, seed: int) -> None:
        self._space, self._n_envs = copy.deepcopy(venv.action_space), venv.num_envs
        self._space.seed(seed)

    def predict(self, *_: Any) -> tuple[np.ndarray, None]:
        """As SB3's."""
        return np.array([self._space.sample() for _ in range(self._n_envs)]), None


def _check_fit(policy: BasePolicy, venv: VecEnv) -> None:
    ours, theirs = policy.action_space, venv.action_space
    if not all(np.array_equal(getattr(ours, x, 0), getattr(theirs, x, 0)) for x in ("shape", "n", "nvec", "start")):
        raise ValueError(f"The policy acts in {ours}, but this environment's actions are in {theirs}.")
    try:
        policy.obs_to_tensor(venv.observation_space.sample())
    except (ValueError, AssertionError, KeyError, IndexError) as error:
        ours, theirs = policy.observation_space, venv.observation_space
        raise ValueError(f"The policy observes {ours}, but this environment gives {theirs}.") from error


def _episode(steps: list[Any], info: dict[str, Any]) -> TrajectoryWithRew:
    before, taken, earned = zip(*steps, strict=True)
    observations = maybe_wrap_in_dictobs(batches.stack([*before, final_observation(info, before[-1])]))
    terminal = not info.get("TimeLimit.truncated", False)
    return TrajectoryWithRew(observations, np.array(taken), None, terminal, np.array(earned, float))


def run_policy(
    policy: Any,
    venv: VecEnv,
    n_episodes: int,
    *,
    deterministic: bool = True,
    seed: int | None = None,
    normalizer: VecNormalize | None = None,
    progress_bar: bool = False,
    on_predict: Callable[[Any], None] | None = None,
) -> Rollouts:
    """Runs a policy with its state. Each copy gives an equal share, so short episodes are not favoured.

    Args:
        policy: A model, a policy, or anything else with SB3's ``predict``. A maskable one gets the environment's masks.
        venv: The task, with raw observations.
        n_episodes: How many.
        deterministic: Whether to take the likeliest actions.
        seed: For the policy.
        normalizer: What normalised the policy's observations in training. By default, its own.
        progress_bar: Whether to show one.
        on_predict: Gets the policy's state before each step.
    """
    own = getattr(policy, "policy", policy)
    if isinstance(own, BasePolicy):
        _check_fit(own, venv)
    if seed is not None:
        th.manual_seed(seed)
        np.random.seed(seed)
    is_model, masked = isinstance(policy, BaseAlgorithm), "Maskable" in type(own).__name__
    normalizer = normalizer or (policy.get_vec_normalize_env() if is_model else getattr(own, "vec_normalize", None))
    wanted = (n_episodes + np.arange(venv.num_envs)) // venv.num_envs
    running: list[list[Any]] = [[] for _ in wanted]
    obs, state, dones, done = venv.reset(), None, np.ones(venv.num_envs, bool), Rollouts([], [])
    with tqdm(total=n_episodes, desc="Running", unit="episode", disable=not progress_bar) as bar:
        while wanted.any():
            seen = obs if normalizer is None else normalizer.normalize_obs(obs)  # type: ignore[arg-type]
            masks = {"action_masks": np.stack(venv.env_method("action_masks"))} if masked else {}
            actions, state = policy.predict(seen, state, dones, deterministic, **masks)
            if on_predict:
                on_predict(state)
            previous = batches.map_obs(np.array, obs)
            obs, rewards, dones, infos = venv.step(actions)
            for index in np.flatnonzero(wanted):
                running[index].append((batches.take(previous, index), actions[index], rewards[index]))
                if dones[index]:
                    done.episodes.append(_episode(running[index], infos[index]))
                    if "is_success" in infos[index]:
                        done.successes.append(bool(infos[index]["is_success"]))
                    running[index], wanted[index] = [], wanted[index] - 1
                    bar.update()
                elif len(running[index]) > _MAX_EPISODE_STEPS:
                    raise ValueError(
                        f"An episode has not ended in {_MAX_EPISODE_STEPS:,} steps. "
                        "Set max_episode_steps in env_kwargs."
                    )
    return done


class CutOff(VecEnvWrapper):
    """Times all episodes out ``n_steps`` after a reset, or at a deadline. It must then be reset."""

    def __init__(self, venv: VecEnv, n_steps: int, deadline: float = math.inf) -> None:
        super().__init__(venv)
        self.n_steps, self.deadline, self.has_cut = n_steps, deadline, False

    def reset(self) -> Any:
        self._left, self._ended = self.n_steps, np.zeros(self.num_envs, bool)
        return self.venv.reset()

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        self._left, self._ended = self._left - 1, self._ended | dones
        if self._left > 0 and time.monotonic() < self.deadline:
            return obs, rewards, dones, infos
        for index in np.flatnonzero(~self._ended):
            infos[index] = {"terminal_observation": batches.take(obs, index), "TimeLimit.truncated": True}
            self.has_cut = True
        return obs, rewards, np.ones(self.num_envs, bool), infos


def run_bounded(policy: Any, venv: VecEnv, n_episodes: int, max_steps: int) -> Rollouts:
    """At least ``n_episodes`` of a policy's likeliest actions, which time out after ``max_steps`` at the latest."""
    bounded, n_rounds = CutOff(venv, max_steps), math.ceil(n_episodes / venv.num_envs)
    rounds = [run_policy(policy, bounded, venv.num_envs) for _ in range(n_rounds)]
    return Rollouts([x for own in rounds for x in own.episodes], [x for own in rounds for x in own.successes])


def without_rewards(rollouts: Rollouts) -> list[Trajectory]:
    """The episodes as a learner may see them."""
    return [Trajectory(x.obs, x.acts, None, x.terminal) for x in rollouts.episodes]
