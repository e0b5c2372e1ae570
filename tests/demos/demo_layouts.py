"""A cart whose episodes are known, and writers that store them as other projects and people do.

Each writer takes the episodes, a generator for its quirks and a folder. It returns the source, the keywords that a user
of that layout would pass, and whether final observations can be recovered.
"""

import gzip
import json
from typing import NamedTuple

import gymnasium as gym
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

LIMIT = 40
COLUMNS = ["x", "v", "heat"]


class Cart(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)


ENV = gym.wrappers.TimeLimit(Cart(), LIMIT)


class Run(NamedTuple):
    obs: np.ndarray
    acts: np.ndarray
    rews: np.ndarray
    terminal: bool


def drive(rng, length=LIMIT, terminal=False):
    obs, acts = [rng.uniform(-0.1, 0.1, 3)], rng.uniform(-0.3, 1, (length, 2)).astype(np.float32)
    for push, burn in acts:
        x, v, heat = obs[-1]
        obs.append([x + 0.2 * v, 0.9 * v + 0.1 * push, heat + 0.05 * burn])
    return Run(np.float32(obs), acts, np.float32(rng.uniform(0.5, 1.5, length)), terminal)


def some_runs(rng, count=None):
    """Time-outs and terminations, at least two of each."""
    terminal = rng.permutation([True, True, False, False, *(rng.random((count or rng.integers(5, 9)) - 4) < 0.5)])
    return [drive(rng, int(rng.integers(25, LIMIT - 2)), True) if ends else drive(rng) for ends in terminal]


def rows_of(runs):
    last = [np.arange(len(run.acts)) == len(run.acts) - 1 for run in runs]
    parts = [
        {
            "episode": np.full(len(ends), index),
            "step": np.arange(len(ends)),
            "obs": run.obs[:-1],
            "next_obs": run.obs[1:],
            "action": run.acts,
            "reward": run.rews,
            "terminated": ends & run.terminal,
            "truncated": ends & (not run.terminal),
        }
        for index, (run, ends) in enumerate(zip(runs, last, strict=True))
    ]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def only(rows, *keys):
    return {key: rows[key] for key in keys}


def wide(rows):
    columns = {}
    for key, values in rows.items():
        names = COLUMNS if key.endswith("obs") else "01"
        columns |= {key: values} if values.ndim == 1 else {f"{key}_{n}": values[:, i] for i, n in enumerate(names)}
    return pd.DataFrame(columns)


def write_hdf5(path, arrays, attrs=()):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        for (group, name), value in dict(attrs).items():
            file[group].attrs[name] = value
    return path


def as_arrays(rows, rng, folder):
    """In memory, or in any container of arrays."""
    kind = rng.integers(4)
    if kind == 1:
        np.savez(folder / "a.npz", **rows)
    if kind == 2:
        write_hdf5(folder / "a.h5", rows)
    if kind == 3:
        (folder / "a.json").write_text(json.dumps({key: values.tolist() for key, values in rows.items()}))
    return [rows, folder / "a.npz", folder / "a.h5", folder / "a.json"][kind]


def as_table(rows, rng, folder, name="a"):
    """In any container of rows, with a person's quirks."""
    frame, kind = wide(rows), rng.integers(7)
    frame = frame.astype({key: float for key in frame if frame[key].dtype == np.float32})
    if rng.random() < 0.3:
        frame = frame.rename(columns=str.upper)
    if kind == 0:
        return frame
    if kind == 1:
        frame.to_parquet(folder / f"{name}.parquet")
        return folder / f"{name}.parquet"
    if kind in (2, 3):
        steps = [{key: values[row].tolist() for key, values in rows.items()} for row in range(len(frame))]
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(step) + "\n" for step in steps))
        return steps if kind == 2 else folder / f"{name}.jsonl"
    if kind == 4:
        book = openpyxl.Workbook()
        for line in [["Cart log"], [], list(frame), *frame.astype(object).where(frame.notna(), None).values.tolist()]:
            book.active.append(line)
        book.create_sheet("Notes").append(["Recorded on", "Monday"])
        book.save(folder / f"{name}.xlsx")
        return folder / f"{name}.xlsx"
    separator, decimal = [",.", ";,", "\t."][rng.integers(3)]
    text = "Cart log\n\n" * rng.integers(2) + frame.to_csv(index=False, sep=separator, decimal=decimal)
    path = folder / (f"{name}.csv" if kind == 5 else f"{name}.csv.gz")
    path.write_bytes(text.encode() if kind == 5 else gzip.compress(text.encode()))
    return path


