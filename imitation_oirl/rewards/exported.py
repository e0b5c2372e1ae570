"""The reward that leaves the trainer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.rewards import reward_nets
from torch import nn

from imitation_oirl.rewards.nets import AbsorbingRewardNet, RewardHeads, RewardSpec
from imitation_oirl.rewards.progress import ProgressMap
from imitation_oirl.rewards.steps import also_single_steps, plain
from sb3_options import batches


class ExportedReward(AbsorbingRewardNet):
    """r(s) = sum_w p(w | s) g_w(s), averaged over snapshots from training. It is frozen and needs no option.

    On a long route a step also earns its progress, u(s') - u(s).

    A step that terminates is also paid for the absorbing state after it. ``with_reward`` tells
    terminations from time-outs. Other callers, such as imitation's ``RewardVecEnvWrapper``, pass ``done``
    for both, so for them ``done`` counts only if the source task had terminations.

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
        super().__init__(observation_space, action_space)
        with th.random.fork_rng(devices=[]):
            self.heads = RewardHeads(observation_space, action_space, spec, len(weights["encoder.mean"]))
        self.heads.load_state_dict(weights)
        self.heads.progress = progress
        self.snapshots = nn.ModuleList(user_nets)
        self.scale, self.offset = scale, offset
        self.source_terminates = source_terminates
        self.requires_grad_(False).eval()

    @property
    def user_nets(self) -> list[Any]:
        return list(self.snapshots)

    def train(self, mode: bool = True) -> "ExportedReward":
        """Stays in evaluation mode, so that no running statistics move."""
        return super().train(False)

    def forward(self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor) -> th.Tensor:
        rewards = self.spec.squash(self.parts(state, action, next_state, done).running())
        done = done * self.source_terminates
        rewards = rewards + self.heads.progress_pay(state, next_state, done)
        if done.any():
            final = next_state if self.spec.final_obs_known else state
            no_action = self._prepare(self._no_actions(len(done)), self.action_space)
            absorbed = self.parts(final, no_action, final, 0 * done).absorbed_pay(self.spec.has_goals)
            rewards = rewards + done * self.spec.absorbing_steps * absorbed
        return self.scale * rewards.mean(0) + self.offset * (1 + self.spec.absorbing_steps * done)

    @also_single_steps
    def predict_processed(
        self, state: Any, action: Any, next_state: Any, done: Any, done_is_terminal: bool = False, **kwargs: Any
    ) -> np.ndarray:
        """The reward (B,) for raw steps. ``done_is_terminal`` promises that ``done`` marks no time-outs."""
        terminated = np.asarray(done, bool) & (done_is_terminal or self.source_terminates)
        steps = (plain(state), np.asarray(action), plain(next_state), terminated)
        rewards = [self.pay(*(batches.take(x, rows) for x in steps)) for rows in batches.chunks(steps[0])]
        offsets = self.offset * (1 + self.spec.absorbing_steps * terminated.astype(np.float32))
        return self.scale * np.concatenate(rewards) + offsets
