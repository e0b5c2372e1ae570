"""The measurements that a report's plots and findings are made from."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Sequence

import numpy as np
from imitation.data.types import Trajectory, TrajectoryWithRew

from imitation_oirl.algorithms import Verdict
from imitation_oirl.report import sampling
from imitation_oirl.report.curves import RETURN, Metrics, find_curve, late_mean
from imitation_oirl.report.influence import Input, input_influence, reward_inputs
from imitation_oirl.rewards import ExportedReward
from imitation_oirl.rewards.returns import pay_rates, steps_of
from imitation_oirl.rewards.steps import Steps
from imitation_oirl.runs import Run
from imitation_oirl.runs.store import files
from imitation_oirl.runs.verdicts import EVALUATION_SEED, verdict_of
from imitation_oirl.skills import OptionLabels, infer_options
from sb3_options import OptionPolicy

DEMONSTRATIONS, POLICY, RANDOM = "demonstrations", "policy", "random actions"
_PROBE_NUMBERS = 2**17


@dataclasses.dataclass
class Study:
    """What was measured of a run. Whatever the run cannot give is None or empty.

    Attributes:
        run: The run.
        metrics: Its log.
        demo_lengths: Of all the demonstrations.
        expert_returns: Of all the demonstrations, if they have rewards and are episodes of this task.
        policy_returns: The environment's own, in new episodes of sampled actions, unless those were cut off.
        random_returns: The same for random actions.
        episodes: Samples under ``"demonstrations"``, ``"policy"`` and ``"random actions"``.
        labels: The options in ``shown``, if the policy has several.
        reward: The learned reward.
        verdict: On that in a training run, and on the policy in a transfer run.
        pay: ``pay_rates`` for each group of ``episodes``.
        probes: Steps of ``shown`` and of random actions in equal numbers.
        inputs: The reward's inputs.
        influence: Their ``input_influence`` on the ``probes``.
    """

    run: Run
    metrics: Metrics
    demo_lengths: np.ndarray
    expert_returns: np.ndarray | None = None
    policy_returns: np.ndarray | None = None
    random_returns: np.ndarray | None = None
    episodes: dict[str, Sequence[Trajectory]] = dataclasses.field(default_factory=dict)
    labels: list[OptionLabels] = dataclasses.field(default_factory=list)
    reward: ExportedReward | None = None
    verdict: Verdict | None = None
    pay: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    probes: Steps | None = None
    inputs: list[Input] = dataclasses.field(default_factory=list)
    influence: np.ndarray | None = None

    @property
    def is_transfer(self) -> bool:
        """Whether the run trains a new policy on another run's reward."""
        return self.run.kind != "train"

    @property
    def shown(self) -> Sequence[Trajectory]:
        """Purposeful episodes of the run's own task: the demonstrations, or in a transfer run the policy's."""
        return self.episodes[POLICY if self.is_transfer else DEMONSTRATIONS]

    @property
    def has_true_reward(self) -> bool:
        """Whether the environment was ever seen to give a reward."""
        curve, episodes = find_curve(self.metrics, RETURN), itertools.chain(*self.episodes.values())
        return bool(curve and curve[1].any()) or any(np.any(getattr(episode, "rews", 0)) for episode in episodes)

    @property
    def policy_return(self) -> float | None:
        """The mean of ``policy_returns``, or without them the latest in the log."""
        if self.policy_returns is not None:
            return float(self.policy_returns.mean())
        curve = find_curve(self.metrics, RETURN)
        return None if curve is None else late_mean(curve)

    def share_of_expert(self, value: float | None) -> float | None:
        """How far a return is along the way from random actions to the demonstrations, if those are better."""
        if value is None or self.expert_returns is None or self.random_returns is None:
            return None
        floor, top = self.random_returns.mean(), self.expert_returns.mean()
        return float((value - floor) / (top - floor)) if top > floor else None


def study_run(run: Run | str | os.PathLike[str]) -> Study:
    """Measures a run at its latest checkpoint."""
    run = Run(run)
    run.check(files.DEMOS, files.METRICS, files.REWARD, files.POLICY)
    demos = run.demos()
    study = Study(run, run.metrics(), np.array([len(demo) for demo in demos]))
    returns = [demo.rews.sum() for demo in demos if isinstance(demo, TrajectoryWithRew)]
    if len(returns) == len(demos) and study.demo_lengths.max() > 1 and run.is_demonstrated(run.settings):
        study.expert_returns = np.array(returns)
    if run.has(files.MODEL):
        study.reward, study.verdict = run.reward(), verdict_of(run)
        _watch(study, demos)
        _probe(study, study.reward)
    return study


def _watch(study: Study, demos: Sequence[Trajectory]) -> None:
    """Runs the policy and random actions, and labels the options."""
    run, policy = study.run, study.run.policy()
    venv = run.make_venv(min(run.settings.n_envs or 1, sampling.N_EPISODES), EVALUATION_SEED)
    with contextlib.closing(venv):
        n_steps = sampling.step_budget(venv.observation_space)
        own, random = (sampling.sample_episodes(venv, actor, n_steps) for actor in (policy, None))
    sample = sampling.sample_demos(demos, n_steps)
    study.episodes = {DEMONSTRATIONS: sample, POLICY: own.episodes, RANDOM: random.episodes}
    study.policy_returns, study.random_returns = own.returns, random.returns
    if isinstance(policy, OptionPolicy) and policy.n_options > 1:
        study.labels = infer_options(policy, study.shown)


def _probe(study: Study, reward: ExportedReward) -> None:
    """The expert alone may hold the most important input steady, so random actions supply half of the steps."""
    study.pay = {name: pay_rates(reward, group) for name, group in study.episodes.items()}
    groups = study.shown, study.episodes[RANDOM]
    wanted = int(np.clip(_PROBE_NUMBERS // sampling.observation_size(reward.observation_space), 16, 256))
    n_rows = min(wanted, *(sum(map(len, group)) for group in groups))
    study.probes = Steps.join([steps_of(group, n_rows) for group in groups])
    study.inputs = reward_inputs(reward)
    study.influence = input_influence(reward, study.probes, study.inputs)
