"""Judging a run's policy by the run's demonstrations."""

import contextlib
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
from imitation.data.types import Trajectory
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.algorithms.verdicts.judging import LEARNER, REWARD, Judgement, Verdict, examiner_for, judge_with
from imitation_oirl.algorithms.verdicts.reward_check import check_reward
from imitation_oirl.rl.episodes import PATIENCE, run_bounded, without_rewards
from imitation_oirl.runs.folder import Run
from imitation_oirl.skills import LabelledDemos

EVALUATION_SEED = 10_000
_N_EPISODES = 32


def tried_episodes(policy: Any, venv: VecEnv, demos: Sequence[Trajectory]) -> list[Trajectory]:
    """32 episodes of a policy's likeliest actions, without the environment's rewards."""
    longest = PATIENCE * int(np.median([len(demo) for demo in demos]))
    return without_rewards(run_bounded(policy, venv, _N_EPISODES, longest))


def judge_episodes(run: Run, episodes: Sequence[Trajectory]) -> Judgement:
    """``judge`` with a run's reward and demonstrations."""
    return judge_with(examiner_for(run.reward(), run.demos()), episodes)


def judge_policy(run: Run, policy: Any, venv: VecEnv) -> Judgement:
    """The same for ``tried_episodes``."""
    demos = run.demos()
    return judge_with(examiner_for(run.reward(), demos), tried_episodes(policy, venv, demos))


def verdict_of(run: Run) -> Verdict:
    """The verdict that a run ended with. If it has none, as before its end, one on its latest checkpoint."""
    if run.verdict is not None:
        return run.verdict
    if run.kind == "train":
        demos = run.demos()
        return check_reward(examiner_for(run.reward(), demos), LabelledDemos.of(demos), [])
    with contextlib.closing(run.make_venv(seed=EVALUATION_SEED)) as venv:
        return judge_policy(run, run.policy(), venv)


def next_command(run: Run, verdict: Verdict) -> str:
    """The command line that a verdict calls for."""
    folder = shlex.quote(str(run.path))
    if run.kind == "train":
        return f"oirl transfer {folder} --out NEW_RUN"
    if verdict.cause == LEARNER:
        return f"oirl {run.kind} --out {folder} --resume --steps {2 * run.settings.steps}"
    return f"oirl repair {folder} --out NEW_RUN" if verdict.cause == REWARD else f"oirl report {folder}"
