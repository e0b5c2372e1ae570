"""The networks of a policy made of options."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    FlattenExtractor,
    MlpExtractor,
    NatureCNN,
)
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_options.distributions import Gaussian, make_distribution
from sb3_options.layers import GridCNN
from sb3_options.option_math import NO_OPTION, arrival_value, option_transition
from sb3_options.spaces import has_offset, zero_based


class Heads(NamedTuple):
    """What the actor says about a batch of B states, for all K options."""

    action_params: th.Tensor
    """Parameters of each option's action distribution, (B, K, P)."""
    termination_logits: th.Tensor
    """(B, K)."""
    option_logits: th.Tensor
    """Logits of the policy over options, (B, K)."""

    def transition(self, prev_option: th.Tensor) -> th.Tensor:
        """P(w | s, w_prev), (B, K)."""
        return option_transition(self.termination_logits.sigmoid(), self.option_logits.softmax(-1), prev_option)


class OptionNetwork(BasePolicy):
    """The layers of ``OptionPolicy`` and what they compute, without the choice of options and actions."""

    feature_mean: th.Tensor
    feature_scale: th.Tensor
    """A fixed shift and scale for the features. They do nothing until cloning sets them."""
    _has_offset = False
    vec_normalize: VecNormalize | None = None
    """What normalises the observations that this policy trains on, for code that brings it raw ones."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: Any = None,
        activation_fn: type[nn.Module] = nn.Tanh,
        ortho_init: bool = True,
        use_sde: bool = False,
        log_std_init: float = 0.0,
        full_std: bool = True,
        use_expln: bool = False,
        squash_output: bool = False,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        share_features_extractor: bool = True,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        *,
        n_options: int = 4,
        termination_init: float = 0.1,
        critic_activation_fn: type[nn.Module] | None = None,
    ) -> None:
        if squash_output and not use_sde:
            raise AssertionError("squash_output=True needs use_sde=True.")  # The type that PPO raises.
        if not 0 < termination_init < 1:
            raise ValueError(f"termination_init must lie strictly between 0 and 1, not {termination_init}.")
        if optimizer_kwargs is None and optimizer_class is th.optim.Adam:
            optimizer_kwargs = {"eps": 1e-5, "fused": True}
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self._default_extractor(observation_space),
            features_extractor_kwargs,
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            squash_output=squash_output,
        )
        if isinstance(net_arch, list) and net_arch and isinstance(net_arch[0], dict):
            warnings.warn("Pass net_arch=dict(pi=..., vf=...) without a list around it.", stacklevel=2)
            net_arch = net_arch[0]
        if net_arch is None:
            net_arch = [] if self.features_extractor_class in (NatureCNN, GridCNN) else [64, 64]
        self.net_arch = net_arch
        self.activation_fn, self.critic_activation_fn = activation_fn, critic_activation_fn
        self.ortho_init = ortho_init
        self.use_sde = use_sde
        self.log_std_init = log_std_init
        self.full_std = full_std
        self.use_expln = use_expln
        self.share_features_extractor = share_features_extractor
        self.n_options = n_options
        self.termination_init = termination_init
        self.action_dist = make_distribution(action_space, squash_output)
        self._has_offset = has_offset(observation_space)
        self._build()
        self.optimizer = optimizer_class(self.parameters(), **{"lr": lr_schedule(1), **self.optimizer_kwargs})

    @staticmethod
    def _default_extractor(observation_space: spaces.Space) -> type[BaseFeaturesExtractor]:
        return FlattenExtractor

    def _build(self) -> None:
        self.features_extractor = self.pi_features_extractor = self.make_features_extractor()
        self.vf_features_extractor = (
            self.features_extractor if self.share_features_extractor else self.make_features_extractor()
        )
        self.features_dim = self.features_extractor.features_dim
        self.register_buffer("feature_mean", th.zeros(self.features_dim))
        self.register_buffer("feature_scale", th.ones(self.features_dim))
        self.mlp_extractor = MlpExtractor(self.features_dim, self.net_arch, self.activation_fn, "cpu")
        critic = self.mlp_extractor.value_net
        for index in range(1, len(critic), 2):
            critic[index] = (self.critic_activation_fn or self.activation_fn)()
        width, n_outputs = self.mlp_extractor.latent_dim_pi, self.n_options * self.action_dist.n_outputs
        if self.use_sde:
            self.sde = StateDependentNoiseDistribution(n_outputs, self.full_std, self.use_expln)
            self.action_net, self.log_std = self.sde.proba_distribution_net(width, self.log_std_init)
            self.reset_noise()
        else:
            self.action_net = nn.Linear(width, n_outputs)
            if isinstance(self.action_dist, Gaussian):
                self.log_std = nn.Parameter(th.full((n_outputs,), float(self.log_std_init)))
        self.value_net = nn.Linear(self.mlp_extractor.latent_dim_vf, self.n_options)
        gains: dict[nn.Module, float] = {
            self.pi_features_extractor: 2**0.5,
            self.vf_features_extractor: 2**0.5,
            self.mlp_extractor: 2**0.5,
            self.action_net: 0.01,
            self.value_net: 1.0,
        }
        if self.n_options > 1:
            self.option_net = nn.Linear(width, 2 * self.n_options)
            gains[self.option_net] = 0.01
        if self.ortho_init:
            for module, gain in gains.items():
                module.apply(partial(self.init_weights, gain=gain))
        if self.n_options > 1:
            with th.no_grad():
                self.option_net.bias[: self.n_options] = th.tensor(self.termination_init).logit()
                # Options start alike, so unequal values would only push the policy over options about.
                self.value_net.weight[1:] = self.value_net.weight[0]
                self.value_net.bias[1:] = self.value_net.bias[0]

    @th.no_grad()
    def reset_noise(self, n_envs: int = 1) -> None:
        """Draws new gSDE exploration matrices."""
        self.sde.sample_weights(self.log_std, n_envs)

    def _heads(self, latent: th.Tensor) -> Heads:
        shape = (latent.shape[0], self.n_options, -1)
        params = self.action_net(latent).view(shape)
        if self.use_sde:
            variance = latent.detach().square() @ self.sde.get_std(self.log_std).square()
            params = th.cat([params, 0.5 * (variance + self.sde.epsilon).log().view(shape)], -1)
        elif isinstance(self.action_dist, Gaussian):
            params = th.cat([params, self.log_std.view(shape[1:]).expand_as(params)], -1)
        return Heads(params, *self.switch_logits(latent).chunk(2, -1))

    def switch_logits(self, latent: th.Tensor) -> th.Tensor:
        """The terminations' logits and then those of the policy over options, (B, 2K)."""
        return self.option_net(latent) if self.n_options > 1 else latent.new_zeros(latent.shape[0], 2)

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> th.Tensor:
        """SB3's, with regard to a discrete space's ``start``."""
        obs = zero_based(obs, self.observation_space) if self._has_offset else obs
        return super().extract_features(obs, features_extractor)

    def _features(self, obs: PyTorchObs, extractor: BaseFeaturesExtractor) -> th.Tensor:
        return (self.extract_features(obs, extractor) - self.feature_mean) * self.feature_scale

    def actor_latent(self, obs: PyTorchObs) -> th.Tensor:
        """The last hidden layer of the actor."""
        return self.mlp_extractor.forward_actor(self._features(obs, self.pi_features_extractor))

    def heads(self, obs: PyTorchObs) -> Heads:
        """The actor's outputs."""
        return self._heads(self.actor_latent(obs))

    def forward(self, obs: PyTorchObs) -> tuple[Heads, th.Tensor]:
        """The actor's outputs and Q(s, w), (B, K)."""
        features = self._features(obs, self.pi_features_extractor)
        heads = self._heads(self.mlp_extractor.forward_actor(features))
        if not self.share_features_extractor:
            features = self._features(obs, self.vf_features_extractor)
        return heads, self.value_net(self.mlp_extractor.forward_critic(features))

    def predict_values(self, obs: PyTorchObs, prev_option: th.Tensor | None = None) -> th.Tensor:
        """The value (B, 1) of arriving at a state in ``prev_option``, or of starting there."""
        heads, q_values = self(obs)
        if prev_option is None:
            prev_option = th.tensor(NO_OPTION, device=q_values.device)
        return arrival_value(q_values, heads.transition(prev_option)).unsqueeze(-1)
