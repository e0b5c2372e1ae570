"""The equations of the options framework (Sutton, Precup and Singh 1999), as pure functions.

K is the number of options. ``NO_OPTION`` stands for the previous option at an episode's first step.
Functions of ``Array`` take tensors, for training, or NumPy arrays, whose calls cost less when acting.
"""

from typing import Any

import numpy as np
import torch as th

NO_OPTION = -1


def library_of[Array: (np.ndarray, th.Tensor)](array: Array) -> Any:
    """``numpy`` or ``torch``, for the functions that both have under one name."""
    return np if isinstance(array, np.ndarray) else th


def _count[Array: (np.ndarray, th.Tensor)](n: int, like: Array) -> Array:
    return np.arange(n) if isinstance(like, np.ndarray) else th.arange(n, device=like.device)


def option_transition[Array: (np.ndarray, th.Tensor)](
    termination: Array, option_probs: Array, prev_option: Array
) -> Array:
    """P(w | s, w_prev) = (1 - beta_wprev(s)) [w = w_prev] + beta_wprev(s) pi_Omega(w | s).

    Args:
        termination: beta_w(s), (..., K).
        option_probs: pi_Omega(w | s), (..., K).
        prev_option: w_prev, (...), broadcast against the others. ``NO_OPTION`` always ends.

    Returns:
        Probabilities of the option in force at s, (..., K).
    """
    prev_option = prev_option[..., None]
    held = prev_option == _count(option_probs.shape[-1], option_probs)
    ends = (termination * held).sum(-1)[..., None] + (prev_option == NO_OPTION)
    return (1 - ends) * held + ends * option_probs


def pick[Array: (np.ndarray, th.Tensor)](per_option: Array, option: Array) -> Array:
    """Takes each sample's own option: (B, K, ...) and (B,) give (B, ...)."""
    if isinstance(per_option, np.ndarray):
        return per_option[np.arange(len(option)), option]
    index = option.view(-1, *[1] * (per_option.ndim - 1))  # The gradient of gather is cheaper than indexing's.
    return per_option.gather(1, index.expand(-1, 1, *per_option.shape[2:])).squeeze(1)


def median_switch[Array: (np.ndarray, th.Tensor)](
    termination: Array, option_scores: Array, prev_option: Array, survival: Array
) -> tuple[Array, Array]:
    """Switches without chance: an option ends at its median duration, and the likeliest one follows.

    A threshold on beta itself would never end an option whose beta stays low.

    Args:
        termination: beta_w(s), (B, K).
        option_scores: pi_Omega(w | s) or its logits, (B, K).
        prev_option: (B,).
        survival: The product of 1 - beta since the previous option began, (B,).

    Returns:
        The option and its survival, (B,) each.
    """
    where, running = library_of(survival).where, prev_option != NO_OPTION
    survival = survival * (1 - pick(termination, prev_option * running))
    goes_on = (survival > 0.5) & running
    return where(goes_on, prev_option, option_scores.argmax(-1)), where(goes_on, survival, 1.0)


def arrival_value(q_values: th.Tensor, transition: th.Tensor) -> th.Tensor:
    """U(w, s') = sum_w' P(w' | s', w) Q(s', w'), from two (..., K) tensors."""
    return (transition * q_values).sum(-1)


def advantages(
    rewards: np.ndarray, values: np.ndarray, next_values: np.ndarray, dones: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """Generalised advantage estimates with the errors r + gamma U(w, s') - Q(s, w).

    Args:
        rewards: (T, N).
        values: Q(s, w), (T, N).
        next_values: U(w, s'), 0 after a termination, (T, N).
        dones: Whether the step ended its episode in any way, (T, N).
        gamma: The discount.
        gae_lambda: The trace's decay.
    """
    result = rewards + gamma * next_values - values
    carry = (gamma * gae_lambda * ~dones).astype(result.dtype)
    # After each pass a step holds twice as many later errors, so the loop is logarithmic in T.
    span = 1
    while span < len(result):
        result[:-span] += carry[:-span] * result[span:]
        carry[:-span] *= carry[span:]
        span *= 2
    return result
