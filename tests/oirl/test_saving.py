import json
import os
import pickle
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch as th
from imitation.rewards import reward_nets
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toy_tasks import IMAGE, Clock, Noise, random_demos, small_generator, small_trainer, steps_of

from imitation_oirl import OIRL, load_reward, save_reward, with_reward
from imitation_oirl.rewards import storage


def everything(trainer):
    normalizer = trainer.gen_algo.get_vec_normalize_env()
    scout = trainer._schedule.scout
    return {
        "policy": trainer.policy.state_dict(),
        "scout": scout.policy.state_dict() if scout else {},
        "train": trainer.reward_train.state_dict(),
        "test": trainer.reward_test.state_dict(),
        "past": trainer._transfer.stages.buffers["states"].fields[0] if trainer._transfer.stages else 0,
        "steps": trainer.gen_algo.num_timesteps,
        "normalizer": normalizer.obs_rms.var if normalizer else 0,
    }


def build(name):
    venv = make_vec_env(Noise, 2, seed=0)
    venv = VecNormalize(venv) if name == "normalized" else venv
    if name == "sac":
        generator = SAC(
            "MlpPolicy",
            venv,
            learning_starts=8,
            batch_size=8,
            buffer_size=100,
            train_freq=4,
            policy_kwargs={"net_arch": [8]},
            seed=0,
        )
        return venv, {"gen_algo": generator, "gen_train_timesteps": 32}
    schedule = {"learning_rate": lambda left: 1e-3 * left}
    if name == "ppo":
        net = reward_nets.BasicShapedRewardNet(
            venv.observation_space, venv.action_space, normalize_input_layer=RunningNorm
        )
        return venv, {"gen_algo": small_generator(venv, PPO, **schedule), "reward_net": net}
    return venv, {"gen_algo": small_generator(venv, **schedule)}


@pytest.mark.parametrize("name", ["options", "normalized", "ppo", "sac"])
def test_a_resumed_run_ends_exactly_where_the_original_does(name, monkeypatch):
    """Environments cannot be saved, so the original restarts its episodes at the save, as a loaded run does."""
    monkeypatch.setattr("imitation_oirl.algorithms.schedule._SHORTEST_PHASE", 64)
    venv, kwargs = build(name)
    original = small_trainer(venv=venv, **kwargs)

    def save_midway(round_number):
        if round_number == 4:
            original.save("trainer")
            original._schedule.restart_episodes()

    original.train(12 * 32, save_midway)
    resumed = OIRL.load("trainer", build(name)[0])
    resumed.train()
    th.testing.assert_close(everything(resumed), everything(original), rtol=0, atol=0)


def test_loading_refuses_an_environment_that_does_not_fit():
    small_trainer(venv=VecNormalize(make_vec_env(Noise, 2))).save("trainer")
    for venv, message in (
        (make_vec_env(Noise, 2), "VecNormalize"),
        (make_vec_env(Noise, 3), "2 environments"),
        (VecNormalize(make_vec_env(Clock, 2)), "spaces do not match"),
    ):
        with pytest.raises(ValueError, match=message):
            OIRL.load("trainer", venv)


SAVING_FOR_EVER = """
from toy_tasks import small_trainer
trainer = small_trainer()
trainer.train(64, progress_bar=False)
while True:
    trainer.save("trainer")
"""


def test_a_process_killed_while_saving_leaves_a_file_that_resumes():
    path = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    with subprocess.Popen([sys.executable, "-c", SAVING_FOR_EVER], env={**os.environ, "PYTHONPATH": path}) as child:
        while child.poll() is None and not (Path("trainer").exists() and list(Path().glob(".*.partial"))):
            time.sleep(0.0005)
        child.kill()
    trainer = OIRL.load("trainer", make_vec_env(Noise, 2))
    trainer.train(32)
    assert trainer.gen_algo.num_timesteps == 96


