import multiprocessing
import os
from unittest import mock

import pytest
import torch as th
from stable_baselines3.common.utils import set_random_seed

os.environ["OMP_NUM_THREADS"] = "1"  # For child processes.
th.set_num_threads(1)
multiprocessing.set_forkserver_preload(["sb3_options"])  # Or each copy of an AsyncVectorEnv imports it anew.


@pytest.fixture(autouse=True, scope="session")
def _keep_trusted_modules_out_of_the_home_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="module")
def few_judged_episodes():
    """For modules that make many runs and read no verdict, where judging would take most of the time."""
    with mock.patch("imitation_oirl.runs.verdicts._N_EPISODES", 2):
        yield


@pytest.fixture(autouse=True)
def _draw_the_same_in_any_order():
    set_random_seed(0)
    yield
    set_random_seed(0)  # For the wider fixtures of the next test, which are set up before this one.


@pytest.fixture(autouse=True)
def _run_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
