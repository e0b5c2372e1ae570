"""Whether episodes did what the demonstrations did, without a true reward."""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import Trajectory

from imitation_oirl.algorithms.stages.criteria import rated, read_criteria
from imitation_oirl.demos import has_final_obs, load_demos
from imitation_oirl.rewards import ExportedReward, StagedReward
from imitation_oirl.rewards.criteria import Criteria, within_limit
from imitation_oirl.rewards.returns import late_rates
from imitation_oirl.rewards.steps import plain
from imitation_oirl.rewards.wrapper import check_observations
from imitation_oirl.skills import LabelledDemos
from sb3_options import batches

SUCCEEDS, FAILS, UNSURE = "succeeds", "fails", "unsure"
REWARD, LEARNER = "reward", "learner"
AS_GOOD = 0.85
"""A behaviour that earns this share of the expert's reward, above staying at the start, rivals the expert's."""
NO_CRITERIA = (
    "The reward carries no criteria of success. Either an earlier release saved it, and the demonstrations must be "
    "given too, or no column of its observations shows what they achieve. Watch some episodes."
)
_GOOD, _POOR = 0.7, 0.5
_MOST_BORDERLINE = 0.5
_ROUTE_LEFT = 0.15


@dataclasses.dataclass(frozen=True)
class Verdict:
    """A finding, and why.

    Attributes:
        verdict: ``"succeeds"``, ``"fails"`` or ``"unsure"``.
        reasons: Sentences.
        cause: ``"reward"`` if a wrong behaviour earns about as much as the expert, which more training cannot cure.
            ``"learner"`` if the failures earn clearly less, so that the learner needs more steps. Otherwise None.
    """

    verdict: str
    reasons: list[str]
    cause: str | None = None

    def __str__(self) -> str:
        return "\n  ".join([f"Verdict: {self.verdict}", *self.reasons])

    def as_dict(self) -> dict[str, Any]:
        """For JSON."""
        return {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in vars(self).items()}

    @staticmethod
    def of(fields: Mapping[str, Any]) -> Verdict:
        """From ``as_dict``."""
        if "success" not in fields:
            return Verdict(fields["verdict"], fields["reasons"], fields["cause"])
        own = {field.name: fields.get(field.name) for field in dataclasses.fields(Judgement)}
        return Judgement(**own | {name: np.array(own[name]) for name in ("success", "stages")})  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judgement(Verdict):
    """A ``Verdict`` on N episodes.

    Attributes:
        success: Each one's probability of having done the task, (N,). For a task with no end, such as a gait, it is
            the share of the expert's level, up to 1.
        estimate: Their mean.
        low: The lower end of its 95% interval.
        high: The upper end.
        stages: The stage that each ends in, counted from 0, (N,).
        failing_stage: The commonest of those among the failures, or None without any.
    """

    success: np.ndarray
    estimate: float
    low: float
    high: float
    stages: np.ndarray
    failing_stage: int | None


def wilson_interval(successes: float, trials: int) -> tuple[float, float]:
    """The rates that a score test would not reject at the 5% level (Wilson 1927)."""
    z = statistics.NormalDist().inv_cdf(0.975)
    middle, reach = successes + z**2 / 2, z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4)
    return max(0.0, (middle - reach) / (trials + z**2)), min(1.0, (middle + reach) / (trials + z**2))


