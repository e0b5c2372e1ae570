"""Trains the shipped experts on their tasks' own rewards, and skips those that exist.

python benchmarks/train_experts.py [task ...]
"""

import sys

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnvWrapper

from imitation_oirl.envs import MAZES, make_venv
from imitation_oirl.envs.experts import WEIGHTS, expert_demos, weights_name
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.rl.presets import cautious_settings

STEPS = {
    "oirl/Ant-v0": 2_000_000,
    "oirl/AntMaze-v0": 3_000_000,
    "oirl/AntPush-v0": 3_000_000,
    "HalfCheetah-v4": 1_500_000,
    "Walker2d-v4": 1_200_000,
    "Ant-v4": 1_500_000,
    "Hopper-v4": 700_000,
    "Swimmer-v4": 400_000,
    "Reacher-v4": 500_000,
    "InvertedDoublePendulum-v4": 300_000,
    "oirl/BipedalWalker-v0": 1_500_000,
    "Pendulum-v1": 300_000,
    "CartPole-v1": 100_000,
}


class Careful(VecEnvWrapper):
    """Charges an ant in a maze for what may lose the episode: tilting, and passing near the block's corner."""

    def __init__(self, venv, has_block):
        super().__init__(venv)
        self.has_block = has_block

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        tilt = np.clip(np.square(obs[:, 4:6]).sum(1) - 0.04, 0, 0.2)
        nearness = np.maximum(0, 4.5 - np.linalg.norm(obs[:, :2] - (-4, 4), axis=1)) * (obs[:, 1] < 6)
        return obs, rewards - (12 * tilt + 0.5 * nearness if self.has_block else 4 * tilt), dones, infos


def learner(task):
    venv = make_venv(task, 16, seed=0)
    if task.removesuffix("-v0").endswith(tuple(MAZES)):
        venv, settings = Careful(venv, "Push" in task), {"gae_lambda": 0.8, "policy_kwargs": {"log_std_init": -1}}
    elif task in ("Walker2d-v4", "Hopper-v4"):
        settings = cautious_settings(venv)
    elif task == "Swimmer-v4":  # With a short horizon it makes one stroke, and drifts.
        settings = {"gamma": 0.9999, "gae_lambda": 0.98}
    elif task == "oirl/BipedalWalker-v0":  # With little noise it only shuffles.
        settings = {"policy_kwargs": {"log_std_init": 0}, "gae_lambda": 0.95}
    else:
        settings = {"policy_kwargs": {"log_std_init": -1}, "gae_lambda": 0.95}
    return new_learner(venv, None, seed=0, **settings | {"ent_coef": 0.0})


def weights_for_raw_observations(model):
    """Folds VecNormalize into the first layers."""
    weights = {name: tensor.numpy().copy() for name, tensor in model.policy.state_dict().items()}
    statistics = model.get_vec_normalize_env().obs_rms
    for tower in ("policy_net", "value_net"):
        layer = f"mlp_extractor.{tower}.0"
        weights[f"{layer}.weight"] /= np.sqrt(statistics.var + 1e-8)
        weights[f"{layer}.bias"] -= weights[f"{layer}.weight"] @ statistics.mean
    return weights


def main():
    th.set_num_threads(1)
    for task in sys.argv[1:] or STEPS:
        path = WEIGHTS / weights_name(task)
        if not path.is_file():
            np.savez(path, **weights_for_raw_observations(learner(task).learn(STEPS[task])))
        returns = [episode.rews.sum() for episode in expert_demos(task, 10)]
        print(f"{task}: {np.mean(returns):.1f} +- {np.std(returns):.1f}", flush=True)


if __name__ == "__main__":
    main()
