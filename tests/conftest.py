import os

import pytest
import torch as th

os.environ["OMP_NUM_THREADS"] = "1"  # For child processes.
th.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def _keep_trusted_modules_out_of_the_home_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _run_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
