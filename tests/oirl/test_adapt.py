"""Carrying skills to a changed task, and demonstrations without actions."""

import json
import shlex

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from imitation.data.types import Trajectory
from stable_baselines3.common.env_util import make_vec_env
from toy_tasks import ACTION_SPACES, OBSERVATION_SPACES, Corridor, Noise, Scripted, random_demos, small_trainer

from imitation_oirl import OIRL, Recipe, adapt, report, runs
from imitation_oirl.algorithms.adapting import inverse
from imitation_oirl.bench import adapting
from imitation_oirl.bench.protocol import success
from imitation_oirl.cli import main
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.envs.outside import Rewired, Sluggish
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.skills import LabelledDemos
from sb3_options import OptionPPO

PICK = "oirl/PickPlace-v0"


@pytest.fixture
def _brief(monkeypatch):
    for name, value in {"_UPDATES": 20, "_FIRST_CLONING": 3, "_LATER_CLONING": 3}.items():
        monkeypatch.setattr(inverse, name, value)


def without_actions(demos):
    return [
        {"obs": x.obs, "terminated": np.arange(len(x.obs)) == len(x) * x.terminal - (not x.terminal)} for x in demos
    ]


class FiveMotors(Rewired):
    """Its last motor works against the first. It hides its reward, and counts its steps."""

    n_steps = 0

    def __init__(self):
        super().__init__(gym.make("oirl/PickPlace-Changed-v0"), np.c_[np.eye(4), [-1, 0, 0, 0]])
        self.action_space = spaces.Box(-1, 1, (5,), np.float32)

    def step(self, action):
        FiveMotors.n_steps += 1
        obs, _, *rest = super().step(action)
        return obs, np.nan, *rest


@pytest.mark.filterwarnings("ignore")
def test_a_body_with_other_actions_gets_the_skills_and_stops_early():
    demos = expert_demos(PICK)
    reward, FiveMotors.n_steps = OIRL(make_venv(PICK, 1), demos).reward_test, 0
    model = adapt(make_vec_env(FiveMotors, 16, seed=0), [{"obs": x.obs} for x in demos], reward, 100_000, seed=0)
    assert FiveMotors.n_steps == model.num_timesteps < 40_000
    scored = make_vec_env(lambda: gym.wrappers.TransformReward(FiveMotors(), lambda _: 0.0), 16, seed=99)
    assert np.mean(run_policy(model, scored, 48).successes) >= 0.9


def test_the_inverse_model_recovers_a_known_wiring():
    demos, wiring = LabelledDemos.of(expert_demos("oirl/PointGoal-v0", 10)), np.array([[0, 2.0], [-2.0, 0]])
    venv = make_vec_env(lambda: Rewired(gym.make("oirl/PointGoal-v0"), wiring), 8, seed=0)
    model = inverse.InverseModel(venv, demos, rng := np.random.default_rng(0))
    model.fit(inverse.explore(None, venv, 600, rng))
    assert np.median(np.abs(model.actions() @ wiring.T - demos.acts)) < 0.05


def test_the_reward_finishes_what_the_skills_cannot(monkeypatch):
    monkeypatch.setattr(inverse.InverseModel, "actions", lambda self: np.zeros(len(self.demos), int))
    monkeypatch.setattr(inverse, "_UPDATES", 20)
    monkeypatch.setattr(inverse, "_FIRST_CLONING", 10)
    monkeypatch.setattr(inverse, "_LATER_CLONING", 1)
    demos, venv = run_policy(Scripted(lambda _: 1), make_vec_env(Corridor), 10).episodes, make_vec_env(Corridor, 8)
    model = adapt(venv, demos, OIRL(venv, demos).reward_test, 40_000, seed=0, n_steps=128, compile=False)
    assert model._n_updates > 0
    assert all(x.rews.sum() == 1 for x in run_policy(model, venv, 8).episodes)


@pytest.mark.usefixtures("_brief")
@pytest.mark.parametrize(
    ("seen", "acted"), list(zip(OBSERVATION_SPACES, [*ACTION_SPACES, "box", "discrete"], strict=True))
)
def test_any_spaces_work_within_the_budget(seen, acted):
    def source():
        return Noise(OBSERVATION_SPACES[seen])

    target = make_vec_env(lambda: Noise(OBSERVATION_SPACES[seen], ACTION_SPACES[acted]), 4, seed=0)
    reward = small_trainer(source).reward_test
    model = adapt(target, random_demos(source), reward, 1000, seed=0, n_steps=32, n_epochs=1, progress_bar=False)
    assert 0 < model.num_timesteps <= 1000
    assert target.action_space.contains(model.predict(target.reset())[0][0].astype(target.action_space.dtype))


