"""The same two episodes in every file format, and files that must be refused."""

import json
import sys

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imitation_oirl.demos import has_final_obs, known_options, load_demos, reading_notes, save_demos

pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_demos_files")

ENV = gym.make("MountainCar-v0", max_episode_steps=3)
OBS = [[[-0.5, 0.0], [-0.25, 0.0625], [0.5, 0.03125]], [[-1.0, 0.0], [-0.75, -0.0625], [0.0, 0.0], [0.25, 0.0625]]]
ACTS = [[2, 0], [1, 1, 2]]
REWS = [[-1.0, 0.5], [-1.0, -2.0, -3.0]]
FLAT = {
    "observations": np.array(OBS[0][:-1] + OBS[1][:-1]),
    "next_observations": np.array(OBS[0][1:] + OBS[1][1:]),
    "actions": np.concatenate(ACTS),
    "rewards": np.concatenate(REWS),
    "terminals": np.arange(5) == 1,
    "timeouts": np.arange(5) == 4,
}
CSV = """episode,obs_0,obs_1,action,reward,done
0,-0.5,0,2,-1,False
0,-0.25,0.0625,0,0.5,True
1,-1,0,1,-1,False
1,-0.75,-0.0625,1,-2,False
1,0,0,2,-3,True
"""


def check(demos, *, final=True):
    assert [demo.obs.tolist() for demo in demos] == (OBS if final else [obs[:-1] + obs[-2:-1] for obs in OBS])
    assert [demo.acts.tolist() for demo in demos] == ACTS
    assert [demo.rews.tolist() for demo in demos] == REWS
    assert [(demo.terminal, has_final_obs(demo)) for demo in demos] == [(True, final), (False, final)]
    assert (demos[0].obs.dtype, demos[0].acts.dtype) == (np.float32, np.int64)


def write(path, text):
    path.write_bytes(text.encode())
    return path


class Trap:
    def __reduce__(self):
        return pytest.fail, ("The file was unpickled.",)


def test_imitations_npz_is_read_without_its_pickled_infos(tmp_path):
    arrays = {"obs": OBS[0] + OBS[1], "acts": FLAT["actions"], "rews": FLAT["rewards"], "infos": np.full(5, Trap())}
    np.savez_compressed(tmp_path / "a.npz", **arrays, indices=[2], terminal=[True, True])
    check(load_demos(tmp_path / "a.npz", ENV))
    np.savez(tmp_path / "b.npz", obs=arrays["infos"], acts=arrays["acts"])
    with pytest.raises(ValueError, match=r"'obs' in .*b\.npz cannot be read"):
        load_demos(tmp_path / "b.npz")


def test_stable_baselines_npz(tmp_path):
    arrays = {"obs": FLAT["observations"], "actions": FLAT["actions"][:, None], "rewards": FLAT["rewards"]}
    np.savez(tmp_path / "a.npz", **arrays, episode_starts=[True, False, True, False, False], episode_returns=[-0.5, -6])
    check(load_demos(str(tmp_path / "a.npz"), ENV), final=False)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_imitation_reads_what_we_save_and_we_read_what_it_saves(tmp_path):
    serialize = pytest.importorskip("imitation.data.serialize")
    demos = load_demos(FLAT, ENV)
    save_demos(tmp_path / "ours.npz", demos)
    check(serialize.load(tmp_path / "ours.npz"))
    serialize.save(tmp_path / "theirs", demos)
    check(load_demos(tmp_path / "theirs", ENV))
    check(load_demos(serialize.load(tmp_path / "theirs"), ENV))


def test_a_saved_dataset_needs_only_pyarrow_and_leaves_its_infos_alone(tmp_path):
    infos = [["not even JSON"] * len(acts) for acts in ACTS]
    table = pa.table({"obs": OBS, "acts": ACTS, "infos": infos, "terminal": [True, True], "rews": REWS})
    for row in range(2):
        with pa.ipc.new_stream(str(tmp_path / f"{row}.arrow"), table.schema) as stream:
            stream.write_table(table.slice(row, 1))
    write(tmp_path / "state.json", json.dumps({"_data_files": [{"filename": "0.arrow"}, {"filename": "1.arrow"}]}))
    write(tmp_path / "dataset_info.json", "{}")
    check(load_demos(tmp_path, ENV))
    pq.write_table(table, tmp_path / "hub.parquet")
    check(load_demos(tmp_path / "hub.parquet", ENV))


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def test_d4rl(tmp_path):
    extras = {"infos/action_log_probs": np.zeros(5), "metadata/policy/fc0/weight": np.zeros((7, 7))}
    check(load_demos(write_hdf5(tmp_path / "a.hdf5", FLAT | extras), ENV))


