"""How far episodes get through a staged reward."""

from collections.abc import Sequence

import numpy as np
from imitation.data.types import Trajectory
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from imitation_oirl.report.style import option_color
from imitation_oirl.rewards import StagedReward


def plot_by_stage(axes: Axes, lines: Sequence[np.ndarray], stages: Sequence[np.ndarray]) -> None:
    """Lines through points (T + 1, 2), with each step in the colour of the stage that it works on."""
    for points, own in zip(lines, stages, strict=True):
        colors = [option_color(stage) for stage in own[:-1]]
        axes.add_collection(LineCollection(list(np.stack([points[:-1], points[1:]], 1)), colors=colors, lw=1.2))
    axes.autoscale_view()


def plot_levels(axes: Axes, reward: StagedReward, episodes: Sequence[Trajectory]) -> None:
    """Each episode's level over time, coloured by stage."""
    levels, stages = zip(*(reward.locate(episode.obs) for episode in episodes), strict=True)
    plot_by_stage(axes, [np.column_stack([np.arange(len(own)), own]) for own in levels], stages)
    axes.set(xlabel="Step", ylabel="Level (1 is where the demonstrations end)")
