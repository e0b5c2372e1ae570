"""When options are in force, how much, and for how long."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from imitation_oirl.report.style import option_color
from imitation_oirl.skills import OptionLabels

_TIMELINE_COLUMNS = 1000
_FAINTEST = 0.25


def option_usage(labels: Sequence[OptionLabels]) -> np.ndarray:
    """The share of steps that the episodes' paths spend in each option, (K,)."""
    path = np.concatenate([episode.path for episode in labels])
    return np.bincount(path, minlength=labels[0].probs.shape[1]) / len(path)


def option_durations(labels: Sequence[OptionLabels]) -> list[np.ndarray]:
    """For each option, the lengths of its unbroken stretches. The end of an episode breaks one."""
    options, lengths = [], []
    for episode in labels:
        starts = np.flatnonzero(np.diff(episode.path, prepend=-1))
        options.append(episode.path[starts])
        lengths.append(np.diff(starts, append=len(episode.path)))
    owner, length = np.concatenate(options), np.concatenate(lengths)
    return [length[owner == option] for option in range(labels[0].probs.shape[1])]


def plot_timelines(axes: Axes, labels: Sequence[OptionLabels]) -> None:
    """A row per episode, with each step in its option's colour, and paler where that option is less certain.

    Episodes of over 1,000 steps are thinned evenly.
    """
    longest = max(len(episode.path) for episode in labels)
    stride = math.ceil(longest / _TIMELINE_COLUMNS)
    palette = to_rgba_array([option_color(option) for option in range(labels[0].probs.shape[1])])
    pixels = np.zeros((len(labels), math.ceil(longest / stride), 4))
    for row, episode in zip(pixels, labels, strict=True):
        steps = np.arange(0, len(episode.path), stride)
        row[: len(steps)] = palette[episode.path[steps]]
        row[: len(steps), 3] = episode.probs[steps, episode.path[steps]].clip(_FAINTEST, 1)
    extent = (0, pixels.shape[1] * stride, len(labels) - 0.5, -0.5)
    axes.imshow(pixels, aspect="auto", interpolation="nearest", extent=extent)
    axes.hlines(np.arange(len(labels) - 1) + 0.5, *extent[:2], color="white", lw=1)
    axes.set(xlabel="Step", ylabel="Episode")
    axes.grid(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _label_rows(axes: Axes, n_options: int) -> None:
    """Makes the y axis a list of the options, from the top down."""
    axes.set_yticks(range(n_options), [f"option {option}" for option in range(n_options)])
    axes.set_ylim(n_options - 0.4, -0.6)


def plot_usage(axes: Axes, labels: Sequence[OptionLabels]) -> None:
    """A bar per option, for ``option_usage``."""
    usage = option_usage(labels)
    bars = axes.barh(range(len(usage)), usage, 0.6, color=[option_color(option) for option in range(len(usage))])
    axes.bar_label(bars, [f"{share:.0%}" for share in usage], padding=3)
    axes.set(xlabel="Share of steps", xlim=(0, 1.15 * usage.max()))
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    _label_rows(axes, len(usage))


def plot_durations(axes: Axes, labels: Sequence[OptionLabels]) -> None:
    """For each option, the median, the middle half and the range of ``option_durations``."""
    durations = option_durations(labels)
    for option, lengths in enumerate(durations):
        if len(lengths):
            least, low, median, high, most = np.percentile(lengths, [0, 25, 50, 75, 100])
            axes.hlines([option] * 2, [least, low], [most, high], color=option_color(option), lw=[1, 7])
            axes.plot(median, option, "o", color="white", mec=option_color(option), mew=1.5)
    longest = np.concatenate(durations).max()
    axes.set(xscale="log", xlabel="Steps in a row", xlim=(0.8, max(1.25 * longest, 5)))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if longest < 300 else (1,)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    _label_rows(axes, len(durations))
