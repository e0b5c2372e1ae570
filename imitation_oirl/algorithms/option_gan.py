"""OptionGAN (Henderson et al. 2018), the thesis's baseline with options but no terminations."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, cast

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import DiagGaussianDistribution, Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
    MlpExtractor,
    NatureCNN,
)
from stable_baselines3.common.vec_env import VecEnv
from torch import nn
from torch.nn import functional as F

from imitation_oirl.algorithms.buffers import Batch
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.algorithms.trainer import OptionTrainer
from imitation_oirl.rewards.layers import Encoder, Tower
from imitation_oirl.rewards.nets import RewardSpec
from imitation_oirl.rewards.stacks import AnyEnv
from imitation_oirl.rewards.steps import Steps
from imitation_oirl.rl.presets import generator_settings, policy_name
from sb3_options import GridCNN
from sb3_options.layers import is_symbolic_grid

_GATE_ARCH = (32, 32)
_BALANCE_WEIGHT, _VARIANCE_WEIGHT, _INDEPENDENCE_WEIGHT = 10.0, 1.0, 0.1


def option_gan_loss(logits: th.Tensor, gate: th.Tensor, labels: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """The gate-weighted cross-entropy of K heads with the paper's regularisers, and that cross-entropy alone.

    Args:
        logits: Each head's, (B, K).
        gate: p(w | s), (B, K).
        labels: 1 for the expert, (B,).
    """
    n_options = gate.shape[1]
    per_head = F.binary_cross_entropy_with_logits(logits, labels[:, None].expand_as(logits), reduction="none")
    cross_entropy = (gate * per_head).sum(1).mean()
    balance = (gate.mean(0) - 1 / n_options).square().sum()
    variance = gate.var(0, correction=0).sum() + gate.var(1, correction=0).mean()
    # Mutual information between two heads, were they jointly Gaussian with correlation rho.
    standardised = F.normalize(logits - logits.mean(0), dim=0)
    rho = (standardised.T @ standardised).triu(1)
    dependence = -0.5 * th.log(1 - rho.square() + 1e-6).sum()
    regularisers = _BALANCE_WEIGHT * balance - _VARIANCE_WEIGHT * variance + _INDEPENDENCE_WEIGHT * dependence
    return cross_entropy + regularisers, cross_entropy


class _GatedFeatures(BaseFeaturesExtractor):
    """An extractor's features, and then p(w | s) from a frozen copy of the discriminator's gate."""

    def __init__(
        self, observation_space: spaces.Space, inner: type[BaseFeaturesExtractor], n_options: int, columns: Any = None
    ) -> None:
        features = inner(observation_space)
        super().__init__(observation_space, features.features_dim + n_options)
        self.features, self.encoder = features, Encoder(observation_space, 1, columns)
        self.gate = Tower(self.encoder, 0, _GATE_ARCH, "tanh", n_options, 1)
        for module in self.gate.modules():  # As buffers, its weights are saved but no optimiser sees them.
            for name, weight in list(module.named_parameters(recurse=False)):
                delattr(module, name)
                module.register_buffer(name, weight.detach())

    def forward(self, obs: Any) -> th.Tensor:
        return th.cat([self.features(obs), self.gate(self.encoder(obs))[0].softmax(-1)], 1)


class _GatedLayers(MlpExtractor):
    """Gives the actor one copy of its last hidden layer per option, weighted by the gate, and then the gate."""

    def __init__(self, policy: GatedPolicy) -> None:
        super().__init__(policy.features_dim - policy.n_options, policy.net_arch, policy.activation_fn, "cpu")
        self.n_options = policy.n_options
        self.latent_dim_pi = (self.latent_dim_pi + 1) * self.n_options

    def forward_actor(self, features: th.Tensor) -> th.Tensor:
        gate, latent = features[:, -self.n_options :], self.policy_net(features[:, : -self.n_options])
        return th.cat([(gate[:, :, None] * latent[:, None]).flatten(1), gate], 1)

    def forward_critic(self, features: th.Tensor) -> th.Tensor:
        return self.value_net(features[:, : -self.n_options])


class GatedPolicy(ActorCriticPolicy):
    """One action distribution whose parameters are the gate-weighted means of K heads'."""

    def __init__(
        self, observation_space: spaces.Space, *args: Any, n_options: int = 4, columns: Any = None, **kwargs: Any
    ) -> None:
        self.n_options, self.columns = n_options, columns
        cnn = GridCNN if is_symbolic_grid(observation_space) else NatureCNN
        inner = {"MlpPolicy": FlattenExtractor, "CnnPolicy": cnn}.get(policy_name(observation_space), CombinedExtractor)
        kwargs["features_extractor_class"] = _GatedFeatures
        kwargs["features_extractor_kwargs"] = {"inner": inner, "n_options": n_options, "columns": columns}
        super().__init__(observation_space, *args, **kwargs)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = _GatedLayers(self)
        if isinstance(self.action_space, spaces.Box):
            self.option_log_std = nn.Parameter(th.zeros(self.n_options, get_action_dim(self.action_space)))

    def _get_action_dist_from_latent(self, latent_pi: th.Tensor) -> Distribution:
        if not isinstance(self.action_dist, DiagGaussianDistribution):
            return super()._get_action_dist_from_latent(latent_pi)
        log_std = self.log_std + latent_pi[:, -self.n_options :] @ self.option_log_std
        return self.action_dist.proba_distribution(self.action_net(latent_pi), log_std)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "n_options": self.n_options, "columns": self.columns}


