"""How likely a policy, flat or with options, finds given actions."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common import distributions as sb3_distributions
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.sac.policies import SACPolicy

from imitation_oirl.skills.chain import Evidence
from sb3_options import OptionPolicy, batches
from sb3_options.distributions import make_distribution
from sb3_options.networks import Heads
from sb3_options.option_math import NO_OPTION, option_transition

STOCHASTIC_POLICIES = (OptionPolicy, ActorCriticPolicy, SACPolicy)


def policy_input(policy: BasePolicy, obs: Any, vec_normalize: VecNormalize | None) -> Any:
    """A batch of raw observations as the tensors that the policy trains on."""
    return policy.obs_to_tensor(obs if vec_normalize is None else vec_normalize.normalize_obs(obs))[0]


def flat_actions(actions: np.ndarray, device: th.device) -> th.Tensor:
    """Actions as (B, action_dim) floats."""
    return th.tensor(actions.reshape(len(actions), -1), dtype=th.float32, device=device)


def _flat_log_prob(policy: Any, obs: Any, actions: th.Tensor) -> th.Tensor:
    if not isinstance(policy, ActorCriticPolicy):  # SAC and its relatives.
        mean, log_std, extras = policy.actor.get_action_dist_params(obs)
        distribution = policy.actor.action_dist.proba_distribution(mean, log_std, **extras)
    else:
        distribution = policy.get_distribution(obs)
    if isinstance(distribution, sb3_distributions.CategoricalDistribution):
        return distribution.log_prob(actions.squeeze(1))
    normal = distribution.distribution
    if not isinstance(normal, th.distributions.Normal):
        return distribution.log_prob(actions)
    params = th.cat([normal.loc, normal.scale.log()], -1)
    return make_distribution(policy.action_space, policy.squash_output).executed_log_prob(params, actions)


@th.no_grad()
def action_log_probs(
    policy: BasePolicy, obs: Any, actions: np.ndarray, vec_normalize: VecNormalize | None
) -> th.Tensor:
    """log pi_w(a | s) of executed actions, (B, K). A flat policy has K = 1."""
    policy.set_training_mode(False)
    parts = []
    for rows in batches.chunks(obs):
        inputs = policy_input(policy, batches.take(obs, rows), vec_normalize)
        taken = flat_actions(actions[rows], policy.device)
        if isinstance(policy, OptionPolicy):
            parts.append(policy.action_dist.executed_log_prob(policy.heads(inputs).action_params, taken.unsqueeze(1)))
        else:
            parts.append(_flat_log_prob(policy, inputs, taken).unsqueeze(1))
    return th.cat(parts).cpu()


def log_transitions(heads: Heads, starts: th.Tensor) -> th.Tensor:
    """log P(w = j | s, w_prev = i) at [:, i, j], (B, K, K). ``starts`` (B,) marks rows without a previous option."""
    prev_option = th.arange(heads.option_logits.shape[1], device=starts.device).where(~starts[:, None], NO_OPTION)
    termination, option_probs = heads.termination_logits.sigmoid(), heads.option_logits.softmax(-1)
    probs = option_transition(termination.unsqueeze(1), option_probs.unsqueeze(1), prev_option)
    # Finite logits never make a switch impossible, so an exact 0 is underflow.
    return probs.clamp(min=th.finfo(probs.dtype).tiny).log()


@th.no_grad()
def option_evidence(
    policy: OptionPolicy, obs: Any, actions: np.ndarray, starts: np.ndarray, known: np.ndarray
) -> tuple[Evidence, th.Tensor]:
    """What ``chain`` works on, and the actions' log-probabilities, (T, K).

    Args:
        policy: The policy.
        obs: Raw observations of episodes laid end to end.
        actions: Their actions.
        starts: Whether each step is an episode's first, (T,).
        known: Each step's option where it is known, else ``NO_OPTION``, (T,).
    """
    policy.set_training_mode(False)
    termination_logits, option_logits, log_probs = th.empty(3, len(actions), policy.n_options)
    for rows in batches.chunks(obs):
        heads = policy.heads(policy_input(policy, batches.take(obs, rows), policy.vec_normalize))
        taken = flat_actions(actions[rows], policy.device).unsqueeze(1)
        log_probs[rows] = policy.action_dist.executed_log_prob(heads.action_params, taken).cpu()
        termination_logits[rows], option_logits[rows] = heads.termination_logits.cpu(), heads.option_logits.cpu()
    label = th.as_tensor(known).unsqueeze(1)
    fits = log_probs.masked_fill((label != NO_OPTION) & (label != th.arange(policy.n_options)), -th.inf)
    return Evidence.of(termination_logits, option_logits, fits, starts), log_probs
