"""Shares one environment, and one budget of steps, between the generator and the scouts."""

import dataclasses
import math
from collections.abc import Callable
from typing import cast

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from imitation_oirl.algorithms.buffers import Pool, Rows
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.rewards.wrapper import RewardFn
from imitation_oirl.rl import logs, rollouts
from imitation_oirl.rl.head_start import HeadStart
from imitation_oirl.rl.learner import make_scout
from imitation_oirl.rl.recording import RecordingEnv
from sb3_options import OptionPPO

_MIN_TURN, _MAX_TURN = 8192, 32768


@dataclasses.dataclass
class TrainingState:
    """Where training stands. Steps are environment steps, the scout's included."""

    seed: int
    steps: int = 0
    run_end: int = 0
    """The step at which the latest ``train`` ends."""
    scout_steps: int = 0
    scouting: bool = False
    turn_steps: int = 0
    cloning_due: bool = False
    cloned: bool = False
    agents_terminated: bool = False
    head_start_credit: int = 0
    """Steps that have been counted in advance, for the clone to take before a scout's episodes."""


class Schedule:
    """Owns the learners, and counts their steps."""

    def __init__(self, generator: BaseAlgorithm, env: RecordingEnv, recipe: Recipe, seed: int) -> None:
        self.generator, self.env, self.recipe = generator, env, recipe
        self.scout: OptionPPO | None = None
        self._head_start = HeadStart(env, generator)
        self._since_restart = 0
        untrained = isinstance(generator, OptionPPO) and generator.num_timesteps == 0
        self.progress = TrainingState(seed, cloning_due=untrained and recipe.cloning_updates > 0)

    def plan(self, n_steps: int) -> None:
        """Sets the end of the run, which schedules count towards."""
        self.progress.run_end = self.progress.steps + n_steps

    def scouts_turn(self, episode_length: int) -> bool:
        """Whether the scout runs next. The environment changes hands only after time for whole episodes."""
        progress = self.progress
        if progress.cloned and progress.turn_steps >= np.clip(episode_length * self.env.num_envs, _MIN_TURN, _MAX_TURN):
            scouting = progress.scout_steps < self.recipe.scout_share * progress.steps
            if scouting != progress.scouting:
                progress.scouting, progress.turn_steps = scouting, 0
                self.restart_episodes()
        return progress.scouting

    def restart_episodes(self) -> None:
        """Makes the next rollout begin new episodes, seeded from the run's seed and step."""
        self.env.learner, self._since_restart = None, 0
        self.env.seed(int(np.random.default_rng([self.progress.seed, self.progress.steps]).integers(2**31)))

    def new_scout(self) -> OptionPPO:
        """Replaces the scout with an untrained one."""
        generator, staged = cast(OptionPPO, self.generator), self.recipe.reward == "stages"
        self.scout = make_scout(generator, self._head_start, self.recipe.scout_kwargs, normalize_rewards=staged)
        self.scout.set_logger(self.generator.logger)
        return self.scout

    def _plan_head_start(self, n_steps: int, way: int) -> None:
        """Once a scout's episodes have had time to finish, the next ones may begin where the clone has got to.

        The clone's steps come out of the budget in whole rounds, so that a run still ends on one.
        """
        progress, rng = self.progress, np.random.default_rng([self.progress.seed, self.progress.steps, 1])
        self._since_restart += n_steps // self.env.num_envs
        if self._since_restart < 2 * way or rng.random() < 0.5:
            return
        length = int(rng.integers(way + 1))
        due = n_steps * max(0, math.ceil((length * self.env.num_envs - progress.head_start_credit) / n_steps))
        if progress.steps + due + n_steps <= progress.run_end:
            self.restart_episodes()
            progress.steps += due
            progress.head_start_credit += due - length * self.env.num_envs
            self._head_start.n_steps = length

    def run_scout(self, n_steps: int, reward_fn: RewardFn, way: int) -> Pool | None:
        """Trains the scout, or a new one if it has had its steps. A head start takes at most ``way`` steps."""
        progress, before, scout = self.progress, self.progress.steps, self.scout
        # One that would hardly get going before the run ends would find less than the old one.
        room = self.recipe.scout_share * (progress.run_end - progress.steps) > self.recipe.scout_steps / 2
        if scout is None or (room and scout.num_timesteps >= self.recipe.scout_steps > 0):
            scout = self.new_scout()
        elif way:
            self._plan_head_start(n_steps, way)
        planned = max(n_steps, int(self.recipe.scout_share * progress.run_end) - progress.scout_steps)
        pool, _ = self.run(scout, n_steps, rollouts.start_learning(scout, [], planned), reward_fn)
        progress.scout_steps += progress.steps - before
        return pool

    def run(
        self, algo: BaseAlgorithm, n_steps: int, callback: BaseCallback, reward_fn: Callable[..., np.ndarray] | None
    ) -> tuple[Pool | None, bool]:
        """Trains a learner for at least ``n_steps``. Returns its steps, and False if a callback stopped it."""
        progress, parts, going = self.progress, [], True
        target = progress.steps + n_steps
        while going and progress.steps < target:
            before, remaining = algo.num_timesteps, max(0.0, 1 - progress.steps / progress.run_end)
            rollout, going = rollouts.run_rollout(algo, self.env, callback, reward_fn, remaining)
            progress.steps += algo.num_timesteps - before
            progress.turn_steps += algo.num_timesteps - before
            if rollout is not None and len(rollout[1]):
                parts.append(Pool(*rollout).rows(np.arange(len(rollout[1]))))
        logs.record_episodes(algo)
        if not parts:
            return None, going
        rows = Rows.join(parts)
        progress.agents_terminated |= bool(rows.steps.terminated.any())
        return Pool(rows.steps, rows.options), going
