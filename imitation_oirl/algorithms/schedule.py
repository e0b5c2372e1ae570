"""Shares one environment, and one budget of steps, between the generator and the scouts."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
from imitation.data.types import Trajectory
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from imitation_oirl.algorithms import checkpoint
from imitation_oirl.algorithms.buffers import Batch, StepBuffer
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.rewards.wrapper import RewardFn
from imitation_oirl.rl import logs, rollouts
from imitation_oirl.rl.episodes import PATIENCE, run_bounded, without_rewards
from imitation_oirl.rl.head_start import HeadStart
from imitation_oirl.rl.learner import make_scout
from imitation_oirl.rl.recording import RecordingEnv
from imitation_oirl.skills import LabelledDemos
from sb3_options import OptionPPO

_SHORTEST_PHASE, _LONGEST_PHASE = 8192, 32768
_TRIED_EPISODES = 16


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
    actions_due: bool = False
    actions_inferred: bool = False
    """Whether the demonstrations came without actions."""
    head_start_credit: int = 0
    """Steps that have been counted in advance, for the clone to take before a scout's episodes."""


class Schedule:
    """Owns the learners, and counts their steps."""

    def __init__(self, generator: BaseAlgorithm, env: RecordingEnv, recipe: Recipe, seed: int) -> None:
        self.generator, self.env, self.recipe = generator, env, recipe
        self.scout: OptionPPO | None = None
        self._head_start = HeadStart(env, generator)
        self._since_restart = 0
        self.cold_episodes: list[Trajectory] = []
        """Those of the latest ``try_scout``, unless training has gone on since."""
        untrained = isinstance(generator, OptionPPO) and generator.num_timesteps == 0
        self.state = TrainingState(seed, cloning_due=untrained and recipe.cloning_updates > 0)

    def plan(self, n_steps: int) -> None:
        """Sets the end of the run, which schedules count towards."""
        self.state.run_end = self.state.steps + n_steps

    def take_steps(self, most: int, round_steps: int) -> int:
        """Counts whole rounds that no learner gets: up to ``most`` steps, and a third of the run. Returns the steps.

        If the run is too short for that, they are one round beyond it.
        """
        state = self.state
        n_steps = min(most, (state.run_end - state.steps) // 3) // round_steps * round_steps
        state.steps += n_steps
        self.generator.num_timesteps += n_steps
        self.restart_episodes()
        return n_steps or round_steps

    def scout_is_next(self, episode_length: int) -> bool:
        """Whether the scout runs next. The environment changes hands only after time for whole episodes."""
        state = self.state
        if state.cloned and state.turn_steps >= np.clip(
            episode_length * self.env.num_envs, _SHORTEST_PHASE, _LONGEST_PHASE
        ):
            scouting = state.scout_steps < self.recipe.scout_share * state.steps
            if scouting != state.scouting:
                state.scouting, state.turn_steps = scouting, 0
                self.restart_episodes()
        return state.scouting

    def restart_episodes(self) -> None:
        """Makes the next rollout begin new episodes, seeded from the run's seed and step."""
        self.env.learner, self._since_restart = None, 0
        self.env.seed(int(np.random.default_rng([self.state.seed, self.state.steps]).integers(2**31)))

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
        state, rng = self.state, np.random.default_rng([self.state.seed, self.state.steps, 1])
        self._since_restart += n_steps // self.env.num_envs
        if self._since_restart < 2 * way or rng.random() < 0.5:
            return
        length = int(rng.integers(way + 1))
        due = n_steps * max(0, math.ceil((length * self.env.num_envs - state.head_start_credit) / n_steps))
        if state.steps + due + n_steps <= state.run_end:
            self.restart_episodes()
            state.steps += due
            state.head_start_credit += due - length * self.env.num_envs
            self._head_start.n_steps = length

    def run_scout(self, n_steps: int, reward_fn: RewardFn, way: int) -> StepBuffer | None:
        """Trains the scout, or a new one if it has had its steps. A head start takes at most ``way`` steps."""
        state, before, scout = self.state, self.state.steps, self.scout
        # One that would hardly get going before the run ends would find less than the old one.
        room = self.recipe.scout_share * (state.run_end - state.steps) > self.recipe.scout_steps / 2
        if scout is None or (room and scout.num_timesteps >= self.recipe.scout_steps > 0):
            scout = self.new_scout()
        elif way:
            self._plan_head_start(n_steps, way)
        planned = max(n_steps, int(self.recipe.scout_share * state.run_end) - state.scout_steps)
        buffer, _ = self.run(scout, n_steps, rollouts.start_learning(scout, [], planned), reward_fn)
        state.scout_steps += state.steps - before
        return buffer

    def try_scout(self, n_steps: int, usual_length: int) -> None:
        """Keeps episodes of the scout's likeliest actions, if ``n_steps`` leave time for whole ones."""
        n_rounds = math.ceil(_TRIED_EPISODES / self.env.num_envs)
        longest = min(PATIENCE * usual_length, n_steps // (n_rounds * self.env.num_envs))
        if self.scout is not None and longest >= usual_length:
            self.cold_episodes = without_rewards(run_bounded(self.scout, self.env.venv, _TRIED_EPISODES, longest))
            self.restart_episodes()

    def state_dict(self) -> dict[str, Any]:
        """The learners, and where they stand."""
        learners = {"generator": self.generator, "scout": self.scout}
        saved: dict[str, Any] = {name: algo and checkpoint.learner_state(algo) for name, algo in learners.items()}
        tried = LabelledDemos.of(self.cold_episodes) if self.cold_episodes else None
        saved["cold_episodes"] = tried and tried.state_dict()
        return saved | {"generator_class": type(self.generator), "progress": dataclasses.asdict(self.state)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a ``state_dict``, with the generator that it held, in new episodes."""
        checkpoint.restore_learner(self.generator, state["generator"])
        if state["scout"]:
            blank = self.new_scout()
            self.scout = scout = checkpoint.stored_learner(OptionPPO, state["scout"], self.generator.device, blank.env)
            scout.set_logger(blank.logger)
            checkpoint.restore_learner(scout, state["scout"])
        if state["cold_episodes"]:
            tried = LabelledDemos(**state["cold_episodes"])
            self.cold_episodes = tried.trajectories(range(len(tried.lengths)))
        self.state = TrainingState(**state["progress"])
        self.restart_episodes()

    def run(
        self, algo: BaseAlgorithm, n_steps: int, callback: BaseCallback, reward_fn: Callable[..., np.ndarray] | None
    ) -> tuple[StepBuffer | None, bool]:
        """Trains a learner for at least ``n_steps``. Returns its steps, and False if a callback stopped it."""
        state, parts, going, self.cold_episodes = self.state, [], True, []
        target = state.steps + n_steps
        while going and state.steps < target:
            before, remaining = algo.num_timesteps, max(0.0, 1 - state.steps / state.run_end)
            rollout, going = rollouts.run_rollout(algo, self.env, callback, reward_fn, remaining)
            state.steps += algo.num_timesteps - before
            state.turn_steps += algo.num_timesteps - before
            if rollout is not None and len(rollout[1]):
                parts.append(StepBuffer(*rollout).batch(np.arange(len(rollout[1]))))
        logs.record_episodes(algo)
        if not parts:
            return None, going
        rows = Batch.join(parts)
        state.agents_terminated |= bool(rows.steps.terminated.any())
        return StepBuffer(rows.steps, rows.options), going
