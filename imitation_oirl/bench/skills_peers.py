"""Other ways to segment. Each is told the true number of skills, and reads the same columns as ``find_skills``."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from imitation.data.types import Trajectory, maybe_unwrap_dictobs
from scipy.ndimage import uniform_filter1d
from scipy.spatial import KDTree

from imitation_oirl.rl.presets import policy_name
from imitation_oirl.skills import LabelledDemos, infer_options
from imitation_oirl.skills.cloning import Cloner, k_means
from imitation_oirl.skills.columns import Log, encode, fit_encoders
from imitation_oirl.skills.frames import Timeline
from imitation_oirl.skills.likelihood import flat_actions
from sb3_options import OptionPPO
from sb3_options.spaces import preprocess

_COMPONENTS = 16
_RESTARTS = 3
_WINDOW = 9

Labels = Sequence[np.ndarray]


def _features(episodes: Sequence[Trajectory]) -> tuple[np.ndarray, Timeline]:
    """The leading principal components of the standardised state, its change and the action."""
    logs = [Log.of(episode.obs, episode.acts) for episode in episodes]
    encoders = fit_encoders(logs)
    columns = (encode(encoders, log) for log in logs)
    values = np.vstack([np.c_[states[:-1], np.diff(states, axis=0), actions] for states, actions in columns])
    values = values[:, values.std(0) > 1e-9]
    values = (values - values.mean(0)) / values.std(0)
    _, sizes, axes = np.linalg.svd(values, full_matrices=False)
    return values @ axes[sizes > 1e-6 * sizes[0]][:_COMPONENTS].T, Timeline([len(episode) for episode in episodes])


def _count(truth: Labels) -> int:
    return len(np.unique(np.concatenate(truth)))


def _clusters(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    return KMeans(count, n_init=10, random_state=seed).fit_predict(points)


def clustered(episodes: Sequence[Trajectory], truth: Labels, seed: int) -> Labels:
    """scikit-learn's k-means on the frames."""
    values, time = _features(episodes)
    return time.split(_clusters(values, _count(truth), seed))


def hidden_markov(episodes: Sequence[Trajectory], truth: Labels, seed: int) -> Labels:
    """hmmlearn's Gaussian HMM with full covariances: the likeliest of three fits."""
    from hmmlearn.hmm import GaussianHMM

    values, time = _features(episodes)
    values = values + np.random.default_rng(seed).normal(0, 0.05, values.shape)  # Else some covariances collapse.
    fits = [
        GaussianHMM(_count(truth), "full", n_iter=20, random_state=_RESTARTS * seed + index).fit(values, time.lengths)
        for index in range(_RESTARTS)
    ]
    return time.split(max(fits, key=lambda fit: fit.monitor_.history[-1]).predict(values, time.lengths))


def change_points(episodes: Sequence[Trajectory], truth: Labels, seed: int) -> Labels:
    """ruptures' kernel change points, told each episode's number too, and k-means on the segments' two moments."""
    from ruptures import KernelCPD

    values, time = _features(episodes)
    parts = []
    for own, labels in zip(time.split(values), truth, strict=True):
        n_changes = min(np.count_nonzero(np.diff(labels)), len(own) - 2)
        parts += np.split(own, KernelCPD("rbf", min_size=1).fit_predict(own, n_changes)[:-1])
    kinds = _clusters(np.array([[*part.mean(0), *part.std(0)] for part in parts]), _count(truth), seed)
    return time.split(kinds.repeat([len(part) for part in parts]))


def nearest_neighbour(episodes: Sequence[Trajectory], known: Labels) -> Labels:
    """Each frame takes the label of the nearest frame of the first episodes, which are the ``known`` ones."""
    (values, time), labels = _features(episodes), np.concatenate(known)
    return time.split(labels[KDTree(values[: len(labels)]).query(values)[1]])


class _ClusteredCloner(Cloner):
    """Cloning as version 0.2 starts it: from k-means on short stretches of behaviour."""

    @th.no_grad()
    def _segmented_pairs(self, rows: np.ndarray) -> th.Tensor:
        space, count = self.policy.action_space, self.policy.n_options
        actions = flat_actions(self.demos.acts[rows], th.device("cpu"))
        if isinstance(space, spaces.Discrete):
            actions = preprocess(actions, space).flatten(1)  # type: ignore[union-attr]
        parts = (self._features(rows), actions)
        values = th.cat([(x - x.mean(0)) / (x.std(0, correction=0) + 1e-6) / x.shape[1] ** 0.5 for x in parts], 1)
        pieces = np.split(values.numpy(), np.flatnonzero(self.demos.starts(rows))[1:])
        smooth = np.vstack([uniform_filter1d(piece, _WINDOW, 0, mode="constant") / _covered(piece) for piece in pieces])
        labels = th.eye(count)[k_means(th.from_numpy(smooth), count, self.rng)[0]]
        return labels.roll(1, 0).unsqueeze(2) * labels.unsqueeze(1)


def _covered(piece: np.ndarray) -> np.ndarray:
    """The share of each step's window that lies inside the piece."""
    return uniform_filter1d(np.ones_like(piece[:, :1]), _WINDOW, 0, mode="constant")


def cloned(episodes: Sequence[Trajectory], truth: Labels, seed: int) -> Labels:
    """``clone_options`` of version 0.2, and then ``infer_options``. It needs actions."""

    def box(values: np.ndarray) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, values.shape[1:], np.float32)

    obs: Any = maybe_unwrap_dictobs(episodes[0].obs)
    acts, task = np.concatenate([episode.acts for episode in episodes]), gym.Env[Any, Any]()
    task.observation_space = spaces.Dict({k: box(x) for k, x in obs.items()}) if isinstance(obs, dict) else box(obs)
    task.action_space = spaces.Discrete(acts.max() + 1) if acts.ndim == 1 else spaces.Box(-1, 1, acts.shape[1:])
    model = OptionPPO(policy_name(task.observation_space), task, n_steps=64, n_options=_count(truth), seed=seed)
    _ClusteredCloner(model.policy, LabelledDemos.of(episodes), np.random.default_rng(seed)).fit(1500)
    return [labels.path for labels in infer_options(model, episodes)]
