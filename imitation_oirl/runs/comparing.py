"""Choosing the number of options by cross-validated likelihood."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from imitation.data.types import Trajectory
from stable_baselines3.common.vec_env import VecEnv
from tqdm.auto import tqdm

from imitation_oirl import parallel
from imitation_oirl.demos import load_demos
from imitation_oirl.rewards.stacks import as_vec_env, split_stack
from imitation_oirl.rl.presets import policy_name
from imitation_oirl.skills import LabelledDemos, chain, clone_options
from sb3_options import OptionPolicy, OptionPPO

_MOST_HELD_OUT_STEPS = 100_000


class OptionCount(NamedTuple):
    """How well one number of options predicts demonstrations that it was not fitted to."""

    n_options: int
    log_likelihood: float
    """Of the held-out actions, in nats per step; the mean over the folds."""
    gap: float
    """How far that is below the best number's."""
    gap_error: float
    """The standard error of the gap, over the folds."""


@dataclasses.dataclass(frozen=True)
class OptionComparison:
    """The numbers of options that were tried, from the fewest."""

    rows: list[OptionCount]

    @property
    def suggested(self) -> int:
        """The fewest options that come within one standard error of the best."""
        return next(row.n_options for row in self.rows if row.gap <= row.gap_error)

    def __str__(self) -> str:
        lines = ["options  held-out nats/step  below the best"]
        for n_options, likelihood, gap, error in self.rows:
            lines.append(f"{n_options:>7}  {likelihood:>18.4f}  " + (f"{gap:.4f} +/- {error:.4f}" if gap else "best"))
        lines.append(f"Suggested: {self.suggested}, the fewest within one standard error of the best.")
        if self.suggested == self.rows[-1].n_options:
            lines.append("That is the most that were tried, so more may fit better still.")
        return "\n".join(lines)


def log_likelihood(policy: OptionPolicy, demos: Sequence[Trajectory]) -> float:
    """log P(actions | observations) of all the episodes, summed over every sequence of options."""
    labelled = LabelledDemos.of(demos)
    groups = (np.arange(first_rows[0], first_rows[-1]) for first_rows in labelled.episode_groups(policy.n_options))
    return sum(chain.log_likelihood(labelled.evidence(policy, rows)[0]) for rows in groups)


def _folds(demos: Sequence[Trajectory], n_folds: int, seed: int) -> list[list[Trajectory]]:
    """Deals out the episodes, without their known options. If there are too few, each is cut into stretches."""
    pieces = []
    for demo in demos:
        cuts = np.unique(np.linspace(0, len(demo), 2 if len(demos) >= n_folds else n_folds + 1).astype(int))
        pieces += [Trajectory(demo.obs[a : b + 1], demo.acts[a:b], None, False) for a, b in itertools.pairwise(cuts)]
    if len(pieces) < n_folds:
        raise ValueError(f"{n_folds} folds need at least {n_folds} demonstrated steps.")
    order = np.random.default_rng(seed).permutation(len(pieces))
    return [[pieces[index] for index in order[fold::n_folds]] for fold in range(n_folds)]


def _held_out_score(
    task: gym.Env, folds: Sequence[list[Trajectory]], n_updates: int, seed: int, trial: tuple[int, int]
) -> float:
    n_options, fold = trial
    model = OptionPPO(policy_name(task.observation_space), task, n_steps=64, n_options=n_options, seed=seed + fold)
    clone_options(model, [demo for other in folds if other is not folds[fold] for demo in other], n_updates)
    steps = np.cumsum([len(demo) for demo in folds[fold]])
    held_out = folds[fold][: 1 + np.searchsorted(steps, _MOST_HELD_OUT_STEPS)]
    return log_likelihood(model.policy, held_out) / sum(map(len, held_out))


def compare_options(
    demos: Any,
    env: gym.Env | VecEnv,
    n_options: Sequence[int] = (1, 2, 3, 4, 6),
    *,
    n_folds: int = 5,
    n_updates: int = 1500,
    seed: int = 0,
    workers: int | None = None,
    progress_bar: bool = True,
) -> OptionComparison:
    """Clones the demonstrations with each number of options, and scores the episodes that each fit left out.

    No environment steps are taken. Known options are ignored, so that every number explains the same data.

    Args:
        demos: Anything that ``load_demos`` takes.
        env: Gives the spaces.
        n_options: The numbers to try.
        n_folds: Each is fitted this many times, and each time another share of the episodes is held out.
        n_updates: Gradient steps per fit.
        seed: For the folds and the fits.
        workers: Processes. By default, one per usable core.
        progress_bar: Whether to show one.
    """
    counts = sorted(set(n_options))
    if len(counts) < 2 or counts[0] < 1:
        raise ValueError(f"Give at least two numbers of options, each 1 or more; found {list(n_options)}.")
    if n_folds < 2 or n_updates < 1:
        raise ValueError(f"There must be at least 2 folds and 1 update, not {n_folds} and {n_updates}.")
    venv = split_stack(as_vec_env(env))[0]
    task: gym.Env = gym.Env()
    task.observation_space, task.action_space = venv.observation_space, venv.action_space
    score = partial(_held_out_score, task, _folds(load_demos(demos, venv), n_folds, seed), n_updates, seed)
    trials, scores = list(itertools.product(counts, range(n_folds))), np.empty((len(counts), n_folds))
    with (
        parallel.run_each(score, trials, len(trials), workers) as results,
        contextlib.closing(tqdm(results, "Cloning", len(trials), unit="fit", disable=not progress_bar)) as bar,
    ):
        for (count, fold), result in bar:
            if isinstance(result, parallel.Failure):
                raise ValueError(f"Cloning with {count} options failed: {result.reason}")
            scores[counts.index(count), fold] = result
    gaps = scores[scores.mean(1).argmax()] - scores
    columns = (scores.mean(1), gaps.mean(1), gaps.std(1, ddof=1) / n_folds**0.5)
    return OptionComparison(list(map(OptionCount, counts, *(column.tolist() for column in columns), strict=True)))
