"""What the skill model sees of a log: frames that are free of its units and its sampling rate.

A frame covers ``stride`` steps. It has a state, a movement (the change of the state) and commands (the actions).
Its *activity* falls to nearly 0 where nothing moves, so that a pause, or a rest at the goal, is no skill of its own.
Its *onset* measures how much of the coming movement is new, and is not the last one slowing down.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from imitation_oirl.skills.columns import Encoder, Log, encode

_STATE_COMPONENTS, _MOVE_COMPONENTS = 20, 12
_FEW_VALUES = 16
_FRAMES_PER_SPAN, _LONGEST_SPAN = 8, 32
_STILL_CORRELATED = 0.6
_TARGET_CORRELATION = 0.97
_LEAST_ONSET = 0.2
_ONSET_SIGMAS, _SPEED_SIGMAS = 4.0, 2.0
_COMMANDS_SHARE = 0.7
_LEAST_ACTIVITY = 0.01
_RHYTHMIC_SWINGS = 8

_Columns = tuple[np.ndarray, np.ndarray]


class Timeline:
    """The rows of episodes that are laid end to end."""

    def __init__(self, lengths: Sequence[int] | np.ndarray) -> None:
        self.lengths = np.asarray(lengths)
        self.first = self.lengths.cumsum() - self.lengths
        self.last = self.first + self.lengths - 1
        self.episode = np.repeat(np.arange(len(self.lengths)), self.lengths)
        self.step = np.arange(len(self.episode)) - self.first[self.episode]

    def shifted(self, offset: int) -> np.ndarray:
        """The row ``offset`` after each, or the nearest one in its episode."""
        return self.first[self.episode] + (self.step + offset).clip(0, self.lengths[self.episode] - 1)

    def mean(self, values: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The mean of the rows from ``start`` to before ``stop``, counted from each row."""
        sums = np.concatenate([np.zeros_like(values[:1]), values.cumsum(0)])
        low, high = self.shifted(start), self.shifted(stop - 1) + 1
        return (sums[high] - sums[low]) / (high - low)[:, None]

    def most(self, values: np.ndarray, start: int, stop: int) -> np.ndarray:
        """The largest of the same rows."""
        return functools.reduce(np.maximum, (values[self.shifted(offset)] for offset in range(start, stop)))

    def segments(self, labels: np.ndarray) -> "Timeline":
        """The runs of equal labels within the episodes."""
        return Timeline(
            np.diff(np.flatnonzero((np.diff(labels, prepend=0) != 0) | (self.step == 0)), append=len(labels))
        )

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each episode's sum."""
        return np.add.reduceat(values, self.first)

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Each episode's rows."""
        return np.split(values, self.first[1:])


@dataclasses.dataclass(frozen=True)
class Frames:
    """Episodes as the model sees them.

    Attributes:
        time: Their rows.
        values: A 1, the state, the last movement, and then the outputs: the movement and the commands, (N, 1 + D).
        n_state: How many columns the state has.
        n_inputs: How many the state and the last movement have together.
        span: For how many frames a movement keeps its direction.
        activity: From nearly 0 to 1, (N,).
        onset: The strength of each frame's onset where that is a peak, else 0, (N,).
        sharp: Whether a frame is near such a peak, (N,).
        known: Each frame's skill where it is known, else -1, (N,).
    """

    time: Timeline
    values: np.ndarray
    n_state: int
    n_inputs: int
    span: int
    activity: np.ndarray
    onset: np.ndarray
    sharp: np.ndarray
    known: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        """Of all the frames, (D, D)."""
        centred = self.values[:, 1:] - self.values[:, 1:].mean(0)
        return centred.T @ centred / len(self)

    def hiding(self, rows: np.ndarray) -> "Frames":
        """Without the known skills of the frames that a mask (N,) marks."""
        return dataclasses.replace(self, known=np.where(rows, -1, self.known))

    def take(self, episodes: np.ndarray) -> "Frames":
        """Some of the episodes, given in rising order."""
        rows = np.isin(self.time.episode, episodes)
        arrays = {name: getattr(self, name)[rows] for name in ("values", "activity", "onset", "sharp", "known")}
        return dataclasses.replace(self, time=Timeline(self.time.lengths[episodes]), **arrays)


def _rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt((values**2).mean(0))


def _inverse(values: np.ndarray) -> np.ndarray:
    """1 / values, and 0 for 0."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def _squash(values: np.ndarray, knee: float) -> np.ndarray:
    """Linear up to about ``knee`` and logarithmic beyond, so that rare jolts do not drown everything else."""
    return knee * np.arcsinh(values / knee)


def _noise(values: np.ndarray, time: Timeline) -> np.ndarray:
    """The deviation of each column's white noise, from the median of its second differences."""
    return np.median(abs(values[time.shifted(1)] - 2 * values + values[time.shifted(-1)]), 0) / (0.6745 * 6**0.5)


