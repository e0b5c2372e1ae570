"""Times ``load_demos`` on 1,000,000 steps in each format: ``python benchmarks/loading.py [format ...]``."""

import json
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from imitation_oirl import load_demos, save_demos

N_EPISODES, LENGTH, N_OBS, N_ACTS = 1000, 1000, 17, 6
RNG = np.random.default_rng(0)
ACTS = RNG.uniform(-1, 1, (N_EPISODES, LENGTH, N_ACTS)).astype(np.float32)
MOVES = ACTS @ RNG.normal(size=(N_ACTS, N_OBS)).astype(np.float32)
OBS = np.cumsum(np.pad(MOVES, ((0, 0), (1, 0), (0, 0))), axis=1)
STEP = np.tile(np.arange(LENGTH), N_EPISODES)
ROWS = {
    "observations": OBS[:, :-1].reshape(-1, N_OBS),
    "actions": ACTS.reshape(-1, N_ACTS),
    "rewards": RNG.random(len(STEP), np.float32),
    "terminals": np.zeros(len(STEP), bool),
    "timeouts": STEP == LENGTH - 1,
}


class Task(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (N_OBS,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (N_ACTS,), np.float32)


ENV = gym.wrappers.TimeLimit(Task(), LENGTH)


def wide():
    pairs = ((key, values.reshape(len(STEP), -1)) for key, values in ROWS.items())
    return pd.DataFrame({key + f"_{i}" * (v.shape[1] > 1): v[:, i] for key, v in pairs for i in range(v.shape[1])})


def episode(index):
    rows = {key: values[index * LENGTH : (index + 1) * LENGTH] for key, values in ROWS.items()}
    return rows | {"observations": OBS[index]}


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_groups(path, prefix):
    write_hdf5(path, {f"{prefix}{i}/{key}": value for i in range(N_EPISODES) for key, value in episode(i).items()})


def write_robomimic(path):
    arrays = {}
    for index in range(N_EPISODES):
        demo = {"obs": OBS[index, :-1], "next_obs": OBS[index, 1:], "actions": ACTS[index], "states": OBS[index, :-1]}
        demo |= {"rewards": 1.0 * ROWS["timeouts"][:LENGTH], "dones": ROWS["timeouts"][:LENGTH]}
        arrays |= {f"data/demo_{index}/{key}": value for key, value in demo.items()}
    write_hdf5(path, arrays)


def write_minari(path):
    (path / "data").mkdir(parents=True)
    write_groups(path / "data/main_data.hdf5", "episode_")
    (path / "data/metadata.json").write_text(json.dumps({"minari_version": "0.5.0", "data_format": "hdf5"}))


def write_minari_arrow(path):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    path.mkdir()
    storage = MinariStorage.new(path / "data", ENV.observation_space, ENV.action_space, data_format="arrow")
    fields = ("observations", "actions", "rewards", "terminations", "truncations")
    storage.update_episodes(
        EpisodeBuffer(**dict(zip(fields, episode(i).values(), strict=True))) for i in range(N_EPISODES)
    )
    storage.update_metadata({"minari_version": "0.5.0"})


def write_lerobot(path, n_files):
    (path / "data").mkdir(parents=True)
    (path / "meta").mkdir()
    (path / "meta/info.json").write_text(json.dumps({"codebase_version": "v2.1" if n_files > 1 else "v3.0"}))
    lists = {"observation.state": ROWS["observations"], "action": ROWS["actions"]}
    columns = {key: pa.FixedSizeListArray.from_arrays(v.ravel(), v.shape[1]) for key, v in lists.items()}
    columns |= {"frame_index": STEP, "timestamp": STEP / 30, "episode_index": np.arange(len(STEP)) // LENGTH}
    table, size = pa.table(columns), len(STEP) // n_files
    for index in range(n_files):
        pq.write_table(table.slice(index * size, size), path / f"data/{index}.parquet")


def write_dataset(path):
    rows = [episode(index) for index in range(N_EPISODES)]

    def lists(key, length):
        inner = pa.FixedSizeListArray.from_arrays(np.ravel([row[key] for row in rows]), rows[0][key].shape[1])
        return pa.FixedSizeListArray.from_arrays(inner, length)

    columns = {"obs": lists("observations", LENGTH + 1), "acts": lists("actions", LENGTH)}
    table = pa.table(columns | {"infos": [["{}"] * LENGTH] * N_EPISODES, "terminal": [True] * N_EPISODES})
    with pa.ipc.new_stream(str(path), table.schema) as stream:
        stream.write_table(table)


def write_zarr(path):
    group = zarr.open_group(str(path), mode="w")
    group["data/state"], group["data/action"] = ROWS["observations"], ROWS["actions"]
    group["meta/episode_ends"] = np.arange(1, N_EPISODES + 1) * LENGTH


def write_files(path):
    path.mkdir()
    for index in range(N_EPISODES):
        np.savez(path / f"{index}.npz", **episode(index))


WRITERS = {
    "saved.npz": lambda path: save_demos(path, load_demos(ROWS, ENV)),
    "stacked.npz": lambda path: np.savez(path, obs=OBS, acts=ACTS),
    "npz-per-episode": write_files,
    "d4rl.hdf5": lambda path: write_hdf5(path, ROWS | {"next_observations": OBS[:, 1:].reshape(-1, N_OBS)}),
    "robomimic.hdf5": write_robomimic,
    "minari": write_minari,
    "minari-arrow": write_minari_arrow,
    "imitation.arrow": write_dataset,
    "table.parquet": lambda path: wide().to_parquet(path),
    "lerobot-v2": lambda path: write_lerobot(path, N_EPISODES),
    "lerobot-v3": lambda path: write_lerobot(path, 1),
    "buffer.zarr": write_zarr,
    "table.csv": lambda path: wide().to_csv(path, index=False),
}


def cpu_seconds(source):
    """The least of three loads, on all threads."""
    times = []
    for _ in range(3):
        start = time.process_time()
        demos = load_demos(source, ENV)
        times.append(time.process_time() - start)
    assert len(demos) == N_EPISODES and np.allclose(demos[-1].acts, ACTS[-1])
    return min(times)


if __name__ == "__main__":
    for name in sys.argv[1:] or WRITERS:
        with tempfile.TemporaryDirectory() as folder:
            WRITERS[name](Path(folder, name))
            print(f"{name:20}{cpu_seconds(Path(folder, name)):5.2f} s", flush=True)
    print(f"{'already loaded':20}{cpu_seconds(load_demos(ROWS, ENV)):5.2f} s")
