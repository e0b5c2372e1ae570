"""Trains a reward and a new policy with sb3-oirl 0.2.0, from the git history. Its rewards often fail."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from imitation_oirl import runs, save_demos
from imitation_oirl.bench.protocol import N_DEMOS, SOURCE_RUN
from imitation_oirl.envs.experts import expert_demos

COMMIT, METHOD = "316b031", "release-0.2"
TASKS = ("PickPlace", "PointGoal", "Reacher", "Lander", "Hopper")
TASKS += ("FetchReach", "InvertedDoublePendulum", "Acrobot", "InvertedPendulum")
ROOT = Path(__file__).parents[1]
TASK_FILES = ("__init__.py", "outside.py", "points.py")


def oirl(command, *arguments, **flags):
    """Runs a command of the release, which is given today's tasks."""
    line = [sys.executable, "-m", "imitation_oirl", command, *arguments, *(f"--{x}={y}" for x, y in flags.items())]
    with tempfile.TemporaryDirectory() as code:
        archive = Path(code, "code.tar")
        subprocess.run(["git", "archive", "-o", archive, COMMIT, "imitation_oirl", "sb3_options"], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, code)
        for name in TASK_FILES:
            shutil.copy(ROOT / "imitation_oirl/envs" / name, Path(code, "imitation_oirl/envs"))
        subprocess.run(line, cwd=code, env=os.environ | {"PYTHONPATH": code}, check=True)


def run(protocol, task, seed, folder):
    """The row of a task, with the demonstrations and budgets that today's code gets."""
    folder, source = folder.absolute(), folder.absolute() / SOURCE_RUN
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    save_demos(folder / "demos.npz", expert_demos(protocol.source, N_DEMOS, seed))
    oirl("train", env=protocol.source, demos=folder / "demos.npz", steps=protocol.reward_steps, seed=seed, out=source)

    def learn(env_id, n_steps, into):
        oirl("transfer", source, env=env_id, steps=n_steps, seed=seed, out=into)
        return runs.Run(into).policy()

    return {"task": task, "method": METHOD, "seed": seed} | protocol.retrain(learn, task, seed, folder)
