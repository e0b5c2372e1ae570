"""The part of a reward that pays for moving along a long demonstrated route."""

from typing import Any

import torch as th
from torch import nn

BANDWIDTH = 0.2
"""Of the Gaussian kernel between points of a route, in standard deviations."""
_FASTEST = 4.0


def kernel_weights(squared_distances: th.Tensor) -> th.Tensor:
    """Each row's share for each landmark. Far from all of them, the nearest take it all."""
    return (squared_distances / (-2 * BANDWIDTH**2)).softmax(-1)


class ProgressMap(nn.Module):
    """u(s): about 0 where the demonstrations start and 1 where they arrive, less a price for straying from them.

    It is the kernel-weighted mean level of nearby landmarks, minus ``detour`` times their distance. A network
    would interpolate across walls instead, and draw a new policy into them.

    Args:
        columns: The d entries of a flattened observation that it reads.
        units: Their standard deviations along the route, (d,).
        landmarks: Points of the route in those units, (N, d).
        levels: Their progress, (N,).
        detour: The progress that one unit of distance from the route costs.
        n_steps: The steps that the expert takes from 0 to 1.
        weight: The pay for a step at the expert's pace, in logits.
    """

    columns: th.Tensor
    units: th.Tensor
    landmarks: th.Tensor
    levels: th.Tensor

    def __init__(
        self, columns: Any, units: Any, landmarks: Any, levels: Any, detour: float, n_steps: float, weight: float
    ) -> None:
        super().__init__()
        self.detour, self.n_steps, self.weight = float(detour), float(n_steps), float(weight)
        # They are fixed, so they stay out of the snapshots of weights.
        self.register_buffer("columns", th.as_tensor(columns, dtype=th.int64), persistent=False)
        for name, values in (("units", units), ("landmarks", landmarks), ("levels", levels)):
            self.register_buffer(name, th.as_tensor(values, dtype=th.float32), persistent=False)

    def arguments(self) -> dict[str, Any]:
        """What rebuilds it, as plain data."""
        arrays = {name: values.tolist() for name, values in self.named_buffers()}
        return {**arrays, "detour": self.detour, "n_steps": self.n_steps, "weight": self.weight}

    def forward(self, flat: th.Tensor) -> th.Tensor:
        """u (B,) for flattened observations (B, size)."""
        squared = ((flat[:, self.columns] / self.units).unsqueeze(1) - self.landmarks).square().sum(-1)
        weights = kernel_weights(squared)
        return weights @ self.levels - self.detour * (weights * squared).sum(-1).sqrt()

    def pay(self, flat: th.Tensor, next_flat: th.Tensor) -> th.Tensor:
        """u(s') - u(s) in logits, (B,).

        No round trip earns anything. A gain counts only up to four times the expert's pace, so neither does
        a leap to a later part of the route that happens to pass close by.
        """
        before, after = self(th.cat([flat, next_flat])).view(2, -1)
        return self.weight * (self.n_steps * (after - before)).clamp(max=_FASTEST)
