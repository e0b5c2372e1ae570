"""Finds out whether demonstrations follow a long route, and in which of their columns.

A discriminator likes all demonstrated states about equally, so on a long route a new policy earns its reward
near the start. The order of the states says what the discriminator cannot: which way is forward.
"""

from collections.abc import Sequence

import numpy as np
import torch as th

from imitation_oirl.inference import LabelledDemos
from imitation_oirl.rewards.nets import OptionRewardNet
from imitation_oirl.rewards.progress import BANDWIDTH, ProgressMap, kernel_weights
from sb3_options import batches

_MIN_STEPS = 64
_MIN_EXPLAINED = 0.85
_HOPELESS = 0.15
_MAX_COLUMNS = 4
_MAX_EPISODES, _POINTS_PER_EPISODE = 100, 200
_SEARCH_POINTS, _LANDMARKS = 600, 256
_ARRIVED = 0.4
_DETOUR = 0.7


def _choose_columns(
    paths: Sequence[th.Tensor], times: Sequence[th.Tensor], allowed: list[int]
) -> tuple[list[int], float]:
    """The fewest columns that tell the steps left, by greedy kernel regression, and the variance that they explain."""
    episode = th.cat([th.full((len(path),), index) for index, path in enumerate(paths)])
    rows = th.as_tensor(np.random.default_rng(0).permutation(len(episode))[:_SEARCH_POINTS])
    points, target, episode = th.cat(list(paths))[rows], th.cat(list(times))[rows], episode[rows]
    points, target = points / points.std(0).clamp(min=1e-12), target / target.std()
    # A point's neighbours in time would give its answer away.
    squared = 1e9 * ((episode[:, None] == episode) & ((target[:, None] - target).abs() < 0.2))

    def with_column(column: int) -> th.Tensor:
        return squared + (points[:, column, None] - points[:, column]).square()

    chosen: list[int] = []
    errors: list[float] = []
    while len(chosen) < min(_MAX_COLUMNS, len(allowed)) and (not errors or errors[-1] < 1 - _HOPELESS):
        error, column = min(
            (float((kernel_weights(with_column(column)) @ target - target).square().mean()), column)
            for column in allowed
            if column not in chosen
        )
        squared, chosen, errors = with_column(column), [*chosen, column], [*errors, error]
    # A column that helps only a little is likely a detail of the source's body.
    last = next(index for index, error in enumerate(errors) if error <= 1.5 * min(errors) + 0.003)
    return sorted(chosen[: last + 1]), 1 - errors[last]


def _arrival(path: th.Tensor) -> int:
    """The first point that is as near the path's end as its last tenth stays."""
    distances = (path - path[-1]).norm(dim=1)
    return int((distances <= distances[-1 - len(path) // 10 :].max()).int().argmax())


def _spread_out(points: th.Tensor) -> th.Tensor:
    """The indices of points that cover the others evenly (farthest-point sampling)."""
    chosen, distances = [0], (points - points[0]).norm(dim=1)
    while len(chosen) < _LANDMARKS and distances.max() > BANDWIDTH / 3:
        chosen.append(int(distances.argmax()))
        distances = distances.minimum((points - points[chosen[-1]]).norm(dim=1))
    return th.tensor(chosen)


def find_route(demos: LabelledDemos, net: OptionRewardNet, weight: float) -> ProgressMap | None:
    """A map of the demonstrations' progress, or None unless they take long to arrive and a few columns show it.

    Args:
        demos: They must terminate at goals, or come to rest. A gait that is still going has no end to pay towards.
        net: Says which columns the map may read, and whether terminations are goals.
        weight: The pay for a step at the expert's pace.
    """
    encoder, has_goals = net.heads.encoder, net.spec.has_goals
    allowed = encoder.measurements

    def vectors(rows: np.ndarray) -> th.Tensor:
        return encoder.flatten(net.prepare_obs(batches.take(demos.obs, rows)))[:, : max(allowed) + 1].cpu()

    whole = np.flatnonzero(demos.terminal == has_goals)
    whole = whole[:: -(-len(whole) // _MAX_EPISODES) or 1]
    if not allowed or not len(whole) or np.median(demos.lengths[whole]) < _MIN_STEPS:
        return None
    steps = [np.unique(np.linspace(0, n, _POINTS_PER_EPISODE).round().astype(int)) for n in demos.lengths[whole]]
    paths = [vectors(demos.first_rows[i] + i + at) for i, at in zip(whole, steps, strict=True)]
    times = [th.tensor(at - at[-1], dtype=th.float32) for at in steps]
    # A clock in the observation tells the time perfectly, and so does nothing that a policy can change.
    rates = th.cat([path.diff(dim=0) / time.diff()[:, None] for path, time in zip(paths, times, strict=True)])
    varies = rates.std(0) > 0.01 * rates.mean(0).abs()
    if not (moving := [column for column in allowed if varies[column]]):
        return None

    columns, explained = _choose_columns(paths, times, moving)
    if not has_goals and explained > _HOPELESS:
        scaled = [path[:, columns] / th.cat(paths)[:, columns].std(0) for path in paths]
        travelled = np.median([[(x[-1] - x[0]).norm() for x in path.tensor_split(10)] for path in scaled], axis=0)
        if travelled[-1] > _ARRIVED * travelled[:-1].max():
            return None
        ends = [max(2, _arrival(path) + 1) for path in scaled]
        paths = [path[:end] for path, end in zip(paths, ends, strict=True)]
        times = [time[:end] - time[end - 1] for time, end in zip(times, ends, strict=True)]
        columns, explained = _choose_columns(paths, times, moving)
    n_steps = float(np.median([-time[0] for time in times]))
    if explained < _MIN_EXPLAINED or n_steps < _MIN_STEPS:
        return None

    units = th.cat(paths)[:, columns].std(0)
    scaled = [path[:, columns] / units for path in paths]
    points = th.cat(scaled)
    landmarks = points[_spread_out(points)]
    levels = 1 + kernel_weights(th.cdist(landmarks, points).square()) @ th.cat(times) / n_steps
    length = np.median([path[:: max(1, len(path) // 20)].diff(dim=0).norm(dim=1).sum() for path in scaled])
    return ProgressMap(columns, units, landmarks, levels, _DETOUR / max(length, 1.0), n_steps, weight).to(net.device)
