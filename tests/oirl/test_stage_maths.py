"""The staged reward's equations, against hand-worked answers and other solvers."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import optimize

from imitation_oirl.algorithms.stages.achievements import achievements
from imitation_oirl.algorithms.stages.boundaries import best_cut
from imitation_oirl.algorithms.stages.course import SHARP, single_stage
from imitation_oirl.algorithms.stages.fit import (
    candidate_terms,
    goal_test,
    logistic_loss,
    related_pairs,
    untrained_stage,
)
from imitation_oirl.rewards.layers import Encoder
from imitation_oirl.rewards.readings import Readings
from imitation_oirl.rewards.stages import distances, ending_level, footing, level_of, stage_gain, stage_shares


def test_distances_and_gains_by_hand():
    assert distances(th.tensor([0.0, -4.0]), th.tensor(3.0)).tolist() == [0, 2]
    gains = stage_gain(th.tensor([1.0, 1 / 3, 0.0, -1 / 3]), th.tensor(3.0))
    np.testing.assert_allclose(gains, [0, 0.5, 1, 1 + 1 / np.log(4)], atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_the_level_is_its_expectation_over_which_tests_pass(seed):
    rng = np.random.default_rng(seed)
    logits, gains = rng.normal(size=3), rng.random(3)
    chances, expected = 1 / (1 + np.exp(-2 * logits)), 0
    for passed in itertools.product([False, True], repeat=3):
        at = min(2, max((stage + 1 for stage in range(3) if passed[stage]), default=0))
        gain = 0.2 + 0.8 * gains[at] if at else gains[0]
        expected += np.where(passed, chances, 1 - chances).prod() * (at + gain * (2 if at == 2 else 1)) / 4
    assert stage_shares(th.tensor(logits[None]), th.tensor(gains[None])).sum().item() == pytest.approx(expected)


def test_a_quarter_of_the_level_leads_straight_to_the_end():
    shares, remaining = th.tensor([[0.25, 0.15], [0.0, 0.0], [0.0, 0.0]]), th.tensor([0.2, 1.0, 9.0])
    np.testing.assert_allclose(level_of(shares, remaining), [0.3 + 0.2, 0, -0.25], atol=1e-6)
    assert level_of(shares, None).tolist() == pytest.approx([0.4, 0, 0])


@pytest.mark.parametrize(
    ("has_goal", "is_gait", "price"), [(True, False, 0.05), (False, True, 0.25), (False, False, 3)]
)
def test_a_failure_is_worth_less_than_staying_and_otherwise_the_same_everywhere(has_goal, is_gait, price):
    levels = th.linspace(-4, 1.5, 23)
    failures = ending_level(levels, th.zeros(23, dtype=th.bool) if has_goal else None, is_gait)
    assert (failures < levels).all() and (failures[levels > 0.1 - price] == -price).all()
    assert (ending_level(levels, th.ones(23, dtype=th.bool), False) > levels).all()


def test_footing_fades_from_the_demonstrated_edge_to_halfway_to_the_nearest_brink():
    edges, brinks = th.tensor([[1.0, -1], [2, 1]]), th.tensor([[0.0, -th.inf], [th.inf, 5]])
    readings = th.tensor([[1.5, 0], [9, -9], [0.75, 0], [0.9, 2.5], [0.2, 0]])
    assert footing(readings, edges, brinks).tolist() == [1, 1, 0.5, 0.25, 0]


def test_under_a_sparse_reward_failing_is_no_better_than_staying_and_at_the_start_no_worse():
    levels = th.tensor([-1.0, 0.0, 0.001, 0.6])
    assert ending_level(levels, th.zeros(4, dtype=th.bool), False, True).tolist() == pytest.approx([-1, 0, 0.001, 0.05])


def test_the_losss_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    point, given = rng.normal(size=4), (rng.normal(size=(20, 4)), rng.random(20), rng.random(4))
    expected = optimize.approx_fprime(point, lambda x: logistic_loss(x, *given)[0], 1e-7)
    np.testing.assert_allclose(logistic_loss(point, *given)[1], expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_cut_makes_the_fewest_errors(seed):
    later = np.random.default_rng(seed).random(30) < np.linspace(0, 1, 30)
    errors = [later[:cut].sum() + (~later[cut:]).sum() for cut in range(31)]
    assert errors[best_cut(later)] == min(errors)


def placed(seed, unit=1.0):
    """Columns: a block, noise, and the goal in its own unit. The block begins anywhere and ends at the goal."""
    th.manual_seed(seed)
    earlier, done = th.randn(2, 200, 3)
    done[:, 0] = done[:, 2] + 0.01 * th.randn(200)
    return done * th.tensor([1, 1, unit]), earlier * th.tensor([1, 1, unit])


def stage_for(done, earlier):
    measured = th.ones(done.shape[1], dtype=th.bool)
    mix = candidate_terms(done, earlier, earlier, measured)
    return untrained_stage(mix, done, earlier, earlier, earlier, [earlier], measured, ~measured, False)


def test_a_repeated_column_shares_its_floor_with_its_copy():
    done, earlier = placed(0)
    twice = stage_for(*(states[:, [0, 0, 1, 2]] for states in (done, earlier))).floor
    assert twice.count_nonzero() == 2 and twice.sum() == pytest.approx(stage_for(done, earlier).floor.sum())


@pytest.mark.parametrize(
    ("scales", "expected"), [([1, 1e-6, 1], [0, 2]), ([1, 1e-4, 1], [0, 1, 2]), ([1e-6] * 3, [0, 1, 2])]
)
def test_a_simulators_creep_is_no_term_but_tiny_units_are(scales, expected):
    stage = stage_for(*(states * th.tensor(scales) for states in placed(0)))
    assert stage.mix.any(1).nonzero()[:, 0].tolist() == expected


def test_a_tilt_that_grows_with_the_way_to_the_goal_is_no_achievement():
    rng, way = np.random.default_rng(0), np.minimum(1, np.arange(61) / 40)[:, None]
    goals = rng.uniform(-1, 1, 40)
    starts, ends = np.c_[rng.uniform(2, 4, 40), 0 * goals - 3], np.c_[goals, goals + rng.normal(0, 0.25, 40)]
    moved = [start + way * (end - start) for start, end in zip(starts, ends, strict=True)]
    episodes = [th.tensor(np.c_[x, 0 * way + x[-1, 0]], dtype=th.float32) for x in moved]  # Puck, tilt and goal.
    course = single_stage(episodes, th.ones(3, dtype=th.bool), False, rng)
    aimless = th.stack([states[0] for states in episodes])
    course = dataclasses.replace(course, aimless=aimless, aimless_moves=0.1 * th.randn(40, 3) * th.tensor([0, 1, 0]))
    last = course.untrained(0, rng)
    assert [False, True, True] in (last.mix[:, last.sharpness > SHARP] != 0).T.tolist()
    asked = (achievements(course, last)["mix"] != 0).T.tolist()
    assert [True, False, True] in asked and [False, True, True] not in asked


@pytest.mark.parametrize(("last_height", "is_asked"), [(1.0, False), (7.0, True)])
def test_withdrawing_a_hand_is_an_achievement_but_its_drift_is_not(last_height, is_asked):
    rng, steps, episodes = np.random.default_rng(0), np.arange(101), []
    for goal in rng.uniform(-1, 1, 40):
        height = np.interp(steps, [0, 15, 30, 55, 75], [3, 10, 0, 0, last_height]) + rng.normal(0, 0.01, 101)
        window = np.interp(steps, [30, 40], [rng.uniform(2, 4), goal])
        episodes.append(th.tensor(np.c_[height, window, 0 * steps + goal], dtype=th.float32))
    course = single_stage(episodes, th.ones(3, dtype=th.bool), False, rng)
    aimless = th.stack([states[0] for states in episodes])
    course = dataclasses.replace(course, aimless=aimless, aimless_moves=0.1 * th.randn(40, 3) * th.tensor([1, 0, 0]))
    asked = (achievements(course, course.untrained(0, rng))["mix"] != 0).T.tolist()
    assert [False, True, True] in asked and ([True, False, False] in asked) == is_asked


@pytest.mark.parametrize("unit", [1.0, 100.0, -0.1])
def test_the_relation_is_found_in_any_unit(unit):
    mix = related_pairs(*placed(0, unit), th.ones(3, dtype=th.bool))
    np.testing.assert_allclose(mix.T, [[1, 0, -1 / unit]], rtol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_test_has_one_peak_whatever_its_weights(seed):
    done, earlier = placed(seed)
    stage = stage_for(done, earlier)
    assert stage.floor.nonzero().tolist() == [[11]]  # The distance of the fourth term: block - goal.
    stage.weights = th.rand(12)
    first, second = 5 * th.randn(2, 1000, 3)
    assert (stage((first + second) / 2) >= (stage(first) + stage(second)) / 2 - 1e-4).all()


def test_a_crash_that_stops_dead_is_no_landing():
    th.manual_seed(0)
    flying, landed = th.rand(500, 2), 1e-4 * th.randn(50, 2)  # Height and speed.
    stage = stage_for(landed, flying)
    skimming = flying * th.tensor([0.0, 1.0])
    test = goal_test(stage, (landed, landed), (th.cat([flying, skimming]),) * 2)
    assert test(landed, landed).all()
    still, trembling, far = test.bonus(th.tensor([[0.0, 0.0], [0.0, 0.01], [1.0, 1.0]]))
    assert 0.5 >= still > 3 * trembling > 100 * far
    assert not test(th.tensor([[0.005, 0.8]]), landed[:1]).item()


def test_counts_of_cells_ignore_places_and_passing_changes_and_stop_at_four():
    grids = th.zeros(3, 4, 4, 2)
    grids[0, 1, 1, 0] = grids[1, 3, 0, 0] = 2
    grids[2, :2, :, 0] = 2
    grids[1, 2, 2, 1] = 1  # It comes and goes.
    readings = Readings.lasting(Encoder(spaces.Box(0, 2, (4, 4, 2), np.uint8), 1), [grids])
    assert readings(grids).tolist() == [[1], [1], [4]]
    assert readings.names(None) == ["the number of cells with 2 in channel 0"]
