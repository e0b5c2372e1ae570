"""The reward that the discriminator trains: one head per option, and one shaping potential for all."""

import copy
import dataclasses
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.rewards import reward_nets
from imitation.util import networks, util
from stable_baselines3.common import preprocessing
from torch import nn

from imitation_oirl.rewards.layers import Encoder, Tower
from imitation_oirl.rewards.progress import ProgressMap
from imitation_oirl.rewards.steps import also_single_steps, no_actions, plain
from sb3_options import batches
from sb3_options.option_math import pick
from sb3_options.spaces import preprocess

_MAX_ABSORBING_STEPS = 1000
_FAILURE_MARGIN = 0.5


@dataclasses.dataclass(frozen=True)
class RewardSpec:
    """Everything but the spaces that is needed to rebuild a reward's layers and to compute it."""

    n_options: int
    gamma: float
    net_arch: tuple[int, ...]
    activation: str
    use_action: bool
    absorbing: bool
    """Whether a termination earns the value of the absorbing state that follows it."""
    final_obs_known: bool
    """Whether that state is the final observation. Where demonstrations lack it, it is the one before."""
    has_goals: bool = False
    """Whether the demonstrations work towards terminations."""
    gate_arch: tuple[int, ...] | None = None
    """Hidden widths of a separate net for the gate. By default it shares the reward's layers."""
    sigmoid: bool = False
    """Whether the reward is the discriminator's probability, as in OptionGAN, and not its logit."""
    columns: tuple[Any, ...] | None = None
    """The entries of a vector observation, or the keys of a Dict, that it sees. By default, all."""

    def squash(self, logits: th.Tensor) -> th.Tensor:
        """The reward for a discriminator's logits."""
        return logits.sigmoid() if self.sigmoid else logits

    @property
    def absorbing_steps(self) -> float:
        """gamma + gamma^2 + ...: how many steps' reward the absorbing state is worth."""
        return min(self.gamma / max(1 - self.gamma, 1e-9), _MAX_ABSORBING_STEPS) if self.absorbing else 0.0

    def steps_earned(self, terminated: Any) -> Any:
        """How many steps' reward each step earns: its own, and the absorbing state's where it terminates."""
        return 1 + self.absorbing_steps * terminated


class RewardParts(NamedTuple):
    """The unshaped outputs for B rows. M is the number of members."""

    shared: th.Tensor
    """g(s), (M, B)."""
    residuals: th.Tensor
    """g_w(s) - g(s), which sum to 0 over the options, (M, B, K)."""
    gate_logits: th.Tensor
    """Logits of p(w | s), (M, B, K)."""
    ending: th.Tensor
    """What an absorbing state at s earns per step, less g(s), (M, B)."""

    def running(self, options: th.Tensor | None = None) -> th.Tensor:
        """g_w(s) for the given options (B,), else sum_w p(w | s) g_w(s); (M, B)."""
        if options is None:
            return self.shared + (self.gate_logits.detach().softmax(-1) * self.residuals).sum(-1)
        return self.shared + pick(self.residuals[0], options)

    def absorbed(self) -> th.Tensor:
        """The reward per step of an absorbing state, (M, B)."""
        return self.shared + self.ending

    def absorbed_reward(self, has_goals: bool) -> th.Tensor:
        """``absorbed``, as a learner gets it.

        Where there is a goal, losing it is already the price of any other ending. Such an ending then earns
        only a little less than going on, since a learner that dreads it would never explore far enough.
        """
        return self.absorbed().maximum(self.shared.clamp(max=0) - _FAILURE_MARGIN) if has_goals else self.absorbed()

    def rows(self, index: Any) -> RewardParts:
        """The outputs for some of the rows."""
        return RewardParts(*(part[:, index] for part in self))


class Heads(nn.Module):
    """What every reward's layers have: settings, an encoder, and on a long route its ``ProgressMap``."""

    encoder: Encoder

    def __init__(self, spec: RewardSpec) -> None:
        super().__init__()
        self.spec = spec
        self.progress: ProgressMap | None = None

    def progress_reward(self, state: Any, next_state: Any, terminated: th.Tensor) -> th.Tensor | float:
        """What preprocessed steps earn by moving along the route, (B,); or 0 without one."""
        if self.progress is None:
            return 0.0
        # The toll for straying goes on in an absorbing state, or dying would be a way to dodge it.
        stay = self.spec.steps_earned(terminated)
        return self.progress.reward(self.encoder.flatten(state), self.encoder.flatten(next_state), stay)


