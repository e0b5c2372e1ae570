"""Each finding, from a healthy study with one thing changed."""

import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from imitation_oirl.report import Study, list_findings
from imitation_oirl.skills import OptionLabels

STEPS = np.arange(20)
RETURN, ACCURACY = "rollout/ep_rew_mean", "mean/disc/disc_acc"


def labels(*paths, n_options=2, certainty=1.0):
    return [OptionLabels(certainty * np.eye(n_options)[path], np.array(path)) for path in paths]


def study(kind="train", finished=True, metrics=None, **changes):
    run = SimpleNamespace(kind=kind, finished=finished, steps=20, path=Path("my run; 1"))
    run.settings = SimpleNamespace(steps=50)
    log = {ACCURACY: (STEPS, np.full(20, 0.7)), "mean/scout/train/loss": (STEPS[::2], np.ones(10))}
    healthy = {
        "expert_returns": np.array([90.0, 110]) if kind == "train" else None,
        "policy_returns": np.array([75.0, 85]),
        "random_returns": np.array([-105.0, -95]),
        "episodes": {"policy": [SimpleNamespace(rews=np.array([1.0]))]},
        "labels": labels([0] * 6 + [1] * 4),
        "reward": object(),
    }
    return Study(run, log | (metrics or {}), np.array([10, 10]), **healthy | changes)


def test_a_healthy_run_has_only_good_findings_with_their_figures():
    imitation, options = found = list_findings(study())
    assert {finding.level for finding in found} == {"good"}
    assert "90% of the way" in imitation.evidence
    assert "40% to 60%" in options.evidence
    assert [finding.topic for finding in list_findings(study("transfer"))] == ["options"]


FAILING = {"kind": "transfer", "policy_returns": np.array([-110.0, -80])}
CASES = {
    "The run has not finished": ({"finished": False}, "step 20 of 50"),
    "The policy falls short of the expert": ({"policy_returns": np.zeros(2)}, "50% of the way"),
    "Returns cannot score the imitation": ({"expert_returns": None}, "no rewards"),
    "The discriminator is saturated": ({"metrics": {ACCURACY: (STEPS, np.tile([0.6, 0.99], 10))}}, "99.0%"),
    "The discriminator has learned nothing": ({"metrics": {ACCURACY: (STEPS, np.full(20, 0.52))}}, "52%"),
    "Option 1 does most of the work": ({"labels": labels([0] + [1] * 9)}, "90%"),
    "Option 1 is unused": ({"labels": labels([0] * 5 + [2] * 5, n_options=3)}, "0.0%"),
    "Options 1 and 3 are unused": ({"labels": labels([0] * 5 + [2] * 5, n_options=4)}, "0.0%"),
    "The options are brief": ({"labels": labels([0, 0, 1, 1] * 3)}, "2.0 steps"),
    "The options never switch": ({"labels": labels([0] * 9, [1] * 9)}, "one option"),
    "The options are hard to tell apart": ({"labels": labels([0] * 5 + [1] * 5, certainty=0.55)}, "55%"),
    "The true return rose and then fell": (FAILING | {"metrics": {RETURN: ([1, 2, 3], [-99, 70, -95])}}, "70"),
}


@pytest.mark.parametrize("title", CASES)
def test_one_fault_gives_one_finding_which_comes_first(title):
    changes, figure = CASES[title]
    first, *others = list_findings(study(**changes))
    assert (first.title, first.level != "good") == (title, True)
    assert figure in first.evidence
    assert all(finding.level == "good" for finding in others)


def test_telling_a_cold_scout_apart_is_no_saturation():
    found = list_findings(study(metrics={ACCURACY: (STEPS, np.tile([1.0, 0.7], 10))}))
    assert {finding.level for finding in found} == {"good"}


def test_a_lucky_success_on_a_sparse_task_is_no_peak():
    nothing, metrics = np.zeros(2), {RETURN: ([1, 2, 3], [0, 0.02, 0])}
    found = list_findings(study("transfer", metrics=metrics, policy_returns=nothing, random_returns=nothing))
    assert {finding.level for finding in found} == {"good"}


def test_commands_quote_the_folder():
    command = list_findings(study(finished=False))[0].command
    assert shlex.split(command) == ["oirl", "train", "--out", "my run; 1", "--resume"]
