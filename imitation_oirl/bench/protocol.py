"""One transfer experiment: learn a reward in a source task, freeze it, and train new policies on it elsewhere.

Each job repeats everything for its seed: the demonstrations, the reward and the new policies. A row's
``value`` is the new policy's true return or its success rate, and ``curve`` is the same measure over its
training episodes, at each tenth of its training.
"""

import contextlib
import dataclasses
import io
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from imitation.data.types import TrajectoryWithRew
from imitation.rewards.reward_nets import RewardNet
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.bench import methods
from imitation_oirl.bench.runner import Job, Row
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.envs.mazes import Maze
from imitation_oirl.rl.episodes import run_episodes
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.skills import infer_options
from sb3_options import RolloutCallback

N_ENVS, N_DEMOS, N_EPISODES = 16, 50, 32
TRUE_REWARD = "true-reward"
POLICY_TRANSFER = "+policy"
"""Ends the name of a method whose new learners start from the source's policy."""
_EVALUATION_SEED = 10_000
_N_PHASES = 16

Target = Callable[[int], VecEnv]
"""Builds a task's environments from a seed."""


def registered(env_id: str) -> Target:
    """Copies of a registered task."""
    return partial(make_venv, env_id, N_ENVS)


def phase_agreement(phases: np.ndarray, options: np.ndarray) -> float:
    """The share of steps whose option is the commonest one in their sixteenth of the phases' range.

    It is 1 if the phase decides the option, and the top option's usage if it says nothing about it.
    """
    counts = np.histogram2d(phases, options, (_N_PHASES, np.arange(options.max() + 2)))[0]
    return float(counts.max(1).sum() / len(options))


