"""Layers of the reward networks.

Each holds M independent *members* along the first axis of every weight. Training uses one member. The
exported reward joins its snapshots' weights into one network, so their mean costs a single pass.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common import preprocessing
from torch import nn

from sb3_options.layers import OneHotGrid, distinct_grids, is_symbolic_grid

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}
_LARGE_IMAGE = 36
_CLIP = 10.0


def has_columns(space: spaces.Space, columns: Sequence[Any]) -> bool:
    """Whether observations are vectors that have these entries, or Dicts that have these keys."""
    if isinstance(columns[0], str):
        return isinstance(space, spaces.Dict) and set(columns) <= set(space.keys())
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and max(columns) < space.shape[0]


class Encoder(nn.Module):
    """Turns preprocessed observations into one flat vector, (B, size), and standardises that.

    Vectors come first in it, then each image or grid, channels first. With ``columns``, it keeps only those
    entries of a vector observation, or those keys of a Dict.
    """

    mean: th.Tensor
    std: th.Tensor

    def __init__(self, space: Any, members: int, columns: Sequence[Any] | None = None) -> None:
        super().__init__()
        if columns is not None and not has_columns(space, columns):
            kind = (
                "Dict observations with those keys"
                if isinstance(columns[0], str)
                else "vector observations with those entries"
            )
            raise ValueError(f"columns={columns} needs {kind}, not {space}.")
        self.columns = None
        if columns is not None and isinstance(space, spaces.Dict):
            space = spaces.Dict({key: space[key] for key in columns})
        elif columns is not None:
            self.columns, space = list(columns), spaces.Box(-1, 1, (len(columns),))
        parts: dict[Any, Any] = dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}
        self.grids = nn.ModuleList()
        self.vector_keys: list[Any] = []
        self.picture_keys: list[tuple[Any, str]] = []
        self.picture_shapes: list[tuple[int, ...]] = []
        for key, part in sorted(parts.items()):
            if is_symbolic_grid(part):
                grid = OneHotGrid(part)
                self.grids.append(grid)
                kind, shape = "grid", grid.shape
            elif not preprocessing.is_image_space(part):
                self.vector_keys.append(key)
                continue
            elif preprocessing.is_image_space_channels_first(part):
                kind, shape = "channels_first", part.shape
            else:
                kind, shape = "channels_last", (part.shape[2], *part.shape[:2])
            self.picture_keys.append((key, kind))
            self.picture_shapes.append(shape)
        vector_size = sum(int(preprocessing.get_flattened_obs_dim(parts[key])) for key in self.vector_keys)
        self.sizes = [vector_size, *map(math.prod, self.picture_shapes)]
        self.only_grids = len(self.grids) == len(parts)
        self.has_images = len(self.grids) < len(self.picture_keys)
        self.continuous = [
            isinstance(parts[key], spaces.Box)
            for key in self.vector_keys
            for _ in range(preprocessing.get_flattened_obs_dim(parts[key]))
        ]
        self.register_buffer("mean", th.zeros(members, 1, sum(self.sizes)))
        self.register_buffer("std", th.ones(members, 1, sum(self.sizes)))

    @property
    def measurements(self) -> list[int]:
        """The entries of ``flatten``'s vector that are continuous, and that the encoder keeps."""
        return self.columns or [index for index, continuous in enumerate(self.continuous) if continuous]

    def kept(self, state: Any) -> th.Tensor:
        """``flatten``, less the entries that ``columns`` leaves out."""
        return self.flatten(state) if self.columns is None else state[:, self.columns]

    def flatten(self, state: Any) -> th.Tensor:
        """The whole of each observation in a row, not yet standardised."""
        parts = state if isinstance(state, dict) else {None: state}
        pieces = [parts[key] for key in self.vector_keys]
        grids = iter(self.grids)
        for key, kind in self.picture_keys:
            if kind == "grid":
                pieces.append(next(grids)(parts[key]))
            else:
                pieces.append(parts[key].permute(0, 3, 1, 2) if kind == "channels_last" else parts[key])
        flat = [piece.reshape(len(piece), -1) for piece in pieces]
        return flat[0] if len(flat) == 1 else th.cat(flat, 1)

    def forward(self, state: Any) -> th.Tensor:
        """(M, B, size)."""
        flat = self.kept(state)
        if self.only_grids:
            return flat.expand(len(self.mean), -1, -1)
        return ((flat - self.mean) / self.std).clamp_(-_CLIP, _CLIP)

    def distinct(self, state: Any) -> tuple[Any, th.Tensor | slice]:
        """``distinct_grids`` for grids, and any other batch as it is."""
        return distinct_grids(state) if self.only_grids and not isinstance(state, dict) else (state, slice(None))

    def fit(self, state: Any, rate: float) -> None:
        """Moves the statistics part of the way to a batch's. One-hot inputs stay as they are."""
        if self.only_grids:
            return
        vector, *pictures = self.kept(state).split(self.sizes, 1)
        continuous = vector.new_tensor(self.continuous, dtype=th.bool)
        means, stds = (
            [vector.mean(0) * continuous],
            [vector.std(0, correction=0) * continuous if vector.numel() else vector[0]],
        )
        for picture, (_, kind) in zip(pictures, self.picture_keys, strict=True):
            scaled = picture.new_full(picture.shape[1:], kind != "grid")
            means.append(picture.mean() * scaled)
            stds.append(picture.std() * scaled)
        mean, std = th.cat(means), th.cat(stds)
        # An input that never varies keeps its own units: rounding noise must not be blown up.
        self.mean.lerp_(mean, rate)
        self.std.lerp_(std.where(std > 1e-5 * mean.abs() + 1e-8, 1.0), rate)


