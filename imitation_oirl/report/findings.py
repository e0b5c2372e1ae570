"""What a run's measurements say, in plain words."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imitation_oirl.report.curves import RETURN, accuracy_against, find_curve, late_mean
from imitation_oirl.report.options import option_durations, option_usage
from imitation_oirl.report.study import Study
from imitation_oirl.rewards import StagedReward

LEVELS = PROBLEM, NOTE, GOOD = "problem", "note", "good"

_IMITATES = 0.8
_SATURATED, _GUESSING = 0.95, 0.55
_UNUSED, _DOMINANT, _BRIEF, _UNSURE = 0.02, 0.8, 3.0, 0.6
_NO_REWARD = "No episode has a true reward."


class Finding(NamedTuple):
    """One thing that a run shows."""

    level: str
    """``"problem"``, ``"note"`` or ``"good"``."""
    topic: str
    """``"learning"``, ``"options"`` or ``"reward"``: the section of the report that has its plots."""
    title: str
    evidence: str
    advice: str
    command: str = ""
    """A command line that follows the advice, if there is one."""


def number(value: float) -> str:
    """Three significant digits, or a whole number from 100 up."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value + 0.0:.3g}"


def listed(names: Sequence[object]) -> str:
    """Such as "0, 2 and 3"."""
    *first, last = map(str, names)
    return f"{', '.join(first)} and {last}" if first else last


def list_findings(study: Study) -> list[Finding]:
    """What there is to say about a ``study_run`` besides its verdict, with the problems first."""
    learning = (_new_policy,) if study.is_transfer else (_imitation, _discriminator)
    found = [finding for check in (_progress, *learning, _options) for finding in check(study)]
    return sorted(found, key=lambda finding: LEVELS.index(finding.level))


def _folder(study: Study) -> str:
    return shlex.quote(str(study.run.path))


def _progress(study: Study) -> Iterator[Finding]:
    run = study.run
    if not run.finished:
        saved = f"Its last checkpoint is at step {run.steps:,} of {run.settings.steps:,}."
        evidence = saved if study.reward else "It has not reached a checkpoint, so only its log is shown."
        command = f"oirl {run.kind} --out {_folder(study)} --resume"
        yield Finding(NOTE, "learning", "The run has not finished", evidence, "If it has stopped, resume it.", command)


def _why_unscored(study: Study) -> str:
    if study.expert_returns is None:
        return f"The demonstrations {'have no rewards' if study.demo_lengths.max() > 1 else 'are one step long'}."
    floor = "are too long to finish here" if study.random_returns is None else "do as well"
    return f"The demonstrations' return is {number(study.expert_returns.mean())}, and random episodes {floor}."


def _imitation(study: Study) -> Iterator[Finding]:
    mean, share = study.policy_return, study.share_of_expert(study.policy_return)
    if mean is None:
        return
    if share is None or study.expert_returns is None:
        evidence = f"{_why_unscored(study)} The policy's return is {number(mean)}."
        evidence = evidence if study.has_true_reward else _NO_REWARD
        advice = "Watch the rollout, and score the reward by the states that a new policy visits."
        command = f"oirl evaluate {_folder(study)} --reward"
        yield Finding(NOTE, "learning", "Returns cannot score the imitation", evidence, advice, command)
        return
    evidence = (
        f"Its return is {number(mean)} and the demonstrations' is {number(study.expert_returns.mean())}, so "
        f"it has come {share:.0%} of the way from random actions."
    )
    if share >= _IMITATES:
        advice = "That says nothing about the reward. To test it, train a new policy on it."
        command = f"oirl transfer {_folder(study)} --out NEW_RUN"
        yield Finding(GOOD, "learning", "The policy imitates the expert", evidence, advice, command)
    else:
        advice = (
            "Check that the demonstrations come from this environment, with its wrappers and reward. Then raise "
            "recipe.cloning_updates, record more demonstrations, or train for longer."
        )
        yield Finding(PROBLEM, "learning", "The policy falls short of the expert", evidence, advice)


