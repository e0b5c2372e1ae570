"""How far episodes get through a staged reward."""

from collections.abc import Mapping, Sequence

import numpy as np
from imitation.data.types import Trajectory
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from imitation_oirl.algorithms.verdicts.judging import examiner_for, judge_with
from imitation_oirl.report.style import INK, option_color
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
    axes.axhline(1, color=INK, lw=0.8, ls=":")
    axes.set(xlabel="Step", ylabel="Level (1 is where the demonstrations end)")


def plot_reach(axes: Axes, reward: StagedReward, groups: Mapping[str, Sequence[Trajectory]]) -> None:
    """For each named group of episodes, a bar that shows how many do the task, and where the others stop."""
    examiner, count = examiner_for(reward), reward.n_heads
    names = [
        *(f"stops in stage {stage + 1}" if count > 1 else "falls short" for stage in range(count)),
        "does the task",
    ]
    colors = [*map(option_color, range(count)), INK]
    for row, episodes in enumerate(groups.values()):
        judged = judge_with(examiner, episodes)
        shares = np.bincount(np.where(judged.success >= 0.5, count, judged.stages), minlength=count + 1) / len(episodes)
        axes.barh(row, shares, 0.6, shares.cumsum() - shares, color=colors, label=None if row else names)
    axes.set_yticks(range(len(groups)), list(groups), parse_math=False)
    axes.set(xlabel="Share of the episodes", xlim=(0, 1), ylim=(len(groups) - 0.5, -0.5))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderpad=0)
