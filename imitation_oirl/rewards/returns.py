"""What whole episodes earn."""

from collections.abc import Sequence

import numpy as np
from imitation.data.types import Trajectory, maybe_wrap_in_dictobs

from imitation_oirl.rewards.exported import ExportedReward
from imitation_oirl.rewards.steps import Steps, plain
from imitation_oirl.skills import LabelledDemos
from sb3_options import batches


def steps_of(episodes: Sequence[Trajectory], most: int | None = None, seed: int = 0) -> Steps:
    """The episodes' transitions in order, or a random choice of ``most`` of them."""
    joined = LabelledDemos.of(episodes)
    rows = np.arange(len(joined))
    if most is not None and most < len(rows):
        rows = np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))
    terminated = joined.is_last(rows) & joined.terminal[joined.episode[rows]]
    return Steps(joined.observations(rows), joined.acts[rows], joined.observations(rows, after=True), terminated)


def pay_rates(reward: ExportedReward, episodes: Sequence[Trajectory]) -> np.ndarray:
    """Each episode's discounted mean reward per step. One that terminates goes on in its absorbing state.

    This is the discounted return on a scale that does not depend on where an episode was cut off.
    """
    gamma = min(reward.spec.gamma, 0.999)
    earned = reward.predict_processed(*steps_of(episodes), done_is_terminal=True)
    rates = []
    for episode, rewards in zip(episodes, np.split(earned, np.cumsum([len(x) for x in episodes])), strict=False):
        weights = gamma ** np.arange(len(rewards))
        rates.append(weights @ rewards / (1 / (1 - gamma) if episode.terminal else weights.sum()))
    return np.array(rates)


def late_rates(reward: ExportedReward, episodes: Sequence[Trajectory]) -> np.ndarray:
    """``pay_rates`` from the middle of each episode on, so that a slow start does not count."""
    halves = [Trajectory(x.obs[len(x) // 2 :], x.acts[len(x) // 2 :], None, x.terminal) for x in episodes]
    return pay_rates(reward, halves)


def replayed(episode: Trajectory, times: np.ndarray) -> Trajectory:
    """An episode that goes through another's states at these times, and does not terminate."""
    obs = maybe_wrap_in_dictobs(batches.take(plain(episode.obs), times))
    return Trajectory(obs, episode.acts[np.minimum(times[:-1], len(episode) - 1)], None, False)


def reference_rates(reward: ExportedReward, demos: Sequence[Trajectory]) -> tuple[float, float]:
    """The median ``late_rates`` of staying where the demonstrations start, and of the demonstrations."""
    still = [replayed(demo, np.zeros(2, int)) for demo in demos]
    return float(np.median(late_rates(reward, still))), float(np.median(late_rates(reward, demos)))
