"""Figures that show whether options are in use, last, and differ."""

import numpy as np
import torch as th

from sb3_options import batches
from sb3_options.buffers import OptionRolloutBuffer
from sb3_options.option_math import NO_OPTION, pick
from sb3_options.policies import OptionPolicy

_MAX_SAMPLES = 256


@th.no_grad()
def option_metrics(policy: OptionPolicy, buffer: OptionRolloutBuffer) -> dict[str, float]:
    """Usage, duration, switch rate and divergence of the options in one rollout."""
    options, prev_options = buffer.options.ravel(), buffer.prev_options.ravel()
    began, continuing = options != prev_options, prev_options != NO_OPTION
    usage = np.bincount(options, minlength=policy.n_options) / len(options)
    metrics = {f"usage_{option}": float(share) for option, share in enumerate(usage)}
    metrics["duration"] = len(options) / (began[buffer.n_envs :].sum() + buffer.n_envs)
    metrics["switch_rate"] = (began & continuing).sum() / max(continuing.sum(), 1)
    if policy.n_options > 1:
        sample = slice(None, None, 1 + len(options) // _MAX_SAMPLES)
        obs, actions, acting = (
            batches.to_tensor(batches.take(batches.merge_steps(array), sample), policy.device)
            for array in (buffer.observations, buffer.actions, buffer.options)
        )
        log_probs = policy.action_dist.log_prob(policy.heads(obs).action_params, actions.unsqueeze(1))
        # The acting option drew the action, so this estimates its KL divergence from each of the others.
        gaps = pick(log_probs, acting).unsqueeze(1) - log_probs
        metrics["divergence"] = gaps.sum(1).mean().item() / (policy.n_options - 1)
    return {name: float(value) for name, value in metrics.items()}
