"""Rows that are not what they seem: corrected where the source settles it, and otherwise named."""

import gymnasium as gym
import numpy as np
import pytest
from demo_layouts import ENV, LIMIT, drive, only, rows_of, some_runs, wide

from imitation_oirl.demos import has_final_obs, load_demos, reading_notes, source_keys

pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_demos_evidence")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def summary(demos):
    return [(len(demo), demo.terminal) for demo in demos]


def play(env_id, act, seeds):
    env, episodes = gym.make(env_id), []
    for seed in seeds:
        obs, acts, terminated, truncated = [env.reset(seed=seed)[0]], [], False, False
        while not (terminated or truncated):
            acts.append(act(obs[-1], seed))
            following, _, terminated, truncated, _ = env.step(acts[-1])
            obs.append(following)
        episodes.append(
            {"obs": np.array(obs), "acts": np.array(acts), "terminated": terminated, "truncated": truncated}
        )
    return episodes


def swing(obs, seed):
    return 1 if seed == 2 else 2 * int(obs[1] > 0)


def test_d4rls_qlearning_dataset_has_no_final_observations_at_terminations():
    episodes = play("MountainCar-v0", swing, range(5))
    obs, acts = np.concatenate([e["obs"][:-1] for e in episodes]), np.concatenate([e["acts"] for e in episodes])
    ends = np.cumsum([len(e["acts"]) for e in episodes]) - 1
    kept = np.delete(np.arange(len(acts) - 1), ends[2])
    arrays = {"observations": obs[kept], "next_observations": obs[kept + 1], "actions": acts[kept]}
    demos = load_demos(arrays | {"terminals": np.isin(kept, ends)}, gym.make("MountainCar-v0"))
    assert [(demo.terminal, has_final_obs(demo)) for demo in demos] == [(end, not end) for end in (1, 1, 0, 1, 0)]
    assert len(demos[2]) == 199 and all(demo.obs[-1, 0] > 0.4 for demo in demos if demo.terminal)


@pytest.mark.parametrize("marks", [("truncated",), ("episode",), ("next_obs",), ()])
def test_a_terminal_flag_that_stays_on(rng, marks):
    rows = rows_of([drive(rng) for _ in range(5)])
    rows["terminals"] = (rows["step"] >= 20) & (rows["step"] != 30)
    demos = load_demos(only(rows, "obs", "action", "terminals", *marks), ENV)
    assert list(map(len, demos)) == [LIMIT] * 5 and "'terminals' is on in 90 rows" in reading_notes(demos)[0]


def test_one_step_episodes_are_not_a_flag_that_stays_on():
    episodes = play("Blackjack-v1", lambda obs, _: int(obs[0] < 14), range(200))
    rows = {
        "obs": np.concatenate([e["obs"][:-1] for e in episodes]),
        "acts": np.concatenate([e["acts"] for e in episodes]),
    }
    rows["terminated"] = np.concatenate([np.arange(len(e["acts"]))[::-1] == 0 for e in episodes])
    assert list(map(len, load_demos(rows))) == [len(e["acts"]) for e in episodes]


@pytest.mark.skipif(gym.__version__ < "1", reason="Earlier vector environments reset within the last step.")
@pytest.mark.parametrize("rewards", [True, False])
def test_a_real_vector_environments_rows(rewards):
    envs = gym.make_vec("Pendulum-v1", 3, "sync", max_episode_steps=20)
    envs.action_space.seed(0)
    obs, rows = envs.reset(seed=0)[0], []
    for _ in range(62):
        acts = envs.action_space.sample()
        following, rews, terminated, truncated, _ = envs.step(acts)
        rows.append({"obs": obs, "acts": acts, "terminated": terminated, "truncated": truncated})
        rows[-1] |= {"rews": rews} if rewards else {}
        obs = following
    arrays = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
    for source in (arrays, rows):
        demos = load_demos(source, gym.make("Pendulum-v1", max_episode_steps=20))
        assert summary(demos) == [(20, False)] * 9
        np.testing.assert_array_equal(demos[4].obs, arrays["obs"][21:42, 1])
        np.testing.assert_array_equal(demos[4].acts, arrays["acts"][21:41, 1])


