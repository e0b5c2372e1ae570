"""A user's script, whose classes and schedules are stored as bytecode. Run it as write_files.py, with Python 3.11."""

import sys
from pathlib import Path

import numpy as np
import torch as th
from imitation.rewards.reward_nets import RewardNet
from stable_baselines3.common.torch_layers import FlattenExtractor
from write_files import RECIPE, SMALL, outputs

from imitation_oirl import OIRL, Recipe
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from sb3_options import OptionPPO

SHARPNESS = 3.0
SCHEDULES = {"clip_range": lambda left: 0.1 + 0.2 * left, "clip_range_vf": lambda left: 0.5 * left + 0.25}


def falling(start):
    def rate(left):
        return start * left

    return rate


class Squashed(FlattenExtractor):
    @th.no_grad()
    def forward(self, obs):
        return th.tanh(SHARPNESS * super().forward(obs))


class Linear(RewardNet):
    def __init__(self, venv):
        super().__init__(venv.observation_space, venv.action_space)
        self.layer = th.nn.Linear(3, 1)

    def forward(self, state, action, next_state, done):
        return sum([self.layer(x)[:, 0] for x in (state, next_state)])


if __name__ == "__main__":
    folder, venv, demos = Path(sys.argv[1]), make_venv("Pendulum-v1", 2, 0), expert_demos("Pendulum-v1", 1)
    settings = SMALL | SCHEDULES | {"policy_kwargs": {"net_arch": [8], "features_extractor_class": Squashed}}
    generator = OptionPPO("MlpPolicy", venv, learning_rate=falling(0.004), seed=0, **settings)
    recipe = Recipe(**RECIPE, scout_kwargs={"policy_kwargs": {"net_arch": [8]}})
    trainer = OIRL(venv, demos, gen_algo=generator, reward_net=Linear(venv), recipe=recipe, demo_batch_size=32)
    trainer.train(512, progress_bar=False)
    folder.mkdir()
    trainer.save(folder / "trainer.zip")
    generator.save(folder / "model.zip")
    np.savez_compressed(folder / "outputs.npz", **outputs("own", demos[0], trainer.reward_test, trainer.policy))
