"""A working policy for a changed task, from the demonstrations' skills and the learned reward."""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import Trajectory
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from tqdm.auto import tqdm

from imitation_oirl.algorithms.adapting.inverse import ROUND_STEPS, InverseModel, carry_over
from imitation_oirl.algorithms.decisions import announce
from imitation_oirl.algorithms.verdicts.judging import Judgement, examiner_for, judge_with, read_episodes
from imitation_oirl.rewards import ExportedReward, with_reward
from imitation_oirl.rewards.returns import pay_rates
from imitation_oirl.rewards.stacks import AnyEnv, as_vec_env, split_stack
from imitation_oirl.rewards.steps import plain
from imitation_oirl.rl import presets, rollouts
from imitation_oirl.rl.episodes import PATIENCE, run_bounded, without_rewards
from imitation_oirl.rl.logs import EpisodeLog
from imitation_oirl.skills import LabelledDemos
from imitation_oirl.skills.cloning import keep_exploring
from sb3_options import OptionPPO, batches

DEFAULT_TIMESTEPS = 150_000
MOST_ROUNDS = 6
_N_EPISODES, _SOLVED = 16, 0.95
_STEPS_PER_TRIAL_STEP = 6
_EXPLORING_STD = 0.25
_WORTH_KEEPING, _GENTLY = 0.1, 0.2
_SHORTEST_GAIT_TRIAL = 100


def new_model(venv: VecEnv, reward: ExportedReward, **changes: Any) -> OptionPPO:
    """``new_learner``'s kind of learner with four options. Cloning scales its inputs, and VecNormalize its rewards."""
    settings = presets.learner_settings(venv, **{"n_options": 4, **presets.reward_settings(reward)} | changes)
    env = VecNormalize(with_reward(venv, reward), norm_obs=False, gamma=settings["gamma"])
    return OptionPPO(settings.pop("policy", presets.policy_name(venv.observation_space)), env, **settings)


