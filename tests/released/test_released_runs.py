"""Run folders that a release wrote on the pinned stack go through every command, on either stack."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from test_released_files import assert_same_rewards, outputs

from imitation_oirl import report, runs

RELEASE = Path(__file__).parent / "316b031"
FOLDERS = ("run", "transfer", "off-policy")
STORED = outputs(RELEASE, "run")


@pytest.fixture(params=FOLDERS)
def run(request):
    for name in FOLDERS:
        shutil.copytree(RELEASE / name, name)
    return runs.Run(request.param)


def actions(policy, normalizer):
    obs = STORED["obs"] if normalizer is None else normalizer.normalize_obs(STORED["obs"])
    return policy.predict(obs, deterministic=True)[0]


def test_its_contents_are_what_the_release_computed(run):
    assert (run.steps, run.finished, len(run.demos())) == (256, True, 2)
    assert_same_rewards(run.reward(), STORED)
    policy, model = run.policy(), run.model()
    np.testing.assert_array_equal(policy.parameters_to_vector(), model.policy.parameters_to_vector())
    for acted in (actions(policy, policy.vec_normalize), actions(model, model.get_vec_normalize_env())):
        np.testing.assert_array_equal(acted, outputs(RELEASE, run.path.name)["actions"])
    if run.path.name == "transfer":
        normalized = [x.normalize_obs(STORED["obs"]) for x in (policy.vec_normalize, model.get_vec_normalize_env())]
        np.testing.assert_array_equal(*normalized)


def test_it_is_evaluated_segmented_and_reported(run):
    result = runs.evaluate(run, n_episodes=2)
    assert result.mean_return == result.mean_length > 0  # CartPole gives 1 a step.
    assert result.demos_comparable  # The transfer's source is no longer where its settings say.
    assert [len(labels.path) for labels in runs.segment(run)] == [len(demo) for demo in run.demos()]
    assert f"expert {result.demo_return:.0f}" in report.write_report(run, render=False).read_text("utf-8")


def test_it_resumes_into_the_current_format(run):
    before = run.policy().parameters_to_vector()
    resumed = getattr(runs, run.kind)(out=run.path, resume=True, steps=384)
    assert (resumed.steps, resumed.status["version"]) == (384, 2)
    assert 0 < np.abs(resumed.policy().parameters_to_vector() - before).max() < 0.1
    assert max(steps.max() for steps, _ in resumed.metrics().values()) == 384
    shutil.rmtree("run" if run.kind == "transfer" else "transfer")
    assert runs.evaluate(resumed, n_episodes=1).demos_comparable


@pytest.mark.parametrize("run", FOLDERS[:2], indirect=True)
def test_its_policy_starts_a_transfer(run):
    frozen = {"n_steps": 32, "learning_rate": 0.0}
    policy = runs.transfer(run, out="new", steps=1, n_envs=1, from_policy=True, algo_kwargs=frozen).policy()
    np.testing.assert_array_equal(policy.action_net.weight.detach(), run.model().policy.action_net.weight.detach())


def test_its_settings_start_a_new_run():
    run = runs.train(demos=RELEASE / "run/demos.npz", config=RELEASE / "run/settings.yaml", out="new", steps=1)
    assert (run.settings.recipe["cloning_updates"], run.settings.recipe["net_arch"]) == (20, [8])
