import itertools

import numpy as np
import pytest

from imitation_oirl.bench.skills_tasks import scripted
from imitation_oirl.skills import LabelledDemos
from imitation_oirl.skills.columns import Log
from imitation_oirl.skills.fitting import fit_segmenter
from imitation_oirl.skills.frames import Timeline
from imitation_oirl.skills.scores import agreement
from imitation_oirl.skills.segments import best_segments


@pytest.mark.parametrize("shortest", [1, 2, 3])
def test_best_segments_against_every_path(shortest):
    rng, time = np.random.default_rng(shortest), Timeline([6, 1, 7, 2])
    scores, starts, switches = 2 * rng.normal(size=(16, 3)), rng.normal(size=3), rng.normal(size=(3, 3))
    costs = rng.random(16)
    labels, totals = best_segments(scores, time, starts, switches, costs, shortest)
    for own, total, rows in zip(time.split(labels), totals, time.split(np.arange(16)), strict=True):
        paths = {
            path: starts[path[0]]
            + scores[rows, path].sum()
            + sum(switches[a, b] - costs[row] for a, b, row in zip(path, path[1:], rows[1:], strict=False) if a != b)
            for path in itertools.product(range(3), repeat=len(rows))
            if min(len(list(run)) for _, run in itertools.groupby(path)) >= min(shortest, len(rows))
        }
        assert tuple(own) == max(paths, key=paths.get)
        assert total == pytest.approx(max(paths.values()))


@pytest.mark.parametrize("task", ["pick-place", "door-key"])
def test_demonstrations_fall_into_their_phases_in_order(task):
    episodes, phases = scripted(task, False, 30, seed=0)
    demos = LabelledDemos.of(episodes)
    labels = demos.skills(max_skills=4)
    assert agreement(labels, phases, match=False).accuracy > 0.95
    np.testing.assert_array_equal(np.concatenate(labels), np.concatenate(demos.skills(max_skills=4)))
    assert np.concatenate(demos.skills(max_skills=2)).max() == 1


OBSERVATIONS = {
    "numbers": lambda rng, n: rng.normal(size=(n, 3)),
    "one number": lambda rng, n: rng.normal(size=n),
    "constant": lambda rng, n: np.full((n, 2), 0.1),
    "flags": lambda rng, n: rng.random((n, 4)) < 0.5,
    "discrete": lambda rng, n: rng.integers(5, size=n),
    "image": lambda rng, n: rng.integers(256, size=(n, 12, 12, 3), dtype=np.uint8),
    "blank image": lambda rng, n: np.zeros((n, 12, 12, 3), np.uint8),
    "grid": lambda rng, n: rng.integers(3, size=(n, 4, 4, 3), dtype=np.uint8),
    "dict": lambda rng, n: {"a": rng.normal(size=(n, 2, 2)), "b": rng.integers(3, size=(n, 1))},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", OBSERVATIONS)
@pytest.mark.parametrize("lengths", [[1], [2, 1, 1], [5], [70, 1, 40]])
def test_any_input_gets_labels(kind, lengths):
    rng = np.random.default_rng(0)
    for actions, count in [(lambda n: None, None), (lambda n: rng.integers(3, size=n), 4), (np.ones, 2)]:
        logs = [Log.of(OBSERVATIONS[kind](rng, n + 1), actions(n)) for n in lengths]
        labels = fit_segmenter(logs, count, n_searches=1)[0].label(logs)
        assert list(map(len, labels)) == lengths
        assert set(np.concatenate(labels)) <= set(range(count or 12))
