"""What a new learner sees of a symbolic grid."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_options.layers import OneHotGrid, distinct_grids

_PATTERNS = 32


class Landmarks(BaseFeaturesExtractor):
    """Which learned 3 x 3 patterns occur anywhere, and for each code whether it occurs and its mean position.

    So "the key is in front of me" is learned once, where a plain convolutional net learns it anew for every cell.
    """

    places: th.Tensor

    def __init__(self, observation_space: spaces.Box) -> None:
        planes = OneHotGrid(observation_space)
        n_planes, *sides = planes.shape
        super().__init__(observation_space, _PATTERNS + 3 * n_planes)
        self.planes, self.patterns = planes, nn.Conv2d(n_planes, _PATTERNS, 3, padding=1)
        self.register_buffer("places", th.cartesian_prod(*(th.linspace(-2, 2, side) for side in sides)), False)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        grids, index = distinct_grids(observations)
        planes = self.planes(grids)
        counts = planes.sum((2, 3))
        means = planes.flatten(2) @ self.places / counts.clamp(min=1)[..., None]
        found = self.patterns(planes).flatten(2).max(2).values
        return th.cat([found, counts.clamp(max=1), means.flatten(1)], 1)[index]
