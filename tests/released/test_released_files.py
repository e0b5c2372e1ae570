"""Files that released commits wrote (see write_files.py) open, and give the outputs that those commits gave."""

from pathlib import Path

import numpy as np
import pytest

from imitation_oirl import OIRL, load_reward, save_reward
from imitation_oirl.envs import make_venv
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