def gated_trpo(venv: VecEnv, n_options: int = 4, *, columns: Any = None, **kwargs: Any) -> BaseAlgorithm:
    """OptionGAN's generator: sb3-contrib's TRPO on a ``GatedPolicy``, with the paper's settings.

    ``columns`` must be those of the trainer's recipe.
    """
    try:
        from sb3_contrib import TRPO
    except ImportError as error:
        raise ImportError("OptionGAN trains with TRPO. Run: pip install sb3-contrib") from error
    settings = {"n_steps": generator_settings(venv)["n_steps"], "target_kl": 0.01, "gamma": 0.995, "gae_lambda": 0.97}
    return TRPO(GatedPolicy, venv, policy_kwargs={"n_options": n_options, "columns": columns}, **settings | kwargs)


class OptionGAN(OptionTrainer):
    """K state-only discriminators under a gate, which also mixes the policy's K heads. It is called like ``OIRL``.

    The reward is the sigmoid of the gated logit, at its last iterate, and only the discriminator's loss
    trains the gate. ``gen_algo`` defaults to ``gated_trpo(venv)``; any other generator ignores the gate.
    """

    def __init__(self, venv: AnyEnv, demonstrations: Any = None, **kwargs: Any) -> None:
        if kwargs.get("reward_net") is not None:
            raise ValueError("OptionGAN builds its own gated discriminator, and takes no reward_net.")
        recipe = kwargs.get("recipe") or dataclasses.replace(Recipe.thesis(), net_arch=(64, 64), activation="tanh")
        kwargs["recipe"] = dataclasses.replace(recipe, reward="network")
        super().__init__(venv, demonstrations, **kwargs)
        with th.random.fork_rng(devices=[]), th.no_grad():  # Heads that start equal would stay equal.
            th.default_generator.manual_seed(int(self.rng.integers(2**31)))
            for tower in (self._reward_net.heads.tower, self._reward_net.heads.gate):
                weight: Any = tower.mlp[-1].weight
                weight.copy_(0.1 * th.randn(weight.shape))
        self._share_gate()

    def _default_generator(self) -> BaseAlgorithm:
        return gated_trpo(self.venv, columns=self.recipe.columns)

    def _reward_spec(self) -> RewardSpec:
        n_options = getattr(self.gen_algo.policy, "n_options", 4)
        return dataclasses.replace(super()._reward_spec(), n_options=n_options, gate_arch=_GATE_ARCH, sigmoid=True)

    def _generator_reward(self, steps: Steps, options: Any = None) -> Any:
        return self._unshaped_reward(steps)

    def logits_expert_is_high(
        self, state: th.Tensor, action: th.Tensor, next_state: th.Tensor, done: th.Tensor, *_: Any, **__: Any
    ) -> th.Tensor:
        """The gated logit."""
        return self._reward_net.parts(state, action, next_state, done).running()[0]

    def _discriminator_loss(
        self, rows: Batch, from_generator: bool
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor, th.Tensor]:
        parts = self._reward_net.parts(*self._reward_net.preprocess(*rows.steps))
        logits, gate = parts.shared[0, :, None] + parts.residuals[0], parts.gate_logits[0].softmax(-1)
        labels = (th.arange(len(gate), device=gate.device) < len(gate) // 2).float()
        loss, cross_entropy = option_gan_loss(logits, gate, labels)
        return loss, cross_entropy.detach(), parts.running()[0].detach(), labels

    def train_disc(self, **samples: Any) -> Mapping[str, float]:  # type: ignore[override]
        """Trains the discriminators and the gate, and hands the gate to the policy."""
        stats = super().train_disc(**samples)
        self._share_gate()
        return stats

    def _share_gate(self) -> None:
        if not isinstance(self.policy, GatedPolicy):
            return
        heads, features = self._reward_net.heads, cast(_GatedFeatures, self.policy.features_extractor)
        if features.encoder.columns != heads.encoder.columns:
            raise ValueError(f"The gate sees columns={self.recipe.columns}. Give gated_trpo the same columns.")
        statistics = copy.deepcopy(heads.encoder.state_dict())
        normalizer = self.gen_algo.get_vec_normalize_env()
        if normalizer is not None and normalizer.norm_obs:  # The policy's inputs are in VecNormalize's units.
            if isinstance(normalizer.obs_rms, dict):
                raise ValueError("OptionGAN cannot share its gate through a VecNormalize of Dict observations.")
            mean, var = (
                statistics["mean"].new_tensor(x.ravel()[heads.encoder.columns or ...])
                for x in (normalizer.obs_rms.mean, normalizer.obs_rms.var)
            )
            std = (var + normalizer.epsilon).sqrt()
            statistics = {"mean": (statistics["mean"] - mean) / std, "std": statistics["std"] / std}
        features.encoder.load_state_dict(statistics)
        features.gate.load_state_dict(heads.gate.state_dict())
