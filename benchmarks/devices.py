"""Times every learner on the CPU and on a GPU, in seconds on the clock. Run it on an idle machine that has one.

python benchmarks/devices.py [NUMBER OF A CASE ...] [--devices cpu cuda]

Each case runs once briefly, to warm the device up, and is then built anew and timed.
"""

import argparse
from functools import partial

import gymnasium as gym
import numpy as np
import torch as th
from speed import quietly, seconds, show
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from imitation_oirl import OIRL, OptionGAN, Recipe, adapt, new_learner
from imitation_oirl.algorithms.option_gan import gated_trpo
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.rl.presets import generator_settings
from sb3_options import OptionPPO

WARM_UP = 2048


class Pictures(gym.Env):
    """Noise of Atari's size, which takes next to no time to step."""

    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(4)
    frames = np.random.default_rng(0).integers(256, size=(64, 4, 84, 84), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.frames[0], {}

    def step(self, action):
        self.time += 1
        return self.frames[self.np_random.integers(64)], float(action == 0), False, self.time == 64, {}


def copies(task):
    return make_vec_env(Pictures, 16, 0) if task == "pictures" else make_venv(task, 16, 0)


def ppo(kind, task, device, steps):
    kind(**generator_settings(copies(task)), seed=0, device=device).learn(steps)


def inverse_rl(kind, task, device, steps):
    venv = copies(task)
    generator = OptionPPO(**generator_settings(venv), seed=0, device=device)
    demos = run_policy(generator, venv, 16).episodes if task == "pictures" else expert_demos(task, 20)
    trainer = kind(venv, demos, gen_algo=generator, recipe=Recipe(cloning_updates=steps // 100))
    quietly(trainer.train, steps)


def option_gan(task, device, steps):
    venv = copies(task)
    quietly(OptionGAN(venv, expert_demos(task, 20), gen_algo=gated_trpo(venv, seed=0, device=device)).train, steps)


def transfer(task, device, steps):
    reward = OIRL(copies(task), expert_demos(task, 20)).reward_test.to(device)
    new_learner(copies(task), reward, 0, device=device).learn(steps)


def adapting(task, device, steps):
    demos, target = expert_demos(task), copies(task.replace("-v0", "-Changed-v0"))
    adapt(target, demos, OIRL(copies(task), demos).reward_test, steps, seed=0, progress_bar=False, device=device)


CASES = {
    "OptionPPO on vectors": (partial(ppo, OptionPPO, "HalfCheetah-v4"), 32_768),
    "SB3's PPO on vectors": (partial(ppo, PPO, "HalfCheetah-v4"), 32_768),
    "OptionPPO on a grid": (partial(ppo, OptionPPO, "oirl/LavaCrossing-M-v0"), 32_768),
    "OptionPPO on pictures": (partial(ppo, OptionPPO, "pictures"), 4096),
    "SB3's PPO on pictures": (partial(ppo, PPO, "pictures"), 4096),
    "OIRL on vectors": (partial(inverse_rl, OIRL, "oirl/PickPlace-v0"), 32_768),
    "OIRL on a grid": (partial(inverse_rl, OIRL, "oirl/DoorKey-v0"), 16_384),
    "OIRL on pictures": (partial(inverse_rl, OIRL, "pictures"), 2048),
    "OptionGAN": (partial(option_gan, "oirl/PickPlace-v0"), 32_768),
    "new_learner on vectors": (partial(transfer, "oirl/PickPlace-v0"), 32_768),
    "new_learner on a grid": (partial(transfer, "oirl/DoorKey-v0"), 32_768),
    "adapt": (partial(adapting, "oirl/PickPlace-v0"), 30_000),
}

if __name__ == "__main__":
    th.set_num_threads(1)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    args = parser.parse_args()
    for index in args.cases or range(len(CASES)):
        title, (case, n_steps) = list(CASES.items())[index]
        spent = {}
        for name in args.devices:
            case(name, WARM_UP)
            spent[name] = seconds(partial(case, name, n_steps))
        show(f"{title}, {n_steps:,} steps, seconds", **spent)
