"""The acting step. It runs in NumPy, because on small batches PyTorch's calls cost more than their arithmetic."""

import weakref
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, MlpExtractor
from torch import nn

from sb3_options import batches
from sb3_options.distributions import Gaussian
from sb3_options.networks import OptionNetwork
from sb3_options.option_math import median_switch, option_transition, pick

Outputs = tuple[np.ndarray, Any, Any]
"""The action layer's outputs (B, K * n_outputs), the switch logits (B, 2K), and gSDE's noise or None."""

_ACTIVATIONS: dict[type, Any] = {nn.Tanh: np.tanh, nn.ReLU: lambda x: np.maximum(x, 0)}
_BYPASSED_METHODS = ("obs_to_tensor", "extract_features", "_features", "actor_latent", "switch_logits")


class Actor:
    """Chooses options and actions for any option policy, whose network runs in PyTorch."""

    def __init__(self, policy: OptionNetwork) -> None:
        self.n_options, self.distribution = policy.n_options, policy.action_dist
        self.action_shape = (-1, *(policy.action_space.shape or ()))

    def as_batch(self, policy: OptionNetwork, observation: Any) -> tuple[Any, bool]:
        """One observation or several as a batch, and whether there were several."""
        return policy.obs_to_tensor(observation)

    def outputs(self, policy: OptionNetwork, obs: Any) -> Outputs:
        """Runs the network on a batch."""
        with th.no_grad():
            latent = policy.actor_latent(batches.to_tensor(obs, policy.device))
            noise = policy.sde.get_noise(latent).cpu().numpy() if policy.use_sde else None
            if isinstance(self.distribution, Gaussian):
                self.log_std = policy.log_std.numpy(force=True)
            return policy.action_net(latent).cpu().numpy(), policy.switch_logits(latent).cpu().numpy(), noise

    def _switching(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The terminations' probabilities, and unnormalised ones of the policy over options."""
        odds = np.exp(logits, dtype=np.float64)
        ending = odds[:, : self.n_options]
        return ending / (1 + ending), odds[:, self.n_options :]

    def _own(self, per_option: np.ndarray, option: np.ndarray) -> np.ndarray:
        """The acting option's block (B, n) of (B, K * n) numbers."""
        return pick(per_option.reshape(len(option), self.n_options, -1), option) if self.n_options > 1 else per_option

    def sample(self, outputs: Outputs, prev_option: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Draws actions, not yet clipped, and the options (B,) that chose them."""
        per_option, logits, noise = outputs
        if self.n_options == 1:
            option = np.zeros(len(prev_option), np.int64)
        else:
            termination, weights = self._switching(logits)
            probs = option_transition(termination, weights / weights.sum(-1, keepdims=True), prev_option)
            option = (probs / np.random.standard_exponential(probs.shape)).argmax(-1)
        chosen = self._own(per_option, option)
        if noise is not None:
            noise = self._own(noise, option)
        else:
            noise = self.distribution.noise(chosen.shape)
            if isinstance(self.distribution, Gaussian):
                noise *= np.exp(self.log_std.reshape(self.n_options, -1)[option])
        return self.distribution.choose(chosen + noise).reshape(self.action_shape), option

    def likeliest(
        self, outputs: Outputs, prev_option: np.ndarray, survival: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likeliest actions, their options and the options' survival; see ``median_switch``."""
        option = np.zeros(len(prev_option), np.int64)
        if self.n_options > 1:
            option, survival = median_switch(*self._switching(outputs[1]), prev_option, survival)
        return self.distribution.choose(self._own(outputs[0], option)).reshape(self.action_shape), option, survival


class _MlpActor(Actor):
    """Runs a plain MLP for vector observations on NumPy views of its weights, which therefore follow training."""

    def __init__(self, policy: OptionNetwork, layers: list[Any]) -> None:
        super().__init__(policy)
        self.obs_shape = policy.observation_space.shape
        self.mean, self.scale = policy.feature_mean.numpy(), policy.feature_scale.numpy()
        steps: list[Any] = [
            _ACTIVATIONS.get(type(layer)) or (layer.weight.detach().numpy().T, layer.bias.detach().numpy())
            for layer in layers
        ]
        n_heads = 1 + (self.n_options > 1)
        self.hidden, self.heads = list(zip(steps[:-n_heads:2], steps[1:-n_heads:2], strict=True)), steps[-n_heads:]
        if isinstance(self.distribution, Gaussian):
            self.log_std = policy.log_std.detach().numpy()

    def as_batch(self, policy: OptionNetwork, observation: Any) -> tuple[Any, bool]:
        shape = getattr(observation, "shape", ())
        if isinstance(observation, np.ndarray) and self.obs_shape in (shape, shape[1:]):
            return (observation[None], False) if shape == self.obs_shape else (observation, True)
        obs, vectorized = policy.obs_to_tensor(observation)
        return np.asarray(obs), vectorized

    def outputs(self, policy: OptionNetwork, obs: Any) -> Outputs:
        latent = (obs.astype(np.float32, copy=False) - self.mean) * self.scale
        for (weight, bias), activation in self.hidden:
            latent = activation(latent.dot(weight) + bias)
        heads = [latent.dot(weight) + bias for weight, bias in self.heads]
        return heads[0], heads[-1], None


class _DictMlpActor(_MlpActor):
    """The same for a Dict of vectors, which it joins in the order of SB3's ``CombinedExtractor``."""

    def __init__(self, policy: OptionNetwork, layers: list[Any]) -> None:
        super().__init__(policy, layers)
        space: Any = policy.observation_space
        extractors: Any = policy.pi_features_extractor.extractors
        self.shapes = {key: space[key].shape for key in extractors}

    def as_batch(self, policy: OptionNetwork, observation: Any) -> tuple[Any, bool]:
        if isinstance(observation, dict) and all(isinstance(x, np.ndarray) for x in observation.values()):
            if {key: x.shape[1:] for key, x in observation.items()} == self.shapes:
                return observation, True
            if {key: x.shape for key, x in observation.items()} == self.shapes:
                return batches.take(observation, None), False
        obs, vectorized = policy.obs_to_tensor(observation)
        return batches.map_obs(np.asarray, obs), vectorized

    def outputs(self, policy: OptionNetwork, obs: Any) -> Outputs:
        return super().outputs(policy, np.concatenate([obs[key] for key in self.shapes], 1))


_actors: weakref.WeakKeyDictionary[OptionNetwork, tuple[list[Any], Actor]] = weakref.WeakKeyDictionary()


def actor_for(policy: OptionNetwork) -> Actor:
    """The fastest actor that is right for the policy as it is now."""
    modules: Any = policy._modules  # Attribute access on a module would take longer than the network itself.
    hidden = modules["mlp_extractor"]._modules.get("policy_net")
    if type(modules["mlp_extractor"]) is not MlpExtractor or type(hidden) is not nn.Sequential:
        return Actor(policy)
    layers = [*hidden._modules.values(), *(modules[name] for name in ("action_net", "option_net") if name in modules)]
    # Views go stale when a weight is replaced or moved, and hooks need the real layers.
    state = [
        param.data_ptr() for owner in (policy, *layers) for param in owner._parameters.values() if param is not None
    ]
    state += [
        modules["pi_features_extractor"],
        *layers,
        *[bool(x._forward_hooks or x._forward_pre_hooks) for x in layers],
    ]
    state += [buffer.data_ptr() for buffer in policy._buffers.values() if buffer is not None]
    known = _actors.get(policy)
    if known is None or known[0] != state:
        known = _actors[policy] = state, _new_actor(policy, layers)
    return known[1]


def _new_actor(policy: OptionNetwork, layers: list[Any]) -> Actor:
    space: Any = policy.observation_space
    extractor = policy.pi_features_extractor
    if _is_plain_mlp(policy, layers):
        if type(extractor) is FlattenExtractor and _is_vector(space):
            return _MlpActor(policy, layers)
        if type(extractor) is CombinedExtractor and all(
            type(part) is nn.Flatten and _is_vector(space[key]) for key, part in extractor.extractors.items()
        ):
            return _DictMlpActor(policy, layers)
    return Actor(policy)


def _is_vector(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1


def _is_plain_mlp(policy: OptionNetwork, layers: list[Any]) -> bool:
    n_hidden = len(policy.mlp_extractor.policy_net)
    return (
        all(getattr(type(policy), name) is getattr(OptionNetwork, name) for name in _BYPASSED_METHODS)
        and not policy.use_sde
        and policy.device.type == "cpu"
        and n_hidden % 2 == 0
        and all(type(layer) in _ACTIVATIONS for layer in layers[1:n_hidden:2])
        and all(type(x) is nn.Linear and x.bias is not None for x in layers[:n_hidden:2] + layers[n_hidden:])
        and not any(module._forward_hooks or module._forward_pre_hooks for module in policy.modules())
    )
