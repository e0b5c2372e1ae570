"""One code path for this process, local workers and a real Ray on loopback."""

import contextlib
import csv
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch as th

from imitation_oirl import parallel, runs
from imitation_oirl.bench import runner, transfer
from imitation_oirl.envs.experts import expert_demos

# Without these Ray would look for its own address by way of a public one, and report its use.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
HEAD = """
import sys
import ray
from ray._private.node import Node

# Even with the dashboard and usage statistics off, this server asks cloud metadata addresses where it runs.
assert Node.start_api_server
Node.start_api_server = lambda *args, **kwargs: None
context = ray.init(
    "local", num_cpus=2, num_gpus=1, resources={"TPU": 0}, object_store_memory=10**8, include_dashboard=False,
    _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1], log_to_driver=False,
)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        for name, value in (LOOPBACK_ONLY | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}).items():
            patch.setenv(name, value)
        patch.delenv("RAY_ADDRESS", raising=False)
        ray = pytest.importorskip("ray")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)  # In case it was imported earlier.
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        variables = os.environ | {"CUDA_VISIBLE_DEVICES": "7"}  # Ray only counts GPUs, so this one need not exist.
        variables |= {"HOME": folder, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", HEAD, folder], cwd=folder, env=variables, **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address


@pytest.fixture(params=["processes", "ray"])
def where(request):
    return {"workers": 2, "ray": request.getfixturevalue("cluster") if request.param == "ray" else None}


def job(method, seed, run):
    return runner.Job(("task",), method, seed, run)


def test_a_killed_worker_loses_only_its_own_job(where, tmp_path, capsys):
    started, killed, path = tmp_path / "started", tmp_path / "killed", tmp_path / "rows.csv"

    def wait_for(file):
        for _ in range(1200):
            if file.exists():
                return
            time.sleep(0.1)
        raise TimeoutError

    def die():
        wait_for(started)
        with killed.open("a") as file:
            file.write("x")
        os.kill(os.getpid(), signal.SIGKILL)

    def outlive():
        started.touch()
        wait_for(killed)
        time.sleep(0.5)
        return [{"score": th.get_num_threads(), "pid": os.getpid()}]

    jobs = [job("m", 0, die), job("m", 1, outlive), job("m", 2, lambda: 1 / 0), job("m", 3, lambda: [{"score": 7}])]
    with pytest.raises(parallel.JobsFailed) as failed:
        runner.run_jobs(jobs, path, **where)
    assert {name: failure.reason for name, failure in failed.value.failures.items()} == {
        "m with seed 0 on task": "Its worker was killed, or crashed.",
        "m with seed 2 on task": "ZeroDivisionError: division by zero",
    }
    rows = runner.rows_of(jobs, path)
    assert [(row["seed"], row["score"]) for row in rows] == [(1, 1), (3, 7)]
    assert int(rows[0]["pid"]) != os.getpid()
    assert killed.read_text() == "x"
    assert "in <lambda>" in capsys.readouterr().err

    runner.run_jobs([job("m", seed, lambda: [{"score": 0}]) for seed in range(4)], path)
    assert [row["score"] for row in runner.rows_of(jobs, path)] == [0, 1, 0, 7]


def test_a_sweep_sends_demonstrations_out_and_gets_the_same_runs_back(where):
    demos = expert_demos("CartPole-v1", 2)  # They are in no file that a worker could read.
    settings = {"steps": 256, "n_envs": 2, "algo_kwargs": {"n_steps": 128}, "recipe": {"cloning_updates": 5}}
    rows = runs.sweep("CartPole-v1", demos, out="sweep", seeds=[0, 1], n_episodes=2, **settings, **where)

    here, there = runs.train("CartPole-v1", demos, out="here", seed=1, **settings), runs.Run("sweep/seed=1")
    assert there.finished and there.settings == here.settings
    assert there.file("reward.npz").read_bytes() == here.file("reward.npz").read_bytes()
    np.testing.assert_array_equal(there.demos()[1].obs, demos[1].obs)
    assert rows[1]["mean_return"] == runs.evaluate(here, n_episodes=2).mean_return
    table = list(csv.DictReader(Path("sweep/results.csv").read_text().splitlines()))
    assert [(row["run"], float(row["mean_return"])) for row in table] == [(x["run"], x["mean_return"]) for x in rows]


def test_leaving_the_block_ends_the_workers():
    def work(seconds):
        time.sleep(seconds)
        return os.getpid()

    with parallel.run_each(work, [3600, 0], 2, workers=2) as results:
        item, pid = next(results)
    assert item == 0
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


DRIVER = """
import pathlib, time, filelock
from imitation_oirl import parallel

