"""One transfer experiment: learn a reward in a source task, freeze it, and train new policies on it elsewhere.

Each job repeats everything for its seed: the demonstrations, the reward and the new policies. OIRL goes through
``runs.train`` and ``runs.transfer``, so its rows leave run folders. Every row leaves the episodes that were scored.
A row's ``value`` is the new policy's ``measure``, and ``curve`` is its success rate or true return over its latest
training episodes, at each tenth of its training.
"""

import contextlib
import dataclasses
import io
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from imitation.data.types import TrajectoryWithRew
from imitation.rewards.reward_nets import RewardNet

from imitation_oirl import runs
from imitation_oirl.algorithms import OIRL
from imitation_oirl.bench import methods
from imitation_oirl.bench.controls import CONTROLS
from imitation_oirl.bench.runner import Job, Row
from imitation_oirl.demos import save_demos
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.envs.mazes import Maze
from imitation_oirl.rewards import StagedReward
from imitation_oirl.rl.episodes import Rollouts, run_policy
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.rl.logs import EpisodeLog
from imitation_oirl.rl.presets import reward_settings
from imitation_oirl.runs.evaluating import EVALUATION_SEED
from imitation_oirl.runs.store import files
from imitation_oirl.runs.store.metrics import last_step, logging_to, read_metrics
from imitation_oirl.skills import infer_options

N_ENVS, N_DEMOS, N_EPISODES = 16, 50, 32
TRUE_REWARD = "true-reward"
_WAYS: dict[str, dict[str, Any]] = {"": {}, "policy": {"from_policy": True}, "adapt": {"command": runs.adapt}}
"""How the new policies of a method such as ``oirl+adapt`` come about. Only the first way tests the reward alone."""
SOURCE_RUN, EPISODES = "source", "episodes.npz"
_N_PHASES = 16

Measure = Callable[[Rollouts], Sequence[float]]
"""Scores each episode. More is better."""
Learn = Callable[[str, int, Path], Any]
"""Gives a trained policy for an environment's id and a number of steps, and logs into a folder."""


def true_return(rollouts: Rollouts) -> Sequence[float]:
    """The sum of the environment's own rewards."""
    return [episode.rews.sum() for episode in rollouts.episodes]


def success(rollouts: Rollouts) -> Sequence[float]:
    """1 if the environment reports success at the last step."""
    return rollouts.successes


def phase_agreement(phases: np.ndarray, options: np.ndarray) -> float:
    """The share of steps whose option is the commonest one in their sixteenth of the phases' range.

    It is 1 if the phase decides the option, and the top option's usage if it says nothing about it.
    """
    counts = np.histogram2d(phases, options, (_N_PHASES, np.arange(options.max() + 2)))[0]
    return float(counts.max(1).sum() / len(options))


def _quietly(seed: int, n_steps: int) -> dict[str, Any]:
    return {"seed": seed, "steps": n_steps, "checkpoint_interval": 10 * n_steps, "progress_bar": False}


def transferred(source: runs.Run, command: Callable[..., runs.Run] = runs.transfer, **settings: Any) -> Learn:
    """New policies from a run, by ``runs.transfer`` or ``runs.adapt``."""

    def learn(env_id: str, n_steps: int, folder: Path) -> Any:
        return command(source, env_id, out=folder, **settings, **_quietly(source.settings.seed, n_steps)).policy()

    return learn


