"""Finds out whether demonstrations follow a long route, and in which of their columns.

A reward with one peak draws a learner straight towards it, and so into the wall that a route goes around. The order of
the demonstrated states says which way is forward.
"""

from typing import NamedTuple

import numpy as np
import torch as th

from imitation_oirl.algorithms.stages.fit import correlations
from imitation_oirl.rewards.nets import LearnedRewardNet
from imitation_oirl.rewards.progress import BANDWIDTH, ProgressMap, kernel_weights, locate
from imitation_oirl.skills import LabelledDemos
from imitation_oirl.skills.cloning import k_means
from sb3_options import batches

_MIN_STEPS = 100
_MAX_UNEXPLAINED = 0.1
_MIN_TRAVEL, _MIN_STRAIGHTNESS = 1.5, 0.6
_MAX_COLUMNS = 4
_MAX_EPISODES, _POINTS_PER_EPISODE, _TESTED_POINTS, _LANDMARKS = 64, 200, 768, 128
_RESTING_SPEED = 0.4
_ON_ROUTE = 0.75
_DETOUR, _FOLLOWS = 0.85, 0.8
_LEAST_WINDING, _MOST_SCATTER = 1.2, 0.1


class _Path(NamedTuple):
    """Some points (N, columns) of an episode, and their steps (N,), counted so that the last is 0."""

    points: th.Tensor
    times: th.Tensor

    @property
    def rates(self) -> th.Tensor:
        return self.points.diff(dim=0) / self.times.diff()[:, None]

    @property
    def marks(self) -> th.Tensor:
        """The points at its start and after each tenth, (11, columns)."""
        return self.points[th.linspace(0, len(self.times) - 1, 11).long()]

    def until_arrival(self) -> _Path:
        """Without the wait at the end: up to the first point that is as near as the last tenth usually is."""
        tail = slice(-1 - len(self.times) // 10, None)
        distances = (self.points - self.points[tail].mean(0)).norm(dim=1)
        end = max(2, 1 + int((distances <= distances[tail].median() + BANDWIDTH / 2).int().argmax()))
        return _Path(self.points[:end], self.times[:end] - self.times[end - 1])


def _spread(paths: list[_Path]) -> th.Tensor:
    return th.cat([path.points for path in paths]).std(0).clamp(min=1e-12)


def _scaled(paths: list[_Path], columns: list[int]) -> tuple[list[_Path], th.Tensor]:
    """Some columns, and their units: those in which all change equally fast, and the widest has deviation 1.

    Standardising each alone would stretch a narrow map, until a wrong turn looked nearer than the right one.
    """
    paths = [_Path(path.points[:, columns], path.times) for path in paths]
    speeds = th.cat([path.rates for path in paths]).square().mean(0).sqrt().clamp(min=1e-12)
    units = speeds * (_spread(paths) / speeds).max()
    return [_Path(path.points / units, path.times) for path in paths], units


def _steady_columns(paths: list[_Path], allowed: list[int]) -> list[int]:
    """The columns that move within episodes, but neither swing to and fro nor are the speed of another."""
    pieces = [piece for path in paths for piece in path.points.diff(dim=0).split(10)]
    net, gross = th.stack([x.sum(0).abs() for x in pieces]), th.stack([x.abs().sum(0) for x in pieces])
    # Weighting by the net move leaves out fidgeting at the goal.
    is_straight = net.square().sum(0) > _MIN_STRAIGHTNESS * (net * gross).sum(0)
    rates = th.cat([path.rates for path in paths])
    # A clock tells the time perfectly, and nothing that a policy can change.
    is_clock = rates.std(0) <= 0.01 * rates.mean(0).abs()
    is_steady = is_straight & ~is_clock & (net.sum(0) / len(paths) > _MIN_TRAVEL * _spread(paths))
    steady = [column for column in allowed if is_steady[column]]
    if len(steady) < 2:
        return steady
    values = th.cat([path.points[1:, steady] + path.points[:-1, steady] for path in paths])
    is_speed = (
        th.corrcoef(th.cat([values, rates[:, steady]], 1).T)[: len(steady), len(steady) :].fill_diagonal_(0) > 0.9
    )
    return [column for column, speed in zip(steady, is_speed.any(1), strict=True) if not speed]


def _errors(paths: list[_Path]) -> th.Tensor:
    """Per episode, the share of the times' variance that the other episodes' points fail to predict."""
    rows = [th.linspace(0, len(path.times) - 1, _TESTED_POINTS // len(paths)).long() for path in paths]
    points, times = (th.cat([field[at] for field, at in zip(x, rows, strict=True)]) for x in zip(*paths, strict=True))
    times, episode = times / times.std(), th.arange(len(paths)).repeat_interleave(len(rows[0]))
    hidden = episode[:, None] == episode
    predicted = kernel_weights(th.cdist(points, points).square() + 1e9 * hidden) @ times
    return (predicted - times).square().view(len(paths), -1).mean(1)


def _share_a_detour(paths: list[_Path]) -> bool:
    """Whether the episodes all go one way, and that way is clearly longer than a straight line."""
    marks = th.stack([path.marks for path in paths])
    usual = marks.median(0).values
    length, scatter = usual.diff(dim=0).norm(dim=1).sum(), (marks - usual).norm(dim=2).median(0).values.max()
    return bool(length > _LEAST_WINDING * (usual[-1] - usual[0]).norm() and scatter < _MOST_SCATTER * length)


def _follow_a_goal(paths: list[_Path], places: list[int]) -> bool:
    """Whether some column keeps one value through each episode, and that value tells where the episode goes or ends.

    The ends alone may not show it: a door that stands somewhere else each time is opened more or less far.
    """
    is_fixed = th.stack([(path.points[1:] == path.points[-1]).all(0) for path in paths]).all(0)
    marks = th.stack([path.marks for path in paths])
    whereabouts = th.cat([marks[:, 1:, places].flatten(1), marks[:, -1, ~is_fixed]], 1)
    return bool((correlations(marks[:, -1, is_fixed], whereabouts).abs() > _FOLLOWS).any())


def _most_telling(paths: list[_Path], candidates: list[int]) -> list[int]:
    """Up to four columns, chosen greedily. None is left out for adding little: a wrong turn may show only there."""
    if len(candidates) <= _MAX_COLUMNS:
        return candidates
    chosen: list[int] = []

    def error(columns: list[int]) -> float:
        return float(_errors(_scaled(paths, columns)[0]).median())

    for _ in range(_MAX_COLUMNS):
        chosen.append(min((error([*chosen, column]), column) for column in candidates if column not in chosen)[1])
    return sorted(chosen)


def _fit(paths: list[_Path], columns: list[int], has_goals: bool, weight: float) -> ProgressMap | None:
    paths, units = _scaled(paths, columns)
    if not has_goals:
        moved = np.median([[(x[-1] - x[0]).norm() for x in path.points.tensor_split(10)] for path in paths], axis=0)
        if moved[-1] > _RESTING_SPEED * moved.max():
            return None
        paths, again = _scaled([path.until_arrival() for path in paths], list(range(len(columns))))
        units = units * again
    # A demonstration that got stuck would make that place a goal, and spoil the prediction of the others.
    n_shown = len(paths)
    paths = [path for path, error in zip(paths, _errors(paths), strict=True) if error < 2 * _MAX_UNEXPLAINED]
    if len(paths) < max(2, n_shown / 2):
        return None
    n_steps = float(np.median([-path.times[0] for path in paths]))
    if not _errors(paths).median() < _MAX_UNEXPLAINED or n_steps < _MIN_STEPS or not _share_a_detour(paths):
        return None

    points, times = map(th.cat, zip(*paths, strict=True))
    landmarks = k_means(points, min(_LANDMARKS, len(points)), np.random.default_rng(0))[1]
    levels = 1 + kernel_weights(th.cdist(landmarks, points).square()) @ times / n_steps
    length = np.median([path.points[:: max(1, len(path.times) // 20)].diff(dim=0).norm(dim=1).sum() for path in paths])
    width = float(locate(points, landmarks, levels)[1].quantile(_ON_ROUTE))
    return ProgressMap(
        columns,
        units,
        landmarks,
        levels,
        detour=_DETOUR / max(length, 1.0),
        width=width,
        n_steps=n_steps,
        weight=weight,
    )


def find_route(demos: LabelledDemos, net: LearnedRewardNet, weight: float) -> ProgressMap | None:
    """A map of the demonstrations' progress, or None unless a few columns show one long detour to one place.

    Args:
        demos: They must terminate at goals, or come to rest. A gait that is still going has no end to lead towards.
        net: Says which columns the map may read, and whether terminations are goals.
        weight: The reward for a step at the expert's pace.
    """
    encoder, has_goals = net.heads.encoder, net.spec.has_goals
    allowed = encoder.measurements
    episodes = np.flatnonzero((demos.terminal == has_goals) & (demos.lengths >= 10))
    if not allowed or len(episodes) < 2 or np.median(demos.lengths[episodes]) < _MIN_STEPS:
        return None
    paths = []
    for episode in episodes[np.unique(np.linspace(0, len(episodes) - 1, _MAX_EPISODES).astype(int))]:
        steps = np.unique(np.linspace(0, demos.lengths[episode], _POINTS_PER_EPISODE).round().astype(int))
        obs = net.prepare_obs(batches.take(demos.obs, demos.first_rows[episode] + episode + steps))
        points = encoder.flatten(obs)[:, : max(allowed) + 1].to("cpu", copy=True)
        paths.append(_Path(points, th.tensor(steps - steps[-1], dtype=th.float32)))

    places = _steady_columns(paths, allowed)
    if not places or _follow_a_goal(paths, places):
        return None
    route = _fit(paths, _most_telling(paths, places), has_goals, weight)
    return route and route.to(net.device)
