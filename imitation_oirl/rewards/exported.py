"""The reward that leaves the trainer."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.rewards import reward_nets
from torch import nn

from imitation_oirl.rewards.criteria import Criteria
from imitation_oirl.rewards.nets import AbsorbingRewardNet, Heads, LearnedRewardNet, RewardHeads, RewardSpec
from imitation_oirl.rewards.progress import ProgressMap
from imitation_oirl.rewards.steps import also_single_steps, no_actions, plain
from sb3_options import batches


class ExportedReward(LearnedRewardNet):
    """A frozen reward that needs no option: a ``StagedReward`` or a ``NetworkReward``.

    On a long route a step also earns its progress, u(s') - u(s).

    A step that terminates also earns the absorbing state after it. ``with_reward`` tells terminations from
    time-outs. Other callers, such as imitation's ``RewardVecEnvWrapper``, pass ``done`` for both, so for them ``done``
    counts only if the source task had terminations.

    Attributes:
        column_names: The names of the observation's entries, as the demonstrations gave them; or None.
        criteria: What ``judge`` holds episodes to; or None if the demonstrations did not show any.
    """

    column_names: list[str] | dict[str, list[str]] | None = None

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, heads: Heads, scale: float, terminates: bool
    ) -> None:
        super().__init__(observation_space, action_space)
        self.heads, self.scale, self.source_terminates = heads, scale, terminates
        self.criteria: Criteria | None = None
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> ExportedReward:
        """Stays in evaluation mode, so that no running statistics move."""
        return super().train(False)

    def entry_names(self, key: str | None = None) -> list[str]:
        """A name for each entry of the flattened observation, or of one part of a Dict."""
        space: Any = self.observation_space
        size, names = spaces.flatdim(space if key is None else space[key]), self.column_names
        given = names.get(str(key)) if isinstance(names, dict) else names
        return list(given) if given and len(given) == size else [f"{key or 'obs'}[{index}]" for index in range(size)]

    @property
    @abc.abstractmethod
    def n_heads(self) -> int:
        """How many options have a reward of their own."""

    @abc.abstractmethod
    def option_gaps(self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor) -> th.Tensor:
        """Each option's own reward less the whole one, (B, n_heads), for preprocessed steps."""

    @abc.abstractmethod
    def _rewards(self, state: Any, action: np.ndarray, next_state: Any, terminated: np.ndarray) -> np.ndarray:
        """The rewards (B,) of raw steps."""

    @also_single_steps
    def predict_processed(
        self, state: Any, action: Any, next_state: Any, done: Any, done_is_terminal: bool = False, **kwargs: Any
    ) -> np.ndarray:
        """The reward (B,) for raw steps. ``done_is_terminal`` promises that ``done`` marks no time-outs."""
        terminated = np.asarray(done, bool) & (done_is_terminal or self.source_terminates)
        steps = (plain(state), np.asarray(action), plain(next_state), terminated)
        parts = (self._rewards(*(batches.take(x, chunk) for x in steps)) for chunk in batches.chunks(steps[0]))
        return np.concatenate(list(parts))


class NetworkReward(ExportedReward, AbsorbingRewardNet):
    """r(s) = sum_w p(w | s) g_w(s) of the discriminator, averaged over snapshots from training.

    Args:
        observation_space: Raw observations of the source task.
        action_space: Its actions.
        spec: The layers and the discount.
        weights: The state dicts of the snapshots' ``RewardHeads``, joined along their first axes.
        user_nets: Per snapshot, the user's net without shaping; or none.
        scale: Multiplies the reward.
        source_terminates: Whether any episode of the source task terminated.
        progress: The map of the route, if there is one.
        offset: Added to the reward of every state, absorbing ones too, after ``scale``.
    """

    heads: RewardHeads

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        spec: RewardSpec,
        weights: dict[str, th.Tensor],
        user_nets: Sequence[reward_nets.RewardNet],
        scale: float,
        source_terminates: bool,
        progress: ProgressMap | None = None,
        offset: float = 0.0,
    ) -> None:
        with th.random.fork_rng(devices=[]):
            heads = RewardHeads(observation_space, action_space, spec, len(weights["encoder.mean"]))
        heads.load_state_dict(weights)
        heads.progress = progress
        super().__init__(observation_space, action_space, heads, scale, source_terminates)
        self.snapshots, self.offset = nn.ModuleList(user_nets).requires_grad_(False).eval(), offset

    @property
    def user_nets(self) -> list[Any]:
        return list(self.snapshots)

    @property
    def n_heads(self) -> int:
        return self.spec.n_options

    def option_gaps(self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor) -> th.Tensor:
        parts, squash = self.parts(state, action, next_state, done), self.spec.squash
        gaps = squash(parts.shared[..., None] + parts.residuals) - squash(parts.running())[..., None]
        return self.scale * gaps.mean(0)

    def forward(self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor) -> th.Tensor:
        running, done, final = (
            self.parts(state, action, next_state, done).running(),
            done * self.source_terminates,
            None,
        )
        if done.any():
            last = batches.take(next_state if self.spec.final_obs_known else state, done > 0)
            no_action = self._prepare(no_actions(self.action_space, int(done.count_nonzero())), self.action_space)
            final = self.parts(last, no_action, last, done.new_zeros(len(no_action)))
        return self.scale * self._total(running, final, state, next_state, done) + self.offset * self.spec.steps_earned(
            done
        )

    def _rewards(self, state: Any, action: np.ndarray, next_state: Any, terminated: np.ndarray) -> np.ndarray:
        offsets = self.offset * self.spec.steps_earned(terminated.astype(np.float32))
        return self.scale * self.unshaped_rewards(state, action, next_state, terminated) + offsets