def _trained_on(reward: RewardNet | None, settings: Row, seed: int, env_id: str, n_steps: int, folder: Path) -> Any:
    """``runs.transfer``'s learner, on a reward that no run holds. None is the true one."""
    model = new_learner(make_venv(env_id, N_ENVS, seed), reward, seed, **settings)
    folder.mkdir(parents=True)
    with logging_to(folder, model):
        return model.learn(n_steps, EpisodeLog(), log_interval=None)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Protocol:
    """A source task, its targets' ids by name, and the budgets of every method.

    Attributes:
        policy_steps: For all targets, or for each.
        measure: What counts of an episode.
        maze: If given, the share of its route that is covered is noted too.
        phase: Gives the real phase of each observation, which the options are checked against.
    """

    source: str
    targets: Mapping[str, str]
    reward_steps: int
    policy_steps: int | Mapping[str, int]
    measure: Measure = true_return
    maze: Maze | None = None
    phase: Callable[[np.ndarray], np.ndarray] | None = None

    def steps_for(self, target: str) -> int:
        """A new policy's budget."""
        return self.policy_steps if isinstance(self.policy_steps, int) else self.policy_steps[target]

    def _play(self, policy: Any, env_id: str, seed: int) -> Rollouts:
        return run_policy(policy, make_venv(env_id, N_ENVS, EVALUATION_SEED + seed), N_EPISODES)

    def evaluate(self, policy: Any, env_id: str, seed: int) -> float:
        """The mean ``measure`` of a policy's likeliest actions."""
        return _mean(self.measure(self._play(policy, env_id, seed)))

    def _curve(self, folder: Path) -> str:
        name = "rollout/success_rate" if self.measure is success else "rollout/ep_rew_mean"
        steps, values = read_metrics(folder / files.METRICS).get(name, (np.zeros(1), np.zeros(1)))
        return " ".join(f"{x:.3g}" for x in np.interp(np.linspace(0.1, 1, 10) * steps[-1], steps, values))

    def retrain(self, learn: Learn, name: str, seed: int, folder: Path) -> Row:
        """Trains a new policy for a target, and scores it."""
        env_id, folder, start = self.targets[name], folder / name, time.process_time()
        policy = learn(env_id, self.steps_for(name), folder)
        cost = {"policy_seconds": round(time.process_time() - start), "policy_steps": last_step(folder / files.METRICS)}
        played = self._play(policy, env_id, seed)
        save_demos(folder / EPISODES, played.episodes)
        value = _mean(self.measure(played))
        row: Row = {"score": value, "value": value, "return": _mean(true_return(played)), **cost}
        row["curve"] = self._curve(folder)
        if self.maze:
            ends = np.array([np.asarray(episode.obs)[[0, -1], :2] for episode in played.episodes]).reshape(-1, 2)
            start, end = self.maze.remaining(ends, ends[:, :0]).reshape(-1, 2).T
            return row | {"route_share": round(float(np.mean(1 - end / start)), 3)}
        still = 0.0 if self.measure is success else self.evaluate(_Still(policy.action_space), env_id, seed)
        return row | {"still": still}

    def _learn(self, name: str, demos: Sequence[TrajectoryWithRew], seed: int, folder: Path) -> tuple[Any, Any, Learn]:
        """A method's policy and reward, and the way to a new policy."""
        venv, (variant, _, way) = make_venv(self.source, N_ENVS, seed), name.partition("+")
        if name in methods.PEERS:
            with contextlib.redirect_stderr(io.StringIO()):
                trainer = methods.PEERS[name](venv, demos, seed)
                trainer.train(self.reward_steps)
            reward = trainer.reward_test
            return trainer.policy, reward, partial(_trained_on, reward, {"gamma": trainer.gen_algo.gamma}, seed)
        settings = methods.train_settings(variant, venv.observation_space) | _quietly(seed, self.reward_steps)
        if variant == "no-actions":
            demos = [dataclasses.replace(demo, acts=np.zeros((len(demo), 0))) for demo in demos]
        run = runs.train(self.source, demos, out=folder / SOURCE_RUN, **settings)
        return run.policy(), run.reward(), transferred(run, **_WAYS[way])

    def _about_the_source(self, policy: Any, reward: Any, demos: Sequence[TrajectoryWithRew], seed: int) -> Row:
        """How well a policy imitates and uses its options."""
        paths = [labels.path for labels in infer_options(policy, demos)]
        options = np.concatenate(paths)
        row = {
            "imitation": self.evaluate(policy, self.source, seed),
            "expert_return": _mean([demo.rews.sum() for demo in demos]),
            "top_usage": round(np.bincount(options).max() / len(options), 3),
            "duration": round(len(options) / sum(1 + np.count_nonzero(np.diff(path)) for path in paths), 1),
        }
        if isinstance(reward, StagedReward):
            row |= {"stages": reward.n_heads, "route": reward.heads.progress is not None}
        if self.phase is not None:
            phases = self.phase(np.concatenate([np.asarray(demo.obs)[:-1] for demo in demos]))
            row["phase_agreement"] = round(phase_agreement(phases, options), 3)
        return row

    def run(self, name: str, seed: int, folder: Path) -> list[Row]:
        """A method's or a control's row for each target; or, without targets, one on imitation alone."""
        demos, venv = expert_demos(self.source, N_DEMOS, seed), make_venv(self.source, 1)
        if name == TRUE_REWARD or name in CONTROLS:  # Their learners get the settings that those of OIRL do.
            control = CONTROLS[name](venv, demos) if name in CONTROLS else None
            learn: Learn = partial(_trained_on, control, reward_settings(OIRL(venv, demos).reward_test), seed)
            expert = 1.0 if self.measure is success else _mean(self.measure(Rollouts(demos, [])))
            return [self.retrain(learn, target, seed, folder) | {"expert": expert} for target in self.targets]
        start = time.process_time()
        policy, reward, learn = self._learn(name, demos, seed, folder)
        source = {"reward_seconds": round(time.process_time() - start)}
        source |= self._about_the_source(policy, reward, demos, seed)
        if not self.targets:
            return [{"score": round(source["imitation"] / source["expert_return"], 3), **source}]
        return [
            self.retrain(learn, task, seed, folder) | source | {"source_policy": self.evaluate(policy, env_id, seed)}
            for task, env_id in self.targets.items()
        ]

    def jobs(self, n_seeds: Mapping[str, int], requires: tuple[str, ...] = ()) -> list[Job]:
        """The jobs of the named methods and controls, on tasks that need these modules."""
        tasks, trpo = tuple(self.targets) or (self.source,), ("sb3_contrib",)
        return [
            Job(tasks, name, seed, partial(self.run, name, seed), requires + trpo * (name == "optiongan"), True)
            for name, count in n_seeds.items()
            for seed in range(count)
        ]


def _mean(values: Sequence[float]) -> float:
    return round(float(np.mean(values)), 4)


@dataclasses.dataclass
class _Still:
    """The policy that does nothing."""

    action_space: gym.Space

    def predict(self, obs: np.ndarray, *_: Any) -> tuple[np.ndarray, None]:
        return np.zeros((len(obs), *(self.action_space.shape or ())), np.float32), None
