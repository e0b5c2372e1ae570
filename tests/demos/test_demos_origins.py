"""What trajectories remember of their source."""

import dataclasses

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from imitation.data.types import Trajectory

from imitation_oirl import runs
from imitation_oirl.demos import (
    column_names,
    known_options,
    label_names,
    load_demos,
    reading_notes,
    save_demos,
    source_keys,
)

LOG = pd.DataFrame(
    {
        "episode_index": [7, 7, 7, 9, 9],
        "frame_index": [10, 11, 12, 0, 1],
        "obs_x": [0.0, 0.1, 0.2, -0.5, -0.4],
        "obs_v": [0.0, 0.01, 0.02, 0.0, 0.01],
        "label": ["reach", None, "grasp ", "reach", ""],
    }
)


def reloaded(demos, **keywords):
    save_demos("again.npz", demos)
    return demos, load_demos(demos, **keywords), load_demos("again.npz", **keywords)


def test_a_log_without_actions_keeps_its_labels_names_and_keys():
    for demos in reloaded(load_demos(LOG, require_actions=False), require_actions=False):
        assert [demo.acts.shape for demo in demos] == [(3, 0), (2, 0)]
        assert column_names(demos) == ["obs_x", "obs_v"] and label_names(demos) == ["grasp", "reach"]
        assert [known_options(demo).tolist() for demo in demos] == [[1, -1, 0], [1, -1]]
        assert [(key.episode, key.frames.tolist()) for key in map(source_keys, demos)] == [
            (7, [10, 11, 12]),
            (9, [0, 1]),
        ]
    for source in (LOG, demos, "again.npz"):
        with pytest.raises(ValueError, match="expected actions"):
            load_demos(source)


def test_labels_mean_the_same_in_logs_that_were_loaded_apart():
    first, second = (load_demos(part, require_actions=False) for _, part in LOG.groupby("episode_index"))
    assert known_options(second[0]).tolist() == [0, -1]
    assert known_options(load_demos(first + second, require_actions=False)[1]).tolist() == [1, -1]


def test_spellings_of_a_label_and_columns_of_text():
    labels = ["Wipe", "wipe.", "Wipe", "tr\u00e9pied", "tre\u0301pied"]
    demos = load_demos(pd.DataFrame({"who": "Ana", "x": range(5), "y": 1, "skill": labels}), require_actions=False)
    assert label_names(demos) == ["tr\u00e9pied", "Wipe"] and known_options(demos[0]).tolist() == [1, 1, 1, 0, 0]
    assert column_names(demos) == ["x", "y"]


def test_bare_arrays_are_logs():
    demos = load_demos([np.zeros((4, 2)), np.ones((3, 2))], require_actions=False)
    assert list(map(len, demos)) == [4, 3]
    assert (column_names(demos), label_names(demos), source_keys(demos[0]).episode) == (None, None, None)


@pytest.mark.filterwarnings("ignore:.*ended")
def test_notes_survive_saving_and_do_not_pile_up():
    env = gym.make("MountainCar-v0")
    notes = [reading_notes(demos) for demos in reloaded(load_demos(LOG.assign(action=1), env), env=env)]
    assert len(notes[0]) == 1 and "2 episodes" in notes[0][0] and notes[0] == notes[1] == notes[2]


def test_names_of_joined_keys_and_dict_observations():
    episode = {"obs": {"hand": np.zeros((3, 2)), "grip": np.ones(3)}, "acts": [0, 1], "done": False}
    (demo,) = load_demos(episode, names={"obs": ["obs/grip", "obs/hand"]})
    assert column_names([demo]) == ["grip", "hand[0]", "hand[1]"]
    assert demo == Trajectory(demo.obs, demo.acts, None, False) == demo
    assert column_names([dataclasses.replace(demo, obs=demo.obs[:, :2])]) is None

    env = gym.Env()
    env.observation_space = gym.spaces.Dict(pos=gym.spaces.Box(-1, 1, (2,)), room=gym.spaces.Discrete(2))
    env.action_space = gym.spaces.Discrete(2)
    table = pd.DataFrame({"obs.room": 0, "obs.pos_1": 0, "obs.pos_0": 0, "action": 1, "done": [0, 1]})
    for demos in reloaded(load_demos(table, env)):
        assert column_names(demos) == {"pos": ["obs.pos_0", "obs.pos_1"], "room": ["room"]}


def test_a_log_of_states_alone_may_have_a_row_for_each_final_state(tmp_path):
    env, rng = gym.make("Pendulum-v1", max_episode_steps=20), np.random.default_rng(0)
    states = [np.cumsum(rng.normal(0, 0.02, (n, 3)), 0).astype(np.float32) for n in (21, 21, 21)]
    log = pd.DataFrame(np.concatenate(states), columns=["obs_0", "obs_1", "obs_2"]).assign(episode=np.arange(63) // 21)
    for demo, own in zip(load_demos(log, env, require_actions=None), states, strict=True):
        assert len(demo) == 20 and np.array_equal(demo.obs, own) and not demo.terminal
    log.to_csv(tmp_path / "log.csv", index=False)
    summary = runs.inspect_demos(tmp_path / "log.csv", "Pendulum-v1", env_kwargs={"max_episode_steps": 20})
    assert (summary.n_steps, summary.misfit, summary.warnings) == (60, None, [])
    assert any("final state" in note for note in summary.notes)