@dataclasses.dataclass
class Examiner:
    """Applies a reward's criteria to episodes."""

    reward: ExportedReward
    criteria: Criteria

    @property
    def gives_shares(self) -> bool:
        """Whether the task has no end, so that ``score`` is a share of the expert's level."""
        return bool(self.criteria.keeps_moving) and self.reward.heads.progress is None

    def read(self, episode: Trajectory) -> th.Tensor:
        """The readings (T + 1, D) that the criteria need."""
        obs = plain(episode.obs)
        parts = (self.reward.prepare_obs(batches.take(obs, chunk)) for chunk in batches.chunks(obs))
        readings = th.cat([self.criteria.readings(part) for part in parts])
        if self.criteria.goal is not None and not self.reward.spec.final_obs_known:
            readings[-1] = readings[-2]
        return readings

    def ends_wrongly(self, episode: Trajectory) -> bool:
        """Whether it fails to terminate where the demonstrations do, or terminates before they end."""
        if self.criteria.goal is not None:
            return not episode.terminal
        return episode.terminal and len(episode) < float(self.criteria.horizon)

    def progress(self, episode: Trajectory) -> float | None:
        """The share of the route that is behind it at its end, if there is a route and no goal."""
        heads = self.reward.heads
        if heads.progress is None or self.criteria.goal is not None:
            return None
        last = self.reward.prepare_obs(batches.take(plain(episode.obs), [-1]))
        return float(heads.progress(heads.encoder.flatten(last)))

    def score(self, episode: Trajectory) -> float:
        """Its probability of success, or its share of the expert's level, which may lie outside 0 to 1."""
        criteria, progress = self.criteria, self.progress(episode)
        if self.gives_shares:
            return criteria.share(self.read(episode), episode.terminal)
        if self.ends_wrongly(episode):
            return 0.0
        if progress is not None:
            return float(within_limit(th.tensor((1 - progress) / _ROUTE_LEFT)))
        if criteria.goal is not None and self.reward.spec.final_obs_known and not has_final_obs(episode):
            return 0.5  # The criteria need the state that it ended in.
        remoteness = criteria.remoteness(self.read(episode))
        return float(within_limit(remoteness.max())) if len(remoteness) else 0.5

    def earned(self, episodes: Sequence[Trajectory]) -> float:
        """The share of the expert's reward that episodes earn, above that for staying at the start."""
        still, expert = self.criteria.rates.tolist()
        rate = float(np.median(late_rates(self.reward, episodes)))
        return 1 + (rate - expert) / max(expert - still, 0.1 * self.reward.scale)

    def faults(self, failures: Sequence[Trajectory]) -> Iterator[str]:
        """How failures differ from the demonstrations."""
        criteria, has_goal = self.criteria, self.criteria.goal is not None
        if wrong := [len(episode) for episode in failures if self.ends_wrongly(episode)]:
            how = "ran out of time" if has_goal else f"terminated early, typically after {np.median(wrong):.0f} steps"
            yield f"{len(wrong)} of them {how}."
        others = [episode for episode in failures if not self.ends_wrongly(episode)]
        if others and self.progress(others[0]) is not None:
            yield f"Failures typically cover {max(0, np.median([self.progress(x) for x in others])):.0%} of the route."  # type: ignore[arg-type]
        elif others and not criteria.keeps_moving:
            terms, readings = criteria.goal or criteria, [self.read(episode) for episode in others]
            remoteness = th.stack([criteria.remoteness(own) for own in readings])
            worst = int(remoteness.argmax(1).mode().values)
            name, unit = terms.name(worst, criteria.readings.names(self.reward.entry_names))
            last = th.stack([terms.terms(own[-1 - has_goal :])[:, worst].abs().max() for own in readings])
            yield (
                f"{len(others)} of them ended unlike the demonstrations, most often in {name}, "
                f"which is typically off by {abs(unit) * last.median():.2g}."
            )


def read_episodes(reward: ExportedReward, source: Any) -> list[Trajectory]:
    """Anything that ``load_demos`` takes, if a reward can read it."""
    episodes = load_demos(source, require_actions=reward.uses_actions)
    check_observations(reward, plain(episodes[0].obs))
    return episodes


def examiner_for(reward: ExportedReward, demos: Any = None) -> Examiner | None:
    """With the reward's own criteria, or else with those of ``demos``.

    None if there are neither, or if they ask only to last where no episode has ever terminated: anything would pass.
    """
    if not isinstance(reward, ExportedReward):
        raise TypeError(f"Expected a trainer's reward_test or a loaded reward, not a {type(reward).__name__}.")
    criteria = reward.criteria
    if criteria is None and demos is not None:
        shown = LabelledDemos.of(read_episodes(reward, demos))
        criteria = read_criteria(shown, reward)
        criteria = criteria and rated(criteria, reward, shown)
    if criteria is None:
        return None
    examiner = Examiner(reward, criteria)
    return None if examiner.gives_shares and not (len(criteria.center) or reward.source_terminates) else examiner