@pytest.mark.parametrize("kind", ["options", "ppo"])
@pytest.mark.parametrize("broken", ["reward", "policy", "observations"])
def test_a_loss_that_is_not_finite_stops_and_spares_the_checkpoint(broken, kind):
    venv, kwargs = build(kind)
    trainer = small_trainer(venv=venv, **kwargs)

    def poison(round_number):
        if round_number == 1 and broken == "observations":
            venv.envs[0].unwrapped._observe = lambda: np.full(3, np.nan, np.float32)
        elif round_number == 1:
            weight = list((trainer.reward_train if broken == "reward" else trainer.policy).parameters())[-1]
            weight.register_hook(lambda grad: grad * np.nan)

    # PPO's own distributions notice a broken policy first.
    with pytest.raises((FloatingPointError, ValueError), match=r"not finite|invalid values"):
        trainer.train(320, poison, checkpoint_path="trainer", checkpoint_interval=32)
    assert OIRL.load("trainer", make_vec_env(Noise, 2)).gen_algo.num_timesteps == 64


class Custom(reward_nets.RewardNet):
    def __init__(self, *spaces):
        super().__init__(*spaces)
        self.weight = th.nn.Parameter(th.randn(3))

    def forward(self, state, action, next_state, done):
        return state @ self.weight


@pytest.mark.parametrize("name", ["shaped", "normalized", "cnn", "custom"])
def test_rewards_with_a_users_net_survive_their_file(name):
    def make():
        return Noise(IMAGE, Clock.action_space) if name == "cnn" else Noise()

    spaces = (make().observation_space, make().action_space)
    net = {"cnn": reward_nets.CnnRewardNet, "custom": Custom}.get(name, reward_nets.BasicShapedRewardNet)(*spaces)
    if name == "normalized":
        net = reward_nets.BasicRewardNet(
            *spaces, use_next_state=True, activation=th.nn.Tanh, normalize_input_layer=RunningNorm
        )
        net = reward_nets.NormalizedRewardNet(net, RunningNorm)
    trainer = small_trainer(make, reward_net=net)
    trainer.train(96)
    save_reward(trainer.reward_test, "reward")
    if name == "custom":
        with pytest.raises(ValueError, match="reward_net="):
            load_reward("reward")
    loaded = load_reward("reward", reward_net=Custom(*spaces) if name == "custom" else None)
    steps = steps_of(random_demos(make)[0])
    np.testing.assert_array_equal(loaded.predict_processed(*steps), trainer.reward_test.predict_processed(*steps))


def test_a_reward_refuses_observations_that_do_not_fit():
    save_reward(small_trainer().reward_test, "reward")
    with pytest.raises(ValueError, match=r"\(3,\).*\(1,\)"):
        load_reward("reward", Clock())
    with pytest.raises(ValueError, match="observations"):
        with_reward(Clock(), load_reward("reward"))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_damaged_pickled_oversized_and_newer_reward_files_are_refused(monkeypatch):
    save_reward(small_trainer().reward_test, "good.npz")
    arrays = dict(np.load("good.npz"))
    Path("empty").touch()
    Path("cut").write_bytes(Path("good.npz").read_bytes()[:5000])
    Path("pickle").write_bytes(pickle.dumps(Trap()))
    np.savez("object.npz", **arrays, extra=np.array([Trap()]))
    np.savez("partial.npz", description=arrays["description"])
    for path in ("empty", "cut", "pickle", "object.npz", "partial.npz"):
        with pytest.raises(ValueError, match="not a whole reward file"):
            load_reward(path)
    assert not Path("unpickled").exists()
    np.savez("newer.npz", description=json.dumps(json.loads(str(arrays["description"])) | {"version": 4}))
    with pytest.raises(ValueError, match="format version 4"):
        load_reward("newer.npz")
    monkeypatch.setattr(storage, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="unpacks to more"):
        load_reward("good.npz")


def test_damaged_and_newer_trainer_files_are_refused():
    Path("empty").touch()
    with zipfile.ZipFile("newer", "w") as archive:
        archive.writestr("format.json", '{"version": 4}')
        archive.writestr("state.pt", "")
    for path, message in (("empty", "not a whole file"), ("newer", "format version 4")):
        with pytest.raises(ValueError, match=message):
            OIRL.load(path, Noise())
