"""Other projects' datasets: choosing from them, their errors, and that reading runs none of their code."""

import json
from pathlib import Path

import demo_layouts
import gymnasium as gym
import numpy as np
import pytest
from demo_layouts import ENV, drive, only, rows_of, some_runs, wide, write_hdf5

from imitation_oirl import cli
from imitation_oirl.demos import column_names, load_demos, reading_notes, source_keys

pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_demos_datasets")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def keys(demos):
    return [source_keys(demo).episode for demo in demos]


@pytest.fixture
def mixed(rng):
    """robomimic's layout with ``dones`` at the end of failures too. The odd episodes succeed."""
    arrays = {"mask/train": [b"demo_0", b"demo_1", b"demo_2"], "mask/valid": [b"demo_3"]}
    for index in range(4):
        run, last = drive(rng, 20), np.arange(20) == 19
        demo = {"obs/state": run.obs[:-1], "actions": run.acts, "rewards": last * float(index % 2), "dones": last}
        arrays |= {f"data/demo_{index}/{key}": value for key, value in demo.items()}
    return write_hdf5(Path("mixed.hdf5"), arrays)


def test_failures_do_not_terminate_and_are_pointed_out(mixed):
    demos = load_demos(mixed, ENV, names={"obs": "state"})
    assert [demo.terminal for demo in demos] == [False, True, False, True]
    assert any("marks 2 episodes as failed" in note for note in reading_notes(demos))


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("successful", [1, 3]),
        ("failed", [0, 2]),
        ("valid", [3]),
        (["train", "successful"], [1]),
        ("1:3", [1, 2]),
        (slice(None, None, 3), [0, 3]),
        ([-1, 0], [0, 3]),
        (np.array([False, False, True, False]), [2]),
    ],
)
def test_selecting(mixed, select, expected):
    assert keys(load_demos(mixed, select=select)) == [f"demo_{index}" for index in expected]


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("test", r"masks, \['train', 'valid'\]"),
        ([4], "from 0 to 3"),
        (2, "must list"),
        (["valid", "failed"], "none of"),
    ],
)
def test_a_wrong_selection(mixed, select, message):
    with pytest.raises(ValueError, match=message):
        load_demos(mixed, select=select)


def test_inspect_prints_names_notes_and_warnings(mixed, rng, capsys):
    assert cli.main(["inspect", str(mixed), "--select", "successful", "--obs-after-action"]) == 0
    out = capsys.readouterr().out
    assert out.startswith("2 episodes, 38 steps") and "note: 2 of 4 episodes were selected" in out

    frame = wide(only(rows_of([drive(rng, 210)]), "episode", "obs")).assign(action=0.0, **{"Wärme (°C)": 1})
    frame.assign(obs_x=0.5, obs_heat=0).to_csv("a.csv", encoding="cp1252")
    assert cli.main(["inspect", "a.csv"]) == 1 and "--encoding" in capsys.readouterr().err
    assert cli.main(["inspect", "a.csv", "--encoding", "cp1252", "--env", "Pendulum-v1"]) == 0
    out = capsys.readouterr().out
    assert "obs_heat " in out and "warning: The time limit is 200" in out and "Read the warnings" in out

    Path("log.csv").write_text("time,hip,knee,label\n0,1,2,walk\n0.1,2,3,\n0.2,3,5,run\n")
    assert cli.main(["inspect", "log.csv", "--no-actions"]) == 0
    out = capsys.readouterr().out
    assert "known options: 2 steps, ['run', 'walk']" in out and "['hip', 'knee'] were taken" in out


def test_lerobots_names_splits_and_missing_files(rng, tmp_path):
    runs = some_runs(rng, 7)
    demo_layouts.lerobot(runs, rng, tmp_path)
    demos = load_demos(tmp_path, ENV, select="test")
    assert keys(demos) == [3, 4, 5, 6] and column_names(demos) == ["x", "v", "heat"]
    assert "observation.image'" in reading_notes(demos)[0] and "observation.images.top" in reading_notes(demos)[1]
    last = max(tmp_path.glob("data/*/*"))
    last.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    with pytest.raises(ValueError, match=f"{last.name} is a Git LFS pointer"):
        load_demos(tmp_path)
    last.unlink()
    with pytest.warns(UserWarning, match="lists 7 episodes, but the files of 1 are missing"):
        assert len(load_demos(tmp_path, ENV)) == 6


def trap(**_):
    pytest.fail("The dataset's code was run.")


def test_minari_never_builds_the_environment_that_a_dataset_names(rng, tmp_path):
    runs = some_runs(rng)
    demo_layouts.minari(runs, rng, tmp_path)
    spec = json.loads(gym.spec("Pendulum-v1").to_json()) | {"entry_point": f"{__name__}:trap"}
    metadata = {"minari_version": "0.5.0", "data_format": "hdf5", "env_spec": json.dumps(spec)}
    (tmp_path / "data/metadata.json").write_text(json.dumps(metadata))
    assert keys(load_demos(tmp_path)) == list(range(len(runs)))
    (tmp_path / "data/main_data.hdf5").unlink()
    with pytest.raises(ValueError, match="does not store its spaces"):
        load_demos(tmp_path)


