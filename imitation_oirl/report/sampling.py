"""Samples of demonstrations and of new episodes whose time and memory are bounded."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from imitation.data.types import Trajectory, TrajectoryWithRew
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.demos import known_options, with_known_options
from imitation_oirl.rl.episodes import CutOff, RandomPolicy, run_policy

N_EPISODES = 16
_MOST_STEPS, _MOST_EPISODES, _MOST_NUMBERS = 50_000, 500, 2**26
_LONGEST_EPISODE = 1000
_SECONDS = 20.0


def observation_size(space: spaces.Space) -> int:
    """How many numbers one observation holds."""
    return sum(math.prod(part.shape or ()) for part in (space.values() if isinstance(space, spaces.Dict) else [space]))


def step_budget(space: spaces.Space) -> int:
    """The most steps that a sample holds: 50,000, or fewer with large observations."""
    return int(np.clip(_MOST_NUMBERS // observation_size(space), 10 * N_EPISODES, _MOST_STEPS))


def sample_demos(demos: Sequence[Trajectory], n_steps: int) -> list[Trajectory]:
    """All the demonstrations if they fit into ``n_steps``. Else up to 500 evenly spaced ones, cut to fit."""
    count = min(len(demos), _MOST_EPISODES, max(8, int(n_steps / np.mean([len(demo) for demo in demos]))))
    chosen = [demos[index] for index in np.linspace(0, len(demos) - 1, count).round().astype(int)]
    if sum(map(len, chosen)) <= n_steps:
        return chosen
    return [_first_steps(demo, n_steps // count) for demo in chosen]


def _first_steps(demo: Trajectory, n_steps: int) -> Trajectory:
    if len(demo) <= n_steps:
        return demo
    start, labels = Trajectory(demo.obs[: n_steps + 1], demo.acts[:n_steps], None, False), known_options(demo)
    return start if labels is None else with_known_options(start, labels[:n_steps])


class Sample(NamedTuple):
    """New episodes."""

    episodes: list[TrajectoryWithRew]
    whole: bool
    """Whether the environment ended every one of them itself."""

    @property
    def returns(self) -> np.ndarray | None:
        """Their sums of the environment's reward, or None if any was cut off."""
        return np.array([episode.rews.sum() for episode in self.episodes]) if self.whole else None


def sample_episodes(venv: VecEnv, policy: BasePolicy | None, n_steps: int) -> Sample:
    """16 episodes of a policy's sampled actions, or of random ones without a policy.

    They are cut off after 1,000 steps or at their share of ``n_steps``. After 20 seconds there are no more.
    """
    random, deadline = RandomPolicy(venv, 0), time.monotonic() + _SECONDS
    bounded = CutOff(venv, min(_LONGEST_EPISODE, n_steps // N_EPISODES), deadline)
    episodes: list[TrajectoryWithRew] = []
    while not episodes or (len(episodes) < N_EPISODES and time.monotonic() < deadline):
        if policy is None:
            episodes += run_policy(random, bounded, venv.num_envs).episodes
        else:
            episodes += run_policy(policy, bounded, venv.num_envs, deterministic=False, seed=len(episodes)).episodes
    return Sample(episodes, not bounded.has_cut)