def work(name):
    with filelock.FileLock(f"{name}.lock"):
        pathlib.Path(name).touch()
        time.sleep(600)

with parallel.run_each(work, "ab", 2, workers=2) as results:
    list(results)
"""


@pytest.mark.skipif(os.name != "posix", reason="elsewhere a worker ends after its job")
def test_workers_end_with_a_killed_driver():
    variables = os.environ | {"PYTHONPATH": str(Path(parallel.__file__).parents[1])}
    driver = subprocess.Popen([sys.executable, "-c", DRIVER], env=variables, start_new_session=True)
    try:
        while not (Path("a").exists() and Path("b").exists()):
            assert driver.poll() is None
            time.sleep(0.1)
        driver.kill()
        driver.wait()
        for name in "ab":
            with filelock.FileLock(f"{name}.lock", timeout=60) as lock:  # It is free once its worker has ended.
                assert lock.is_locked
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(driver.pid, signal.SIGTERM)


@pytest.mark.parametrize(("gpu", "visible"), [(False, ""), (True, "7")])
def test_a_job_on_ray_sees_only_a_gpu_that_it_was_given(cluster, gpu, visible):
    with parallel.run_each(lambda name: os.environ[name], ["CUDA_VISIBLE_DEVICES"], 1, ray=cluster, gpu=gpu) as results:
        assert next(results)[1] == visible


def test_one_worker_is_this_process():
    with parallel.run_each(lambda _: os.getpid(), "ab", 2, workers=1) as results:
        assert list(results) == [("a", os.getpid()), ("b", os.getpid())]


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="No Ray cluster answers"):
            runner.run_jobs([job("m", 0, list)], Path("rows.csv"), ray=f"127.0.0.1:{deaf.getsockname()[1]}")


def test_rows_wait_for_the_reference_that_scores_them():
    path, options = Path("rows.csv"), {"rescore": transfer.share_of_true_reward, "reference": "true-reward"}
    learner = job("oirl-4", 0, lambda: [{"score": 60, "value": 60}])
    with pytest.raises(parallel.JobsFailed, match="no row of true-reward"):
        runner.run_jobs([learner], path, **options)
    assert not path.exists()
    runner.run_jobs(
        [learner, job("true-reward", 0, lambda: [{"score": 0, "value": 110, "still": 10, "expert": 110}])],
        path,
        **options,
    )
    assert [row["score"] for row in runner.read_rows(path)] == [0.5, 1]


def test_two_writers_of_one_file_lose_no_rows():
    path = Path("rows.csv")
    shares = [[job(method, seed, lambda: [{"score": 1}]) for seed in range(30)] for method in "ab"]
    writers = [threading.Thread(target=runner.run_jobs, args=(jobs, path)) for jobs in shares]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert len(runner.read_rows(path)) == 60


def test_a_job_that_another_process_has_done_meanwhile_is_skipped():
    path = Path("rows.csv")

    def meanwhile():
        runner.run_jobs([job("m", 1, lambda: [{"score": 5}])], path)
        return [{"score": 1}]

    runner.run_jobs([job("m", 0, meanwhile), job("m", 1, lambda: [{"score": 2}])], path)
    assert [row["score"] for row in runner.read_rows(path)] == [5, 1]
