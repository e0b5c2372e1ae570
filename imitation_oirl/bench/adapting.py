"""How soon ``adapt`` gets a working policy, against RL on the target's own dense reward.

Every method is tried on 16 episodes of its likeliest actions as it goes. ``steps_to_80`` and ``seconds_to_80`` are
those of the first trial with 80% success. The seconds are on the clock. The trials are part of ``adapt``'s cost, and
not of a peer's.
"""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from imitation_oirl import runs
from imitation_oirl.algorithms.adapting.adapter import MOST_ROUNDS
from imitation_oirl.algorithms.adapting.inverse import ROUND_STEPS, InverseModel, carry_over
from imitation_oirl.bench.protocol import N_DEMOS, N_ENVS, SOURCE_RUN, Protocol, success
from imitation_oirl.bench.runner import Row
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.rl.presets import policy_name
from imitation_oirl.runs.evaluating import EVALUATION_SEED
from imitation_oirl.runs.store import files
from imitation_oirl.runs.store.metrics import logging_to, read_metrics
from imitation_oirl.skills import LabelledDemos
from sb3_options import OptionPPO

OURS, WITHOUT_REWARD = "oirl+adapt", "no-reward+adapt"
WORKING, PEERS_LIMIT = 0.8, 10
_STEPS_BETWEEN_TRIALS = 16_384


def _sac(venv: VecEnv, source: runs.Run, seed: int) -> SAC:
    """SB3's defaults, with one update for every four steps."""
    gamma = source.reward().spec.gamma
    normalised = VecNormalize(venv, norm_reward=False)
    return SAC(policy_name(venv.observation_space), normalised, gamma=gamma, gradient_steps=N_ENVS // 4, seed=seed)


PEERS: dict[str, Callable[[VecEnv, Any, int], Any]] = {
    "ppo": lambda venv, source, seed: new_learner(venv, None, seed, gamma=source.reward().spec.gamma),
    "sac": _sac,
    "fine-tuned": lambda venv, source, seed: new_learner(
        venv, None, seed, start_from=source.policy(), gamma=source.reward().spec.gamma
    ),
}


def _cost(log: Path) -> tuple[int, float, bool]:
    """An adapted run's steps and seconds at its first trial that worked, or else at its last; and whether one did."""
    metrics = read_metrics(log)
    steps, seconds = metrics["adapt/seconds"]
    working = np.flatnonzero(metrics["adapt/success_rate"][1] >= WORKING)
    trial = working[0] if len(working) else -1
    return int(steps[trial]), float(seconds[trial]), len(working) > 0


def _to_80(steps: int, seconds: float, works: bool) -> Row:
    return {"steps_to_80": steps, "seconds_to_80": round(seconds, 1)} if works else {}


class _Trials(BaseCallback):
    """Tries a learner every so often, and stops it once it works or has trained for too long."""

    def __init__(self, venv: VecEnv, most_seconds: float) -> None:
        super().__init__()
        self.venv, self.most_seconds, self.best = venv, most_seconds, 0.0
        self.seconds, self._since = 0.0, time.perf_counter()

    def _try(self) -> None:
        self.seconds += time.perf_counter() - self._since
        self.best = max(self.best, float(np.mean(run_policy(self.model, self.venv, N_ENVS).successes)))
        self._since = time.perf_counter()

    def _on_step(self) -> bool:
        if self.num_timesteps % _STEPS_BETWEEN_TRIALS == N_ENVS:  # Just after an update.
            self._try()
        return self.best < WORKING and self.seconds < self.most_seconds

    def _on_training_end(self) -> None:
        if self.best < WORKING:
            self._try()


@dataclasses.dataclass(frozen=True)
class AdaptProtocol(Protocol):
    """A ``Protocol`` with one target, for ``adapt``, its ablations and its peers."""

    def run(self, name: str, seed: int, folder: Path) -> list[Row]:
        (target,) = self.targets
        if name in PEERS:
            return [self._peer(name, target, seed, folder)]
        if name == WITHOUT_REWARD:
            return [self.retrain(self._carried_over(seed), target, seed, folder)]
        (row,) = super().run(name, seed, folder)
        return [row | (_to_80(*_cost(folder / target / files.METRICS)) if self.measure is success else {})]

    def _carried_over(self, seed: int) -> Callable[[str, int, Path], OptionPPO]:
        """Without a reward there is no judge and nothing to improve on, so the last round's clone is the result."""

        def learn(env_id: str, _: int, folder: Path) -> OptionPPO:
            venv, demos = make_venv(env_id, N_ENVS, seed), LabelledDemos.of(expert_demos(self.source, N_DEMOS, seed))
            model = OptionPPO(policy_name(venv.observation_space), venv, seed=seed)
            inverse = InverseModel(venv, demos, np.random.default_rng(seed))
            for index in range(MOST_ROUNDS):
                carry_over(inverse, model.policy, venv, ROUND_STEPS, is_new=not index)
            folder.mkdir(parents=True)
            with logging_to(folder, model):
                model.logger.record("time/total_timesteps", MOST_ROUNDS * ROUND_STEPS)
                model.logger.dump(MOST_ROUNDS * ROUND_STEPS)
            return model

        return learn

    def _peer(self, name: str, target: str, seed: int, folder: Path) -> Row:
        """It is stopped at ten times ``adapt``'s steps or seconds to 80%, or those of its whole run if that failed."""
        ours = folder.with_name(folder.name.replace(name, OURS, 1))
        if not (ours / target / files.METRICS).exists():
            self.run(OURS, seed, ours := folder / OURS)
        (steps, seconds, _), env_id = _cost(ours / target / files.METRICS), self.targets[target]

        model = PEERS[name](make_venv(env_id, N_ENVS, seed), runs.Run(ours / SOURCE_RUN), seed)
        trials = _Trials(make_venv(env_id, N_ENVS, EVALUATION_SEED + seed), PEERS_LIMIT * seconds)
        model.learn(PEERS_LIMIT * steps, trials, log_interval=None)
        cost = {"policy_steps": model.num_timesteps, "policy_seconds": round(trials.seconds, 1)}
        reached = _to_80(model.num_timesteps, trials.seconds, trials.best >= WORKING)
        return {"score": trials.best, "value": trials.best, **cost, **reached}
