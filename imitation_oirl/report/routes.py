"""Episodes on the map of a route that runs through two columns."""

from collections.abc import Sequence

import numpy as np
import torch as th
from imitation.data.types import Trajectory
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from imitation_oirl.report.style import INK, option_color
from imitation_oirl.rewards import ExportedReward

_GRID, _MARGIN = 60, 0.7


def has_map(reward: ExportedReward) -> bool:
    """Whether the reward has a progress term that reads exactly two columns."""
    return reward.heads.progress is not None and len(reward.heads.progress.columns) == 2


@th.no_grad()
def plot_routes(
    axes: Axes, reward: ExportedReward, episodes: Sequence[Trajectory], options: Sequence[np.ndarray] | None = None
) -> None:
    """Episodes over the contours of the progress u, with each step in its option's colour."""
    route = reward.heads.progress
    if route is None or not has_map(reward):
        raise ValueError("This reward has no progress term on two columns.")
    columns = route.columns.tolist()
    low, high = (route.landmarks.amin(0) - _MARGIN) * route.units, (route.landmarks.amax(0) + _MARGIN) * route.units
    xs, ys = np.meshgrid(*np.linspace(low.tolist(), high.tolist(), _GRID).T)
    flat = route.units.new_zeros(xs.size, max(columns) + 1)
    flat[:, columns] = flat.new_tensor(np.stack([xs.ravel(), ys.ravel()], 1))
    axes.contour(xs, ys, route(flat).view(xs.shape).cpu(), 20, colors="0.75", linewidths=0.6, linestyles="solid")
    for index, episode in enumerate(episodes):
        points = reward.heads.encoder.flatten(reward.prepare_obs(episode.obs))[:, columns].cpu().numpy()
        colors = INK if options is None else [option_color(option) for option in options[index]]
        axes.add_collection(
            LineCollection(list(np.stack([points[:-1], points[1:]], 1)), colors=colors, lw=0.9, rasterized=True)
        )
    axes.autoscale_view()
    names = [name for key in reward.heads.encoder.vector_keys for name in reward.entry_names(key)]
    axes.set_xlabel(names[columns[0]], parse_math=False)
    axes.set_ylabel(names[columns[1]], parse_math=False)
