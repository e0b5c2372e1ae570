"""One transfer experiment: learn a reward in a source task, freeze it, and train new policies on it elsewhere.

Each job repeats everything for its seed: the demonstrations, the reward and the new policies. A row's
``value`` is the new policy's ``measure``, and ``curve`` is its success rate or true return over its training episodes,
at each tenth of its training.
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

from imitation_oirl.algorithms import OIRL
from imitation_oirl.bench import methods
from imitation_oirl.bench.controls import CONTROLS
from imitation_oirl.bench.runner import Job, Row
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.envs.mazes import Maze
from imitation_oirl.rewards import StagedReward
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


Measure = Callable[[TrajectoryWithRew, dict[str, Any]], float]
"""Scores an episode, given its last ``info``. More is better."""


def true_return(episode: TrajectoryWithRew, info: dict[str, Any]) -> float:
    """The sum of the environment's own rewards."""
    return episode.rews.sum()


def success(episode: TrajectoryWithRew, info: dict[str, Any]) -> float:
    """1 if the environment reports success at the last step."""
    return float(info["is_success"])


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
        measure: What counts of an episode.
        maze: If given, the share of its route that is covered is noted too.
        phase: Gives the real phase of each observation, which the options are checked against.
    """

    source: str
    targets: Mapping[str, Target]
    reward_steps: int
    policy_steps: int | Mapping[str, int]
    measure: Measure = true_return
    maze: Maze | None = None
    phase: Callable[[np.ndarray], np.ndarray] | None = None

    def _recent_score(self, model: Any) -> float:
        outcomes = model.ep_success_buffer if self.measure is success else [x["r"] for x in model.ep_info_buffer]
        return _mean(list(outcomes)[-N_ENVS:])

    def _play(self, policy: Any, target: Target, seed: int) -> tuple[list[TrajectoryWithRew], float]:
        infos: list[dict[str, Any]] = []
        episodes = run_episodes(policy, target(_EVALUATION_SEED + seed), N_EPISODES, last_infos=infos)
        return episodes, _mean(list(map(self.measure, episodes, infos)))

    def evaluate(self, policy: Any, target: Target, seed: int) -> float:
        """The mean ``measure`` of a policy's likeliest actions."""
        return self._play(policy, target, seed)[1]

    def retrain(self, reward: RewardNet | None, name: str, seed: int, gamma: float, start_from: Any = None) -> Row:
        """Trains a new policy for a target on a reward, or on the true one."""
        target, steps = self.targets[name], self.policy_steps
        venv, n_steps = target(seed), steps if isinstance(steps, int) else steps[name]
        model, curve = (
            new_learner(venv, reward, seed, start_from=start_from, gamma=gamma),
            _Curve(n_steps, self._recent_score),
        )
        episodes, value = self._play(model.learn(n_steps, curve), target, seed)
        row: Row = {"score": value, "value": value, "return": _mean([episode.rews.sum() for episode in episodes])}
        row["curve"] = " ".join(f"{point:.3g}" for point in curve.points)
        if self.maze:
            ends = np.array([np.asarray(episode.obs)[[0, -1], :2] for episode in episodes]).reshape(-1, 2)
            start, end = self.maze.remaining(ends, ends[:, :0]).reshape(-1, 2).T
            return row | {"route_share": round(float(np.mean(1 - end / start)), 3)}
        still = 0.0 if self.measure is success else self.evaluate(_Still(model.action_space), target, seed)
        return row | {"still": still}

    def learn(self, method: methods.Method, demos: Sequence[TrajectoryWithRew], seed: int) -> tuple[Any, Row]:
        """A trained trainer, and how well it imitates and uses its options."""
        start = time.process_time()
        with contextlib.redirect_stderr(io.StringIO()):
            trainer = method(make_venv(self.source, N_ENVS, seed), demos, seed)
            trainer.train(self.reward_steps)
        seconds = round(time.process_time() - start)
        paths = [labels.path for labels in infer_options(trainer.policy, demos)]
        options = np.concatenate(paths)
        row = {
            "imitation": self.evaluate(trainer.policy, registered(self.source), seed),
            "expert_return": _mean([demo.rews.sum() for demo in demos]),
            "top_usage": round(np.bincount(options).max() / len(options), 3),
            "duration": round(len(options) / sum(1 + np.count_nonzero(np.diff(path)) for path in paths), 1),
            "reward_seconds": seconds,
        }
        if isinstance(reward := trainer.reward_test, StagedReward):
            row |= {"stages": reward.n_heads, "route": reward.heads.progress is not None}
        if self.phase is not None:
            phases = self.phase(np.concatenate([np.asarray(demo.obs)[:-1] for demo in demos]))
            row["phase_agreement"] = round(phase_agreement(phases, options), 3)
        return trainer, row

    def run(self, name: str, seed: int) -> list[Row]:
        """A method's or a control's row for each target; or, without targets, one on imitation alone."""
        demos, source_venv = expert_demos(self.source, N_DEMOS, seed), make_venv(self.source, 1)
        if name == TRUE_REWARD or name in CONTROLS:  # They get the discount that OIRL finds in the demonstrations.
            gamma = OIRL(source_venv, demos).reward_train.spec.gamma
            control = CONTROLS[name](source_venv, demos) if name in CONTROLS else None
            return [self.retrain(control, target, seed, gamma) for target in self.targets]
        trainer, source = self.learn(methods.METHODS[name.removesuffix(POLICY_TRANSFER)], demos, seed)
        if not self.targets:
            return [{"score": round(source["imitation"] / source["expert_return"], 3), **source}]
        reward, policy = trainer.reward_test, trainer.policy
        start_from = policy if name.endswith(POLICY_TRANSFER) else None
        return [
            self.retrain(reward, task, seed, trainer.gen_algo.gamma, start_from)
            | source
            | {"source_policy": self.evaluate(policy, target, seed)}
            for task, target in self.targets.items()
        ]

    def jobs(self, n_seeds: Mapping[str, int], requires: tuple[str, ...] = ()) -> list[Job]:
        """The jobs of the named methods and controls, on tasks that need these modules."""
        tasks = tuple(self.targets) or (self.source,)
        return [
            Job(tasks, name, seed, partial(self.run, name, seed), requires + ("sb3_contrib",) * (name == "optiongan"))
            for name, count in n_seeds.items()
            for seed in range(count)
        ]


def _mean(values: Sequence[float]) -> float:
    return round(float(np.mean(values)), 4)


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
