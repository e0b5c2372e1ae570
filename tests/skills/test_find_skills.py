import functools
import json

import numpy as np
import pandas as pd
import pytest

from imitation_oirl import find_skills, load_skills
from imitation_oirl.bench.skills_tasks import scripted
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.envs.grid_observation import agent_cells
from imitation_oirl.skills import with_labels
from imitation_oirl.skills.scores import agreement

CORNERS = np.array([[0, 0, 0], [1, 0, 0.3], [1, 1, 0], [0, 0.5, 1]])


def tour(corners, rng):
    """A point that heads for one corner after another. Returns its rows and the corner that each heads for."""
    rows, labels = [np.zeros(3)], []
    for corner in corners:
        goal = CORNERS[corner] + rng.normal(0, 0.03, 3)
        while (left := np.linalg.norm(goal - rows[-1])) > 0.06:
            rows.append(rows[-1] + (goal - rows[-1]) * min(0.4, 0.08 / left) + rng.normal(0, 0.004, 3))
            labels.append(corner)
    return np.array(rows), np.array([*labels, labels[-1]])


def tours(orders, seed=0):
    rng = np.random.default_rng(seed)
    return map(list, zip(*(tour(order, rng) for order in orders), strict=True))


@functools.cache
def picking(messy=False, n_episodes=20, seed=0):
    return scripted("pick-place", messy, n_episodes, seed)


def n_segments(labels):
    return 1 + np.count_nonzero(np.diff(labels))


@pytest.mark.parametrize(
    "orders",
    [[[1, 2, 3]], [[1, 2, 3]] * 10, [[1, 2, 3, 0] * 2] * 6, [[1, 2, 3, 0] * 30], [[1, 2, 3]] * 7 + [[1, 2]] * 4],
    ids=["one episode", "in order", "twice over", "one long cycle", "some skip the last"],
)
def test_finds_the_legs_of_a_tour(orders):
    logs, truth = tours(orders)
    skills = find_skills(logs)
    assert skills.n_skills == len(set(orders[0]))
    assert skills.score(truth).accuracy > 0.97
    assert skills.score(truth).boundary_f1 > 0.95


def test_a_skill_that_comes_back_keeps_its_number_and_a_pause_is_no_skill():
    logs, truth = tours([[1, 2, 3]] * 8 + [[1, 2, 3, 0, 1, 2, 3]] * 8)
    waits = [np.where(np.arange(len(log)) == 3 + index % 6, 25, 1) for index, log in enumerate(logs)]
    skills = find_skills([log.repeat(wait, 0) for log, wait in zip(logs, waits, strict=True)])
    assert skills.score(list(map(np.repeat, truth, waits, strict=True))).accuracy > 0.97


@pytest.mark.parametrize("actions", [True, False])
def test_pick_and_place_with_pauses_and_retries(actions):
    episodes, phases = picking(messy=True)
    skills = find_skills(episodes if actions else [episode.obs[:-1] for episode in episodes])
    assert agreement(skills.labels, phases, match=False).accuracy > 0.95
    assert skills.stability > 0.9


def test_a_route_through_a_grid_splits_where_it_turns():
    episodes = expert_demos("oirl/FlowerMaze-R-v0", 10)
    skills = find_skills(episodes)
    for episode, labels in zip(episodes, skills.labels, strict=True):
        moves = np.diff(agent_cells(episode.obs), axis=0)
        along_x, along_y = (set(labels[moves[:, axis] != 0]) for axis in (0, 1))
        assert along_x and along_y and not along_x & along_y


def test_tells_rhythms_apart():
    rng, logs, truth = np.random.default_rng(0), [], []
    mixes, rates = rng.normal(size=(3, 2, 6)) * (rng.random((3, 1, 6)) < 0.6), np.array([0.4, 0.6, 0.8])
    for _ in range(5):
        truth.append(np.repeat(rng.permutation(3), rng.integers(70, 120, 3)))
        angle = rates[truth[-1]].cumsum()
        logs.append(np.einsum("ti,tij->tj", np.c_[np.sin(angle), np.cos(angle)], mixes[truth[-1]]))
    skills = find_skills([log + rng.normal(0, 0.03, log.shape) for log in logs])
    assert skills.n_skills == 3
    assert skills.score(truth).accuracy > 0.97


