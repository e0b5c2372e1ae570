"""The losses of OptionPPO, as pure functions. The same definitions run eagerly and compiled."""

from typing import NamedTuple

import torch as th

from sb3_options.buffers import OptionSamples
from sb3_options.distributions import ActionDistribution
from sb3_options.networks import Heads
from sb3_options.option_math import NO_OPTION, pick


class LossForm(NamedTuple):
    """The choices that decide which terms the loss has."""

    option_update: str
    normalize_advantage: bool
    clip_values: bool


class Coefficients(NamedTuple):
    """The loss's numbers, as scalar tensors so that they can change without a new compile."""

    clip_range: th.Tensor
    clip_range_vf: th.Tensor
    ent_coef: th.Tensor
    vf_coef: th.Tensor
    option_ent_coef: th.Tensor
    deliberation_cost: th.Tensor
    gradient_sharing: th.Tensor


METRICS = ("loss", "policy_gradient_loss", "value_loss", "entropy_loss", "approx_kl", "clip_fraction", "option_loss")


def clipped_surrogate(ratio: th.Tensor, advantages: th.Tensor, clip_range: th.Tensor) -> th.Tensor:
    """PPO's loss, -E min(ratio A, clip(ratio) A) (Schulman et al. 2017)."""
    pushes = th.where(advantages > 0, ratio <= 1 + clip_range, ratio >= 1 - clip_range)
    return -(advantages * th.where(pushes, ratio, ratio.detach().clamp(1 - clip_range, 1 + clip_range))).mean()


def dac_loss(heads: Heads, batch: OptionSamples, scale: th.Tensor, coefs: Coefficients) -> th.Tensor:
    """PPO's loss on P(w | s, w_prev), with the advantage return - U(w_prev, s) (Zhang and Whiteson 2019)."""
    advantages = (batch.returns - batch.old_arrival_values) / scale
    switched = (batch.options != batch.prev_options) & (batch.prev_options != NO_OPTION)
    advantages = advantages - coefs.deliberation_cost * switched
    ratio = pick(heads.transition(batch.prev_options), batch.options) / batch.old_option_prob
    return clipped_surrogate(ratio, advantages - advantages.mean(), coefs.clip_range)


def ppoc_loss(heads: Heads, batch: OptionSamples, scale: th.Tensor, coefs: Coefficients) -> th.Tensor:
    """Option-critic's gradients for terminations and the policy over options (Klissarov et al. 2017).

    With A = Q - V, the loss is beta_wprev(s) (A(s, w_prev) + cost) - sum_w pi_Omega(w | s) A(s, w).
    Termination is judged at the arrival state, for the option that was running.
    """
    option_probs = heads.option_logits.softmax(-1)
    advantages = (batch.old_q_values - (option_probs.detach() * batch.old_q_values).sum(-1, keepdim=True)) / scale
    ending = heads.termination_logits.sigmoid() * (advantages + coefs.deliberation_cost)
    termination = pick(ending, batch.prev_options.clamp(min=0)) * (batch.prev_options != NO_OPTION)
    return (termination - (option_probs * advantages).sum(-1)).mean()


def share_gradient(grad: th.Tensor, n_options: int, sharing: th.Tensor) -> th.Tensor:
    """Adds ``sharing`` times the other options' gradients to each option's, for a parameter with one block per option.

    Below 1 this is a positive definite preconditioner, so the optima stay the same. What the options have
    in common is then learned from all the steps, and not K times over from a K-th of them.
    """
    blocks = grad.view(n_options, -1)
    return th.lerp(blocks, blocks.sum(0), sharing).view_as(grad)


OPTION_UPDATES = {"dac": dac_loss, "ppoc": ppoc_loss}


def option_ppo_loss(
    heads: Heads,
    q_values: th.Tensor,
    distribution: ActionDistribution,
    batch: OptionSamples,
    form: LossForm,
    coefs: Coefficients,
) -> tuple[th.Tensor, th.Tensor]:
    """One minibatch's loss, and the values of ``METRICS``. With one option it is PPO's loss."""
    params = pick(heads.action_params, batch.options)
    log_prob = distribution.log_prob(params, batch.actions)
    advantages = batch.advantages
    scale = th.ones_like(coefs.vf_coef)
    if form.normalize_advantage and len(advantages) > 1:
        scale = advantages.std() + 1e-8
        advantages = (advantages - advantages.mean()) / scale
    log_ratio = log_prob - batch.old_log_prob
    ratio = log_ratio.exp()
    policy_loss = clipped_surrogate(ratio, advantages, coefs.clip_range)

    values = pick(q_values, batch.options)
    if form.clip_values:
        values = batch.old_values + (values - batch.old_values).clamp(-coefs.clip_range_vf, coefs.clip_range_vf)
    value_loss = th.nn.functional.mse_loss(values, batch.returns)

    entropy = distribution.entropy(params)
    entropy_loss = log_prob.mean() if entropy is None else -entropy.mean()
    loss = policy_loss + coefs.ent_coef * entropy_loss + coefs.vf_coef * value_loss

    option_loss = th.zeros_like(loss)
    if q_values.shape[1] > 1:
        log_probs = heads.option_logits.log_softmax(-1)
        option_loss = OPTION_UPDATES[form.option_update](heads, batch, scale, coefs)
        loss = loss + option_loss + coefs.option_ent_coef * (log_probs.exp() * log_probs).sum(-1).mean()

    with th.no_grad():
        approx_kl = (ratio - 1 - log_ratio).mean()
        clip_fraction = ((ratio - 1).abs() > coefs.clip_range).float().mean()
        return loss, th.stack([loss, policy_loss, value_loss, entropy_loss, approx_kl, clip_fraction, option_loss])
