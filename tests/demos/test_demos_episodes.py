"""Where episodes end, and whether they end in a termination."""

import math

import gymnasium as gym
import numpy as np
import pytest
from imitation.data.rollout import flatten_trajectories
from imitation.data.types import Trajectory, TrajectoryWithRew, TransitionsMinimal, transitions_collate_fn
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from torch.utils.data import DataLoader

from imitation_oirl.demos import has_final_obs, known_options, load_demos, save_demos, with_known_options

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Line(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gym.spaces.Discrete(3)


ENV = gym.wrappers.TimeLimit(Line(), 4)
ROWS = {"obs": np.arange(9.0), "acts": np.arange(9) % 3}
ENDS = [0, 1, 0, 0, 0, 1, 0, 0, 1]  # Episodes of 2, 4 and 3 steps.


def summary(demos):
    return [(len(demo), demo.terminal) for demo in demos]


def trajectories(*lengths, infos=False):
    """Episodes as imitation records them, with time-outs marked terminal."""
    return [
        Trajectory(
            np.arange(length + 1, dtype=np.float32)[:, None] + 100 * index,
            np.arange(length) % 3,
            np.array([{"TimeLimit.truncated": step == 3} for step in range(length)]) if infos else None,
            True,
        )
        for index, length in enumerate(lengths)
    ]


@pytest.mark.parametrize(
    ("marks", "terminal"),
    [
        ({"done": ENDS}, [True, False, True]),
        ({"Terminals": ENDS}, [True, False, True]),
        ({"episode_starts": np.roll(ENDS, 1)}, [True, False, False]),
        ({"episodeId": list("aabbbbccc"), "success": np.eye(9)[1]}, [True, False, False]),
        ({"terminated": np.eye(9)[5], "truncated": ENDS}, [False, True, False]),
        ({"dones": ENDS, "timeouts": np.eye(9)[1]}, [False, True, True]),
        ({"episode": list("aabbbbccc"), "done": np.eye(9)[1]}, [True, False, False]),
        ({"truncated": ENDS}, [False, False, False]),
    ],
)
def test_each_kind_of_mark(marks, terminal):
    demos = load_demos(ROWS | marks, ENV)
    assert [demo.obs.ravel().tolist() for demo in demos] == [[0, 1, 1], [2, 3, 4, 5, 5], [6, 7, 8, 8]]
    assert [demo.terminal for demo in demos] == terminal
    assert not any(map(has_final_obs, demos))


@pytest.mark.parametrize(
    ("marks", "keywords", "message"),
    [
        ({}, {}, "nothing marks the episodes in its 9 rows.*lengths="),
        ({"done": np.zeros(9)}, {}, "nothing marks the episodes"),
        ({"terminals": np.eye(9)[1]}, {}, "7 rows pass without an end.*time limit is 4"),
        ({}, {"lengths": [2, 4]}, "add up to 6 steps, but there are 9"),
        ({}, {"lengths": 4}, "add up to 8 steps"),
        ({}, {"lengths": [9, 0]}, "positive integers"),
        ({"done": [0, 2, 0, 0, 0, 1, 0, 0, 1]}, {}, "data row 2, column 'done'.*found 2"),
        ({"done": ENDS[:8]}, {}, r"'done' for each of the 9 rows.*\(8,\)"),
        ({"episode": list("aabbbbaaa")}, {}, "rows of episode a are not together"),
        ({"episode": list("aabbbbccc"), "step": [0, 1, 0, 1, 3, 4, 0, 1, 2]}, {}, "episode b: 'step' goes from 1 to 3"),
        ({"episode": list("aabbbbaaa"), "step": [0, 1, 0, 1, 2, 3, 0, 1, 2]}, {}, "episode a: 'step' goes from 0 to 0"),
        ({"done": ENDS, "obs": np.arange(11.0)}, {}, "need 9 observations, or 12.*found 11"),
        ({"done": ENDS, "observations": np.zeros(9)}, {}, r"obs could be any of \['obs', 'observations'\]"),
        ({"done": ENDS}, {"names": {"rews": "score"}}, "names gives 'score' for rews"),
        ({"done": ENDS}, {"names": {"reward": "score"}}, "unknown fields"),
        ({"done": ENDS, "acts": None}, {}, "expected actions"),
        ({"obs": [np.zeros(3), np.zeros(4)]}, {}, "differ in shape.*list with one dict each"),
    ],
)
def test_doubtful_rows_are_refused(marks, keywords, message):
    with pytest.raises(ValueError, match=message):
        load_demos(ROWS | marks, ENV, **keywords)


@pytest.mark.parametrize(
    "marks",
    [
        {"episodeId": list("aabbbbccc")},
        {"t": [0, 1, 0, 1, 2, 3, 0, 1, 2]},
        {"Time": [0, 0.1, 0, 0.1, 0.2, 0.3, 0, 0.1, 0.2], "env": [5, 5, 7, 7, 7, 7, 8, 8, 8]},
        {"episode_ends": [2, 6, 9]},
        {"traj_lengths": [2, 4, 3]},
    ],
)
def test_marks_that_do_not_say_how_episodes_ended(marks):
    with pytest.warns(UserWarning, match="Nothing says how 2 episodes ended.*early_ends"):
        assert summary(load_demos(ROWS | marks, ENV)) == [(2, False), (4, False), (3, False)]
    assert summary(load_demos(ROWS | marks, ENV, early_ends="cut_off")) == [(2, False), (4, False), (3, False)]
    assert summary(load_demos(ROWS | marks, ENV, early_ends="terminated")) == [(2, True), (4, False), (3, True)]


def test_a_stated_limit_makes_shorter_episodes_terminated():
    assert summary(load_demos(ROWS, ENV, lengths=3, time_limit=math.inf)) == [(3, True)] * 3
    assert summary(load_demos(ROWS, ENV, lengths=3, time_limit=3)) == [(3, False)] * 3


def test_a_shorter_limit_than_the_environments_is_pointed_out():
    with pytest.warns(UserWarning, match="3 of 4 episodes end after exactly 3 steps"):
        load_demos(trajectories(3, 3, 2, 3), ENV)
    settled = load_demos(trajectories(3, 3, 2, 3), ENV, time_limit=3)
    assert summary(load_demos(settled, ENV)) == [(3, False), (3, False), (2, True), (3, False)]


def make_grid():
    minigrid = pytest.importorskip("minigrid")
    return minigrid.wrappers.ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0", max_steps=4))


@pytest.mark.parametrize(
    "make",
    [lambda: gym.make("CartPole-v1", max_episode_steps=4), lambda: DummyVecEnv([lambda: ENV]), make_grid],
)
def test_the_time_limit_is_found(make):
    env = make()
    shape = env.observation_space.shape
    source = [Trajectory(np.zeros((n + 1, *shape)), np.zeros(n), None, True) for n in (3, 4, 5)]
    with pytest.warns(UserWarning, match="time limit is 4, but is passed by 1 episode, with up to 5"):
        assert summary(load_demos(source, env)) == [(3, True), (4, False), (5, False)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("make", "terminal"), [(lambda: ENV, False), (Line, True), (make_grid, False)])
def test_worker_processes_give_their_limit_and_survive(make, terminal):
    shape = make().observation_space.shape
    venv = SubprocVecEnv([make], start_method="fork")
    try:
        assert load_demos([Trajectory(np.zeros((5, *shape)), np.zeros(4), None, True)], venv)[0].terminal is terminal
        assert venv.get_attr("render_mode") == [None]
    finally:
        venv.close()


def test_transitions_and_their_loader_give_back_the_episodes():
    source = trajectories(2, 4, 3)
    transitions = flatten_trajectories(load_demos(source, ENV))  # The time-out has no flag here.
    loader = DataLoader(transitions, 4, shuffle=True, drop_last=True, collate_fn=transitions_collate_fn)
    batches = iter(DataLoader(transitions, 4, collate_fn=transitions_collate_fn))
    for given in (iter(source), flatten_trajectories(source), transitions, loader, batches):
        demos = load_demos(given, ENV)
        assert summary(demos) == [(2, True), (4, False), (3, True)]
        assert all(np.array_equal(demo.obs, original.obs) for demo, original in zip(demos, source, strict=True))


def backwards(source):
    return [{key: value[::-1] for key, value in vars(flatten_trajectories(source)).items()}]


def test_shuffled_transitions_are_fragments_whose_time_outs_are_found_or_pointed_out():
    demos = load_demos(backwards(trajectories(2, 4, infos=True)), ENV)
    assert [demo.obs.ravel().tolist() for demo in demos] == [[n, n + 1] for n in (103, 102, 101, 100, 1, 0)]
    assert [demo.terminal for demo in demos] == [False, False, False, False, True, False]
    shuffled = [{key: value[[5, 0, 3, 7, 2, 4, 1, 6]] for key, value in backwards(trajectories(4, 4))[0].items()}]
    assert summary(load_demos(shuffled, ENV)) == [(1, False)] * 8
    with pytest.warns(UserWarning, match="out of order"):
        load_demos(backwards(trajectories(2, 4)), ENV)


def test_minimal_transitions():
    bare = TransitionsMinimal(ROWS["obs"], ROWS["acts"], np.full(9, {}))
    with pytest.warns(UserWarning, match="one-step"):
        assert summary(load_demos(bare, ENV)) == [(1, False)] * 9
    marked = TransitionsMinimal(ROWS["obs"], ROWS["acts"], np.array([{"episode": {}} if end else {} for end in ENDS]))
    for demos in (load_demos(bare, ENV, lengths=[2, 4, 3], time_limit=4), load_demos(marked, ENV)):
        assert summary(demos) == [(2, True), (4, False), (3, True)]


def test_reset_observations_in_place_of_final_ones_count_as_missing():
    demos = load_demos(ROWS | {"next_obs": ROWS["obs"] + 1, "done": ENDS}, ENV)
    assert [demo.obs.ravel().tolist() for demo in demos] == [[0, 1, 1], [2, 3, 4, 5, 5], [6, 7, 8, 8]]
    assert not any(map(has_final_obs, demos))


def test_an_endless_iterator_is_refused():
    batch = backwards(trajectories(4))[0]
    with pytest.raises(ValueError, match="past the limit of 10,000"):
        load_demos((batch for _ in iter(int, 1)), ENV, max_bytes=10_000)


def test_labels_on_a_trajectory():
    plain = trajectories(3)[0]
    assert known_options(plain) is None and has_final_obs(plain)
    assert known_options(load_demos([with_known_options(plain, [1, -1, 0])], ENV)[0]).tolist() == [1, -1, 0]
    with pytest.raises(ValueError, match="Expected 3 integer options"):
        with_known_options(plain, [1, 0])


@pytest.mark.parametrize("seed", range(25))
def test_random_episodes_survive_flattening_reloading_and_saving(seed, tmp_path):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 5, rng.integers(1, 7))
    obs = [rng.normal(size=(n + 1, 1)).astype(np.float32) for n in lengths]
    terminal = rng.random(len(lengths)) < 0.5
    step = np.concatenate([np.arange(n) for n in lengths])
    episode = np.repeat(np.arange(len(lengths)), lengths)
    last = step == lengths[episode] - 1
    rows = {
        "episode": episode,
        "step": step,
        "obs": np.concatenate([part[:-1] for part in obs]),
        "action": rng.integers(3, size=len(step)),
        "reward": rng.normal(size=len(step)),
        "option": rng.integers(-1, 2, len(step)),
        "terminated": last & terminal[episode],
        "truncated": last & ~terminal[episode],
    }
    if final := bool(seed % 2):
        rows["next_obs"] = np.concatenate([part[1:] for part in obs])
    order = rng.permutation(len(step))
    first = load_demos({key: value[order] for key, value in rows.items()}, ENV if seed % 3 else None)
    again = load_demos(first, ENV)
    save_demos(tmp_path / "demos.npz", again)
    assert all(a.obs is b.obs and a.acts is b.acts for a, b in zip(first, again, strict=True))
    for demos in (first, again, load_demos(tmp_path / "demos.npz", ENV)):
        assert summary(demos) == list(zip(lengths, terminal, strict=True))
        for index, demo in enumerate(demos):
            options = rows["option"][episode == index].tolist()
            assert isinstance(demo, TrajectoryWithRew) and has_final_obs(demo) is final
            assert np.array_equal(demo.obs, obs[index] if final else obs[index][[*range(len(demo)), -2]])
            assert np.array_equal(demo.acts, rows["action"][episode == index])
            assert np.array_equal(demo.rews, rows["reward"][episode == index])
            assert known_options(demo) is None if max(options) < 0 else known_options(demo).tolist() == options