@pytest.mark.parametrize("env", [ENV, None])
@pytest.mark.parametrize("count", [3, 100])
def test_which_axis_is_time(rng, env, count):
    runs = [drive(rng) for _ in range(count)]
    for axis in (0, 1):
        arrays = {key: np.stack([getattr(run, key)[:LIMIT] for run in runs], axis) for key in ("obs", "acts")}
        demos = load_demos(arrays, env, early_ends="cut_off")
        np.testing.assert_array_equal([demo.acts for demo in demos], [run.acts for run in runs])


def test_episodes_that_are_sorted_by_their_goal_stay_episodes(rng):
    runs = [drive(rng) for _ in range(100)]
    source = [{"obs": np.c_[run.obs[:-1], np.full(LIMIT, goal)], "acts": run.acts} for goal, run in enumerate(runs)]
    for given in (source, {key: np.stack([episode[key] for episode in source]) for key in source[0]}):
        np.testing.assert_array_equal(load_demos(given, early_ends="cut_off")[7].acts, runs[7].acts)


def test_small_batches_of_transitions_are_not_a_vector_environments_steps(rng):
    rows = rows_of([drive(rng) for _ in range(5)])
    rows = {"obs": rows["obs"], "acts": rows["action"], "next_obs": rows["next_obs"], "dones": rows["truncated"]}
    batches = [{key: values[start : start + 2] for key, values in rows.items()} for start in range(0, 5 * LIMIT, 2)]
    assert summary(load_demos(batches, ENV)) == [(LIMIT, False)] * 5


def test_a_success_rate_is_no_success_flag(rng):
    rows = only(rows_of([drive(rng, 20)]), "episode", "obs", "action") | {"success": np.full(20, 0.3)}
    with pytest.warns(UserWarning, match="Nothing says how"):
        assert not load_demos(rows, ENV)[0].terminal


def test_stacked_frames_are_not_stacked_episodes(rng):
    env = gym.Env()
    env.observation_space, env.action_space = gym.spaces.Box(-9, 9, (3, 5)), gym.spaces.Box(-9, 9, (2,))
    rows = {"obs": rng.normal(size=(20, 3, 5)), "acts": rng.normal(size=(20, 2)), "done": False}
    assert list(map(len, load_demos([rows], env))) == [20]


def test_observations_stored_after_their_action(rng):
    runs = [drive(rng) for _ in range(4)]
    source = [{"obs": run.obs[1:], "acts": run.acts, "done": False} for run in runs]
    with pytest.warns(UserWarning, match=r"far better.*obs_after_action=True"):
        load_demos(source, ENV)
    assert len(load_demos(load_demos(source, ENV, obs_after_action=False), ENV)[0]) == LIMIT
    demos = load_demos(source, ENV, obs_after_action=True)
    np.testing.assert_array_equal([demo.obs for demo in demos], [run.obs[1:] for run in runs])
    np.testing.assert_array_equal([demo.acts for demo in demos], [run.acts[1:] for run in runs])
    assert source_keys(demos[0]).frames.tolist() == list(range(1, LIMIT))
    with pytest.raises(ValueError, match="has its final observation already"):
        load_demos(demos, obs_after_action=True)


def test_rows_that_could_be_rlds_or_dreamer_are_refused():
    flags = {"is_first": [1, 0, 0, 0], "is_last": [0, 0, 0, 1], "is_terminal": [0, 0, 0, 1]}
    rows = {"observation": [0, 1, 2, 3], "action": [0, 1, 2, 0], **flags}
    with pytest.raises(ValueError, match=r"Dreamer.*RLDS.*obs_after_action"):
        load_demos(rows)
    for after, acts in ((True, [1, 2, 0]), (False, [0, 1, 2])):
        (demo,) = load_demos(rows, obs_after_action=after)
        assert (demo.obs.tolist(), demo.acts.tolist(), demo.terminal) == ([0, 1, 2, 3], acts, True)


def test_an_unmarked_reset_is_named_by_its_row(rng):
    rows = rows_of([drive(rng, length, True) for length in (30, 18, 20, 30)])
    rows["terminated"][47] = False
    with pytest.warns(UserWarning, match=r"episode 1, step 18 \(data row 49\).*1 such jump"):
        load_demos(only(rows, "obs", "action", "terminated", "truncated"), ENV)


def test_hitting_a_wall_is_no_reset():
    episodes = play("MountainCar-v0", swing, range(12))
    assert any((episode["obs"][:, 0] <= -1.2).any() for episode in episodes)
    assert reading_notes(load_demos(episodes, gym.make("MountainCar-v0"))) == []


