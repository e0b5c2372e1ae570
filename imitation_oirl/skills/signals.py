"""What the skill model sees of a log: frames that are free of its units and its sampling rate.

A frame covers ``stride`` steps. It has a state, a movement (the change of the state) and commands (the actions).
Its *activity* falls to nearly 0 where nothing moves, so that a pause, or a rest at the goal, is no skill of its own.
Its *onset* measures how much of the coming movement is new, and is not the last one slowing down.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from imitation_oirl.skills.columns import Encoder, Log, encode
from imitation_oirl.skills.frames import Frames, Timeline

_STATE_COMPONENTS, _MOVE_COMPONENTS = 20, 12
_FEW_VALUES = 4
_FRAMES_PER_SPAN, LONGEST_SPAN, _AMPLE_FRAMES = 8, 32, 80
_STILL_CORRELATED = 0.6
_TARGET_CORRELATION = 0.97
_LEAST_ONSET = 0.2
_ONSET_SIGMAS, _SPEED_SIGMAS = 4.0, 2.0
_COMMANDS_SHARE = 0.7
_LAST_MOVE_SCALE = 0.4
"""At full size the last movement would predict the next one well under any skill."""
_LEAST_ACTIVITY = 0.01
_BUSY, _FEW_EPISODES = 0.7, (5, 20)
_RHYTHMIC_SWINGS = 8

_Columns = tuple[np.ndarray, np.ndarray]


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

    A column that trembles is less relevant than one that goes somewhere. So is one that differs mostly between
    episodes, such as an idle arm's, if they are so few that it would serve to tell them apart.
    """
    moves = moves * _varies(states)
    reach = (np.maximum.reduceat(states, time.first) - np.minimum.reduceat(states, time.first)).sum(0)
    directness = reach * _inverse(abs(moves).sum(0))
    if not directness.any():
        return np.zeros_like(reach), np.ones_like(reach), 1.0
    typical = np.quantile(directness[directness > 0], 0.75)
    within = _rms(states - (time.sums(states) / time.lengths[:, None])[time.episode]) * _inverse(states.std(0))
    scarcity = np.interp(len(time.lengths), _FEW_EPISODES, (1, 0))
    relevance = np.sqrt(np.minimum(directness / typical, 1)) * np.minimum(within / _BUSY, 1) ** scarcity
    relevance[directness == 0] = 1
    return _inverse(_rms(moves)) * (directness > 0), relevance, float(1 / typical)


def _span(time: Timeline, states: np.ndarray, moves: np.ndarray) -> int:
    """After how many frames a movement has lost its direction."""
    scale, relevance, _ = _movement_scales(time, states, moves)
    moves = _squash(moves * scale, 2) * relevance
    for lag in range(1, LONGEST_SPAN):
        paired = time.step[lag:] >= lag
        now, before = moves[lag:][paired], moves[:-lag][paired]
        if np.vdot(now, before) <= _STILL_CORRELATED * np.sqrt(np.vdot(now, now) * np.vdot(before, before)):
            return lag
    return LONGEST_SPAN


def _stride(episodes: Sequence[_Columns]) -> int:
    """Doubles the stride while movements keep enough frames, or while that shows longer ones behind the jitter."""
    length = np.median([len(acts) for _, acts in episodes])
    best, best_span, stride = 1, _span(*_coarsen(episodes, 1)[:3]), 2
    while length / stride >= 2 * _FRAMES_PER_SPAN:
        span = _span(*_coarsen(episodes, stride)[:3])
        holds = span >= max(3, 0.75 * best_span) and length / stride >= _AMPLE_FRAMES
        if span >= _FRAMES_PER_SPAN or holds or span > best_span + (stride == 2):
            best, best_span = stride, span
        elif span < best_span:
            break
        stride *= 2
    return best


@dataclasses.dataclass(frozen=True)
class Signals:
    """The map from logs to frames. Every scale in it is measured on the logs that it was fitted to.

    Attributes:
        stride: Steps per frame.
        span: As in ``Frames``.
        swing: About how many frames it takes to cross the range, if the movement is rhythmic, else 0.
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
    swing: int
    stepwise: bool
    targets: np.ndarray
    state: np.ndarray
    moves: np.ndarray
    commands: np.ndarray
    state_basis: np.ndarray
    move_basis: np.ndarray
    sizes: np.ndarray

    @classmethod
    def fit(cls, encoders: Sequence[Encoder], logs: Sequence[Log]) -> Signals:
        """Measures the scales."""
        episodes = [encode(encoders, log) for log in logs]
        time, states, _, actions = _coarsen(episodes, 1)
        stepwise = bool(((np.diff(np.sort(states, 0), axis=0) != 0).sum(0) < _FEW_VALUES).all())
        x, a = ((part - part.mean(0)) * _inverse(part.std(0)) for part in (states, actions))
        targets = abs(a.T @ x / len(x)).max(1, initial=0) > _TARGET_CORRELATION
        targets |= 2 * targets.sum() > len(targets)  # The others only lag more.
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
            int(np.ceil(time.lengths.mean() / swings)) if rhythmic else 0,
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
        onset *= (onset >= time.most(onset, -radius, radius + 1)) & (onset > _LEAST_ONSET)
        onset *= time.step >= radius + 2  # Setting off is no switch.
        sharp = time.most(onset, -1, max(1, round(0.35 * span)) + 1) > 0  # Inertia delays what shows of a switch.
        activity = np.maximum((2 * per_speed * _speed(v, self.moves[1], time)) ** 2, sharp).clip(_LEAST_ACTIVITY, 1)
        y = v @ self.move_basis
        values = np.c_[ones, x, _LAST_MOVE_SCALE * y[time.shifted(-1)] * (time.step > 0)[:, None], y, a]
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