class RewardHeads(Heads):
    """A network that gives ``RewardParts``."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, spec: RewardSpec, members: int = 1):
        super().__init__(spec)
        self.encoder = Encoder(observation_space, members, spec.columns)
        n_extra = int(preprocessing.get_flattened_obs_dim(action_space)) if spec.use_action else 0
        self.tower = Tower(self.encoder, n_extra, spec.net_arch, spec.activation, 2 + 2 * spec.n_options, members)
        self.gate: Any = spec.gate_arch and Tower(
            self.encoder, 0, spec.gate_arch, spec.activation, spec.n_options, members
        )

    def forward(self, state: Any, action: Any, shared: th.Tensor | None = None) -> RewardParts:
        """The outputs for preprocessed rows."""
        if self.spec.use_action or shared is not None:
            return self.from_encoded(self.encoder(state), action, shared)
        distinct, index = self.encoder.distinct(state)
        parts = self.from_encoded(self.encoder(distinct), None)
        return parts if distinct is state else parts.rows(index)

    def from_encoded(self, encoded: th.Tensor, action: Any, shared: th.Tensor | None = None) -> RewardParts:
        """``shared`` (M, B), the output of a user's net, takes the place of the tower's own."""
        outputs = self.tower(encoded, action.reshape(len(action), -1) if self.spec.use_action else None)
        own, residuals, gate_logits, ending = outputs.split([1, self.spec.n_options, self.spec.n_options, 1], -1)
        residuals = residuals - residuals.mean(-1, keepdim=True)
        gate_logits = self.gate(encoded) if self.gate else gate_logits
        return RewardParts(own.squeeze(-1) if shared is None else shared, residuals, gate_logits, ending.squeeze(-1))


def without_shaping(net: reward_nets.RewardNet) -> reward_nets.RewardNet:
    """A view of a net, on the same weights, that keeps every wrapper except shaping."""
    if isinstance(net, reward_nets.ShapedRewardNet):
        return without_shaping(net.base)
    if not isinstance(net, reward_nets.RewardNetWrapper):
        return net
    view = copy.copy(net)
    view._modules = {**net._modules, "_base": without_shaping(net.base)}
    return view


def layers_of(net: reward_nets.RewardNet) -> list[reward_nets.RewardNet]:
    """A net's wrappers from the outside in, and then the innermost net."""
    return [net, *layers_of(net.base)] if isinstance(net, reward_nets.RewardNetWrapper) else [net]


class LearnedRewardNet(reward_nets.RewardNet):
    """imitation's interface, for any of this library's rewards and any observations."""

    heads: Heads

    @property
    def spec(self) -> RewardSpec:
        """The reward's settings."""
        return self.heads.spec

    @property
    def device(self) -> th.device:
        """imitation's looks for a parameter, and stages have only buffers."""
        return self.heads.encoder.mean.device

    @property
    def user_nets(self) -> list[reward_nets.RewardNet]:
        """One unshaped net of the user's per member, or none."""
        return []

    @property
    def uses_actions(self) -> bool:
        """Whether the reward depends on the action."""
        return self.spec.use_action or any(getattr(layers_of(net)[-1], "use_action", True) for net in self.user_nets)

    def _own_actions(self, action: Any) -> Any:
        """A state-only reward takes any environment's actions, and puts zeros in their place."""
        return action if self.uses_actions else no_actions(self.action_space, len(action))

    def _prepare(self, batch: Any, space: spaces.Space) -> Any:
        tensors = batches.map_obs(lambda array: util.safe_to_tensor(array).to(self.device), plain(batch))
        return preprocess(tensors, space, self.normalize_images)

    def prepare_obs(self, obs: Any) -> Any:
        """Raw observations, preprocessed for the heads."""
        obs = plain(obs)
        if self.spec.columns and isinstance(obs, dict):  # A target may have other keys besides.
            obs = {key: obs[key] for key in self.spec.columns}
        return self._prepare(obs, self.observation_space)

    def preprocess(self, state: Any, action: Any, next_state: Any, done: Any) -> Any:
        """imitation's preprocessing, also for Dict observations."""
        if self.user_nets:
            return self.user_nets[0].preprocess(state, self._own_actions(action), next_state, done)
        return (
            self.prepare_obs(state),
            self._prepare(self._own_actions(action), self.action_space),
            self.prepare_obs(next_state),
            util.safe_to_tensor(done).to(self.heads.encoder.mean),
        )

    @also_single_steps
    def predict_th(self, state: Any, action: Any, next_state: Any, done: Any) -> th.Tensor:
        with th.no_grad(), networks.evaluating(self):
            return self(*self.preprocess(state, action, next_state, done))

    @also_single_steps
    def predict(self, state: Any, action: Any, next_state: Any, done: Any) -> np.ndarray:
        return self.predict_th(state, action, next_state, done).cpu().numpy()


