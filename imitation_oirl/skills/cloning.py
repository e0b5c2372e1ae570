"""Hierarchical cloning: expectation-maximisation over the demonstrations' unseen options (Fox et al. 2017)."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from torch.nn import functional as F

from imitation_oirl.skills import chain
from imitation_oirl.skills.fitting import fit_segmenter
from imitation_oirl.skills.frames import Timeline
from imitation_oirl.skills.labelled import LabelledDemos, load_demos_for
from imitation_oirl.skills.likelihood import flat_actions, log_transitions, policy_input
from sb3_options import OptionPolicy, batches
from sb3_options.distributions import Gaussian
from sb3_options.option_math import NO_OPTION

_BATCH_SIZE = 256
_UPDATES_PER_E_STEP = 50
_SEGMENTED_SHARE = 0.1
_MIN_STD = 0.05
_STATISTICS_ROWS = 8192


def keep_exploring(policy: OptionPolicy, least_std: float) -> None:
    """Raises the noise to a share of the actions' reach. Cloning would drive it to 0, where PPO cannot go on."""
    if isinstance(policy.action_dist, Gaussian) and not policy.use_sde:
        low, high = policy.action_dist.bounds(policy.log_std)
        policy.log_std.data.view(policy.n_options, -1).clamp_(min=(least_std * ((high - low) / 2).clamp(max=1)).log())


