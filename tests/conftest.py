import os
from unittest import mock

import pytest
import torch as th

os.environ["OMP_NUM_THREADS"] = "1"  # For child processes.
th.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def _keep_trusted_modules_out_of_the_home_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="module")
def few_judged_episodes():
    """For modules that make many runs and read no verdict, where judging would take most of the time."""
    with mock.patch("imitation_oirl.runs.verdicts._N_EPISODES", 2):
        yield


@pytest.fixture(autouse=True)
def _run_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