class _Linear(nn.Module):
    def __init__(self, n_inputs: int, n_outputs: int, members: int) -> None:
        super().__init__()
        bound = n_inputs**-0.5
        self.weight = nn.Parameter(th.empty(members, n_inputs, n_outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(th.empty(members, 1, n_outputs).uniform_(-bound, bound))

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        return th.baddbmm(self.bias, inputs, self.weight)


def _convolutions(shape: tuple[int, ...], members: int) -> nn.Sequential:
    if min(shape[1:]) < _LARGE_IMAGE:
        # Which 3x3 patterns occur, not where or how often: a reward that memorises cells fails on a new map.
        patterns = nn.Conv2d(shape[0] * members, 32 * members, 3, padding=int(min(shape[1:]) < 3), groups=members)
        return nn.Sequential(patterns, nn.AdaptiveMaxPool2d(1), nn.ReLU(), nn.Flatten())
    layers: list[nn.Module] = []
    for n_in, n_out, kernel, stride in ((shape[0], 16, 8, 4), (16, 32, 4, 2), (32, 32, 3, 2)):
        layers += [nn.Conv2d(n_in * members, n_out * members, kernel, stride, 1, groups=members), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten())


class Tower(nn.Module):
    """Maps an encoder's output (M, B, size) to (M, B, n_outputs): a CNN on each picture, then an MLP."""

    def __init__(
        self, encoder: Encoder, n_extra: int, net_arch: Sequence[int], activation: str, n_outputs: int, members: int
    ) -> None:
        super().__init__()
        self.sizes, self.shapes = encoder.sizes, encoder.picture_shapes
        self.stems = nn.ModuleList(_convolutions(shape, members) for shape in self.shapes)
        with th.no_grad():
            widths = [self._features(encoder.mean).shape[-1] + n_extra, *net_arch]
        layers: list[nn.Module] = []
        for n_inputs, width in itertools.pairwise(widths):
            layers += [_Linear(n_inputs, width, members), ACTIVATIONS[activation]()]
        last = _Linear(widths[-1], n_outputs, members)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.mlp = nn.Sequential(*layers, last)

    def _features(self, encoded: th.Tensor) -> th.Tensor:
        if not self.shapes:
            return encoded
        members, batch_size = encoded.shape[:2]
        vector, *pictures = encoded.split(self.sizes, -1)
        features = [vector]
        for stem, picture, shape in zip(self.stems, pictures, self.shapes, strict=True):
            stacked = picture.transpose(0, 1).reshape(batch_size, -1, *shape[1:])
            features.append(stem(stacked).view(batch_size, members, -1).transpose(0, 1))
        return th.cat(features, -1)

    def forward(self, encoded: th.Tensor, extra: th.Tensor | None = None) -> th.Tensor:
        """``extra`` (B, n_extra) joins the MLP's input."""
        features = self._features(encoded)
        if extra is not None:
            features = th.cat([features, extra.expand(len(features), -1, -1)], -1)
        return self.mlp(features)