def collect(env, data_format, monkeypatch):
    """Returns a Minari dataset of random episodes, whose seeds count from 0, and their actions."""
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    env.action_space.seed(0)
    buffers = []
    for seed in range(3):
        obs, acts, steps = [env.reset(seed=seed)[0]], [], []
        while not steps or not any(steps[-1][1:]):
            acts.append(env.action_space.sample())
            following, *step, _ = env.step(acts[-1])
            obs.append(following)
            steps.append(step)
        tuples = isinstance(obs[0], tuple)
        parts = tuple(map(list, zip(*obs, strict=True))) if tuples else {key: [o[key] for o in obs] for key in obs[0]}
        flags = dict(zip(("rewards", "terminations", "truncations"), map(list, zip(*steps, strict=True)), strict=True))
        buffers.append(minari.data_collector.EpisodeBuffer(observations=parts, actions=acts, **flags))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    dataset = minari.create_dataset_from_buffers("test/random-v0", buffers, data_format=data_format, **spaces)
    return dataset, [buffer.actions for buffer in buffers]


def replayed(env, played):
    return [
        [env.reset(seed=seed)[0].tolist(), *(env.step(a)[0].tolist() for a in acts)] for seed, acts in enumerate(played)
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minaris_tuples_are_flattened_as_the_environment_does_or_named(data_format, monkeypatch):
    dataset, played = collect(gym.make("Blackjack-v1"), data_format, monkeypatch)
    env = gym.wrappers.FlattenObservation(gym.make("Blackjack-v1"))
    for source in (dataset, "test/random-v0"):
        assert [demo.obs.tolist() for demo in load_demos(source, env)] == replayed(env, played)
        with pytest.raises(ValueError, match=r"a Tuple of 'observations/_index_0'"):
            load_demos(source, gym.make("CartPole-v1"))


@pytest.mark.filterwarnings("ignore")
def test_minaris_minigrid_data_fits_the_advised_wrapper(monkeypatch):
    minigrid = pytest.importorskip("minigrid")
    grid = gym.make("MiniGrid-Empty-5x5-v0", max_steps=6)
    grid.observation_space = gym.spaces.Dict(
        {**grid.observation_space, "mission": gym.spaces.Text(60, charset=" abcdefghijklmnopqrstuvwxyz")}
    )
    dataset, played = collect(grid, "hdf5", monkeypatch)
    env = minigrid.wrappers.ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0", max_steps=6))
    for source in (dataset, "test/random-v0"):
        assert [demo.obs.tolist() for demo in load_demos(source, env)] == replayed(env, played)
    for name in ("observations/image", "obs/image", "image"):
        assert load_demos("test/random-v0", names={"obs": [name]})[0].obs.shape[1:] == (7, 7, 3)


@pytest.mark.parametrize("place", ["filters", "compressor"])
def test_zarr_never_unpickles(place):
    for key in ("obs", "acts"):
        Path("a.zarr", key).mkdir(parents=True)
        metadata = {"zarr_format": 2, "shape": [1], "chunks": [1], "dtype": "<f4", "order": "C", "fill_value": 0}
        codecs = {"filters": None, "compressor": None} | {
            place: [{"id": "pickle"}] if place == "filters" else {"id": "pickle"}
        }
        Path("a.zarr", key, ".zarray").write_text(json.dumps(metadata | codecs))
        Path("a.zarr", key, "0").write_bytes(f"c{__name__}\ntrap\n(tR.".encode())
    Path("a.zarr/.zgroup").write_text('{"zarr_format": 2}')
    with pytest.raises(ValueError, match="stored as a pickle"):
        load_demos("a.zarr")


@pytest.mark.parametrize("prefixes", [[""], ["traj_0/", "traj_1/"]])
def test_an_oversized_hdf5_file_is_refused_before_any_array_is_read(prefixes, monkeypatch):
    monkeypatch.setattr("imitation_oirl.demos.formats.hdf5._read", lambda *_: pytest.fail("An array was read."))
    with demo_layouts.h5py.File("a.h5", "w") as file:
        for name in (prefix + key for prefix in prefixes for key in ("obs", "acts")):
            file.create_dataset(name, (625_000_000 // len(prefixes),), np.float32, chunks=True)
    with pytest.raises(ValueError, match="5,000,000,000 bytes"):
        load_demos("a.h5")


def test_a_gzip_file_is_limited_by_its_unpacked_size():
    Path("a.csv.gz").write_bytes(demo_layouts.gzip.compress(b"obs,action\n" + b"0,0\n" * 100_000))
    with pytest.raises(ValueError, match="past the limit of 100,000"):
        load_demos("a.csv.gz", max_bytes=100_000)


def test_messages_name_the_true_cause():
    np.save("a.npy", np.zeros((5, 3)))
    np.save("b.npy", {"obs": 1})
    for name in ("a.xlsx", "a.mat", "a.tfrecord-00000-of-00001"):
        Path(name).write_text("something")
    Path("a.jsonl").write_text('{"obs": 1, "action": 0}\n{"obs": 1, "act')
    for name, message in {
        "a.npy": r"one array, of shape \(5, 3\)",
        "b.npy": "Python objects",
        "a.xlsx": "cannot be read as an Excel workbook",
        "a.mat": "Save it as one of those",
        "a.tfrecord-00000-of-00001": "tfds.as_numpy",
        "a.jsonl": "line 2",
    }.items():
        with pytest.raises(ValueError, match=message) as caught:
            load_demos(name)
        assert ("ickl" in str(caught.value)) is (name == "b.npy")
    with pytest.raises(ValueError, match="nothing says whether it succeeded"):
        load_demos({"obs": [0, 1], "acts": [0], "done": False}, select="successful")


def test_a_title_row_with_the_users_names():
    Path("a.csv").write_text("Cart log,,,,\n,,,,\nepisode,x,y,speed,torque\nfirst,1,0,2,0.5\nfirst,0,1,3,-1\n")
    (demo,) = load_demos("a.csv", names={"obs": ["x", "y", "speed"], "acts": "torque"}, early_ends="cut_off")
    assert demo.obs[:2].tolist() == [[1, 0, 2], [0, 1, 3]] and demo.acts.tolist() == [0.5, -1]
