"""Batches of observations, which are one array or a dict of arrays."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch as th

_CHUNK_NUMBERS = 2**20
_CHUNK_SAMPLES = 4096


def map_obs(function: Callable[..., Any], *batches: Any) -> Any:
    """Applies a function to arrays, or key by key to dicts of arrays."""
    if isinstance(batches[0], dict):
        return {key: function(*(batch[key] for batch in batches)) for key in batches[0]}
    return function(*batches)


def leaves(batch: Any) -> list[Any]:
    """The arrays in a batch."""
    return list(batch.values()) if isinstance(batch, dict) else [batch]


def take(batch: Any, index: Any) -> Any:
    """Indexes every array in a batch."""
    return map_obs(lambda array: array[index], batch)


def put(batch: Any, index: Any, values: Any) -> None:
    """Assigns to an index of every array in a batch."""
    if isinstance(batch, dict):
        for key, array in batch.items():
            array[index] = values[key]
    else:
        batch[index] = values


def stack(batches: list[Any]) -> Any:
    """Stacks batches along a new first axis."""
    return map_obs(lambda *arrays: np.stack(arrays), *batches)


def concatenate(batches: Sequence[Any]) -> Any:
    """Joins batches along their first axis."""
    return map_obs(lambda *arrays: np.concatenate(arrays), *batches)


def merge_steps(batch: Any) -> Any:
    """(T, N, ...) becomes (T * N, ...)."""
    return map_obs(lambda array: array.reshape(-1, *array.shape[2:]), batch)


def to_tensor(batch: Any, device: th.device) -> Any:
    """The batch as tensors of the same dtype."""
    return map_obs(lambda array: th.as_tensor(array, device=device), batch)


def chunks(batch: Any) -> Iterator[slice]:
    """Slices of a batch that are small enough to put through a network at once."""
    arrays = leaves(batch)
    sample_size = sum(int(np.prod(array.shape[1:])) for array in arrays)
    step = min(_CHUNK_SAMPLES, max(16, _CHUNK_NUMBERS // sample_size))
    return (slice(start, start + step) for start in range(0, len(arrays[0]), step))
