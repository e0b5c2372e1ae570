"""Runs the examples as a user would."""

import json
import re
import runpy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from imitation_oirl.envs.scripts import SCRIPTS, scripted_demos
from sb3_options import OptionPPO

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return capsys.readouterr().out


def test_every_example_has_a_test():
    assert all(f'"{path.stem}"' in Path(__file__).read_text() for path in EXAMPLES.glob("*.py"))


def test_option_ppo_learns_to_balance(capsys):
    assert int(re.search(r"Mean return: (\d+)", run("options_on_your_task", capsys))[1]) > 150


def test_the_transferred_policy_reaches_its_goal(capsys):
    assert int(re.search(r"in (\d+) of its last 100", run("learn_and_transfer", capsys))[1]) >= 90


def test_the_options_are_the_experts_phases():
    labels = runpy.run_path(str((EXAMPLES / "split_into_skills").with_suffix(".py")))["labels"]
    phases = scripted_demos(gym.make("oirl/PickPlace-v0"), SCRIPTS["oirl/PickPlace-v0"], 50, 0)[1]
    counts = np.histogram2d(np.concatenate(phases), np.concatenate([x.path for x in labels]), [np.arange(4)] * 2)[0]
    assert len(set(counts.argmax(1))) == 3
    assert counts.max(1).sum() > 0.9 * counts.sum()


def test_the_tutorial_ends_with_a_policy_that_works():
    cells, names = json.loads((EXAMPLES / "tutorial.ipynb").read_text())["cells"], {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    assert len(set(names["skills"].labels[0])) == 3
    assert (names["before"].verdict, names["after"].verdict) == ("fails", "succeeds")
    assert np.mean(names["misses"] < 0.05) > 0.85


def test_tabular_example(capsys):
    expert, learner = map(int, re.findall(r"(\d+)% of episodes", run("tabular_irl", capsys)))
    assert learner >= expert - 5 > 50


def test_rl_zoo_trains_and_saves_option_ppo(capsys, monkeypatch):
    pytest.importorskip("rl_zoo3")
    arguments = f"--algo option_ppo --env CartPole-v1 -n 1024 --eval-freq -1 --conf-file {EXAMPLES / 'rl_zoo.yml'}"
    monkeypatch.setattr(sys, "argv", ["rl_zoo.py", *arguments.split()])
    run("rl_zoo", capsys)
    assert OptionPPO.load("logs/option_ppo/CartPole-v1_1/CartPole-v1.zip").num_timesteps == 1024