def imitation_npz(runs, rng, folder):
    arrays = {key: np.concatenate([getattr(run, key) for run in runs]) for key in ("obs", "acts", "rews")}
    indices = np.cumsum([len(run.acts) for run in runs])[:-1]
    np.savez(folder / "a.npz", **arrays, indices=indices, terminal=np.ones(len(runs), bool))
    return folder / "a.npz", {}, True


def stable_baselines(runs, rng, folder):
    rows, returns = rows_of(runs), [run.rews.sum() for run in runs]
    arrays = {"obs": rows["obs"], "actions": rows["action"], "rewards": rows["reward"]}
    np.savez(folder / "a.npz", **arrays, episode_starts=rows["step"] == 0, episode_returns=returns)
    return folder / "a.npz", {}, False


def d4rl(runs, rng, folder):
    rows = rows_of(runs)
    arrays = {"observations": rows["obs"], "actions": rows["action"], "rewards": rows["reward"]}
    arrays["terminals"] = rows["terminated"]
    kind = rng.integers(3)  # The oldest files do not mark time-outs.
    arrays |= [{}, {"timeouts": rows["truncated"]}, {"next_observations": rows["next_obs"]}][kind]
    return as_arrays(arrays, rng, folder), {}, kind == 2


def vec_env_loop(runs, rng, folder):
    rows = rows_of(runs)
    rows |= {"next_obs": np.roll(rows["obs"], -1, axis=0), "done": rows["terminated"] | rows["truncated"]}
    return as_arrays(only(rows, "obs", "next_obs", "action", "reward", "done"), rng, folder), {}, False


def _groups(runs, prefix, make):
    return {
        f"{prefix}{i}/{key}": value for i, run in enumerate(runs) for key, value in make(run, rows_of([run])).items()
    }


def minari(runs, rng, folder):
    def make(run, rows):
        flags = {"terminations": rows["terminated"], "truncations": rows["truncated"]}
        return {"observations": run.obs, "actions": run.acts, "rewards": run.rews, **flags}

    (folder / "data").mkdir()
    write_hdf5(folder / "data/main_data.hdf5", _groups(runs, "episode_", make))
    (folder / "data/metadata.json").write_text('{"minari_version": "0.5.0", "data_format": "hdf5"}')
    return folder, {}, True


def maniskill(runs, rng, folder):
    def make(run, rows):
        solved = (rows["step"] >= len(run.acts) - rng.integers(1, 9)) & run.terminal | (rows["step"] == 3)
        arrays = {"obs": run.obs, "actions": run.acts, "rewards": run.rews, "env_states/actors/cube": run.obs}
        return arrays | {"terminated": solved, "success": solved, "truncated": rows["truncated"]}

    return write_hdf5(folder / "a.h5", _groups(runs, "traj_", make)), {}, True


def robomimic(runs, rng, folder):
    isaac, final = rng.random(2) < 0.5

    def make(run, rows):
        arrays = {"actions": run.acts, "rewards": run.rews, "states": rng.normal(size=(len(run.acts), 5))}
        for key in ("obs", "next_obs")[: 1 + final]:
            arrays |= {f"{key}/motion": rows[key][:, :2], f"{key}/heat": rows[key][:, 2:]}
        return arrays | ({} if isaac else {"dones": (rows["step"] >= len(run.acts) - 1 - 3 * run.terminal) * 1})

    attrs = {(f"data/demo_{i}", "success"): run.terminal for i, run in enumerate(runs) if isaac}
    path = write_hdf5(folder / "a.hdf5", _groups(runs, "data/demo_", make), attrs)
    return path, {"names": {"obs": ["motion", "obs/heat"]}}, final


