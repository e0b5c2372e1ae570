"""Batches of transitions, as rewards read them."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces
from imitation.data import types

from sb3_options import batches
from sb3_options.spaces import start_of


class Steps(NamedTuple):
    """Transitions in raw units. Each field's first axis runs over them."""

    obs: Any
    acts: np.ndarray
    next_obs: Any
    terminated: np.ndarray
    """True at real terminations, and False at time-outs."""

    def take(self, index: Any) -> Steps:
        """Some of the transitions."""
        return Steps(*(batches.take(field, index) for field in self))

    @staticmethod
    def join(parts: list[Steps]) -> Steps:
        """All the parts' transitions, in order."""
        return Steps(*(batches.concatenate(list(field)) for field in zip(*parts, strict=True)))


def plain(obs: Any) -> Any:
    """An array, or a dict of arrays in place of imitation's ``DictObs``."""
    return obs.unwrap() if isinstance(obs, types.DictObs) else obs


def no_actions(space: spaces.Space, n_steps: int) -> np.ndarray:
    """Zeros, or each first choice, to stand in for actions that are not known or do not matter."""
    return np.full((n_steps, *(space.shape or ())), start_of(space), space.dtype)


def _is_single(obs: Any, space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict):
        return all(_is_single(obs[key], part) for key, part in space.items())
    return np.ndim(obs) == len(space.shape or ())


def also_single_steps[Method: Callable[..., Any]](method: Method) -> Method:
    """Lets a reward net's method for batches of raw steps take one step, for which it returns one number."""

    @functools.wraps(method)
    def wrapped(self: Any, state: Any, action: Any, next_state: Any, done: Any, *args: Any, **kwargs: Any) -> Any:
        if math.prod(np.shape(done)) != 1 or not _is_single(plain(state), self.observation_space):
            return method(self, state, action, next_state, done, *args, **kwargs)
        batch = (batches.map_obs(lambda x: np.asarray(x)[None], plain(part)) for part in (state, action, next_state))
        return method(self, *batch, np.reshape(done, 1), *args, **kwargs)[0]

    return cast(Method, wrapped)