def test_robomimic(tmp_path):
    arrays = {"mask/train": [b"demo_2"]}
    for name, obs, acts, rews in zip(("demo_2", "demo_10"), map(np.array, OBS), ACTS, REWS, strict=True):
        demo = {"obs/x": obs[:-1, :1], "obs/v": obs[:-1, 1:], "next_obs/x": obs[1:, :1], "next_obs/v": obs[1:, 1:]}
        demo |= {"actions": acts, "rewards": rews, "dones": np.ones(len(acts)), "states": np.ones((len(acts), 9))}
        arrays |= {f"data/{name}/{key}": value for key, value in demo.items()}
    path = write_hdf5(tmp_path / "a.h5", arrays)
    check(load_demos(path, ENV, names={"obs": ["obs/x", "obs/v"]}))
    with pytest.raises(ValueError, match=r"episode demo_2.*Dict of 'obs/v' \(1,\), 'obs/x' \(1,\).*names="):
        load_demos(path, ENV)


@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_minari(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    flags = [([False, True], [False, False]), ([False] * 3, [False, False, True])]
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=np.float32(obs), actions=acts, rewards=rews, terminations=ended, truncations=cut
        )
        for obs, acts, rews, (ended, cut) in zip(OBS, ACTS, REWS, flags, strict=True)
    ]
    dataset = minari.create_dataset_from_buffers("car/test-v0", buffers, env=ENV)
    for source in (dataset, "car/test-v0", tmp_path / "car/test-v0", tmp_path / "car/test-v0/data/main_data.hdf5"):
        check(load_demos(source, ENV))


def test_parquet_and_dataframes(tmp_path):
    nested = pd.DataFrame({key: list(value) for key, value in FLAT.items()})
    nested.to_parquet(tmp_path / "nested.parquet")
    nested.to_csv(tmp_path / "nested.csv")
    for source in (nested, tmp_path / "nested.parquet", tmp_path / "nested.csv"):
        check(load_demos(source, ENV))
    wide = pd.read_csv(write(tmp_path / "a.csv", CSV)).set_index("episode")
    wide.to_parquet(tmp_path / "wide.parquet")
    for source in (wide, wide.convert_dtypes(), tmp_path / "wide.parquet", [part for _, part in wide.groupby(level=0)]):
        check(load_demos(source, ENV), final=False)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.upper().replace("\n", "\r\n"),
        CSV.replace(",", "\t"),
        CSV.replace("-", "\N{MINUS SIGN}"),
        CSV.replace(",", "  "),
        CSV.replace(",", " , "),
        CSV.replace("\n", ",,\n"),
        CSV.replace("obs_0,obs_1", "State x (m),State v (m/s)"),
        CSV.replace("obs_0,obs_1", "obs[9],obs[10]").replace("True", "yes").replace("False", "0"),
        '\ufeff"States, actions and rewards\n\n' + CSV.replace("True\n", "True\n,,,,,\n\n"),
        "Run 3; driver A\n" + CSV.replace(",", " "),
        "sep=;\nRun 3;;;;;\n" + CSV.replace(",", ";").replace(".", ","),
        "\n".join(",".join(f'"{cell}"'.replace(".", ",") for cell in line.split(",")) for line in CSV.split()),
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    check(load_demos(write(tmp_path / "a.CSV", text), ENV), final=False)