def test_a_jolt_of_every_column_is_no_reset_unless_it_leads_to_where_episodes_start(rng):
    def walk():
        return np.cumsum(rng.normal(0.02, 0.01, (201, 4)), 0)

    episodes = [{"obs": walk(), "acts": rng.normal(size=(200, 1))} for _ in range(8)]
    episodes[3]["obs"][100:] += 2
    assert not any("jump" in note for note in reading_notes(load_demos(episodes, early_ends="cut_off")))
    episodes[3]["obs"][100:] = walk()[:101]
    with pytest.warns(UserWarning, match="episode 3, step 100"):
        load_demos(episodes, early_ends="cut_off")


def test_interleaved_rows_without_a_column_for_the_environment(rng):
    rows = rows_of([drive(rng) for _ in range(4)])
    rows = {key: values[np.argsort(rows["step"], kind="stable")] for key, values in rows.items()}
    demos = load_demos(only(rows, "obs", "next_obs", "action", "truncated"), ENV)
    assert summary(demos) == [(LIMIT, False)] * 4

    episodes = play("Pendulum-v1", lambda obs, _: -obs[2:], range(4))
    rows = {key: np.stack([e[key][:200] for e in episodes], 1).reshape(800, -1) for key in ("obs", "acts")}
    with pytest.raises(ValueError, match=r"4 environments.*names="):
        load_demos(rows | {"done": np.arange(800) >= 796}, gym.make("Pendulum-v1"))


def test_a_column_of_durations_is_no_clock(rng):
    runs = some_runs(rng)
    rows = only(rows_of(runs), "episode", "obs", "action", "terminated", "truncated")
    for time in (rng.uniform(0.01, 0.02, len(rows["obs"])), ["noon"] * len(rows["obs"])):
        np.testing.assert_array_equal(load_demos(rows | {"time": time}, ENV)[1].acts, runs[1].acts)


def test_dates_order_rows(rng):
    run = drive(rng)
    dates = (np.datetime64("2024-05-01T10:00") + np.arange(LIMIT) * np.timedelta64(50, "ms")).astype(str)
    frame = wide(only(rows_of([run]), "obs", "action", "truncated")).assign(timestamp=dates)[::-1]
    np.testing.assert_array_equal(load_demos(frame, ENV)[0].acts, run.acts)


def test_next_observations_that_contradict_the_step_numbers(rng):
    rows = rows_of(some_runs(rng))
    with pytest.raises(ValueError, match=r"consecutive steps.*'next_obs': None"):
        load_demos(rows | {"next_obs": rows["next_obs"] * 2}, ENV)


def test_unmarked_endings_are_weighed_by_where_they_stop(rng):
    env, episodes = gym.make("MountainCar-v0"), play("MountainCar-v0", swing, range(12))

    def stopped(n_by_hand):
        lengths = [
            int(rng.integers(30, 80)) if index < n_by_hand else len(e["acts"]) for index, e in enumerate(episodes)
        ]
        return [{"obs": e["obs"][:n], "acts": e["acts"][:n]} for e, n in zip(episodes, lengths, strict=True)]

    demos = load_demos(stopped(0), env)
    assert [demo.terminal for demo in demos] == [episode["terminated"] for episode in episodes]
    assert "stop where no episode goes on" in reading_notes(demos)[-1]
    with pytest.raises(ValueError, match="--early-ends"):
        load_demos(stopped(4), env)
    with pytest.warns(UserWarning, match="none counts as terminated"):
        assert not any(demo.terminal for demo in load_demos(stopped(12), env))


def test_recordings_stopped_by_hand_do_not_terminate(rng):
    rows = rows_of([drive(rng, length) for length in range(LIMIT, 10, -3)])
    with pytest.warns(UserWarning, match="Nothing says how 9 episodes ended"):
        assert not any(demo.terminal for demo in load_demos(only(rows, "episode", "step", "obs", "action"), ENV))


def test_columns_that_cannot_be_matched_by_name(rng):
    frame = wide(only(rows_of([drive(rng)]), "obs", "action", "truncated"))
    with pytest.raises(ValueError, match=r"has the columns \['obs_v', 'obs_y', 'obs_heat'\]"):
        load_demos([frame, frame.rename(columns={"obs_x": "obs_v", "obs_v": "obs_y"})], ENV)
