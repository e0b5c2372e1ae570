"""Where the discriminator's rows come from."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imitation_oirl.rewards.steps import Steps
from sb3_options import batches

_STORE_BYTES = 2**29


class Batch(NamedTuple):
    """Steps with what the discriminator needs to know about each."""

    steps: Steps
    options: np.ndarray
    log_probs: np.ndarray
    """log pi_w(a | s) under the current generator."""
    absorbing: np.ndarray
    """Rows that stand for the absorbing state after a termination. It is in ``obs``."""

    def take(self, index: Any) -> Batch:
        """Some of the rows."""
        return Batch(self.steps.take(index), *(field[index] for field in self[1:]))

    @staticmethod
    def join(parts: list[Batch]) -> Batch:
        """All the parts' rows, in order."""
        steps, *others = zip(*parts, strict=True)
        return Batch(Steps.join(list(steps)), *map(np.concatenate, others))


@dataclasses.dataclass
class StepBuffer:
    """Steps to draw rows from. ``options`` and ``log_probs`` are None where no option policy is involved."""

    steps: Steps
    options: np.ndarray | None = None
    log_probs: np.ndarray | None = None

    def __post_init__(self) -> None:
        self._terminations = np.flatnonzero(self.steps.terminated)

    def __len__(self) -> int:
        return len(self.steps.acts)

    def batch(self, index: np.ndarray) -> Batch:
        """The steps at ``index``, none of them absorbing."""
        options = np.zeros(len(index), np.int64) if self.options is None else self.options[index]
        log_probs = np.zeros(len(index), np.float32) if self.log_probs is None else self.log_probs[index]
        return Batch(self.steps.take(index), options, log_probs, np.zeros(len(index), bool))

    def sample(
        self, n_rows: int, absorbing_weight: float, final_obs_known: bool, rng: np.random.Generator, no_action: Any = 0
    ) -> Batch:
        """Draws rows as if ``absorbing_weight`` steps in an absorbing state followed each termination."""
        mass = absorbing_weight * len(self._terminations)
        absorbing = rng.random(n_rows) < mass / (mass + len(self))
        index = rng.integers(len(self), size=n_rows)
        if not absorbing.any():
            return self.batch(index)
        index[absorbing] = rng.choice(self._terminations, absorbing.sum())
        rows = self.batch(index)
        steps = rows.steps
        source, target = (steps.next_obs, steps.obs) if final_obs_known else (steps.obs, steps.next_obs)
        batches.put(target, absorbing, batches.take(source, absorbing))
        steps.acts[absorbing] = no_action
        steps.terminated[absorbing] = False
        return rows._replace(absorbing=absorbing)


class Reservoir:
    """A uniform sample of all the rows that it has been given, of at most ``capacity`` rows and 512 MiB."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.n_seen = capacity, 0
        self._slots: list[Any] = []

    @property
    def fields(self) -> list[Any] | None:
        """The sample, or None while it is empty."""
        return [batches.take(slots, slice(self.n_seen)) for slots in self._slots] if self.n_seen else None

    def add(self, fields: Sequence[Any], rng: np.random.Generator) -> None:
        """Offers rows to the sample. Each field is an array, or a dict of arrays."""
        arrays = [array for field in fields for array in batches.leaves(field)]
        if not self._slots:
            row_bytes = sum(array.itemsize * math.prod(array.shape[1:]) for array in arrays)
            self.capacity = min(self.capacity, max(1, _STORE_BYTES // max(1, row_bytes)))
            self._slots = [
                batches.map_obs(lambda x: np.zeros((self.capacity, *x.shape[1:]), x.dtype), f) for f in fields
            ]
        count = self.n_seen + np.arange(len(arrays[0]))
        places = np.where(count < self.capacity, count, rng.integers(count + 1))
        kept = places < self.capacity
        for slots, field in zip(self._slots, fields, strict=True):
            batches.put(slots, places[kept], batches.take(field, kept))
        self.n_seen += len(count)

    def state_dict(self) -> tuple[list[Any], int] | None:
        """The sample, and the number of rows that it was drawn from."""
        fields = self.fields
        return None if fields is None else (fields, self.n_seen)

    def load_state_dict(self, state: tuple[Sequence[Any], int] | None) -> None:
        """Fills an empty reservoir from a ``state_dict``."""
        if state is not None:
            self.add(state[0], np.random.default_rng(0))
            self.n_seen = state[1]


def keep_recent(old: StepBuffer | None, new: StepBuffer, capacity: int, rng: np.random.Generator) -> StepBuffer:
    """At most ``capacity`` steps: a uniform sample of ``new``, or all of it and the latest of ``old``."""
    if old is None or len(new) >= capacity:
        rows = new.batch(np.arange(len(new)) if len(new) <= capacity else rng.choice(len(new), capacity, replace=False))
    else:
        rows = Batch.join([old.batch(np.arange(len(old))[len(new) - capacity :]), new.batch(np.arange(len(new)))])
    return StepBuffer(rows.steps, rows.options)
