"""Inferring the actions that would make the demonstrated moves (Torabi et al. 2018)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.data.types import Trajectory
from stable_baselines3.common.vec_env import VecEnv
from torch import nn
from torch.nn import functional as F

from imitation_oirl.rewards.layers import Encoder
from imitation_oirl.rl.episodes import CutOff, run_policy, without_rewards
from imitation_oirl.rl.presets import policy_name
from imitation_oirl.skills import LabelledDemos
from imitation_oirl.skills.cloning import Cloner
from sb3_options import OptionPolicy, OptionPPO, batches
from sb3_options.option_math import NO_OPTION
from sb3_options.spaces import preprocess, start_of

_LOOK_AHEAD = (1, 3, 8)
"""The later states show what an action does under delay or inertia."""
_WIDTH, _BATCH_SIZE, _UPDATES = 128, 256, 1000
_CLIP = 10.0
_NOISE, _MEMORY, _EPSILON, _HOLD = 0.4, 0.8, 0.3, 0.5
_SCALING_ROWS = 4096
ROUND_STEPS = 4800
_FIRST_CLONING, _LATER_CLONING = 800, 500


def _class_counts(space: spaces.Space) -> list[int]:
    if isinstance(space, spaces.MultiBinary):
        return [2] * spaces.flatdim(space)
    return np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n).tolist()  # type: ignore[attr-defined]


class InverseModel:
    """Predicts an action from a state and the changes that follow it.

    Args:
        venv: Gives the spaces.
        demos: The episodes that are to get actions. Their own are not read.
        rng: For the order of the data.
    """

    def __init__(self, venv: VecEnv, demos: LabelledDemos, rng: np.random.Generator) -> None:
        self.observation_space, self.action_space = venv.observation_space, venv.action_space
        self.demos, self.rng, self.episodes = demos, rng, list[Trajectory]()
        self._encoder, space = Encoder(venv.observation_space, 1), self.action_space
        self._counts = None if isinstance(space, spaces.Box) else _class_counts(space)
        shown = self._moves(demos, np.arange(0, len(demos), 1 + len(demos) // _SCALING_ROWS))
        self._mean, self._std = shown.mean(0), shown.std(0, correction=0)
        self._scale = self._std
        layers = nn.Linear(shown.shape[1], _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
        self.net = nn.Sequential(
            *layers, nn.Linear(_WIDTH, spaces.flatdim(space) if self._counts is None else sum(self._counts))
        )
        self._optimizer = th.optim.Adam(self.net.parameters(), 1e-3, fused=True)

    def _moves(self, episodes: LabelledDemos, rows: np.ndarray) -> th.Tensor:
        def state(ahead: int) -> th.Tensor:
            own = episodes.episode[rows]
            obs = batches.take(episodes.obs, np.minimum(rows + ahead, episodes.first_rows[own + 1]) + own)
            return self._encoder.flatten(preprocess(batches.to_tensor(obs, th.device("cpu")), self.observation_space))

        now = state(0)
        return th.cat([now, *(state(ahead) - now for ahead in _LOOK_AHEAD)], 1)

    def _inputs(self, episodes: LabelledDemos, rows: np.ndarray) -> th.Tensor:
        return ((self._moves(episodes, rows) - self._mean) / self._scale).clamp(-_CLIP, _CLIP)

    def _loss(self, outputs: th.Tensor, actions: np.ndarray) -> th.Tensor:
        if self._counts is None:
            middle, reach = _middle_and_reach(self.action_space)
            return F.smooth_l1_loss(outputs, th.as_tensor((actions - middle) / reach).flatten(1).float(), beta=0.1)
        classes = th.as_tensor(actions - start_of(self.action_space)).reshape(len(actions), -1).long()
        return th.stack(list(map(F.cross_entropy, outputs.split(self._counts, 1), classes.T, strict=True))).mean()

    def fit(self, episodes: Sequence[Trajectory]) -> None:
        """Adds episodes with known actions, and trains on all so far."""
        is_first = not self.episodes
        self.episodes += episodes
        tried = LabelledDemos.of(self.episodes)
        if is_first:  # What the demonstrations hold still would otherwise drown the rest.
            spread = self._moves(tried, self.rng.integers(len(tried), size=_SCALING_ROWS)).std(0)
            self._scale = self._std.maximum(spread / 3) + 1e-6
        for block in self.rng.integers(len(tried), size=(_UPDATES // 20, 20 * _BATCH_SIZE)):
            for inputs, actions in zip(
                self._inputs(tried, block).chunk(20), np.split(tried.acts[block], 20), strict=True
            ):
                self._optimizer.zero_grad()
                self._loss(self.net(inputs), actions).backward()
                self._optimizer.step()

    @th.no_grad()
    def actions(self) -> np.ndarray:
        """The likeliest one for each demonstrated step."""
        rows, space = np.arange(len(self.demos)), self.action_space
        outputs = th.cat(
            [self.net(self._inputs(self.demos, own)) for own in np.array_split(rows, 1 + len(rows) // 1024)]
        )
        shape = len(rows), *(space.shape or ())
        if self._counts is not None:
            classes = th.stack([logits.argmax(1) for logits in outputs.split(self._counts, 1)], 1)
            return (classes.numpy().reshape(shape) + start_of(space)).astype(space.dtype)
        middle, reach = _middle_and_reach(space)
        return _within(space, middle + reach * outputs.numpy().reshape(shape))


def _middle_and_reach(space: Any) -> tuple[np.ndarray, np.ndarray]:
    low, high = (
        np.where(space.bounded_below & space.bounded_above, x, y) for x, y in ((space.low, -1), (space.high, 1))
    )
    return (low + high) / 2, np.where(high > low, (high - low) / 2, 1)


def _within(space: Any, actions: np.ndarray) -> np.ndarray:
    return actions.clip(space.low, space.high).astype(space.dtype)


class Explorer:
    """A policy's likeliest actions with drifting noise; without a policy, random ones that are held for a while."""

    def __init__(self, policy: Any, venv: VecEnv, rng: np.random.Generator) -> None:
        self.actor, self.space, self.n_envs, self.rng = policy, venv.action_space, venv.num_envs, rng
        self.vec_normalize = getattr(policy, "vec_normalize", None)
        self._noise: Any = 0.0
        self.space.seed(int(rng.integers(2**31)))

    def _sometimes_random(self, actions: np.ndarray, probability: float) -> np.ndarray:
        actions = actions.copy()
        for index in np.flatnonzero(self.rng.random(self.n_envs) < probability):
            actions[index] = self.space.sample()
        return actions

    def predict(self, obs: Any, state: Any, starts: np.ndarray, deterministic: bool) -> tuple[np.ndarray, Any]:
        """As SB3's."""
        if self.actor is None:
            held = np.array([self.space.sample() for _ in starts]) if state is None else state
            return (actions := self._sometimes_random(held, 1 - _HOLD)), actions
        actions, state = self.actor.predict(obs, state, starts, True)
        if not isinstance(self.space, spaces.Box):
            return self._sometimes_random(actions, _EPSILON), state
        self._noise = _MEMORY * self._noise + math.sqrt(1 - _MEMORY**2) * self.rng.normal(0, _NOISE, actions.shape)
        return _within(self.space, actions + _middle_and_reach(self.space)[1] * self._noise), state