class AbsorbingRewardNet(LearnedRewardNet):
    """What the discriminator and its export have in common.

    A termination leads to an absorbing state that earns a learned reward for ever, so a reward's
    arbitrary constant favours neither living nor dying (Kostrikov et al. 2019). The step that
    terminates earns that whole discounted sum.
    """

    heads: RewardHeads

    def parts(self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor) -> RewardParts:
        """The unshaped outputs for preprocessed rows."""
        shared = [net(state, action, next_state, done) for net in self.user_nets]
        return self.heads(state, action, th.stack(shared) if shared else None)

    def absorbing_rows(self, state: Any, next_state: Any, done: Any) -> tuple[Any, Any, Any, Any]:
        """The raw rows in which the absorbing states after the ``done`` ones loop back on themselves."""
        final = batches.take(next_state if self.spec.final_obs_known else state, done)
        return final, no_actions(self.action_space, done.sum()), final, np.zeros(done.sum(), bool)

    @th.no_grad()
    def unshaped_rewards(
        self, state: Any, action: np.ndarray, next_state: Any, terminated: np.ndarray, options: np.ndarray | None = None
    ) -> np.ndarray:
        """The unshaped reward (B,) for raw steps, with the absorbing state's worth where they terminate."""
        chosen = None if options is None else th.as_tensor(options, device=self.device)
        running = self._processed_parts(state, action, next_state, terminated).running(chosen)
        ends = self.spec.absorbing and terminated.any()
        final = self._processed_parts(*self.absorbing_rows(state, next_state, terminated)) if ends else None
        before, after = (self.heads.progress and self.prepare_obs(x) for x in (state, next_state))
        return self._total(running, final, before, after, running.new_tensor(terminated)).cpu().numpy()

    def _total(
        self, running: th.Tensor, final: RewardParts | None, state: Any, next_state: Any, terminated: th.Tensor
    ) -> th.Tensor:
        """r = g(s) + progress + (gamma + gamma^2 + ...) absorbed(s') where a step terminates, as the members' mean.

        Args:
            running: g(s), (M, B).
            final: The outputs for the absorbing states alone, if there are any.
            state: Preprocessed, for the progress term.
            next_state: The same.
            terminated: (B,).
        """
        rewards = self.spec.squash(running).mean(0) + self.heads.progress_reward(state, next_state, terminated)
        if final is None:
            return rewards
        absorbed = self.spec.absorbing_steps * final.absorbed_reward(self.spec.has_goals).mean(0)
        return rewards.index_add(0, terminated.nonzero()[:, 0], absorbed)

    def _processed_parts(self, state: Any, action: np.ndarray, next_state: Any, done: np.ndarray) -> RewardParts:
        """``parts`` for raw rows, through whatever a user's wrappers do to their net's predictions."""
        if not self.user_nets:
            prepared = self.prepare_obs(state)
            return self.heads(prepared, self._prepare(action, self.action_space) if self.spec.use_action else None)
        rows = (state, self._own_actions(action), next_state, done)
        shared = np.stack([net.predict_processed(*rows, update_stats=False) for net in self.user_nets])
        state_th, action_th, _, _ = self.preprocess(*rows)
        return self.heads(state_th, action_th, state_th.new_tensor(shared))


class OptionRewardNet(AbsorbingRewardNet):
    """f_w(s, a, s') = g_w(s) + gamma h(s') - h(s), with g_w = g + a residual per option.

    The potential h is shared, since one per option would reward switching. It is 0 in absorbing
    states, so ``done`` must mark true terminations and not time-outs.

    Args:
        observation_space: Raw observations.
        action_space: Actions.
        spec: The layers and the discount.
        user_net: Takes the place of g, and of h if it is shaped. It is trained in place.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        spec: RewardSpec,
        user_net: reward_nets.RewardNet | None = None,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.heads = RewardHeads(observation_space, action_space, spec)
        self.user_net = user_net
        self._unshaped = [] if user_net is None else [without_shaping(user_net)]
        if user_net is None:
            self.potential = Tower(self.heads.encoder, 0, spec.net_arch, spec.activation, 1, 1)
        for layer in layers_of(user_net) if user_net is not None else ():
            if isinstance(layer, reward_nets.ShapedRewardNet):
                layer.discount_factor = spec.gamma

    @property
    def user_nets(self) -> list[reward_nets.RewardNet]:
        return self._unshaped

    def shaping(self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor) -> th.Tensor:
        """gamma h(s') - h(s) for preprocessed rows, (B,)."""
        if self.user_net is not None:
            return self.user_net(state, action, next_state, done) - self._unshaped[0](state, action, next_state, done)
        both, index = self.heads.encoder.distinct(batches.map_obs(lambda *pair: th.cat(pair), state, next_state))
        now, following = self.potential(self.heads.encoder(both))[0, index].view(2, -1)
        return self.spec.gamma * (1 - done) * following - now

    def forward(
        self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor, options: th.Tensor | None = None
    ) -> th.Tensor:
        """f_w for the given options (B,), else its mean under the gate; and the reward for progress."""
        running = self.parts(state, action, next_state, done).running(options)[0]
        return (
            running
            + self.shaping(state, action, next_state, done)
            + self.heads.progress_reward(state, next_state, done)
        )

    @th.no_grad()
    def shaped_rewards(
        self, state: Any, action: np.ndarray, next_state: Any, terminated: np.ndarray, options: np.ndarray | None = None
    ) -> np.ndarray:
        """``unshaped_rewards`` with shaping: what the generator trains on."""
        if self.user_net is None:
            shaping = self.shaping(*self.preprocess(state, action, next_state, terminated)).cpu().numpy()
        else:
            rows = (state, action, next_state, terminated)
            shaping = self.user_net.predict_processed(*rows)
            shaping = shaping - self._unshaped[0].predict_processed(*rows, update_stats=False)
        return self.unshaped_rewards(state, action, next_state, terminated, options) + shaping