def libero(runs, rng, folder):
    def make(run, rows):
        acts = np.vstack([rng.uniform(-1, 1, 2), run.acts])  # The first led to the first observation.
        return {
            "obs/joints": run.obs,
            "actions": acts,
            "rewards": np.append(0.0, np.float64(run.rews)),
            "states": run.obs,
        }

    attrs = {(f"data/demo_{i}", "success"): run.terminal for i, run in enumerate(runs)}
    path = write_hdf5(folder / "a.hdf5", _groups(runs, "data/demo_", make), attrs | {("data", "bddl_file_name"): "a"})
    return path, {"names": {"obs": "joints"}}, True


def _states(run, acts, rews):
    step = np.arange(len(run.obs))
    last = step == step[-1]
    flags = {"is_first": step == 0, "is_last": last, "is_terminal": last & run.terminal}
    return {"observation": run.obs, "action": np.float32(acts), "reward": np.float32(rews), **flags}


def rlds(runs, rng, folder):
    junk, kind = rng.uniform(-1, 1, 2) * rng.integers(2), rng.integers(3)
    episodes = [_states(run, np.vstack([run.acts, junk]), np.append(np.float64(run.rews), 0.0)) for run in runs]
    if kind == 0:
        steps = [
            [{key: episode[key][t] for key in episode} for t in range(len(episode["action"]))] for episode in episodes
        ]
        return [{"steps": iter(part), "episode_metadata": {"file": "a"}} for part in steps], {}, True
    rows = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
    if kind == 1:
        return as_arrays(rows, rng, folder), {}, True
    return (
        as_table({"obs" if key == "observation" else key: values for key, values in rows.items()}, rng, folder),
        {},
        True,
    )


def dreamer(runs, rng, folder):
    official, has_last = rng.random(2) < 0.5
    for index, run in enumerate(runs):
        acts = np.vstack([run.acts, [0, 0]] if official else [[0, 0], run.acts])
        arrays = _states(run, acts, np.append(0.0, np.float64(run.rews)))
        np.savez(folder / f"{index}-{len(acts)}.npz", **{k: v for k, v in arrays.items() if has_last or k != "is_last"})
    return folder, {}, True