def explore(policy: Any, venv: VecEnv, n_steps: int, rng: np.random.Generator) -> list[Trajectory]:
    """An ``Explorer``'s episodes, for ``n_steps`` steps of each copy. The last ones are cut off."""
    explorer, episodes = Explorer(policy, venv, rng), list[Trajectory]()
    while n_steps > 0:
        bounded = CutOff(venv, n_steps)
        episodes += (played := without_rewards(run_policy(explorer, bounded, venv.num_envs)))
        n_steps -= max(map(len, played))
    return episodes


def carry_over(inverse: InverseModel, policy: OptionPolicy, venv: VecEnv, n_steps: int, is_new: bool) -> LabelledDemos:
    """One round: explores around a policy unless it ``is_new``, infers the demonstrated actions, and clones those."""
    inverse.fit(explore(None if is_new else policy, venv, max(1, n_steps // venv.num_envs), inverse.rng))
    relabelled = inverse.demos.with_actions(inverse.actions())
    Cloner(policy, relabelled, inverse.rng).fit(_FIRST_CLONING if is_new else _LATER_CLONING)
    return relabelled


def infer_actions(venv: VecEnv, demos: LabelledDemos, n_steps: int, rng: np.random.Generator) -> np.ndarray:
    """Actions for demonstrations that have none, from ``n_steps`` steps in their environment.

    Random actions never get to the later part of a task, so each round explores around a clone of the last.
    """
    n_rounds, unlabelled = math.ceil(n_steps / ROUND_STEPS), demos.with_actions(demos.acts)
    unlabelled.known = np.full(len(demos), NO_OPTION)
    policy = OptionPPO(policy_name(venv.observation_space), venv, n_options=1, n_steps=64).policy
    inverse = InverseModel(venv, unlabelled, rng)
    return [carry_over(inverse, policy, venv, n_steps // n_rounds, not index).acts for index in range(n_rounds)][-1]