@dataclasses.dataclass(frozen=True)
class Protocol:
    """A source task, its targets by name, and the budgets of every method.

    Attributes:
        policy_steps: For all targets, or for each.
        by_success: Whether to count episodes with a positive return, in place of averaging returns.
        maze: If given, episodes that end at its goal are counted.
        learner: Gives changes to ``new_learner``'s settings, which every method's new policies get.
        phase: Gives the real phase of each observation, which the options are checked against.
    """

    source: str
    targets: Mapping[str, Target]
    reward_steps: int
    policy_steps: int | Mapping[str, int]
    by_success: bool = False
    maze: Maze | None = None
    learner: Callable[[VecEnv], dict[str, Any]] | None = None
    phase: Callable[[np.ndarray], np.ndarray] | None = None

    def _mean(self, returns: Sequence[float]) -> float:
        return round(float(np.mean(np.array(returns) > 0 if self.by_success else returns)), 3)

    def _recent_score(self, model: Any) -> float:
        outcomes = model.ep_success_buffer if self.maze else [x["r"] for x in model.ep_info_buffer]
        return self._mean(list(outcomes)[-N_ENVS:])

    def measure(self, episodes: Sequence[TrajectoryWithRew]) -> float:
        """The success rate or the mean return of some episodes."""
        if self.maze:
            return self._mean(self.maze.succeeded(np.array([np.asarray(x.obs)[-1, :2] for x in episodes])).tolist())
        return self._mean([episode.rews.sum() for episode in episodes])

    def evaluate(self, policy: Any, target: Target, seed: int) -> float:
        """``measure`` of a policy's likeliest actions."""
        return self.measure(run_episodes(policy, target(_EVALUATION_SEED + seed), N_EPISODES))

    def retrain(self, reward: RewardNet | None, name: str, seed: int, start_from: Any = None) -> Row:
        """Trains a new policy for a target on a reward, or on the true one."""
        target, steps = self.targets[name], self.policy_steps
        venv, n_steps = target(seed), steps if isinstance(steps, int) else steps[name]
        model = new_learner(venv, reward, seed, start_from=start_from, **(self.learner(venv) if self.learner else {}))
        curve = _Curve(n_steps, self._recent_score)
        episodes = run_episodes(model.learn(n_steps, curve), target(_EVALUATION_SEED + seed), N_EPISODES)
        value = self.measure(episodes)
        row: Row = {"score": value, "value": value, "curve": " ".join(f"{point:.3g}" for point in curve.points)}
        if self.maze:
            ends = np.array([np.asarray(episode.obs)[[0, -1], :2] for episode in episodes]).reshape(-1, 2)
            start, end = self.maze.remaining(ends, ends[:, :0]).reshape(-1, 2).T
            return row | {"route_share": round(float(np.mean(1 - end / start)), 3)}
        return row if self.by_success else row | {"still": self.evaluate(_Still(model.action_space), target, seed)}

    def learn(self, method: methods.Method, seed: int) -> tuple[Any, Row]:
        """A trained trainer, and how well it imitates and uses its options."""
        demos, start = expert_demos(self.source, N_DEMOS, seed), time.process_time()
        with contextlib.redirect_stderr(io.StringIO()):
            trainer = method(make_venv(self.source, N_ENVS, seed), demos, seed)
            trainer.train(self.reward_steps)
        seconds = round(time.process_time() - start)
        paths = [labels.path for labels in infer_options(trainer.policy, demos)]
        options = np.concatenate(paths)
        row = {
            "imitation": self.evaluate(trainer.policy, registered(self.source), seed),
            "expert": self.measure(demos),
            "top_usage": round(np.bincount(options).max() / len(options), 3),
            "duration": round(len(options) / sum(1 + np.count_nonzero(np.diff(path)) for path in paths), 1),
            "reward_seconds": seconds,
        }
        if self.phase is not None:
            phases = self.phase(np.concatenate([np.asarray(demo.obs)[:-1] for demo in demos]))
            row["phase_agreement"] = round(phase_agreement(phases, options), 3)
        return trainer, row

    def run(self, method: methods.Method | None, seed: int, keep_policy: bool = False) -> list[Row]:
        """One row per target; or, without targets, one on imitation alone."""
        if method is None:
            return [self.retrain(None, name, seed) for name in self.targets]
        trainer, source = self.learn(method, seed)
        if not self.targets:
            return [{"score": round(source["imitation"] / source["expert"], 3), **source}]
        reward, policy = trainer.reward_test, trainer.policy
        return [
            self.retrain(reward, name, seed, policy if keep_policy else None)
            | source
            | {"source_policy": self.evaluate(policy, target, seed)}
            for name, target in self.targets.items()
        ]

    def jobs(self, n_seeds: Mapping[str, int], by_name: Mapping[str, methods.Method] = methods.METHODS) -> list[Job]:
        """The jobs of the named methods."""
        tasks, jobs = tuple(self.targets) or (self.source,), []
        for name, count in n_seeds.items():
            method = None if name == TRUE_REWARD else by_name[name.removesuffix(POLICY_TRANSFER)]
            for seed in range(count):
                run = partial(self.run, method, seed, name.endswith(POLICY_TRANSFER))
                jobs.append(Job(tasks, name, seed, run, ("sb3_contrib",) * (name == "optiongan")))
        return jobs


class _Curve(RolloutCallback):
    """Notes a model's score at each tenth of its training."""

    def __init__(self, n_steps: int, score: Callable[[Any], float]) -> None:
        super().__init__()
        self.n_steps, self.score = n_steps, score
        self.points: list[float] = []

    def _on_rollout_end(self) -> None:
        if self.num_timesteps >= (len(self.points) + 1) * self.n_steps / 10 and self.model.ep_info_buffer:
            self.points.append(self.score(self.model))


@dataclasses.dataclass
class _Still:
    """The policy that does nothing."""

    action_space: gym.Space

    def predict(self, obs: np.ndarray, *_: Any) -> tuple[np.ndarray, None]:
        return np.zeros((len(obs), *(self.action_space.shape or ())), np.float32), None