def _components(values: np.ndarray, most: int) -> np.ndarray:
    variances, directions = np.linalg.eigh(values.T @ values / len(values))
    return directions[:, variances > 1e-3][:, ::-1][:, :most]


def _coarsen(episodes: Sequence[_Columns], stride: int) -> tuple[Timeline, np.ndarray, np.ndarray, np.ndarray]:
    """The frames' rows, states, movements and actions, each averaged over ``stride`` steps."""
    knots, actions = [], []
    for states, acts in episodes:
        if stride > 1:
            starts = np.arange(0, len(acts), stride)
            acts = np.add.reduceat(acts, starts) / np.diff(starts, append=len(acts))[:, None]
            edges = np.append(0, np.minimum(starts + (stride + 1) // 2, len(states) - 1))
            states = (
                np.add.reduceat(states - states[0], edges) / np.diff(edges, append=len(states))[:, None] + states[0]
            )
        knots.append(states)
        actions.append(acts)
    moves = np.vstack([np.diff(states, axis=0) for states in knots])
    return Timeline([len(acts) for acts in actions]), np.vstack([x[:-1] for x in knots]), moves, np.vstack(actions)


def _varies(values: np.ndarray) -> np.ndarray:
    """Which columns change by more than rounding does."""
    return np.ptp(values, axis=0) > 1e-12 * abs(values).max(0)


def _movement_scales(time: Timeline, states: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each column's factor to a movement of size 1, its relevance, and how often the steadier ones cross their range.

    A column that trembles is less relevant than one that goes somewhere.
    """
    moves = moves * _varies(states)
    reach = (np.maximum.reduceat(states, time.first) - np.minimum.reduceat(states, time.first)).sum(0)
    directness = reach * _inverse(abs(moves).sum(0))
    if not directness.any():
        return np.zeros_like(reach), np.ones_like(reach), 1.0
    typical = np.quantile(directness[directness > 0], 0.75)
    relevance = np.where(directness > 0, np.sqrt(np.minimum(directness / typical, 1)), 1)
    return _inverse(_rms(moves)) * (directness > 0), relevance, float(1 / typical)


def _span(time: Timeline, states: np.ndarray, moves: np.ndarray) -> int:
    """After how many frames a movement has lost its direction."""
    scale, relevance, _ = _movement_scales(time, states, moves)
    moves = _squash(moves * scale, 2) * relevance
    for lag in range(1, _LONGEST_SPAN):
        paired = time.step[lag:] >= lag
        now, before = moves[lag:][paired], moves[:-lag][paired]
        if np.vdot(now, before) <= _STILL_CORRELATED * np.sqrt(np.vdot(now, now) * np.vdot(before, before)):
            return lag
    return _LONGEST_SPAN


def _stride(episodes: Sequence[_Columns]) -> int:
    """The longest stride that leaves enough frames to a movement, or else the one at which noise hides it least."""
    stride, best, best_span = 1, 1, 0
    while stride == 1 or 2 * _FRAMES_PER_SPAN * stride <= np.median([len(acts) for _, acts in episodes]):
        span = _span(*_coarsen(episodes, stride)[:3])
        if span >= _FRAMES_PER_SPAN or span > best_span:
            best, best_span = stride, span
        elif best_span >= _FRAMES_PER_SPAN or span < best_span:
            break
        stride *= 2
    return best


@dataclasses.dataclass(frozen=True)
class Signals:
    """The map from logs to frames. Every scale in it is measured on the logs that it was fitted to.

    Attributes:
        stride: Steps per frame.
        span: As in ``Frames``.
        period: About how many frames a swing to and fro takes, if the movement is rhythmic, else 0.
        stepwise: Whether every column takes only a few values. Then the state itself is the output.
        targets: Which actions are positions to go to. They count as part of the state.
        state: The columns' means, factors and relevance, (3, n).
        moves: The factors and noise of their movements, (2, n).
        commands: The other actions' means, factors to the outputs, factors to size 1, and noise, (4, m).
        state_basis: The state's principal components.
        move_basis: The movement's.
        sizes: The root mean square of whole movements and of whole commands, and the typical speed.
    """

    stride: int
    span: int
    period: int
    stepwise: bool
    targets: np.ndarray
    state: np.ndarray
    moves: np.ndarray
    commands: np.ndarray
    state_basis: np.ndarray
    move_basis: np.ndarray
    sizes: np.ndarray

    @classmethod
    def fit(cls, encoders: Sequence[Encoder], logs: Sequence[Log]) -> "Signals":
        """Measures the scales."""
        episodes = [encode(encoders, log) for log in logs]
        time, states, _, actions = _coarsen(episodes, 1)
        stepwise = bool(((np.diff(np.sort(states, 0), axis=0) != 0).sum(0) < _FEW_VALUES).all())
        x, a = ((part - part.mean(0)) * _inverse(part.std(0)) for part in (states, actions))
        targets = abs(a.T @ x / len(x)).max(1, initial=0) > _TARGET_CORRELATION
        episodes = [_with_targets(episode, targets) for episode in episodes]
        stride = 1 if stepwise else _stride(episodes)
        time, states, moves, actions = _coarsen(episodes, stride)

        scale, relevance, swings = _movement_scales(time, states, moves)
        state = np.array([states.mean(0), _inverse(states.std(0)) * _varies(states), relevance])
        x, v = _squash((states - state[0]) * state[1], 3) * relevance, _squash(moves * scale, 2) * relevance
        a = (actions - actions.mean(0)) * _inverse(actions.std(0)) * _varies(actions)
        steadiness = (a * a[time.shifted(-1)]).mean(0).clip(0) ** 2
        unit = _inverse(_rms(actions)) * _varies(actions)
        commands = [actions.mean(0), _inverse(actions.std(0)) * steadiness, unit, _noise(actions * unit, time)]
        noise = _noise(v, time)
        speeds = np.sort(_speed(v, noise, time))
        typical = speeds[np.searchsorted(speeds.cumsum(), speeds.sum() / 2)]  # Half the way is covered faster.
        rhythmic = swings >= _RHYTHMIC_SWINGS
        return cls(
            stride,
            1 if stepwise else _span(time, states, moves),
            int(np.ceil(2 * time.lengths.mean() / swings)) if rhythmic else 0,
            stepwise,
            targets,
            state,
            np.array([scale, noise]),
            np.array(commands),
            _components(x, _STATE_COMPONENTS),
            _components(v, _MOVE_COMPONENTS),
            np.array([np.linalg.norm(_rms(v)), np.linalg.norm(_rms(actions * unit)), typical]),
        )

    def frames(self, encoders: Sequence[Encoder], logs: Sequence[Log]) -> Frames:
        """The logs as the model sees them."""
        episodes = [_with_targets(encode(encoders, log), self.targets) for log in logs]
        time, states, moves, actions = _coarsen(episodes, self.stride)
        known = np.concatenate([np.maximum.reduceat(log.known, np.arange(0, log.n_steps, self.stride)) for log in logs])
        x = (_squash((states - self.state[0]) * self.state[1], 3) * self.state[2]) @ self.state_basis
        a, ones = (actions - self.commands[0]) * self.commands[1], np.ones(len(x))
        if self.stepwise:
            change = np.linalg.norm(x - x[time.shifted(-1)], axis=1)
            return Frames(time, np.c_[ones, x, a], 0, 0, 1, ones, change, ones > 0, known)

        v, span = _squash(moves * self.moves[0], 2) * self.state[2], self.span
        brief, radius = max(1, round(0.3 * span)), max(1, round(0.7 * span))
        per_move, per_command, per_speed = _inverse(self.sizes)
        share = _COMMANDS_SHARE * (1 - self.targets.mean()) if per_command else 0
        onset = (1 - share) * per_move * _novelty(v, self.moves[1], time, brief, span)
        onset += share * per_command * _novelty(actions * self.commands[2], self.commands[3], time, brief, brief)
        onset *= (onset >= time.most(onset, -radius, radius + 1)) & (onset > _LEAST_ONSET) & (time.step >= radius)
        sharp = time.most(onset, -1, max(1, round(0.35 * span)) + 1) > 0  # Inertia delays what shows of a switch.
        activity = np.maximum((2 * per_speed * _speed(v, self.moves[1], time)) ** 2, sharp).clip(_LEAST_ACTIVITY, 1)
        y = v @ self.move_basis
        values = np.c_[ones, x, y[time.shifted(-1)] * (time.step > 0)[:, None], y, a]
        return Frames(time, values, x.shape[1], x.shape[1] + y.shape[1], span, activity, onset, sharp, known)


def _with_targets(episode: _Columns, targets: np.ndarray) -> _Columns:
    """Moves the actions that are positions to the state. Each joins the state that it leads to."""
    states, actions = episode
    if not targets.any():
        return episode
    return np.hstack([states, np.vstack([actions[:1], actions])[:, targets]]), actions[:, ~targets]


def _speed(moves: np.ndarray, noise: np.ndarray, time: Timeline) -> np.ndarray:
    return np.linalg.norm((abs(time.mean(moves, -1, 2)) - _SPEED_SIGMAS * noise / 3**0.5).clip(0), axis=1)


def _novelty(moves: np.ndarray, noise: np.ndarray, time: Timeline, n_before: int, n_after: int) -> np.ndarray:
    """The size of what the coming movement has beyond noise, and beyond anything between rest and the last one."""
    before, after = time.mean(moves, -n_before, 0), time.mean(moves, 0, n_after)
    new = abs(after - after.clip(np.minimum(before, 0), np.maximum(before, 0)))
    return np.linalg.norm((new - _ONSET_SIGMAS * noise / n_after**0.5).clip(0), axis=1) * (time.step > 0)
