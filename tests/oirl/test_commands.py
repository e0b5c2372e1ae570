import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from imitation_oirl import load_demos, runs
from imitation_oirl.bench import methods, runner, transfer
from imitation_oirl.bench.protocol import phase_agreement
from imitation_oirl.cli import main
from imitation_oirl.envs import make_venv
from imitation_oirl.runs import learners, training

RESULTS = Path(__file__).parents[2] / "benchmarks" / "results"


def test_the_demo_prints_its_rates_and_draws_its_picture(capsys):
    assert main(["demo", "--reward-steps", "2048", "--policy-steps", "1024", "--out", "out/picture.png"]) == 0
    output = capsys.readouterr()
    assert re.search(r"imitating policy, first gripper: +(9\d|100)%", output.out)
    assert re.search(r"Stage 3 of 3 wants .*within \S+ of goal_x", output.err)
    assert imread("out/picture.png").std() > 0.1


@pytest.mark.parametrize(
    "argv",
    [
        ["demo", "--out", "."],
        ["bench", "gait", "--methods", "nothing"],
        ["bench", "gait", "--workers", "0"],
        ["bench", "gait", "--ray", "nowhere"],
    ],
)
def test_mistakes_give_one_line_and_a_failing_status(argv, capsys):
    assert main(argv) == 1
    assert capsys.readouterr().err.count("\n") == 1


def test_scores_are_shares_of_the_true_reward_learner_above_standing_still():
    rows = [{"task": "a", "method": "true-reward", "value": value, "still": 10, "expert": 120} for value in (100, 120)]
    rows.append({"task": "a", "method": "oirl-4", "value": "60"})
    transfer.share_of_true_reward(rows)
    assert [row["score"] for row in rows] == [0.9, 1.1, 0.5]
    for row in rows:
        row["expert"] = 210  # Those learners have not solved the task.
    transfer.share_of_true_reward(rows)
    assert [row["score"] for row in rows] == [0.45, 0.55, 0.25]


def test_phase_agreement_runs_from_the_top_usage_to_one():
    phases = np.arange(1600)
    assert phase_agreement(phases, phases // 400) == 1
    assert phase_agreement(phases, phases % 4 // 3) == 0.75


@pytest.mark.parametrize("name", ["oirl-2", "oirl-2+policy", "thesis", "airl-cloned", "optiongan", "near-end"])
def test_a_job_writes_one_row_per_target_and_is_not_run_twice(name, monkeypatch):
    monkeypatch.setattr("imitation_oirl.bench.protocol.N_EPISODES", 1)
    monkeypatch.setattr("imitation_oirl.bench.protocol.N_DEMOS", 10)
    protocol = transfer.Protocol("Pendulum-v1", {"Again": "Pendulum-v1"}, 2048, 4096)
    monkeypatch.setitem(methods.VARIANTS, "oirl-2", {"n_options": 2, "recipe": {"cloning_updates": 5}})
    monkeypatch.setattr("imitation_oirl.algorithms.Recipe.cloning_updates", 5)
    jobs = protocol.jobs({"true-reward": 1, name: 1})
    runner.run_jobs(jobs, Path("rows.csv"), transfer.share_of_true_reward)
    runner.run_jobs([dataclasses.replace(job, run=None) for job in jobs], Path("rows.csv"))
    reference, row = runner.read_rows(Path("rows.csv"))
    best, still = float(reference["expert"]), float(reference["still"])
    assert row["score"] == pytest.approx((float(row["value"]) - still) / (best - still), abs=1e-3)
    folder = Path(f"rows-runs/Again/{name}-seed0")
    (episode,) = load_demos(folder / "Again/episodes.npz")
    assert episode.rews.sum() == pytest.approx(float(row["value"]), abs=0.01)
    if name.startswith("oirl"):
        policy = runs.Run(folder / "Again").policy()
        seen = policy.vec_normalize.normalize_obs(episode.obs[0]) if policy.vec_normalize else episode.obs[0]
        assert policy.predict(seen, deterministic=True)[0] == pytest.approx(episode.acts[0], abs=1e-5)


@pytest.mark.parametrize("task", ["oirl/Ant-v0", "oirl/LavaCrossing-M-v0"])
def test_the_control_has_as_many_parameters_as_four_options(task):
    def size(name):
        settings = training.train_settings({"env": task, **methods.train_settings(name, venv.observation_space)})
        return len(learners.make_generator(settings, venv).policy.parameters_to_vector())

    venv = make_venv(task, 16)
    one, four = size("oirl-1"), size("oirl-4")
    assert four <= one < 1.05 * four


def test_tables_and_curves_come_from_the_saved_rows(capsys):
    assert main(["bench", "outside", "--no-run", "--out", str(RESULTS), "--plot", "curves.png"]) == 0
    rows = runner.read_rows(RESULTS / "outside.csv")
    scores = [row["score"] for row in rows if (row["task"], row["method"]) == ("Reacher", "oirl")]
    assert f"| {np.mean(scores):.3f} " in capsys.readouterr().out
    assert imread("curves.png").std() > 0.05
