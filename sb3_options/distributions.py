"""Action distributions as stateless functions of a parameter tensor (..., P).

Leading dimensions broadcast, so one call serves all options. Actions are flat: (..., action_dim).
"""

import abc
import itertools
import math

import numpy as np
import torch as th
from gymnasium import spaces
from torch.nn import functional as F

from sb3_options.option_math import library_of
from sb3_options.spaces import start_of

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
# tanh saturates in float32, so squashed actions beyond this count as being on the bound.
_SQUASH_LIMIT = 1 - 1e-6


class ActionDistribution(abc.ABC):
    """One kind of action space's distribution."""

    n_outputs: int
    """How many numbers a network gives for one option."""

    @abc.abstractmethod
    def choose[Array: (np.ndarray, th.Tensor)](self, outputs: Array) -> Array:
        """The likeliest actions for a network's outputs (..., n_outputs). With noise added to those, a sample."""

    @abc.abstractmethod
    def noise(self, shape: tuple[int, ...]) -> np.ndarray:
        """That noise. A Gaussian's must still be scaled by its deviations."""

    @abc.abstractmethod
    def log_prob(self, params: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Log-probability (...) of actions as ``choose`` gives them."""

    @abc.abstractmethod
    def entropy(self, params: th.Tensor) -> th.Tensor | None:
        """Entropy (...), or None where it has no closed form."""

    def executed_log_prob(self, params: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Log-probability (...) of actions as the environment received them."""
        return self.log_prob(params, actions)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """What the environment receives for sampled actions, which are in the action space's shape."""
        return actions


class Categorical(ActionDistribution):
    """Independent choices, one per entry of ``sizes``. The parameters are their logits, side by side.

    Choices count from 0, and the environment's actions from ``start``.
    """

    start: np.ndarray | None = None

    def __init__(self, sizes: list[int], start: np.ndarray | None = None) -> None:
        self.sizes = sizes
        self.start = start if start is not None and start.any() else None
        self.n_outputs = sum(sizes)
        self._spans = list(itertools.pairwise([0, *itertools.accumulate(sizes)]))
        self._starts = th.tensor([start for start, _ in self._spans])

    def _parts[Array: (np.ndarray, th.Tensor)](self, params: Array) -> list[Array]:
        return [params] if len(self.sizes) == 1 else [params[..., start:end] for start, end in self._spans]

    def _log_softmax(self, params: th.Tensor) -> th.Tensor:
        parts = [logits.log_softmax(-1) for logits in self._parts(params)]
        return parts[0] if len(parts) == 1 else th.cat(parts, -1)

    def choose[Array: (np.ndarray, th.Tensor)](self, outputs: Array) -> Array:
        choices = [logits.argmax(-1)[..., None] for logits in self._parts(outputs)]
        return choices[0] if len(choices) == 1 else library_of(outputs).concatenate(choices, -1)

    def noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.random.gumbel(size=shape)

    def log_prob(self, params: th.Tensor, actions: th.Tensor) -> th.Tensor:
        index = actions.long() if len(self.sizes) == 1 else actions.long() + self._starts.to(actions.device)
        return self._log_softmax(params).gather(-1, index.expand(*params.shape[:-1], -1)).sum(-1)

    def entropy(self, params: th.Tensor) -> th.Tensor:
        log_probs = self._log_softmax(params)
        return -(log_probs.exp() * log_probs).sum(-1)

    def executed_log_prob(self, params: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self.log_prob(params, actions if self.start is None else actions - actions.new_tensor(self.start))

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return actions if self.start is None else actions + self.start


class Bernoulli(ActionDistribution):
    """Independent switches. The parameters are their logits."""

    def __init__(self, n_switches: int) -> None:
        self.n_outputs = n_switches

    def choose[Array: (np.ndarray, th.Tensor)](self, outputs: Array) -> Array:
        return (outputs > 0) * 1

    def noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.random.logistic(size=shape)

    def log_prob(self, params: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return (actions * params - F.softplus(params)).sum(-1)

    def entropy(self, params: th.Tensor) -> th.Tensor:
        return -self.log_prob(params, params.sigmoid())


class Gaussian(ActionDistribution):
    """A diagonal Gaussian, clipped to the space's bounds. The parameters are the means, then the log deviations."""

    def __init__(self, space: spaces.Box) -> None:
        self.low, self.high = space.low, space.high
        self.n_outputs = self.low.size

    def choose[Array: (np.ndarray, th.Tensor)](self, outputs: Array) -> Array:
        return outputs

    def noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.random.standard_normal(shape).astype(np.float32)

    def _log_density(self, params: th.Tensor, points: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        mean, log_std = params.chunk(2, -1)
        z = (points - mean) / log_std.exp()
        return -0.5 * z.square() - log_std - _HALF_LOG_2PI, z

    def log_prob(self, params: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self._log_density(params, actions)[0].sum(-1)

    def entropy(self, params: th.Tensor) -> th.Tensor | None:
        return (params[..., self.n_outputs :] + (0.5 + _HALF_LOG_2PI)).sum(-1)

    def bounds(self, like: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The flat lower and upper bounds, with the dtype and device of ``like``."""
        return like.new_tensor(self.low.ravel()), like.new_tensor(self.high.ravel())

    def executed_log_prob(self, params: th.Tensor, actions: th.Tensor) -> th.Tensor:
        low, high = self.bounds(params)
        actions = actions.to(params.dtype).clamp(low, high)
        log_density, z = self._log_density(params, actions)
        return _with_tail_mass(log_density, z, actions <= low, actions >= high)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(actions, self.low), self.high)


class SquashedGaussian(Gaussian):
    """tanh of a Gaussian. Samples lie in [-1, 1], and densities refer to that range, as in SB3."""

    def choose[Array: (np.ndarray, th.Tensor)](self, outputs: Array) -> Array:
        return library_of(outputs).tanh(outputs)

    def _log_density(self, params: th.Tensor, points: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        points = points.clamp(-_SQUASH_LIMIT, _SQUASH_LIMIT)
        log_density, z = super()._log_density(params, points.atanh())
        return log_density - th.log1p(-points.square()), z

    def entropy(self, params: th.Tensor) -> None:
        return None

    def executed_log_prob(self, params: th.Tensor, actions: th.Tensor) -> th.Tensor:
        low, high = self.bounds(params)
        scaled = 2 * (actions.to(params.dtype) - low) / (high - low) - 1
        log_density, z = self._log_density(params, scaled)
        return _with_tail_mass(log_density, z, scaled <= -_SQUASH_LIMIT, scaled >= _SQUASH_LIMIT)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return self.low + 0.5 * (actions + 1) * (self.high - self.low)


def _with_tail_mass(log_density: th.Tensor, z: th.Tensor, at_low: th.Tensor, at_high: th.Tensor) -> th.Tensor:
    """Sums over action dimensions. An action on a bound gets the whole mass beyond it in place of a density."""
    on_bound = (at_low | at_high).expand_as(z)
    tails = th.special.log_ndtr(th.where(at_low, z, -z)[on_bound])
    return log_density.masked_scatter(on_bound, tails).sum(-1)


def make_distribution(space: spaces.Space, squash_output: bool = False) -> ActionDistribution:
    """The distribution for an action space."""
    if isinstance(space, spaces.Box):
        return SquashedGaussian(space) if squash_output else Gaussian(space)
    if isinstance(space, spaces.Discrete):
        return Categorical([int(space.n)], start_of(space))
    if isinstance(space, spaces.MultiDiscrete):
        return Categorical(space.nvec.ravel().tolist(), start_of(space))
    if isinstance(space, spaces.MultiBinary):
        return Bernoulli(math.prod(space.shape))
    raise ValueError(f"Actions must be Box, Discrete, MultiDiscrete or MultiBinary, not {space}.")