class Cloner:
    """Fits an option policy to demonstrations. The critic is left alone."""

    def __init__(self, policy: OptionPolicy, demos: LabelledDemos, rng: np.random.Generator) -> None:
        demos.check_known_options(policy.n_options)
        self.policy, self.demos, self.rng = policy, demos, rng
        self.optimizer = th.optim.Adam(policy.parameters(), fused=True)

    def fit(self, n_updates: int, learning_rate: float = 5e-3) -> list[float]:
        """Runs EM with a falling learning rate. Returns each M-step's mean loss."""
        self.standardize()
        losses = []
        seeded = self.policy.n_options == 1 or (self.demos.known != NO_OPTION).any()
        n_segmented = 0 if seeded else math.ceil(_SEGMENTED_SHARE * n_updates)
        if n_segmented:
            rows = self.demos.sample_rows(_BATCH_SIZE * _UPDATES_PER_E_STEP, self.rng)
            losses.append(self._maximize(rows, self._segmented_pairs(rows), n_segmented, learning_rate))
        for done in range(n_segmented, n_updates, _UPDATES_PER_E_STEP):
            rate = learning_rate * min(1.0, 2 * (1 - done / n_updates))
            losses.append(self.iterate(min(_UPDATES_PER_E_STEP, n_updates - done), rate))
        return losses

    def _features(self, rows: np.ndarray) -> th.Tensor:
        policy, obs = self.policy, self.demos.observations(rows)
        policy.set_training_mode(False)
        inputs = (policy_input(policy, batches.take(obs, part), policy.vec_normalize) for part in batches.chunks(obs))
        return th.cat([policy.extract_features(x, policy.pi_features_extractor) for x in inputs])

    @property
    def inputs_drift(self) -> bool:
        """Whether running statistics lie between raw observations and the policy's features."""
        return self.policy.vec_normalize is not None or bool(list(self.policy.pi_features_extractor.buffers()))

    @th.no_grad()
    def standardize(self) -> None:
        """Makes the policy see the demonstrations with mean 0 and deviation 1, unless it learns its features.

        On raw MuJoCo observations a clone fits nearly as well, and still falls over. Calling this again
        cancels any drift of the inputs.
        """
        if next(self.policy.pi_features_extractor.parameters(), None) is None:
            features = self._features(np.arange(0, len(self.demos), 1 + len(self.demos) // _STATISTICS_ROWS))
            std = features.std(0, correction=0)
            self.policy.feature_mean.copy_(features.mean(0))
            self.policy.feature_scale.copy_(1 / std.where(std > 1e-6, 1.0).clamp(min=0.01 * std.median()))

    @contextlib.contextmanager
    def damping(self, share: float) -> Iterator[None]:
        """Keeps only ``share`` of the change that the block makes to the actor."""
        critic = ("value_net", "mlp_extractor.value_net")
        actor = [param.detach() for name, param in self.policy.named_parameters() if not name.startswith(critic)]
        before = [param.clone() for param in actor]
        yield
        for param, start in zip(actor, before, strict=True):
            param.lerp_(start, 1 - share)

    def iterate(self, n_updates: int, learning_rate: float) -> float:
        """One E-step on some of the demonstrations, and one M-step. Returns the M-step's mean loss."""
        rows = self.demos.sample_rows(max(2048, _BATCH_SIZE * n_updates // 2), self.rng)
        pairs = chain.smooth_pairs(self.demos.evidence(self.policy, rows)[0])
        return self._maximize(rows, pairs, n_updates, learning_rate)

    def _maximize(self, rows: np.ndarray, pairs: th.Tensor, n_updates: int, learning_rate: float) -> float:
        """The M-step: ascends E log [P(w | s, w_prev) pi_w(a | s)] under the posterior ``pairs`` (T, K, K)."""
        policy, device = self.policy, self.policy.device
        policy.set_training_mode(False)  # Demonstrations must not move any running input statistics.
        obs = policy_input(policy, self.demos.observations(rows), policy.vec_normalize)
        actions = flat_actions(self.demos.acts[rows], device).unsqueeze(1)
        starts, pairs = th.as_tensor(self.demos.starts(rows), device=device), pairs.to(device, th.float32).contiguous()
        self.optimizer.param_groups[0]["lr"] = learning_rate
        losses = []
        for index in th.as_tensor(
            self.rng.integers(len(rows), size=(n_updates, min(_BATCH_SIZE, len(rows)))), device=device
        ):
            heads, weights = policy.heads(batches.take(obs, index)), pairs[index]
            fit = (weights.sum(1) * policy.action_dist.executed_log_prob(heads.action_params, actions[index])).sum()
            loss = -(fit + (weights * log_transitions(heads, starts[index])).sum()) / len(index)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            losses.append(loss.detach())
            keep_exploring(policy, _MIN_STD)
        self.optimizer.zero_grad()
        mean_loss = th.stack(losses).mean().item()
        if not math.isfinite(mean_loss):
            raise FloatingPointError("The cloning loss is not finite. Look for huge values in the demonstrations.")
        return mean_loss

    def _segmented_pairs(self, rows: np.ndarray) -> th.Tensor:
        """A first labelling, since EM cannot tell identical options apart: the skills that the rows fall into."""
        n_options, logs = self.policy.n_options, self.demos.logs(rows)
        segmenter, _ = fit_segmenter(logs, n_options, n_searches=1, seed=int(self.rng.integers(2**31)))
        skills, time = np.concatenate(segmenter.label(logs)), Timeline([log.n_steps for log in logs])
        # An option without steps would never get any, so spare ones take the later halves of the commonest skill.
        for spare in np.setdiff1d(np.arange(n_options), skills):
            segments = time.segments(skills)
            late = 2 * segments.step >= segments.lengths[segments.episode]
            skills[late & (skills == np.bincount(skills).argmax())] = spare
        labels = F.one_hot(th.as_tensor(skills), n_options).float()
        return labels.roll(1, 0).unsqueeze(2) * labels.unsqueeze(1)


def k_means(points: th.Tensor, n_clusters: int, rng: np.random.Generator) -> tuple[th.Tensor, th.Tensor]:
    """Each point's cluster, and the clusters' centres, after Lloyd's iterations from random points."""
    centers = points[rng.choice(len(points), n_clusters, replace=len(points) < n_clusters)]
    for _ in range(20):
        labels = th.cdist(points, centers).argmin(1)
        members = F.one_hot(labels, n_clusters).T.to(points)
        counts = members.sum(1, keepdim=True)
        centers = th.where(counts > 0, members @ points / counts, centers)
    return labels, centers


def clone_options(
    policy: OptionPolicy | BaseAlgorithm,
    demos: Any,
    n_updates: int = 1500,
    *,
    learning_rate: float = 5e-3,
    seed: int | None = None,
) -> list[float]:
    """Trains an option policy in place to imitate demonstrations, without an environment or a reward.

    Args:
        policy: An option policy, or its OptionPPO.
        demos: Anything that ``load_demos`` takes, with raw observations. Known options are kept.
        n_updates: Gradient steps, on 256 demonstrated steps each.
        learning_rate: Adam's rate for the first half, after which it falls to 0.
        seed: For the order of the data. By default it comes from NumPy's global state, which SB3 seeds.

    Returns:
        The loss after each expectation step, in nats per demonstrated step.
    """
    learner = policy.policy if isinstance(policy, BaseAlgorithm) else policy
    if not isinstance(learner, OptionPolicy):
        raise TypeError(
            f"clone_options needs OptionPPO's policy, not {type(learner).__name__}. For a flat one use imitation's BC."
        )
    rng = np.random.default_rng(np.random.randint(2**31) if seed is None else seed)
    return Cloner(learner, LabelledDemos.of(load_demos_for(learner, demos)), rng).fit(n_updates, learning_rate)