class Adapter:
    """Carries the skills over in some rounds, and then improves them on the reward. It keeps the best policy so far.

    Args:
        venv: The target, with raw observations.
        demos: The source's demonstrations.
        reward: The source's reward.
        model: A ``new_model``, or one that an interrupted adapter left.

    Attributes:
        judgement: Of the best policy.
    """

    def __init__(self, venv: VecEnv, demos: Any, reward: ExportedReward, model: OptionPPO) -> None:
        shown = read_episodes(reward, demos)
        space: Any = venv.observation_space
        if batches.map_obs(lambda x: x.shape[1:], plain(shown[0].obs)) != batches.map_obs(
            np.shape, plain(space.sample())
        ):
            raise ValueError(f"Skills carry over only to a task that observes the same, but this one gives {space}.")
        self.venv, self.reward, self.model = venv, reward, model
        self.demos, self.examiner = LabelledDemos.of(shown), examiner_for(reward, shown)
        self.rng = np.random.default_rng(None if model.seed is None else [model.seed, model.num_timesteps])
        self.judgement: Judgement | None = None
        self._best: tuple[tuple[float, float], dict[str, th.Tensor]] | None = None
        self._began = time.perf_counter()
        self._inverse: InverseModel | None = None
        self._has_end = self.examiner is not None and not self.examiner.gives_shares
        length = int(np.median(self.demos.lengths))
        is_gait = self.examiner is not None and not self._has_end and len(self.examiner.criteria.center) > 0
        length = min(length, max(length // 4, _SHORTEST_GAIT_TRIAL)) if is_gait else length
        self._longest, self._trial_steps = length * (1 if is_gait else PATIENCE), _N_EPISODES * length

    @property
    def solved(self) -> bool:
        """Whether the best policy all but always does the task. A gait can always get better."""
        return self._succeeds(_SOLVED)

    def _succeeds(self, rate: float) -> bool:
        return self._has_end and self.judgement is not None and self.judgement.estimate >= rate

    def _episodes(self, most_steps: int) -> list[Trajectory]:
        """A trial. What the environment thinks of it goes to the log alone."""
        n_rounds, log = math.ceil(_N_EPISODES / self.venv.num_envs), self.model.logger
        longest = min(self._longest, most_steps // (n_rounds * self.venv.num_envs))
        played = run_bounded(self.model, self.venv, _N_EPISODES, max(1, longest))
        rounds = np.reshape([len(episode) for episode in played.episodes], (n_rounds, -1))
        self._count(int(rounds.max(1).sum()) * self.venv.num_envs)
        log.record_mean("adapt/true_return", float(np.mean([episode.rews.sum() for episode in played.episodes])))
        if played.successes:
            log.record_mean("adapt/success_rate", sum(played.successes) / len(played.episodes))
        return without_rewards(played)

    def _count(self, n_steps: int) -> None:
        self.model.num_timesteps += n_steps

    def _try(self, end: int) -> None:
        """Judges the policy, and keeps it if it is the best. One that looks perfect has to do so twice."""
        episodes = self._episodes(end - self.model.num_timesteps)
        judgement = judge_with(self.examiner, episodes)
        if judgement.estimate >= _SOLVED and end - self.model.num_timesteps >= self._trial_steps:
            episodes += self._episodes(end - self.model.num_timesteps)
            judgement = judge_with(self.examiner, episodes)
        rank = round(judgement.estimate, 2), float(pay_rates(self.reward, episodes).mean())
        if self._best is None or rank > self._best[0]:
            self._best, self.judgement = (rank, copy.deepcopy(self.model.policy.state_dict())), judgement
        self.model.logger.record("adapt/estimate", judgement.estimate)
        self.model.logger.record("adapt/seconds", time.perf_counter() - self._began)
        self.model.logger.dump(self.model.num_timesteps)

    def _carry_over(self, n_steps: int) -> None:
        self._inverse = self._inverse or InverseModel(self.venv, self.demos, self.rng)
        carry_over(self._inverse, self.model.policy, self.venv, n_steps, is_new=not self.model.num_timesteps)
        self._count(max(1, n_steps // self.venv.num_envs) * self.venv.num_envs)

    def _improve(self, n_steps: int, end: int) -> None:
        if self._inverse is not None:  # A clone hardly explores.
            keep_exploring(self.model.policy, _EXPLORING_STD)
        self._inverse = None
        # Full steps would spoil a grasp that already works now and then.
        rollouts.learn_part(self.model, n_steps, end, EpisodeLog(), _GENTLY if self._succeeds(_WORTH_KEEPING) else 1.0)

    def use_best(self) -> None:
        """Gives the model the best policy's weights."""
        if self._best is not None:
            self.model.policy.load_state_dict(self._best[1])

    @contextlib.contextmanager
    def keeping_its_place(self) -> Iterator[None]:
        """Puts the present weights back after a block that may ``use_best``."""
        present = copy.deepcopy(self.model.policy.state_dict())
        yield
        self.model.policy.load_state_dict(present)

    def run(self, end: int, between: Callable[[], None]) -> None:
        """Goes on until the task is solved or the model has had ``end`` steps. ``between`` follows each trial."""
        model, rollout = self.model, rollouts.rollout_size(self.model)
        round_steps = min(ROUND_STEPS, end // 4)
        carried_until = min(end // 2, MOST_ROUNDS * (round_steps + self._trial_steps))
        if model.num_timesteps:
            self._try(end)
        while not self.solved:
            left = end - model.num_timesteps - self._trial_steps
            if not model.num_timesteps or model.num_timesteps + round_steps <= carried_until:
                self._carry_over(round_steps)
            elif left >= rollout:
                if self._inverse is not None:
                    self.use_best()
                self._improve(
                    min(left, max(rollout, _STEPS_PER_TRIAL_STEP * self._trial_steps)) // rollout * rollout, end
                )
            else:
                break
            self._try(end)
            between()
        self.use_best()


def adapt(
    env: AnyEnv,
    demos: Any,
    reward: ExportedReward,
    total_timesteps: int = DEFAULT_TIMESTEPS,
    *,
    seed: int | None = None,
    progress_bar: bool = True,
    **kwargs: Any,
) -> OptionPPO:
    """A policy for a changed task, without demonstrations or a true reward there.

    It learns which actions make the demonstrated moves in the target, clones the demonstrations' options with those,
    and then improves them on the reward. It returns the policy that ``judge`` rates best, and stops once that all but
    always succeeds. This is no test of the reward: ``new_learner`` is.

    Args:
        env: The target. It must observe what the source did. Its actions may differ in number and meaning.
        demos: The source's, as ``load_demos`` takes them. Their actions are not needed.
        reward: The source's, such as ``trainer.reward_test``.
        total_timesteps: The most steps in the target, those for judging included.
        seed: For everything that is random.
        progress_bar: Whether to show one, and to print the verdict.
        **kwargs: Changes to OptionPPO's arguments, such as ``n_options``.
    """
    if total_timesteps < 1:
        raise ValueError(f"total_timesteps must be positive, not {total_timesteps}.")
    venv = split_stack(as_vec_env(env))[0]
    model = new_model(venv, reward, seed=seed, **kwargs)
    model.set_logger(Logger(None, []))
    adapter = Adapter(venv, demos, reward, model)
    with tqdm(total=total_timesteps, desc="Adapting", unit="step", disable=not progress_bar) as bar:
        adapter.run(int(total_timesteps), lambda: bar.update(min(model.num_timesteps, bar.total) - bar.n))
    if progress_bar:
        announce([str(adapter.judgement)])
    return model