@pytest.mark.parametrize("walks", [False, True])
def test_noise_is_one_skill(walks):
    noise = np.random.default_rng(0).normal(size=(10, 100, 4))
    skills = find_skills(noise.cumsum(1) if walks else noise)
    assert (skills.n_skills, len(skills.labels)) == (1, 10)


def test_units_do_not_matter():
    logs = [episode.obs.astype(float) for episode in picking()[0]]
    rng = np.random.default_rng(0)
    factors, offsets = 10 ** rng.uniform(-6, 6, 10) * rng.choice([-1, 1], 10), rng.normal(0, 100, 10)
    changed = find_skills([(log + offsets) * factors for log in logs])
    np.testing.assert_array_equal(changed.labels, find_skills(logs).labels)


def test_fifty_times_the_rate_with_sensor_noise_does_not_flicker():
    (episodes, phases), rng = picking(), np.random.default_rng(0)
    fine = np.arange(3000) / 50
    logs = [np.stack([np.interp(fine, np.arange(61), x) for x in episode.obs.T], 1) for episode in episodes[:10]]
    skills = find_skills([log + rng.normal(0, 0.002, log.shape) for log in logs])
    assert set(map(n_segments, skills.labels)) == {3}
    assert skills.score([own.repeat(50) for own in phases[:10]], tolerance=50).boundary_f1 == 1


def test_actions_that_are_positions():
    logs, truth = tours([[1, 2, 3]] * 8)
    episodes = [{"obs": log[:-1], "acts": log[1:]} for log in logs]
    assert find_skills(episodes).score([labels[:-1] for labels in truth]).accuracy > 0.95


@pytest.mark.parametrize("count", [1, 2, 5])
def test_the_number_of_skills_can_be_set(count):
    assert set(np.concatenate(find_skills(picking()[0], count).labels)) == set(range(count))


def test_says_when_there_is_no_room_for_so_many():
    with pytest.warns(UserWarning, match="Only 1 of the 3"):
        find_skills([np.zeros((9, 2))], 3)


@pytest.mark.parametrize("shortest", [7, 25])
def test_no_segment_is_shorter_than_asked(shortest):
    segments = find_skills(picking(messy=True)[0], min_duration=shortest).segments()
    assert (segments["last_frame"] - segments["first_frame"]).min() + 1 >= shortest


def test_an_episode_of_many_windows_is_labelled_like_its_parts():
    (log,), (truth,) = tours([[1, 2, 3, 0] * 90])
    skills = find_skills([log[:1000]])
    assert len(log) > 2 * 2048
    assert agreement(skills.predict([log]), [truth]).boundary_f1 > 0.99


def test_known_labels_keep_their_numbers_and_unlabelled_episodes_do_no_harm():
    episodes, phases = picking(messy=True)
    truth = [np.array([7, 0, 3])[own] for own in phases]
    labelled = with_labels(episodes, truth[:3] + [None] * 17)
    skills, alone = find_skills(labelled), find_skills(labelled[:3])
    np.testing.assert_array_equal(np.concatenate(skills.labels[:3]), np.concatenate(truth[:3]))
    assert skills.score(truth).accuracy >= max(0.98, alone.applied_to(episodes).score(truth).accuracy)


def test_labels_are_followed_where_they_disagree_with_what_would_be_found():
    episodes, phases = picking()
    arrived = [np.linalg.norm(one.obs[:-1, 4:7] - one.obs[:-1, 7:], axis=1) < 0.05 for one in episodes]
    truth = [np.where(np.maximum.accumulate(there), "hold", "fetch") for there in arrived]
    skills = find_skills(with_labels(episodes, truth[:3] + [None] * 17))
    assert skills.names == ["fetch", "hold"]
    assert skills.score(truth).accuracy > 0.95 > agreement(phases, [own == "hold" for own in truth]).accuracy


