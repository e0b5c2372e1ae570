"""A finite Markov decision process whose reward is unknown."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from scipy import sparse

MAX_ENTRIES = 100_000_000
"""The most entries in one table (800 MB): nonzero transitions, features or observations."""


class TabularMDP:
    """Known dynamics over S states and A actions, with the d features that a reward may depend on.

    A state that no action leaves is *absorbing*. It stands for the end of an episode, and earns its reward for ever.

    Args:
        transitions: P(s' | s, a), as an (S, A, S) array or a SciPy sparse (S * A, S) matrix with rows ``s * A + a``.
        features: (S, d) or (S, A, d).
        gamma: The discount, in [0, 1).
        initial: (S,) distribution of the first state. Uniform by default.
        observations: (S, ...) what the environment shows in each state. By default it shows the state's number.
        observation_space: The space of ``observations``. By default a Box around them.

    Attributes:
        transitions: Always the sparse (S * A, S) form.
        absorbing: (S,) bool.
    """

    def __init__(
        self,
        transitions: Any,
        features: ArrayLike,
        gamma: float,
        initial: ArrayLike | None = None,
        *,
        observations: ArrayLike | None = None,
        observation_space: spaces.Space | None = None,
    ) -> None:
        if not 0 <= gamma < 1:
            raise ValueError(f"gamma must be in [0, 1), found {gamma}. For an undiscounted task try 0.99.")
        self.gamma = float(gamma)
        self.transitions = _checked_transitions(transitions)
        self.n_states: int = self.transitions.shape[1]
        self.n_actions: int = self.transitions.shape[0] // self.n_states
        self.features = self._checked_features(features)
        self.initial = np.full(self.n_states, 1 / self.n_states)
        if initial is not None:
            self.initial = checked_distribution("initial", initial, (self.n_states,))

        moves = self.transitions.tocoo()
        origins = moves.row // self.n_actions
        self.absorbing = np.bincount(origins[origins != moves.col], minlength=self.n_states) == 0

        self.action_space: spaces.Discrete = spaces.Discrete(self.n_actions)
        self.observation_space: spaces.Space = spaces.Discrete(self.n_states)
        self.observations = np.arange(self.n_states)
        self._state_by_key: dict[bytes, int] | None = None
        if observations is not None:
            self._set_observations(np.asarray(observations), observation_space)
        elif observation_space not in (None, self.observation_space):
            raise ValueError(f"observation_space {observation_space} needs `observations`, one for each state.")

    def with_features(self, features: ArrayLike) -> TabularMDP:
        """The same dynamics with other (S, d) or (S, A, d) features."""
        other = copy.copy(self)
        other.features = self._checked_features(features)
        return other

    def per_action(self, rewards: ArrayLike) -> np.ndarray:
        """Checks (S,) or (S, A) rewards and returns them as (S, A)."""
        table = _finite("rewards", rewards)
        shape = (self.n_states, self.n_actions)
        if table.shape not in (shape[:1], (self.n_states, 1), shape):
            raise ValueError(f"rewards must have shape {shape[:1]} or {shape}, found {table.shape}.")
        return np.broadcast_to(table.reshape(self.n_states, -1), shape)

    def ending_values(self, rewards: ArrayLike) -> np.ndarray:
        """(S,) what an episode that ends on arriving in a state is still owed: zero unless the state is absorbing."""
        return self.absorbing * self.per_action(rewards).max(1) * self.gamma / (1 - self.gamma)

    def states_of(self, observations: ArrayLike) -> np.ndarray:
        """The (N,) state numbers of (N, ...) observations.

        Raises:
            ValueError: If one of them belongs to no state.
        """
        if self._state_by_key is None:
            numbers = np.ravel(observations).astype(np.int64)
            states = np.where(numbers < self.n_states, numbers, -1)
        else:
            states = np.array([self._state_by_key.get(key, -1) for key in _keys(observations)], dtype=np.int64)
        if (states < 0).any():
            raise ValueError(
                f"Observation {np.argmin(states)} of {len(states)} matches none of the MDP's {self.n_states} states. "
                "Build the MDP from the environment that produced it, with the same layout and wrappers."
            )
        return states

    def _set_observations(self, observations: np.ndarray, space: spaces.Space | None) -> None:
        _finite("observations", observations)
        if observations.shape[:1] != (self.n_states,):
            raise ValueError(f"observations must have shape ({self.n_states}, ...), found {observations.shape}.")
        if space is None:
            observations = observations.astype(np.float32).reshape(self.n_states, *observations.shape[1:] or (1,))
            space = spaces.Box(observations.min(), observations.max(), observations.shape[1:])
        if space.shape != observations.shape[1:]:
            raise ValueError(f"observations of shape {observations.shape[1:]} do not fit observation_space {space}.")
        self.observations, self.observation_space = observations.astype(space.dtype), space
        self._state_by_key = {key: state for state, key in enumerate(_keys(self.observations))}
        if len(self._state_by_key) < self.n_states:
            raise ValueError("Two states have the same observation, so demonstrations could not tell them apart.")

    def _checked_features(self, features: ArrayLike) -> np.ndarray:
        table = _finite("features", features)
        if table.shape[:-1] not in ((self.n_states,), (self.n_states, self.n_actions)) or table.size == 0:
            raise ValueError(
                f"features must have shape ({self.n_states}, d) or ({self.n_states}, {self.n_actions}, d), "
                f"found {table.shape}."
            )
        return table


def check_size(name: str, entries: int) -> None:
    """Refuses a table of more than ``MAX_ENTRIES`` entries."""
    if entries > MAX_ENTRIES:
        raise ValueError(f"{name} would hold {entries:,} entries; the limit is {MAX_ENTRIES:,}.")


def checked_distribution(name: str, probabilities: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Checks that an array has this shape and is a distribution along its last axis."""
    table = _finite(name, probabilities)
    if table.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, found {table.shape}.")
    totals = table.sum(-1, keepdims=True)
    if table.min() < 0 or not np.allclose(totals, 1):
        raise ValueError(f"{name} must hold probabilities: none negative, and summing to 1 along the last axis.")
    return table / totals


def _keys(observations: ArrayLike) -> list[bytes]:
    """Single precision lets a float64 copy match its float32 original, and adding 0 merges -0.0 with 0.0."""
    return [row.tobytes() for row in np.asarray(observations, dtype=np.float32) + 0]


def _finite(name: str, values: Any) -> np.ndarray:
    check_size(name, int(np.prod(getattr(values, "shape", 0))))
    try:
        table = np.array(values.toarray() if sparse.issparse(values) else values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers.") from error
    if not np.isfinite(table).all():
        raise ValueError(f"{name} must be finite, found NaN or infinity at {np.argwhere(~np.isfinite(table))[0]}.")
    return table


def _checked_transitions(transitions: Any) -> sparse.csr_array:
    is_sparse = sparse.issparse(transitions)
    table = transitions if is_sparse else _finite("transitions", transitions)
    shape = table.shape
    cube = len(shape) == 3 and shape[0] == shape[2]
    if 0 in shape or not (cube or (is_sparse and len(shape) == 2 and shape[0] % shape[1] == 0)):
        raise ValueError(f"transitions must have shape (S, A, S), or (S * A, S) if sparse, found {shape}.")
    n_rows, n_states = int(np.prod(shape[:-1])), shape[-1]
    check_size("transitions", max(n_rows, table.size))
    matrix = sparse.csr_array(table.reshape((n_rows, n_states)), dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    totals = matrix.sum(axis=1)
    for wrong, fault in (
        ((matrix < 0).sum(axis=1) > 0, "include a negative probability"),
        (~np.isclose(totals, 1), "sum to {total:.6g}, not 1. A state that ends the episode should lead to itself"),
    ):
        if wrong.any():
            state, action = divmod(int(wrong.argmax()), n_rows // n_states)
            fault = fault.format(total=totals[wrong.argmax()])
            raise ValueError(f"transitions from state {state} under action {action} {fault}.")
    matrix.data /= np.repeat(totals, np.diff(matrix.indptr))
    return matrix
