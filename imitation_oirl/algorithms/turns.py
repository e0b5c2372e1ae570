"""Runs the generator and the scout in turns on one environment."""

import dataclasses
from collections.abc import Callable

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from imitation_oirl.algorithms.pools import Pool, Rows
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.rewards.wrapper import RewardFn
from imitation_oirl.rl import logs, rollouts
from imitation_oirl.rl.learner import make_scout
from imitation_oirl.rl.recording import RecordingEnv
from sb3_options import OptionPPO

_MIN_TURN, _MAX_TURN = 8192, 32768


@dataclasses.dataclass
class Progress:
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


class Turns:
    """Owns the learners, and counts their steps."""

    def __init__(self, generator: BaseAlgorithm, env: RecordingEnv, recipe: Recipe, seed: int) -> None:
        self.generator, self.env, self.recipe = generator, env, recipe
        self.scout: OptionPPO | None = None
        untrained = isinstance(generator, OptionPPO) and generator.num_timesteps == 0
        self.progress = Progress(seed, cloning_due=untrained and recipe.cloning_updates > 0)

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
        self.env.learner = None
        self.env.seed(int(np.random.default_rng([self.progress.seed, self.progress.steps]).integers(2**31)))

    def new_scout(self) -> OptionPPO:
        """Replaces the scout with an untrained one."""
        self.scout = make_scout(self.generator, self.env, self.recipe.scout_kwargs)  # type: ignore[arg-type]
        self.scout.set_logger(self.generator.logger)
        return self.scout

    def run_scout(self, n_steps: int, reward_fn: RewardFn) -> Pool | None:
        """Trains the scout."""
        progress, before = self.progress, self.progress.steps
        scout = self.scout or self.new_scout()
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
