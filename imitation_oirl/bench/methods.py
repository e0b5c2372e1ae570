"""The methods that the transfer suites compare. All get the same environments, demonstrations and steps."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.algorithms.adversarial.airl import AIRL
from imitation.data.types import Trajectory
from imitation.policies.base import NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicShapedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.algorithms import Recipe
from imitation_oirl.algorithms.option_gan import OptionGAN, gated_trpo
from imitation_oirl.rl.presets import generator_settings
from imitation_oirl.skills import LabelledDemos
from sb3_options import GridCNN
from sb3_options.layers import is_symbolic_grid

_CONTROL_WIDTH = 71
"""With layers this wide, one option has at least the parameters of four with 64."""

VARIANTS: dict[str, dict[str, Any]] = {
    "oirl": {},
    "oirl-4": {},
    "oirl-2": {"n_options": 2},
    "oirl-1": {"n_options": 1},
    "no-route": {"recipe": {"progress_weight": 0.0}},
    "no-scout": {"recipe": {"scout_share": 0.0}},
    "one-scout": {"recipe": {"scout_steps": 0}},
    "no-cloning": {"recipe": {"cloning_updates": 0}},
    "no-actions": {},
    "network": {"recipe": {"reward": "network"}},
    "bare-network": {"recipe": {"reward": "network", "scout_share": 0.0}},
    "thesis": {"preset": "thesis"},
}
"""OIRL, with these changes to the settings of ``oirl train``."""


def train_settings(name: str, space: spaces.Space) -> dict[str, Any]:
    """A variant's settings for an observation space."""
    if VARIANTS[name].get("n_options") != 1:
        return VARIANTS[name]
    wider = {"features_extractor_kwargs": {"features_dim": _CONTROL_WIDTH}}
    policy = wider if is_symbolic_grid(space) else {"net_arch": [_CONTROL_WIDTH] * 2}
    return VARIANTS[name] | {"algo_kwargs": {"policy_kwargs": policy}}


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
        obs, actions = (th.as_tensor(x, device=policy.device) for x in (joined.observations(rows), joined.acts[rows]))
        optimizer.zero_grad()
        (-policy.evaluate_actions(obs, actions)[1].mean()).backward()
        optimizer.step()
    return trainer


def option_gan(venv: VecEnv, demos: Sequence[Trajectory], seed: int) -> Any:
    """OptionGAN with four options."""
    return OptionGAN(venv, demos, gen_algo=gated_trpo(venv, seed=seed))


PEERS: dict[str, Callable[[VecEnv, Sequence[Trajectory], int], Any]] = {
    "airl": airl,
    "airl-cloned": cloned_airl,
    "optiongan": option_gan,
}
"""Each builds a trainer from an environment, demonstrations and a seed."""