def lerobot(runs, rng, folder):
    rows, newer = rows_of(runs), rng.integers(2)
    ends = rows["terminated"] | rows["truncated"]
    table = pa.table(
        {
            "observation.image": [{"bytes": b"png", "path": "a.png"}] * len(ends),
            "observation.state": pa.FixedSizeListArray.from_arrays(rows["obs"].ravel(), 3),
            "observation.state_is_pad": np.zeros(len(ends), bool),
            "action": list(rows["action"]),
            "timestamp": rows["step"] / 30,
            "frame_index": rows["step"],
            "episode_index": rows["episode"],
            "next.reward": rows["reward"],
            "next.done": ends | np.roll(ends, -1) * rng.integers(2).astype(bool),
        }
        | ({"next.success": rows["terminated"]} if rng.integers(2) else {})
    )
    (folder / "meta").mkdir()
    (folder / "data/chunk-000").mkdir(parents=True)
    files = rows["episode"] // 3 if newer else rows["episode"]
    for index in np.unique(files):
        name = f"file-{index:03}" if newer else f"episode_{index:06}"
        pq.write_table(table.filter(files == index), folder / f"data/chunk-000/{name}.parquet")
    features = {
        "observation.state": {"dtype": "float32", "names": [COLUMNS, [COLUMNS], {"motors": COLUMNS}][rng.integers(3)]},
        "observation.image": {"dtype": "image", "names": ["height", "width", "channel"]},
        "observation.images.top": {"dtype": "video"},
    }
    info = {"codebase_version": "v3.0" if newer else "v2.1", "total_episodes": len(runs), "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info | {"splits": {"train": "0:3", "test": f"3:{len(runs)}"}}))
    return folder, {}, False


def replay_buffer(runs, rng, folder):
    rows, zipped = rows_of(runs), rng.integers(2)
    arrays = {"data/state": rows["obs"], "data/action": rows["action"], "data/reward": rows["reward"]}
    arrays["meta/episode_ends"] = np.cumsum([len(run.acts) for run in runs])
    path = folder / ("a.zarr.zip" if zipped else "a.zarr")
    store = zarr.storage.ZipStore(str(path), mode="w") if zipped else str(path)
    newer = int(zarr.__version__.split(".")[0]) > 2
    group = zarr.open_group(store, mode="w", **({"zarr_format": int(rng.integers(2, 4))} if newer else {}))
    for key, values in arrays.items():
        group[key] = values
    if zipped:
        store.close()
    return path, {"early_ends": "terminated"}, False


def padded(runs, rng, folder):
    fill, final, counted = rng.choice([0, np.nan]), rng.integers(2), rng.integers(2)

    def stack(parts, length, fill):
        pads = [[(0, length - len(part))] + [(0, 0)] * (part.ndim - 1) for part in parts]
        return np.stack([np.pad(part, pad, constant_values=fill) for part, pad in zip(parts, pads, strict=True)])

    arrays = {"obs": stack([run.obs[: len(run.acts) + final] for run in runs], LIMIT + final, fill)}
    arrays |= {key: stack([getattr(run, key) for run in runs], LIMIT, fill) for key in ("acts", "rews")}
    arrays["terminated"] = stack([rows_of([run])["terminated"] for run in runs], LIMIT, False)
    if counted:
        arrays["lengths"] = np.array([len(run.acts) for run in runs])
    return as_arrays(arrays, rng, folder), {}, bool(final)


def next_step_autoreset(runs, rng, folder):
    """As a loop over a Gymnasium 1 vector environment records them."""
    parts = []
    for run, following in zip(runs, [*runs[1:], runs[0]], strict=True):
        reset = {"obs": run.obs[-1:], "next_obs": following.obs[:1], "action": np.float32(rng.uniform(-1, 1, (1, 2)))}
        reset |= {"reward": np.float32([0]), "terminated": [False], "truncated": [False]}
        parts += [rows_of([run]), reset]
    keys = ["obs", "action", "reward", "terminated", "truncated", "next_obs"][: rng.integers(5, 7)]
    rows = {key: np.concatenate([part[key] for part in parts]) for key in keys}
    return rng.choice([as_arrays, as_table])(rows, rng, folder), {}, True


def loose_table(runs, rng, folder):
    rows, final = rows_of(runs), bool(rng.integers(2))
    order = ["as recorded", "shuffled", "newest first", "interleaved"][rng.integers(4)]
    keys = ["obs", "action", "reward", *["next_obs"] * final]
    if rng.integers(2):
        keys += ["terminated", "truncated"]
    else:
        rows["done"] = rows["terminated"] | rows["truncated"]
        keys += ["done"]
    rows["time"], rows["env"] = rows["step"] * 0.05, rows["episode"] * 3 // len(runs)
    index = np.arange(len(rows["step"]))
    if order == "interleaved":
        keys, index = [*keys, "env"], np.argsort(index - np.searchsorted(rows["env"], rows["env"]), kind="stable")
    elif order != "as recorded":
        keys += ["episode"] * int(order == "shuffled" or rng.integers(2)) + [rng.choice(["step", "time"])]
        index = rng.permutation(index) if order == "shuffled" else index[::-1]
    if final and rng.integers(2):  # Rounded, except where it is the only record of an observation.
        ends = (rows["terminated"] | rows["truncated"])[:, None]
        rows["next_obs"] = np.where(ends, rows["next_obs"], rows["next_obs"].round(4))
    return as_table({key: rows[key][index] for key in keys}, rng, folder), {}, final


def file_per_episode(runs, rng, folder):
    (folder / "later").mkdir()
    for index, run in enumerate(runs):
        frame = wide(only(rows_of([run]), "step", "obs", "action", "reward", "terminated", "truncated"))
        frame.loc[len(frame)] = pd.Series({"step": len(frame), **wide({"obs": run.obs[-1:]}).iloc[0]})
        frame = frame[rng.permutation(frame.columns) if index else frame.columns]
        frame.to_csv(folder / ("later" * (index > 2)) / f"run{5 * index}.csv", index=False)
    return folder, {}, True


LAYOUTS = [
    imitation_npz,
    stable_baselines,
    d4rl,
    vec_env_loop,
    minari,
    maniskill,
    robomimic,
    libero,
    rlds,
    dreamer,
    lerobot,
    replay_buffer,
    padded,
    next_step_autoreset,
    loose_table,
    file_per_episode,
]