def _discriminator(study: Study) -> Iterator[Finding]:
    if isinstance(study.reward, StagedReward):  # The discriminator has no part in that.
        return
    # A cold scout is easy to tell from the expert, and a good clone is hard: neither is a fault on its own.
    against_policy, overall = accuracy_against(study.metrics, "gen"), find_curve(study.metrics, "disc_acc", "disc")
    if against_policy and (accuracy := late_mean(against_policy, 0.25)) > _SATURATED:
        evidence = f"It is right about {accuracy:.1%} of steps in the last quarter of the policy's rounds."
        advice = (
            "Look for an input that gives the demonstrations away, such as a clock or other units, and leave it out "
            "with recipe.columns. Otherwise lower recipe.learning_rate."
        )
        yield Finding(PROBLEM, "learning", "The discriminator is saturated", evidence, advice)
    elif overall and overall[1].max() < _GUESSING:
        evidence = f"Its accuracy never passed {overall[1].max():.0%}, where guessing gives 50%."
        advice = (
            "It learns only from behaviour that differs from the expert's. Train for longer, keep "
            "recipe.scout_share above 0, and check that the reward sees the inputs that matter."
        )
        yield Finding(PROBLEM, "learning", "The discriminator has learned nothing", evidence, advice)


def _new_policy(study: Study) -> Iterator[Finding]:
    curve, policy, random = find_curve(study.metrics, RETURN), study.policy_returns, study.random_returns
    if curve is None or policy is None or random is None or not study.has_true_reward:
        return
    gain, noise = policy.mean() - random.mean(), np.sqrt(policy.var() / len(policy) + random.var() / len(random))
    best = curve[1][len(curve[1]) // 10 :].max()
    # Where rewards are rare, the episodes have no spread, and one lucky success would look like a peak.
    largest = max(abs(np.sum(getattr(episode, "rews", 0))) for group in study.episodes.values() for episode in group)
    if best - random.mean() > max(4 * noise, largest / 10, 2 * (late_mean(curve) - random.mean()), 2 * gain):
        evidence = f"It is {number(policy.mean())} now, and earlier it reached {number(best)}."
        advice = "The reward may favour a wrong behaviour. Repair it with this policy's episodes."
        command = f"oirl repair {_folder(study)} --out NEW_RUN"
        yield Finding(PROBLEM, "learning", "The true return rose and then fell", evidence, advice, command)


def _options(study: Study) -> Iterator[Finding]:
    if not study.labels:
        return
    usage, steps = option_usage(study.labels), "the policy's steps" if study.is_transfer else "demonstrated steps"
    duration, longest = np.concatenate(option_durations(study.labels)).mean(), max(len(x.path) for x in study.labels)
    certainty = np.concatenate([x.probs[np.arange(len(x.path)), x.path] for x in study.labels]).mean()
    compare = "" if study.is_transfer else f"oirl segment {_folder(study)} --compare 1 2 4 8"
    found = []
    if usage.max() > _DOMINANT:
        evidence = f"It takes {usage.max():.0%} of {steps}."
        advice = "The task may have just one phase. The reward can still be good, but do not read options as skills."
        found.append((f"Option {usage.argmax()} does most of the work", evidence, advice))
    if unused := np.flatnonzero(usage < _UNUSED).tolist():
        title = f"Options {listed(unused)} are unused" if unused[1:] else f"Option {unused[0]} is unused"
        evidence = f"{'Together they take' if unused[1:] else 'It takes'} {usage[unused].sum():.1%} of {steps}."
        found.append((title, evidence, f"Fewer may do: try n_options={len(usage) - len(unused)}."))
    if duration < _BRIEF < longest:
        evidence = f"One lasts {duration:.1f} steps on average, in episodes of up to {longest:,}."
        advice = "They may stand for single actions, and not skills. Try fewer options, or label some steps yourself."
        found.append(("The options are brief", evidence, advice))
    if longest > _BRIEF and usage.max() <= _DOMINANT and not any(np.ptp(x.path) for x in study.labels):
        evidence = "Every episode stays in one option from start to end."
        advice = "They may stand for styles or starts, and not for phases. Compare the episodes of each."
        found.append(("The options never switch", evidence, advice))
    if certainty < _UNSURE:
        evidence = f"A step's likeliest option has a probability of {certainty:.0%} on average."
        advice = "They act alike, so the timelines mean little. Try fewer options, or label some steps yourself."
        found.append(("The options are hard to tell apart", evidence, advice))
    for index, words in enumerate(found):
        yield Finding(NOTE, "options", *words, "" if index else compare)
    if not found:
        evidence = f"Each takes {usage.min():.0%} to {usage.max():.0%} of {steps}, {duration:.1f} at a time on average."
        advice = "Check in the timelines that they follow phases that you recognise."
        yield Finding(GOOD, "options", "Every option is in use", evidence, advice)
