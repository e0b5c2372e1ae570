"""Which spaces can be learned from, and discrete ones that do not count from 0."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs


def check_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Refuses spaces that SB3's buffers and networks cannot hold, and names the wrapper that converts them."""
    parts = observation_space.values() if isinstance(observation_space, spaces.Dict) else [observation_space]
    if not all(_is_array(part) and (part.shape or not isinstance(part, spaces.Box)) for part in parts):
        raise ValueError(
            "Observations must be Box (with at least one axis), Discrete, MultiDiscrete (with one axis), MultiBinary "
            f"or a flat Dict of those, not {observation_space}. "
            "Wrap the environment in gymnasium.wrappers.FlattenObservation."
        )
    if not _is_array(action_space):
        raise ValueError(
            f"Actions must be Box, Discrete, MultiDiscrete (with one axis) or MultiBinary, not {action_space}. "
            "Convert them with a gymnasium.ActionWrapper."
        )


def _is_array(space: spaces.Space) -> bool:
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ndim == 1
    return isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary)


def start_of(space: spaces.Space) -> np.ndarray:
    """The value that a discrete space counts from, in the space's shape. For any other array space it is 0."""
    return np.asarray(getattr(space, "start", 0))


def has_offset(space: spaces.Space) -> bool:
    """Whether a space, or a part of a Dict, counts from another number than 0. SB3 itself assumes that none does."""
    return any(map(has_offset, space.values())) if isinstance(space, spaces.Dict) else bool(start_of(space).any())


def zero_based(batch: Any, space: spaces.Space) -> Any:
    """A tensor, or a dict of them, with the discrete values counted from 0."""
    if isinstance(space, spaces.Dict):
        return {key: zero_based(part, space[key]) for key, part in batch.items()}
    start = getattr(space, "start", None)
    return batch if start is None or not start.any() else batch - th.tensor(start.tolist(), device=batch.device)


def preprocess(batch: Any, space: spaces.Space, normalize_images: bool = True) -> Any:
    """SB3's ``preprocess_obs``, for observations or actions, with regard to a discrete space's ``start``."""
    return preprocess_obs(zero_based(batch, space), space, normalize_images)
