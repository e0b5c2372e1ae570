"""The numbers that a staged reward reads off an observation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch as th
from torch import nn

from imitation_oirl.rewards.layers import Encoder

_LASTING = 0.8
_MOST_COUNTED = 4
"""Counts stop here, so that a map with more walls or more lava reads the same."""


class Readings(nn.Module):
    """Every entry of the vectors, and then counts of kinds of cell in the grids, wherever those cells are.

    Args:
        encoder: Flattens observations that hold no images.
        kinds: For each count, its grid and two of that grid's one-hot planes, which a cell must have both of, (n, 3).
    """

    kinds: th.Tensor

    def __init__(self, encoder: Encoder, kinds: th.Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("kinds", kinds)

    @classmethod
    def restored(cls, encoder: Encoder, state: Mapping[str, th.Tensor]) -> Readings:
        """From a ``state_dict``."""
        return cls(encoder, state["kinds"])

    @classmethod
    def lasting(cls, encoder: Encoder, episodes: Sequence[Any]) -> Readings:
        """With each distinct count that changes for good in some episodes of preprocessed states.

        So a key that is taken counts, and the agent's heading does not.
        """
        found: dict[bytes, list[int]] = {}
        for grid, each in enumerate(zip(*(_split(encoder, states)[1] for states in episodes), strict=True)):
            changes = [(planes @ planes.mT).clamp(max=_MOST_COUNTED).diff(dim=0) for planes in each]
            net, joined = th.stack([own.sum(0).abs() for own in changes]).sum(0), th.cat(changes)
            pairs = (net > _LASTING * joined.abs().sum(0)).triu().nonzero().tolist()
            for first, second in sorted(pairs, key=lambda pair: pair[0] != pair[1]):
                found.setdefault(joined[:, first, second].numpy().tobytes(), [grid, first, second])
        return cls(encoder, th.tensor(list(found.values()), dtype=th.int64).view(-1, 3))

    @property
    def continuous(self) -> th.Tensor:
        """Which readings are measurements, and not flags or counts."""
        return th.tensor(self.encoder.continuous + [False] * len(self.kinds), dtype=th.bool)

    def forward(self, state: Any) -> th.Tensor:
        """The readings (B, D) of preprocessed observations."""
        vector, grids = _split(self.encoder, state)
        counts = []
        for grid, planes in enumerate(grids):
            _, first, second = self.kinds[self.kinds[:, 0] == grid].T
            counts.append((planes[:, first] * planes[:, second]).sum(-1).clamp(max=_MOST_COUNTED))
        return th.cat([vector, *counts], 1)

    def names(self, entry_names: Callable[[Any], list[str]]) -> list[str]:
        """A name for each reading, given those of the entries under each key of the observation."""
        encoder = self.encoder
        names = [name for key in encoder.vector_keys for name in entry_names(key)]
        names = names if encoder.columns is None else [names[column] for column in encoder.columns]
        for grid, *pair in self.kinds.tolist():
            one_hot: Any = encoder.grids[grid]
            codes = [f"{one_hot.code[x]:.0f} in channel {one_hot.channel[:, x].argmax()}" for x in dict.fromkeys(pair)]
            names.append(f"the number of cells with {' and '.join(codes)}")
        return names


def _split(encoder: Encoder, state: Any) -> tuple[th.Tensor, list[th.Tensor]]:
    """The vector (B, n), and each grid's planes (B, planes, cells)."""
    vector, *grids = encoder.kept(state).split(encoder.sizes, 1)
    return vector, [x.view(len(x), shape[0], -1) for x, shape in zip(grids, encoder.picture_shapes, strict=True)]