def test_a_target_that_observes_something_else_is_refused():
    reward = small_trainer(recipe=Recipe(columns=(0,))).reward_test
    with pytest.raises(ValueError, match="observes the same"):
        adapt(Noise(spaces.Box(-1, 1, (5,), np.float32)), random_demos(Noise), reward)


def test_oirl_imitates_demonstrations_without_actions():
    venv = make_venv(PICK, 16, 0)
    generator = OptionPPO("MlpPolicy", venv, n_steps=128, batch_size=512, n_epochs=1, seed=0)
    trainer = OIRL(venv, without_actions(expert_demos(PICK)), gen_algo=generator, recipe=Recipe(cloning_updates=800))
    with pytest.raises(ValueError, match="Call train"):
        trainer.train_gen()
    trainer.train(15 * 2048, lambda _: False)
    assert generator.num_timesteps == 6 * 2048
    assert trainer.reward_test.n_heads > 1
    assert any("no actions" in sentence for sentence in trainer.decisions)
    assert np.mean(run_policy(trainer.policy, make_venv(PICK, 16, 9), 48).successes) > 0.8
    trainer.save("trainer")
    assert OIRL.load("trainer", venv).decisions == trainer.decisions


@pytest.mark.usefixtures("_brief")
def test_the_command_writes_a_run_that_resumes_reports_and_records(capsys):
    def oirl(line):
        assert main(shlex.split(f"--traceback {line} --quiet")) == 0
        return capsys.readouterr().out

    rows = [[n, *obs] for n, demo in enumerate(expert_demos(PICK, 10)) for obs in demo.obs]
    header = ",".join(["episode", *(f"obs_{index}" for index in range(10))])
    np.savetxt("demos.csv", rows, "%g", ",", header=header, comments="")
    small = "--n-envs 8 --set algo_kwargs.n_steps=32 --set algo_kwargs.n_epochs=1"
    oirl(f"train --env {PICK} --demos demos.csv --out source --steps 768 --cloning-updates 1 {small}")
    assert oirl(f"adapt source --env oirl/PickPlace-Changed-v0 --out new --steps 4000 {small}").startswith(
        "Verdict: fails"
    )
    first = runs.Run("new").steps
    oirl("adapt --out new --resume --steps 8000")
    run = runs.Run("new")
    assert (run.kind, run.finished, run.settings.n_options) == ("adapt", True, 4)
    assert first <= 4000 < run.steps <= 8000
    assert run.verdict.estimate == pytest.approx(run.metrics()["adapt/estimate"][1].max(), abs=0.02)
    assert "no test of the reward alone" in report.write_report(run, render=False).read_text()
    assert isinstance(runs.record(run, "episodes.npz", n_episodes=2)[0], Trajectory)
    assert main(["transfer", "--out", "new", "--resume"]) == 1
    assert "oirl adapt" in capsys.readouterr().err


def test_sluggish_controls_act_late_and_linger():
    env = Sluggish(gym.make("Pendulum-v1"), delay=1, inertia=0.5)
    for _ in range(2):
        env.reset()
        assert [env.action(np.array([x])).item() for x in (2.0, 0.0, 0.0)] == [0, 1, 0.5]


def test_a_peer_stops_at_ten_times_our_cost_or_once_it_works(tmp_path, monkeypatch):
    protocol = adapting.AdaptProtocol("oirl/PickPlace-v0", {"T": "oirl/PickPlace-Changed-v0"}, 0, 0, success)
    runs.train(
        protocol.source,
        expert_demos(protocol.source, 4),
        out="oirl+adapt-seed0/source",
        steps=1,
        recipe={"cloning_updates": 2},
    )
    trials = [(100, 0.5, 1.0), (160, 0.8, 60.0), (900, 1.0, 70.0)]
    (log := tmp_path / "oirl+adapt-seed0/T/metrics.jsonl").parent.mkdir()
    log.write_text(
        "".join(
            json.dumps(dict(zip(("step", "adapt/success_rate", "adapt/seconds"), x, strict=True))) + "\n"
            for x in trials
        )
    )
    (row,) = protocol.run("sac", 0, tmp_path / "sac-seed0")
    assert row["policy_steps"] == 1600 and row["value"] == 0 and "steps_to_80" not in row
    monkeypatch.setattr(adapting, "WORKING", 0.0)
    (row,) = protocol.run("fine-tuned", 0, tmp_path / "fine-tuned-seed0")
    assert row["steps_to_80"] == 16
