"""The part of a reward that is given for moving along a long demonstrated route."""

from typing import Any

import torch as th
from torch import nn

BANDWIDTH = 0.2
"""Of the Gaussian kernel between points of a route, in standard deviations of its widest column."""


def kernel_weights(squared_distances: th.Tensor) -> th.Tensor:
    """Each row's share for each landmark. Far from all of them, the nearest take it all."""
    return (squared_distances / (-2 * BANDWIDTH**2)).softmax(-1)


def locate(points: th.Tensor, landmarks: th.Tensor, levels: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """For points (B, d): the mean level of the nearby landmarks, and their mean squared distance."""
    squared = (points.unsqueeze(1) - landmarks).square().sum(-1)
    weights = kernel_weights(squared)
    return weights @ levels, (weights * squared).sum(-1)


class ProgressMap(nn.Module):
    """u(s): about 0 where the demonstrations start and 1 where they arrive, less a price for straying from them.

    It is the kernel-weighted mean level of nearby landmarks, minus ``detour`` times their distance. A network
    would interpolate across walls instead, and draw a new policy into them.

    Args:
        columns: The d entries of a flattened observation that it reads.
        units: What each is divided by, (d,).
        landmarks: Points of the route in those units, (N, d).
        levels: Their progress, (N,).
        detour: The progress that one unit of distance from the route costs.
        width: The squared distance from the landmarks up to which a state is on the route.
        n_steps: The steps that the expert takes from 0 to 1.
        weight: The reward for a step at the expert's pace, in logits.
        fastest: The most progress that a step is rewarded for, in steps of the expert's.
        toll: What each step far from the route costs, in the same units.
    """

    columns: th.Tensor
    units: th.Tensor
    landmarks: th.Tensor
    levels: th.Tensor

    def __init__(
        self,
        columns: Any,
        units: Any,
        landmarks: Any,
        levels: Any,
        *,
        detour: float,
        width: float,
        n_steps: float,
        weight: float,
        fastest: float = 4.0,
        toll: float = 0.35,
    ) -> None:
        super().__init__()
        self.detour, self.width, self.n_steps = float(detour), float(width), float(n_steps)
        self.weight, self.fastest, self.toll = float(weight), float(fastest), float(toll)
        # They are fixed, so they stay out of the snapshots of weights.
        self.register_buffer("columns", th.as_tensor(columns, dtype=th.int64), persistent=False)
        for name, values in (("units", units), ("landmarks", landmarks), ("levels", levels)):
            self.register_buffer(name, th.as_tensor(values, dtype=th.float32), persistent=False)

    def arguments(self) -> dict[str, Any]:
        """What rebuilds it, as plain data."""
        numbers = {name: getattr(self, name) for name in ("detour", "width", "n_steps", "weight", "fastest", "toll")}
        return {name: values.tolist() for name, values in self.named_buffers()} | numbers

    def _locate(self, flat: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return locate(flat[:, self.columns] / self.units, self.landmarks, self.levels)

    def forward(self, flat: th.Tensor) -> th.Tensor:
        """u (B,) for flattened observations (B, size)."""
        level, squared = self._locate(flat)
        return level - self.detour * squared.sqrt()

    def reward(self, flat: th.Tensor, next_flat: th.Tensor, stay: th.Tensor) -> th.Tensor:
        """u(s') - u(s) in logits, (B,), less a toll for each of the ``stay`` steps (B,) that s' is off the route.

        A gain in level counts only near the route, and only up to ``fastest``. So a short cut earns little, since
        the expert may have had reason to avoid it. Losses count in full, so a round trip earns nothing.
        """
        level, squared = (x.view(2, -1) for x in self._locate(th.cat([flat, next_flat])))
        gain, strayed = self.n_steps * (level[1] - level[0]), self.n_steps * squared.sqrt().diff(dim=0)[0]
        nearness = ((self.width - squared[1]).clamp(max=0) / BANDWIDTH**2).exp()
        counted = gain.minimum(nearness ** (1 / 3) * gain).clamp(max=self.fastest)
        return self.weight * (counted - self.detour * strayed - self.toll * stay * (1 - nearness))
