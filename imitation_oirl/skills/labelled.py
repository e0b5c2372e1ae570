"""Demonstrations with the options that a policy sees in them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from imitation.data import types
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space

from imitation_oirl.demos import has_final_obs, known_options, load_demos
from imitation_oirl.skills import chain
from imitation_oirl.skills.columns import Log
from imitation_oirl.skills.fitting import fit_segmenter
from imitation_oirl.skills.likelihood import option_evidence
from sb3_options import OptionPolicy, batches
from sb3_options.option_math import NO_OPTION

METHODS = ("smoother", "filter", "viterbi", "sample")
_PIECE_STEPS = 500
_GROUP_NUMBERS = 2**19


class OptionLabels(NamedTuple):
    """One trajectory's options."""

    probs: np.ndarray
    """The probability of each option at each step, (T, K)."""
    path: np.ndarray
    """One option per step, (T,)."""


class LabelledDemos:
    """Demonstrations as flat arrays, whose options are inferred afresh as a policy changes.

    Args:
        obs: Every episode's T + 1 observations, end to end.
        acts: Every episode's T actions, end to end. A *row* is an index into these.
        known: Each row's option where it is known, else ``NO_OPTION``.
        lengths: Each episode's T.
        terminal: Whether each episode terminated.
        has_final_obs: Whether each episode's last observation is real.
    """

    def __init__(
        self,
        obs: Any,
        acts: np.ndarray,
        known: np.ndarray,
        lengths: np.ndarray,
        terminal: np.ndarray,
        has_final_obs: np.ndarray,
    ) -> None:
        self.obs, self.acts, self.known = obs, acts, known
        self.lengths, self.terminal, self.has_final_obs = lengths, terminal, has_final_obs
        self.first_rows = np.concatenate([[0], lengths.cumsum()])
        self.episode = np.repeat(np.arange(len(lengths)), lengths)
        self._piece_rows = np.flatnonzero((np.arange(len(self)) - self.first_rows[self.episode]) % _PIECE_STEPS == 0)

    @classmethod
    def of(cls, trajectories: Sequence[types.Trajectory]) -> LabelledDemos:
        """Lays trajectories end to end."""
        labels = [(known_options(traj), len(traj)) for traj in trajectories]
        return cls(
            batches.concatenate([types.maybe_unwrap_dictobs(traj.obs) for traj in trajectories]),
            np.concatenate([traj.acts for traj in trajectories]),
            np.concatenate([np.full(length, NO_OPTION) if known is None else known for known, length in labels]),
            np.array([len(traj) for traj in trajectories]),
            np.array([traj.terminal for traj in trajectories], bool),
            np.array([has_final_obs(traj) for traj in trajectories]),
        )

    def state_dict(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in ("obs", "acts", "known", "lengths", "terminal", "has_final_obs")}

    def with_actions(self, acts: np.ndarray) -> LabelledDemos:
        """The same episodes with other actions."""
        return LabelledDemos(**self.state_dict() | {"acts": acts})

    def typical(self, terminal: bool, n_steps: int, least: int, most: int) -> np.ndarray:
        """Evenly spaced episodes with about ``n_steps`` steps in all, among those that end this way if any do."""
        fitting = np.flatnonzero(self.terminal == terminal)
        episodes = fitting if len(fitting) else np.arange(len(self.lengths))
        count = int(np.clip(n_steps / self.lengths[episodes].mean(), least, most))
        return episodes[np.unique(np.linspace(0, len(episodes) - 1, count).astype(int))]

    def trajectories(self, episodes: Sequence[int] | np.ndarray) -> list[types.Trajectory]:
        """Some of the episodes, as views."""
        spans = [(int(self.first_rows[x]), int(self.first_rows[x + 1]), x) for x in episodes]
        return [
            types.Trajectory(
                types.maybe_wrap_in_dictobs(batches.take(self.obs, slice(start + x, stop + x + 1))),
                self.acts[start:stop],
                None,
                bool(self.terminal[x]),
            )
            for start, stop, x in spans
        ]

    def __len__(self) -> int:
        return len(self.acts)

    def observations(self, rows: np.ndarray, after: bool = False) -> Any:
        """The observations before the rows' actions, or after them."""
        return batches.take(self.obs, rows + self.episode[rows] + after)

    def is_last(self, rows: np.ndarray) -> np.ndarray:
        """Whether each row is the last of its episode."""
        return rows + 1 == self.first_rows[self.episode[rows] + 1]

    def starts(self, rows: np.ndarray) -> np.ndarray:
        """Which of the rows do not follow on from the one before them."""
        return (np.diff(rows, prepend=-2) != 1) | (rows == self.first_rows[self.episode[rows]])

    def sample_rows(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """At least ``n_rows`` rows (or all) in order, as random stretches of up to 500 consecutive steps."""
        sizes = np.diff(self._piece_rows, append=len(self))
        order = rng.permutation(len(sizes))
        chosen = np.sort(order[: np.searchsorted(sizes[order].cumsum(), n_rows) + 1])
        sizes = sizes[chosen]
        return np.repeat(self._piece_rows[chosen] - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())

    def logs(self, rows: np.ndarray | None = None) -> list[Log]:
        """The episodes, or the consecutive stretches of some rows, as views for ``fit_segmenter``."""
        rows = np.arange(len(self)) if rows is None else rows
        logs = []
        for own in np.split(rows, np.flatnonzero(self.starts(rows))[1:]):
            start, stop, shift = own[0], own[-1] + 1, self.episode[own[0]]
            obs = batches.take(self.obs, slice(start + shift, stop + shift + 1))
            logs.append(Log.of(obs, self.acts[start:stop], self.known[start:stop]))
        return logs

    def skills(self, max_skills: int, seed: int = 0) -> list[np.ndarray]:
        """Each episode's skills (T,), as ``find_skills`` finds them without labels, numbered by their usual order."""
        logs = [log.unlabelled() for log in self.logs()]
        return fit_segmenter(logs, max_skills=max_skills, n_searches=3, seed=seed)[0].label(logs)

    def check_known_options(self, n_options: int) -> None:
        """Refuses labels that the policy has no option for."""
        if self.known.max() >= n_options:
            row = self.known.argmax()
            raise ValueError(
                f"Episode {self.episode[row]}, step {row - self.first_rows[self.episode[row]]} is labelled with "
                f"option {self.known[row]}, but the policy's options are 0 to {n_options - 1}. Raise n_options."
            )

    def evidence(self, policy: OptionPolicy, rows: np.ndarray) -> tuple[chain.Evidence, th.Tensor]:
        """``option_evidence`` for rows in order."""
        return option_evidence(policy, self.observations(rows), self.acts[rows], self.starts(rows), self.known[rows])

    def episode_groups(self, n_options: int) -> Iterator[np.ndarray]:
        """The first rows of consecutive episodes (and the row after them), in groups of a size to infer at once."""
        first, n_rows = 0, _GROUP_NUMBERS // n_options
        while first < len(self.lengths):
            last = min(int(np.searchsorted(self.first_rows, self.first_rows[first] + n_rows)), len(self.lengths))
            yield self.first_rows[first : last + 1]
            first = last


def draw_labels(evidence: chain.Evidence, method: str) -> th.Tensor:
    """One option per step to train on, (T,). All methods but ``"viterbi"`` sample, as the agent does."""
    if method in ("smoother", "filter"):
        probs = chain.smooth_options(evidence) if method == "smoother" else chain.filter_options(evidence)
        return th.multinomial(probs, 1).squeeze(1)
    return chain.likeliest_path(evidence) if method == "viterbi" else chain.sample_path(evidence)


def infer_options(
    policy: BasePolicy | BaseAlgorithm, demos: Any, method: str = "smoother", *, seed: int | None = None
) -> list[OptionLabels]:
    """Splits demonstrations into a policy's options.

    Args:
        policy: An option policy or its model. A flat one has a single option.
        demos: Anything that ``load_demos`` takes, with raw observations. Known options are kept.
        method: What ``probs`` and ``path`` hold. ``"smoother"`` (or ``"viterbi"``): probabilities given
            the whole episode, and the likeliest path. ``"sample"``: the same probabilities, and a path
            drawn from the posterior. ``"filter"``: probabilities given the steps so far, and the likeliest
            option under each.
        seed: For ``"sample"``.

    Returns:
        One result per trajectory.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
    if isinstance(policy, BaseAlgorithm):
        policy = policy.policy
    trajectories = load_demos_for(policy, demos)
    if not isinstance(policy, OptionPolicy):
        return [OptionLabels(np.ones((len(traj), 1)), np.zeros(len(traj), np.int64)) for traj in trajectories]
    labelled = LabelledDemos.of(trajectories)
    labelled.check_known_options(policy.n_options)
    generator = None if seed is None else th.Generator().manual_seed(seed)
    results: list[OptionLabels] = []
    for first_rows in labelled.episode_groups(policy.n_options):
        evidence, _ = labelled.evidence(policy, np.arange(first_rows[0], first_rows[-1]))
        if method == "filter":
            probs = chain.filter_options(evidence)
            path = probs.argmax(1)
        else:
            probs = chain.smooth_options(evidence)
            path = chain.sample_path(evidence, generator) if method == "sample" else chain.likeliest_path(evidence)
        cuts = first_rows[1:-1] - first_rows[0]
        results += map(
            OptionLabels, np.split(probs.contiguous().numpy(), cuts), np.split(path.numpy(), cuts), strict=True
        )
    return results


def load_demos_for(policy: BasePolicy, demos: Any) -> Sequence[types.Trajectory]:
    """Loads demonstrations and checks them against a policy's spaces. Images may have their channels last."""
    trajectories = load_demos(demos)
    shown = types.maybe_unwrap_dictobs(trajectories[0].obs)

    def raw_space(space: Any, obs: Any) -> spaces.Space:
        if is_image_space(space) and np.shape(obs)[1:] == (*space.shape[1:], space.shape[0]):
            return spaces.Box(0, 255, obs.shape[1:], np.uint8)
        return space

    normalizer = getattr(policy, "vec_normalize", None)
    space = (policy if normalizer is None else normalizer.venv).observation_space
    task: gym.Env = gym.Env()
    task.action_space, task.observation_space = policy.action_space, raw_space(space, shown)
    if isinstance(space, spaces.Dict) and isinstance(shown, dict):
        task.observation_space = spaces.Dict({key: raw_space(part, shown.get(key)) for key, part in space.items()})
    return load_demos(trajectories, task)