def test_csv_with_own_names_final_rows_and_some_options(tmp_path):
    text = """Run,v,x,Push,reward,Skill
0,0,-0.5,2,-1,1
0,0.0625,-0.25,0,0.5,
0,0.03125,0.5,,,
1,0,-1,1,-1,
1,-0.0625,-0.75,1,-2,
1,0,0,2,-3,
1,0.0625,0.25,,,
"""
    names = {"obs": ["X", "V"], "acts": "push", "episode": "run", "options": "skill"}
    demos = load_demos(write(tmp_path / "a.csv", text), ENV, names=names, early_ends="terminated")
    check(demos)
    assert known_options(demos[0]).tolist() == [1, -1] and known_options(demos[0]).dtype == np.int64
    assert known_options(demos[1]) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("-0.75", ""), r"a\.csv, episode 1, step 1, column obs_0: .*empty cell"),
        (CSV.replace("-0.75", "#REF!"), "episode 1, step 1, column obs_0 .*#REF!"),
        (CSV.replace("-0.5,", "(0.5),"), r"episode 0, step 0, column obs_0 .*\(0\.5\)"),
        (CSV + "Total,-2.5,0,6,-6.5,1", "last row is labelled Total"),
        (CSV.replace(",", ";").replace(".", ",").replace("-3", "-3.000,5"), r"step 2, column reward .*-3\.000,5"),
        (CSV.replace("obs_1", "obs_0"), "obs could be any of"),
        (CSV.replace("obs_1", "obs_2"), "have a gap"),
        (CSV.replace(".", ","), r"a\.csv.*[Dd]ecimal commas"),
        (CSV.replace(",", ";").replace("-2", "-2,000"), "'-2,000' could mark decimals or thousands"),
        (CSV.replace("\n1,-0.75", "\n,-0.75"), "data row 4: 'episode' is empty"),
        (CSV.replace("True", "WAHR"), "data row 2, column 'done'.*WAHR"),
        (CSV[:-8], "data row 5, column 'done'.*found nothing"),
        (CSV.replace("action", "push"), "expected actions.*'push'"),
        (CSV.split()[0], "header but no steps"),
        ("0.5 0.25\n0.1 0.2\n", "no header.*lengths="),
    ],
)
def test_a_faulty_csv_names_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        load_demos(write(tmp_path / "a.csv", text), ENV)


def test_a_folder_with_one_file_per_episode(tmp_path):
    for number, obs, acts, rews in zip((2, 10), OBS, ACTS, REWS, strict=True):
        np.savez(tmp_path / f"run{number}.npz", obs=obs, acts=acts, rews=rews)
    write(tmp_path / "notes.txt", "Recorded on Monday.")
    write(tmp_path / "._run2.npz", "macOS")
    demos = load_demos(tmp_path, ENV, early_ends="terminated")
    check(demos)
    assert "These files were left out: ['notes.txt']." in reading_notes(demos)


def test_a_folder_with_one_file_per_field_needs_the_boundaries(tmp_path):
    np.savetxt(tmp_path / "observations.csv", FLAT["observations"])
    np.savetxt(tmp_path / "Actions.txt", FLAT["actions"], header="push", fmt="%d")
    np.save(tmp_path / "rewards.npy", FLAT["rewards"])
    with pytest.raises(ValueError, match="episode boundaries"):
        load_demos(tmp_path, ENV)
    check(load_demos(tmp_path, ENV, lengths=[2, 3], time_limit=3), final=False)
    pd.DataFrame(FLAT["observations"]).to_csv(tmp_path / "observations.csv", index=False)
    with pytest.raises(ValueError, match="a step or pandas' header"):
        load_demos(tmp_path, ENV, lengths=[2, 3])


WRITERS = {
    "a.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "a.parquet": lambda path, arrays: pq.write_table(pa.table(arrays), path),
    "a.h5": write_hdf5,
}


@pytest.mark.parametrize("name", WRITERS)
def test_oversized_cut_and_empty_files(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, {"obs": np.zeros(100_000), "acts": np.zeros(100_000)})
    with pytest.raises(ValueError, match="past the limit of 1,000,000"):
        load_demos(path, max_bytes=1_000_000)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        load_demos(path)
    with pytest.raises(ValueError, match=f"{name} is empty"):
        load_demos(write(path, ""))


def test_a_tiny_file_that_unpacks_past_the_default_limit(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for key in ("obs", "acts"):
            file.create_dataset(key, (10**10, 4), np.float32, chunks=True)
    with pytest.raises(ValueError, match="320,000,000,000 bytes"):
        load_demos(tmp_path / "a.h5")


def test_pickles_missing_files_and_missing_packages(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="Pickles are never opened"):
        load_demos(write(tmp_path / "a.pkl", "."))
    with pytest.raises(FileNotFoundError, match=r"b\.npz"):
        load_demos(tmp_path / "b.npz")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="pip install h5py"):
        load_demos(write(tmp_path / "a.h5", "."))