def test_a_few_labelled_frames_name_their_skill_and_leave_room_for_the_others():
    episodes, phases = picking()
    known = np.full(60, "", object)
    known[np.flatnonzero(phases[0] == 1)[1]] = "grasp"
    skills = find_skills(with_labels(episodes, [known] + [None] * 19))
    assert [skills.name(skill) for skill in range(3)] == ["grasp", "skill 1", "skill 2"]
    assert skills.score([np.array([1, 0, 2])[own] for own in phases]).accuracy > 0.98


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n_skills": 0}, "n_skills must be a whole number"),
        ({"n_skills": 3.5}, "n_skills must be a whole number"),
        ({"n_skills": 2}, "name 3 skills"),
        ({"min_duration": 61}, "from 1 to 60"),
    ],
)
def test_refuses_what_cannot_be_done(keywords, message):
    with pytest.raises(ValueError, match=message):
        find_skills(with_labels(*picking()), **keywords)


@pytest.mark.parametrize("task", ["pick-place", "door-key"])
def test_a_saved_model_labels_new_episodes(task):
    skills, (others, phases) = find_skills(scripted(task, False, 15, 0)[0]), scripted(task, False, 5, 1)
    skills.save("model")
    loaded = load_skills("model")
    assert loaded.stability == skills.stability
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.steps()), pd.DataFrame(skills.steps()))
    np.testing.assert_array_equal(np.concatenate(loaded.predict(others)), np.concatenate(skills.predict(others)))
    assert agreement(loaded.predict(others), phases, match=False).accuracy > 0.97


def test_new_episodes_must_fit_the_model_and_may_have_their_columns_in_another_order():
    logs, _ = tours([[1, 2, 3]] * 2)
    table = pd.concat([pd.DataFrame(log, columns=list("xyz")).assign(episode=n) for n, log in enumerate(logs)])
    skills = find_skills(table)
    shuffled = skills.predict(table[["y", "z", "x", "episode"]])
    np.testing.assert_array_equal(np.concatenate(shuffled), np.concatenate(skills.labels))
    with pytest.raises(ValueError, match=r"need obs of shape \(3,\); found \(2,\)"):
        skills.predict([logs[0][:, :2]])
    with pytest.raises(ValueError, match="found with actions"):
        find_skills(picking()[0][:2]).predict([picking()[0][0].obs])


def test_refuses_files_that_are_not_whole_models():
    find_skills(picking()[0][:2]).save("good.npz")
    good = dict(np.load("good.npz"))
    newer = json.dumps(json.loads(str(good["description"])) | {"version": 99})
    for arrays, message in [
        ({"obs": np.zeros(3)}, "other arrays"),
        (good | {"description": newer}, "version 99"),
        (good | {"model.means": good["model.means"][:, :-1]}, "cannot be read"),
        (good | {"model.starts": np.array([print], object)}, "allow_pickle"),
    ]:
        np.savez("bad.npz", **arrays)
        with pytest.raises(ValueError, match=message):
            load_skills("bad.npz")
    with open("good.npz", "rb") as whole, open("cut.npz", "wb") as cut:
        cut.write(whole.read()[:-200])
    with pytest.raises(ValueError, match=r"cut\.npz cannot be read"):
        load_skills("cut.npz")


def test_scores_against_worked_examples():
    true = [np.array([0, 0, 0, 0, 1, 1, 1, 1]), np.array([0, 0, -1, 1, 1])]
    assert agreement([5 - abs(labels) for labels in true], true) == pytest.approx((1, 1, 1))
    assert agreement([1 - abs(labels) for labels in true], true, match=False).accuracy == 0
    accuracy, nmi, f1 = agreement([np.array([0, 0, 1, 1, 2, 2, 3, 3])], true[:1])
    assert (accuracy, nmi, f1) == pytest.approx((0.5, 2 * 1 / (2 + 1), 2 * 1 / (3 + 1)))
    assert agreement([np.array([0, 1, 1, 1, 1, 1, 1, 1])], true[:1]).boundary_f1 == 0
