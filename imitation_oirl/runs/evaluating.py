"""Scoring a run's policy, and testing its reward."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from tqdm.auto import tqdm

from imitation_oirl.algorithms.trainer import DEFAULT_TIMESTEPS
from imitation_oirl.algorithms.verdicts.evaluation import RewardEvaluation, evaluate_reward
from imitation_oirl.algorithms.verdicts.judging import Judgement, wilson_interval
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.runs.config import values
from imitation_oirl.runs.environments import environment_of, make_venv
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.store import files
from imitation_oirl.runs.verdicts import EVALUATION_SEED, judge_episodes

_N_ENVS = 16


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """How a policy does: by the demonstrations, and by the environment's own reward."""

    env: str
    n_episodes: int
    mean_return: float
    std_return: float
    mean_length: float
    success_rate: float | None
    """None unless the environment reports ``is_success``."""
    demo_return: float | None
    """The demonstrations' mean return, in their own environment. None if they have no rewards."""
    success_low: float | None = None
    success_high: float | None = None
    """The ends of the success rate's 95% interval, by Wilson's method."""
    demo_env: str | None = None
    """The id of the demonstrations' environment. None if the run does not say."""
    demos_comparable: bool = False
    """Whether that is this environment, with the same keywords and wrappers."""
    judgement: Judgement | None = None
    """``judge`` of the same episodes."""

    def __str__(self) -> str:
        lines = [str(self.judgement)] * (self.judgement is not None) + [
            f"{self.env}, {self.n_episodes} episodes",
            f"  return:          {self.mean_return:.5g} +/- {self.std_return:.3g} (standard deviation)",
            f"  episode length:  {self.mean_length:.1f}",
        ]
        if self.success_rate is not None:
            interval = f"95% interval: {self.success_low:.0%} to {self.success_high:.0%}"
            lines.append(f"  success rate:    {self.success_rate:.0%} ({interval})")
        if self.demo_return is not None:
            lines.append(f"  demonstrations:  {self.demo_return:.5g} ({self._where_demonstrated()})")
        return "\n".join(lines)

    def _where_demonstrated(self) -> str:
        if self.demos_comparable:
            return "their return in this task"
        if self.demo_env is None:
            return "their return in the source task, which may differ from this one"
        other = " with other settings" * (self.demo_env == self.env)
        return f"their return in the source task, {self.demo_env}{other}: not comparable"


def evaluate(
    run: values.PathLike,
    env: str | None = None,
    *,
    n_episodes: int = 20,
    deterministic: bool = True,
    seed: int = EVALUATION_SEED,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: list[Any] | None = None,
    progress_bar: bool = True,
) -> Evaluation:
    """Judges a run's policy, and measures it by the environment's own reward.

    Args:
        run: The run, or its folder.
        env: Another environment than the run's. The run's wrappers are kept unless ``wrappers`` is given.
        n_episodes: How many.
        deterministic: Whether to take the likeliest actions.
        seed: For the environment and the policy. The default is far from those that runs train with.
        env_kwargs: As in ``EnvSettings``.
        wrappers: The same.
        progress_bar: Whether to show one.
    """
    run = Run(run)
    values.check_positive(n_episodes=n_episodes)
    run.check(files.POLICY, files.DEMOS, files.REWARD)
    task = environment_of(run.settings, {"env": env, "env_kwargs": env_kwargs, "wrappers": wrappers})
    with contextlib.closing(make_venv(task, min(n_episodes, _N_ENVS), seed)) as venv:
        episodes, successes = run_policy(
            run.policy(), venv, n_episodes, deterministic=deterministic, seed=seed, progress_bar=progress_bar
        )
    returns = [episode.rews.sum() for episode in episodes]
    shown = [demo.rews.sum() for demo in run.demos() if hasattr(demo, "rews")]
    low, high = wilson_interval(sum(successes), n_episodes) if successes else (None, None)
    return Evaluation(
        task.env,
        n_episodes,
        float(np.mean(returns)),
        float(np.std(returns)),
        float(np.mean([len(episode) for episode in episodes])),
        sum(successes) / n_episodes if successes else None,
        float(np.mean(shown)) if shown else None,
        success_low=low,
        success_high=high,
        demo_env=(run.demo_env or {}).get("env"),
        demos_comparable=run.is_demonstrated(task),
        judgement=judge_episodes(run, episodes),
    )


class _Counted(VecEnvWrapper):
    """Shows its steps on a progress bar."""

    def __init__(self, venv: VecEnv, bar: tqdm) -> None:
        super().__init__(venv)
        self._bar = bar

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        self._bar.update(self.num_envs)
        return self.venv.step_wait()


def check_reward(
    run: values.PathLike,
    steps: int = DEFAULT_TIMESTEPS,
    *,
    n_episodes: int = 20,
    seed: int = EVALUATION_SEED,
    progress_bar: bool = True,
) -> RewardEvaluation:
    """``evaluate_reward`` for a training run's reward, in its own environment. It needs no true reward."""
    run = Run(run)
    if run.kind != "train":
        raise ValueError(f"{run.path} is no training run. Check the reward in the run that learned it.")
    values.check_positive(steps=steps, n_episodes=n_episodes)
    run.check(files.REWARD, files.DEMOS)
    reward, demos = run.reward(), run.demos()
    with (
        contextlib.closing(run.make_venv(_N_ENVS, seed)) as venv,
        tqdm(desc=f"Retraining for {steps:,} steps, and testing", unit="step", disable=not progress_bar) as bar,
    ):
        return evaluate_reward(reward, _Counted(venv, bar), demos, steps, n_episodes=n_episodes, seed=seed)
