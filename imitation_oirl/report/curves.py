"""Logged figures over the course of training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from imitation_oirl.report.style import ACCENT, EXPERT, INK, MUTED, add_legend_above, option_color

Curve = tuple[np.ndarray, np.ndarray]
"""Environment steps, and a figure's values at them."""
Metrics = Mapping[str, Curve]

RETURN = "rollout/ep_rew_mean"
_MOST_POINTS = 300


def find_curve(metrics: Metrics, name: str, learner: str = "gen") -> Curve | None:
    """The finite values of a figure such as ``"rollout/ep_rew_mean"``, or None if there are none.

    Args:
        metrics: What ``Run.metrics`` gives.
        name: The figure, without OIRL's prefix.
        learner: ``"gen"``, ``"scout"`` or ``"disc"``. The one learner of a transfer run counts as ``"gen"``.
    """
    curve = metrics.get(f"mean/{learner}/{name}", metrics.get(name) if learner == "gen" else None)
    if curve is None:
        return None
    steps, values = (np.asarray(part, float) for part in curve)
    finite = np.isfinite(values)
    return (steps[finite], values[finite]) if finite.any() else None


def late_mean(curve: Curve, share: float = 0.1) -> float:
    """The mean over the last share of a curve's points."""
    return float(curve[1][-max(1, round(share * len(curve[1]))) :].mean())


def accuracy_against(metrics: Metrics, learner: str) -> Curve | None:
    """The discriminator's accuracy in the rounds that the ``"gen"`` or the ``"scout"`` collected."""
    accuracy, scouted = find_curve(metrics, "disc_acc", "disc"), find_curve(metrics, "train/loss", "scout")
    if accuracy is None:
        return None
    chosen = np.isin(accuracy[0], [] if scouted is None else scouted[0]) == (learner == "scout")
    return (accuracy[0][chosen], accuracy[1][chosen]) if chosen.any() else None


def plot_curve(axes: Axes, curve: Curve, **line: Any) -> None:
    """One figure against environment steps. Neighbours are averaged, down to 300 points. Keywords style the line."""
    n_points = min(len(curve[0]), _MOST_POINTS)
    steps, values = ([group.mean() for group in np.array_split(part, n_points)] for part in curve)
    axes.plot(steps, values, **{"marker": "o" if n_points < 4 else None, "lw": 1.6, **line})
    axes.set_xlabel("Environment steps")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def plot_learning(
    axes: Axes,
    metrics: Metrics,
    name: str = RETURN,
    expert: np.ndarray | None = None,
    random: np.ndarray | None = None,
) -> None:
    """A figure of the policy's, and of the scout's if there was one, against the expert.

    Args:
        axes: Where to draw.
        metrics: What ``Run.metrics`` gives.
        name: The figure, without OIRL's prefix.
        expert: Its value in each demonstration. Their mean is a line, and their middle 80% a band.
        random: Its value in episodes of random actions. Their mean is a line.
    """
    for learner, label, color in (("gen", "policy", INK), ("scout", "scout", ACCENT)):
        if curve := find_curve(metrics, name, learner):
            plot_curve(axes, curve, color=color, label=label)
    if expert is not None:
        axes.axhline(float(np.mean(expert)), color=EXPERT, ls="--", lw=1.3, label="expert")
        axes.axhspan(*np.percentile(expert, [10, 90]), color=EXPERT, alpha=0.1, lw=0)
    if random is not None:
        axes.axhline(float(np.mean(random)), color=MUTED, ls=":", lw=1.3, label="random")
    if name.endswith("_rate"):
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    add_legend_above(axes)


def plot_discriminator(axes: Axes, metrics: Metrics) -> None:
    """The discriminator's accuracy, in the policy's rounds and in the scout's."""
    for learner, label, color in (("gen", "vs policy", INK), ("scout", "vs scout", ACCENT)):
        if curve := accuracy_against(metrics, learner):
            plot_curve(axes, curve, color=color, label=label, ls="", marker=".")
    axes.axhline(0.5, color=MUTED, ls=":", lw=1.3, label="chance")
    axes.set_ylim(min(0.4, axes.get_ylim()[0]), 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    add_legend_above(axes)


def plot_usage_curves(axes: Axes, metrics: Metrics) -> None:
    """Each option's share of the policy's own steps, as it trained."""
    option = 0
    while curve := find_curve(metrics, f"options/usage_{option}"):
        plot_curve(axes, curve, color=option_color(option), label=f"option {option}")
        option += 1
    axes.set_ylim(0, None)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
