"""Files that released commits wrote (see write_files.py) open, and give the outputs that those commits gave."""

import sys
import types
from pathlib import Path

import numpy as np
import own_code
import pytest

from imitation_oirl import OIRL, load_reward, save_reward
from imitation_oirl.envs import make_venv
from imitation_oirl.runs.policies import open_policy
from sb3_options import OptionPPO

HERE = Path(__file__).parent
TASKS = {"pendulum": "Pendulum-v1", "route": "oirl/PointMaze-v0", "own-net": "CartPole-v1"}


def files(suffix):
    return pytest.mark.parametrize("path", sorted(HERE.glob(f"*/*{suffix}")), ids=lambda x: f"{x.parent.name}-{x.stem}")


def outputs(folder, name):
    with np.load(folder / "outputs.npz") as arrays:
        return {key.partition("/")[2]: arrays[key] for key in arrays if key.startswith(name + "/")}


def assert_same_rewards(reward, stored):
    steps = [stored[key] for key in ("obs", "acts", "next_obs", "done")]
    rewards = reward.predict_processed(*steps, done_is_terminal=True)
    np.testing.assert_allclose(rewards, stored["rewards"], rtol=1e-4, atol=1e-5)


def assert_same_actions(policy, stored):
    np.testing.assert_allclose(policy.predict(stored["obs"], deterministic=True)[0], stored["actions"], atol=1e-5)


@files("-reward.npz")
def test_rewards_are_the_same_also_after_saving_again(path):
    stored, reward = outputs(path.parent, path.stem.removesuffix("-reward")), load_reward(path)
    assert_same_rewards(reward, stored)
    save_reward(reward, "again.npz")
    assert_same_rewards(load_reward("again.npz"), stored)


@files("-model.zip")
def test_models_act_the_same(path):
    assert_same_actions(OptionPPO.load(path), outputs(path.parent, "pendulum"))
    assert not OptionPPO.load(path).gamma_is_default


@files("-trainer.zip")
def test_trainers_keep_their_reward_and_policy_and_train_on(path):
    name = path.stem.removesuffix("-trainer")
    stored, venv = outputs(path.parent, name), make_venv(TASKS[name], 2)
    trainer = OIRL.load(path, venv)
    assert_same_rewards(trainer.reward_test, stored)
    assert_same_actions(trainer.policy, stored)
    trainer.save("again.zip")
    trainer = OIRL.load("again.zip", venv)
    assert_same_rewards(trainer.reward_test, stored)
    before = trainer.gen_algo.num_timesteps
    trainer.train(256, progress_bar=False)
    assert trainer.gen_algo.num_timesteps == before + 256


OWN = HERE / "316b031" / "own-code"


def assert_runs_the_scripts_code(model):
    assert_same_actions(model, outputs(OWN, "own"))
    schedules = model.lr_schedule, model.clip_range, model.clip_range_vf
    assert [schedule(0.5) for schedule in schedules] == pytest.approx([0.002, 0.2, 0.5])


def test_a_scripts_own_code_outlives_the_python_that_stored_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", own_code)
    assert_runs_the_scripts_code(OptionPPO.load(OWN / "model"))
    assert_same_actions(open_policy(OWN / "model.zip")[0], outputs(OWN, "own"))
    trainer = OIRL.load(OWN / "trainer.zip", make_venv("Pendulum-v1", 2))
    assert_runs_the_scripts_code(trainer.gen_algo)
    assert_same_rewards(trainer.reward_test, outputs(OWN, "own"))
    trainer.save("again.zip")

    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))  # The new file needs no definitions.
    trainer = OIRL.load("again.zip", make_venv("Pendulum-v1", 2))
    assert_same_rewards(trainer.reward_test, outputs(OWN, "own"))
    trainer.train(256, progress_bar=False)
    assert trainer.gen_algo.num_timesteps > 256


def test_code_that_is_not_defined_is_named_and_another_lambda_is_not_taken_for_it(monkeypatch):
    script = types.ModuleType("__main__")
    exec("clip = lambda left: 0.3 + 0.2 * left", vars(script))
    monkeypatch.setitem(sys.modules, "__main__", script)
    with pytest.raises(ValueError, match=r"holds __main__\.Linear\.\w+ as another Python's bytecode"):
        OIRL.load(OWN / "trainer.zip", make_venv("Pendulum-v1", 2))
    kwargs = {"net_arch": [8], "features_extractor_class": own_code.Squashed}
    given = {"learning_rate": 0.1, "policy_kwargs": kwargs, "clip_range_vf": None}
    with pytest.raises(ValueError, match="<lambda>"):
        OptionPPO.load(OWN / "model.zip", custom_objects=given)
    assert_same_actions(
        OptionPPO.load(OWN / "model.zip", custom_objects=given | {"clip_range": 0.2}), outputs(OWN, "own")
    )
