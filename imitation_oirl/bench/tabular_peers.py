"""imitation's MCE IRL and this library's OIRL, set up to learn a tabular MDP's reward from its (S, d) features."""

import dataclasses
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import Trajectory
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from stable_baselines3.common.env_util import make_vec_env

from imitation_oirl.algorithms import OIRL, Recipe
from imitation_oirl.rl.presets import generator_settings
from imitation_oirl.tabular import TabularEnv, TabularMDP
from imitation_oirl.tabular.expert import Expert
from sb3_options import OptionPPO

MCE_LEARNING_RATE = 1.0
"""On grids that the suite does not report, 0.1 to 3 ended alike, and imitation's 0.01 was far from converged."""
OIRL_STEPS = 150_000


class MceLearner:
    """imitation's ``MCEIRL`` with a linear reward that starts at zero. It needs seals.

    ``MCEIRL`` plans without a discount while it trains, whatever its ``discount`` is. So that it models the expert's
    planning, each step here leads with probability 1 - gamma to an extra state with no features.
    """

    def __init__(self, mdp: TabularMDP, demos: Sequence[Trajectory], lr: float = MCE_LEARNING_RATE) -> None:
        from imitation.algorithms.mce_irl import MCEIRL
        from seals.base_envs import TabularModelPOMDP

        self._features, expert = mdp.features, Expert(mdp, demos)
        dynamics = mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1)
        transitions = np.pad(mdp.gamma * dynamics, [(0, 1), (0, 0), (0, 1)])
        transitions[..., -1] = 1 - transitions.sum(-1)
        horizon = round(5 / (1 - mdp.gamma))
        occupancy = expert.occupancy.sum(1) * (1 - mdp.gamma ** (horizon + 1))
        env = TabularModelPOMDP(
            transition_matrix=transitions,
            observation_matrix=np.pad(mdp.features, [(0, 1), (0, 0)]).astype(np.float32),
            reward_matrix=np.zeros(mdp.n_states + 1),
            horizon=horizon,
            initial_state_dist=np.append(expert.starts, 0),
        )
        self._net = BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=())
        for parameter in self._net.parameters():
            th.nn.init.zeros_(parameter)
        with tempfile.TemporaryDirectory() as folder:
            silent = logger.configure(folder, format_strs=[])
        settings: dict[str, Any] = {"optimizer_kwargs": {"lr": lr}, "log_interval": None, "custom_logger": silent}
        visits = np.append(occupancy, horizon + 1 - occupancy.sum())
        self._trainer = MCEIRL(visits, env, self._net, np.random.default_rng(0), **settings)

    def train(self, n_iterations: int) -> MceLearner:
        """Runs this many more gradient steps."""
        self._trainer.train(n_iterations)
        return self

    @property
    def rewards(self) -> np.ndarray:
        """The (S,) learned reward."""
        unused = np.zeros(len(self._features), dtype=np.int64)
        return self._net.predict(self._features, unused, self._features, unused)


def oirl_rewards(mdp: TabularMDP, demos: Sequence[Trajectory], horizon: int, seed: int) -> np.ndarray:
    """The (S,) reward that OIRL's discriminator learns from the features, with dynamics that it can only sample."""
    seen = TabularMDP(mdp.transitions, mdp.features, mdp.gamma, mdp.initial, observations=mdp.features)
    venv = make_vec_env(lambda: TabularEnv(seen, horizon=horizon), n_envs=8, seed=seed)
    shown = [dataclasses.replace(demo, obs=seen.observations[np.asarray(demo.obs)]) for demo in demos]
    generator = OptionPPO(**generator_settings(venv), gamma=mdp.gamma, n_options=4, seed=seed)
    trainer = OIRL(venv, shown, gen_algo=generator, recipe=Recipe(reward="network", scout_steps=0))
    trainer.train(OIRL_STEPS, progress_bar=False)
    unused = np.zeros(mdp.n_states, dtype=np.int64)
    return trainer.reward_test.predict_processed(seen.observations, unused, seen.observations, unused.astype(bool))