def judge(reward: ExportedReward, episodes: Any, demos: Any = None) -> Judgement:
    """Says whether episodes did what the demonstrations did. It reads neither their rewards nor their success flags.

    It asks only for what the demonstrations achieve, so a slower or differently shaped body can succeed.

    Args:
        reward: Such as ``trainer.reward_test``. It carries the criteria that were found in its demonstrations.
        episodes: Anything that ``load_demos`` takes, with raw observations. Actions are optional.
        demos: Needed only for a reward that sb3-oirl 0.2 or earlier saved, which carries no criteria.
    """
    examiner = examiner_for(reward, demos)
    return judge_with(examiner, read_episodes(reward, episodes))


@th.no_grad()
def judge_with(examiner: Examiner | None, episodes: Sequence[Trajectory]) -> Judgement:
    """``judge``, for episodes that have been read."""
    count, stages = len(episodes), np.zeros(len(episodes), int)
    if examiner is None:
        unknown: Any = {"estimate": 0.5, "low": 0.0, "high": 1.0, "stages": stages, "failing_stage": None}
        return Judgement(UNSURE, [NO_CRITERIA], success=np.full(count, 0.5), **unknown)

    reward, scores = examiner.reward, np.array([examiner.score(episode) for episode in episodes])
    success, is_share = scores.clip(0, 1), examiner.gives_shares
    estimate, (low, high), failed = float(success.mean()), wilson_interval(success.sum(), count), success < 0.5
    verdict = SUCCEEDS if estimate >= _GOOD and low >= _POOR else FAILS if estimate < _POOR and high < _GOOD else UNSURE
    reasons = [_level(examiner, scores) if is_share else f"About {estimate:.0%} of {count} episodes did the task"]
    reasons[0] += f" (95% interval: {low:.0%} to {high:.0%})."
    if not is_share and (borderline := np.mean(abs(success - 0.5) < 0.25)) > _MOST_BORDERLINE:
        verdict = UNSURE
        reasons.append(f"{borderline:.0%} of them end neither clearly like the demonstrations nor clearly unlike them.")
    elif verdict == UNSURE and not _POOR <= estimate < _GOOD:
        reasons.append("More episodes would settle it.")

    if isinstance(reward, StagedReward):
        stages = reward.locate(batches.concatenate([batches.take(plain(x.obs), [-1]) for x in episodes]))[1]
    stage = int(np.bincount(stages[failed]).argmax()) if failed.any() else None
    cause, failures = None, [episode for episode, has_failed in zip(episodes, failed, strict=True) if has_failed]
    if failures:
        reasons += examiner.faults(failures)
        if isinstance(reward, StagedReward) and reward.n_heads > 1 and stage is not None:
            reasons += [f"Most failures stop in stage {stage + 1}.", reward.describe()[stage]]
    if failures and verdict != SUCCEEDS:
        earned = examiner.earned(failures)
        cause = REWARD if earned >= AS_GOOD else LEARNER
        reasons.append(f"The failures earn {round(100 * earned)}% of the demonstrations' reward, so {_CURES[cause]}")
    figures: Any = {"estimate": estimate, "low": low, "high": high, "stages": stages, "failing_stage": stage}
    return Judgement(verdict, reasons, cause, success=success, **figures)


_CURES = {
    REWARD: "the reward is wrong, and more training will not help. Repair it with these episodes.",
    LEARNER: "the reward still prefers the expert, and the learner needs more steps. If its reward has long stopped "
    "rising, it is in a local optimum: repair the reward.",
}


def _level(examiner: Examiner, scores: np.ndarray) -> str:
    criteria, count = examiner.criteria, len(scores)
    if not len(criteria.center):
        return f"{count} episodes last {scores.mean():.0%} as long as the demonstrations, which show no other aim"
    name = criteria.name(0, criteria.readings.names(examiner.reward.entry_names))[0]
    faster = f", or {scores.mean():.0%} without the cap at the expert's" * bool(scores.mean() > 1.05)
    return f"{count} episodes keep up {scores.clip(0, 1).mean():.0%} of the expert's level in {name}{faster}"
