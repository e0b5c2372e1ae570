"""The methods that the transfer suites compare. All get the same environments, demonstrations and steps."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch as th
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
from imitation_oirl.rewards import ExportedReward
from imitation_oirl.rl.presets import generator_settings
from imitation_oirl.skills import LabelledDemos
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


def cloned_airl(venv: VecEnv, demos: Sequence[Trajectory], seed: int) -> AIRL:
    """``airl``, whose generator starts from as much cloning as OIRL's."""
    trainer, joined, rng = airl(venv, demos, seed), LabelledDemos.of(demos), np.random.default_rng(seed)
    policy: Any = trainer.policy
    optimizer = th.optim.Adam(policy.parameters(), 1e-3)
    policy.set_training_mode(True)
    for rows in rng.integers(len(joined), size=(Recipe.cloning_updates, 256)):
        obs, actions = (th.as_tensor(x) for x in (joined.observations(rows), joined.acts[rows]))
        optimizer.zero_grad()
        (-policy.evaluate_actions(obs, actions)[1].mean()).backward()
        optimizer.step()
    return trainer


class RouteAlone(OIRL):
    """Exports its progress term, and stages that give every state the same level."""

    @property
    def reward_test(self) -> ExportedReward:
        reward: Any = super().reward_test
        for stage in reward.heads.stages:
            stage.weights.zero_()
            stage.bias.copy_(stage.top - stage.span)
        return reward


def route_alone(venv: VecEnv, demos: Sequence[Trajectory], seed: int) -> OIRL:
    """The progress term, which no agent has a part in."""
    return RouteAlone(venv, demos, gen_algo=OptionPPO(**generator_settings(venv), seed=seed))


def option_gan(venv: VecEnv, demos: Sequence[Trajectory], seed: int) -> Any:
    """OptionGAN with four options."""
    return OptionGAN(venv, demos, gen_algo=gated_trpo(venv, seed=seed))


METHODS: dict[str, Method] = {
    "oirl": oirl,
    "oirl-4": oirl,
    "oirl-2": partial(oirl, n_options=2),
    "oirl-1": partial(oirl, n_options=1),
    "route-alone": route_alone,
    "no-route": partial(oirl, progress_weight=0.0),
    "no-scout": partial(oirl, scout_share=0.0),
    "one-scout": partial(oirl, scout_steps=0),
    "network": partial(oirl, reward="network"),
    "thesis": thesis,
    "airl": airl,
    "airl-cloned": cloned_airl,
    "optiongan": option_gan,
}
