"""What a learned reward gives: by option, by episode, and for progress."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from imitation.data.types import Trajectory
from matplotlib.axes import Axes

from imitation_oirl.report.style import ACCENT, INK
from imitation_oirl.rewards import ExportedReward
from imitation_oirl.rewards.steps import Steps, plain
from sb3_options import batches


@th.no_grad()
def option_rewards(reward: ExportedReward, steps: Steps) -> np.ndarray:
    """What B steps earn, (B, 1 + K): the exported reward, and then each option's or stage's own."""
    earned = reward.predict_processed(*steps, done_is_terminal=True)
    gaps = [reward.option_gaps(*reward.preprocess(*steps.take(rows))) for rows in batches.chunks(steps.obs)]
    return np.column_stack([earned, earned[:, None] + th.cat(gaps).cpu().numpy()])


def plot_pay(axes: Axes, rates: Mapping[str, np.ndarray]) -> None:
    """A row of dots for each named group of ``pay_rates``, with a mark at its mean."""
    rng = np.random.default_rng(0)
    for row, values in enumerate(rates.values()):
        axes.plot(values, row + rng.uniform(-0.16, 0.16, len(values)), "o", color=ACCENT, alpha=0.45, ms=5, mew=0)
        axes.vlines(values.mean(), row - 0.3, row + 0.3, color=INK, lw=2, zorder=3)
    axes.set_yticks(range(len(rates)), list(rates), parse_math=False)
    axes.set(xlabel="Learned reward per step", ylim=(len(rates) - 0.4, -0.6))
    axes.locator_params("x", nbins=5)


@th.no_grad()
def plot_progress(axes: Axes, reward: ExportedReward, episodes: Sequence[Trajectory], **line: Any) -> None:
    """The progress u(s) along each episode, for a reward that has that term. Keywords style the lines."""
    heads = reward.heads
    if heads.progress is None:
        raise ValueError("This reward has no progress term.")
    for episode in episodes:
        times = np.arange(0, len(episode), 1 + len(episode) // 200)
        states = reward.prepare_obs(batches.take(plain(episode.obs), times))
        axes.plot(times, heads.progress(heads.encoder.flatten(states)).cpu(), **{"lw": 1, "alpha": 0.6, **line})
        line.pop("label", None)
    axes.set(xlabel="Step", ylabel="Progress u(s)")
