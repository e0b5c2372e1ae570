"""The methods that the transfer suites compare. All get the same environments, demonstrations and steps."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from imitation.algorithms.adversarial.airl import AIRL
from imitation.data.types import Trajectory
from imitation.policies.base import NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicShapedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.algorithms import OIRL, Recipe
from imitation_oirl.algorithms.option_gan import OptionGAN, gated_trpo
from imitation_oirl.rl.presets import generator_settings
from sb3_options import GridCNN, OptionPPO
from sb3_options.layers import is_symbolic_grid

Method = Callable[[VecEnv, Sequence[Trajectory], int], Any]
"""Builds a trainer from an environment, demonstrations and a seed."""

_CONTROL_WIDTH = 71
"""With layers this wide, one option has at least the parameters of four with 64."""


def oirl(venv: VecEnv, demos: Sequence[Trajectory], seed: int, n_options: int = 4, **changes: Any) -> OIRL:
    """OIRL as it comes, apart from any ``changes`` to its recipe."""
    settings = generator_settings(venv)
    if n_options == 1 and is_symbolic_grid(venv.observation_space):
        settings["policy_kwargs"] = {"features_extractor_kwargs": {"features_dim": _CONTROL_WIDTH}}
    elif n_options == 1:
        settings["policy_kwargs"] = {"net_arch": [_CONTROL_WIDTH] * 2}
    generator = OptionPPO(**settings, n_options=n_options, seed=seed)
    return OIRL(venv, demos, gen_algo=generator, recipe=dataclasses.replace(Recipe(), **changes))


def thesis(venv: VecEnv, demos: Sequence[Trajectory], seed: int) -> OIRL:
    """Four options with the thesis's settings."""
    grid = is_symbolic_grid(venv.observation_space)
    settings = {**generator_settings(venv), **Recipe.thesis_generator(grid)}
    return OIRL(venv, demos, gen_algo=OptionPPO(**settings, seed=seed), recipe=Recipe.thesis(grid))


def airl(
    venv: VecEnv, demos: Sequence[Trajectory], seed: int, demo_batch_size: int = 512, **generator_changes: Any
) -> AIRL:
    """imitation's AIRL with a state-only reward, and with OIRL's widths, batches and numbers of updates."""
    settings = generator_settings(venv) | generator_changes
    if is_symbolic_grid(venv.observation_space):
        settings["policy_kwargs"] = {"features_extractor_class": GridCNN, "net_arch": []}
    else:
        settings["policy_kwargs"] = {"features_extractor_class": NormalizeFeaturesExtractor}
    generator = PPO(**settings, seed=seed)
    reward_net = BasicShapedRewardNet(
        venv.observation_space,
        venv.action_space,
        reward_hid_sizes=(64, 64),
        potential_hid_sizes=(64, 64),
        use_action=False,
        normalize_input_layer=RunningNorm,
    )
    folder = tempfile.TemporaryDirectory()
    trainer = AIRL(
        demonstrations=demos,
        demo_batch_size=demo_batch_size,
        venv=venv,
        gen_algo=generator,
        reward_net=reward_net,
        n_disc_updates_per_round=8,
        allow_variable_horizon=True,
        custom_logger=logger.configure(folder.name, []),
    )
    vars(trainer)["_log_folder"] = folder  # It is removed with the trainer.
    return trainer


def option_gan(venv: VecEnv, demos: Sequence[Trajectory], seed: int) -> Any:
    """OptionGAN with four options."""
    return OptionGAN(venv, demos, gen_algo=gated_trpo(venv, seed=seed))


METHODS: dict[str, Method] = {
    "oirl-4": oirl,
    "oirl-2": partial(oirl, n_options=2),
    "oirl-1": partial(oirl, n_options=1),
    "thesis": thesis,
    "airl": airl,
    "optiongan": option_gan,
}
