"""Export of the acting step to ONNX."""

import copy
import os

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_options import batches
from sb3_options.distributions import Categorical, Gaussian
from sb3_options.option_math import NO_OPTION, median_switch, pick
from sb3_options.policies import OptionPolicy


class _ActingStep(nn.Module):
    def __init__(self, policy: OptionPolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *inputs: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        *parts, prev_option, survival = inputs
        space, distribution = self.policy.observation_space, self.policy.action_dist
        obs = dict(zip(space.spaces, parts, strict=True)) if isinstance(space, spaces.Dict) else parts[0]
        heads = self.policy.heads(obs)
        option, survival = median_switch(heads.termination_logits.sigmoid(), heads.option_logits, prev_option, survival)
        actions = distribution.choose(pick(heads.action_params, option)[:, : distribution.n_outputs])
        if isinstance(distribution, Gaussian):
            low, high = distribution.bounds(actions)
            actions = th.lerp(low, high, (actions + 1) / 2) if self.policy.squash_output else actions.clamp(low, high)
        elif isinstance(distribution, Categorical) and distribution.start is not None:
            actions = actions + th.tensor(distribution.start.tolist())
        return actions.reshape(-1, *self.policy.action_space.shape or ()), option, survival


def export_onnx(policy: OptionPolicy, path: str | os.PathLike[str]) -> None:
    """Writes ``predict(..., deterministic=True)`` as an ONNX model with a free batch size.

    Its inputs are ``obs`` (``obs.<key>`` for Dict observations; images channels-first), ``prev_option``
    (int64) and ``prev_survival`` (float32). Its outputs are ``action``, ``option`` and ``survival``. Feed
    the last two back at the next step, and pass -1 and 1.0 at an episode's start.
    """
    cpu = th.device("cpu")
    policy = copy.deepcopy(policy).to(cpu).eval()
    space = copy.deepcopy(policy.observation_space)
    obs = batches.to_tensor(batches.stack([space.sample(), space.sample()]), cpu)
    names = [f"obs.{key}" for key in obs] if isinstance(obs, dict) else ["obs"]
    inputs = (*batches.leaves(obs), th.as_tensor(np.full(2, NO_OPTION)), th.ones(2))
    th.onnx.export(
        _ActingStep(policy).eval(),
        inputs,
        os.fspath(path),
        input_names=[*names, "prev_option", "prev_survival"],
        output_names=["action", "option", "survival"],
        dynamic_shapes=(tuple({0: th.export.Dim.DYNAMIC} for _ in inputs),),
        dynamo=True,
        external_data=False,
        verbose=False,
    )
