"""Times the commands. Run it on an idle machine.

python benchmarks/commands.py [sizes] [verdict] [cores]

``sizes`` gives each command's processor seconds with 10,000 and 1,000,000 demonstrated steps. ``verdict`` gives what
judging adds. ``cores`` compares one process with as many as the commands choose, in seconds on the clock.
"""

import contextlib
import io
import os
import shlex
import sys
import tempfile
import time
from unittest import mock

import numpy as np
import torch as th
from imitation.data.types import Trajectory

from imitation_oirl import OIRL, judge, runs, save_demos
from imitation_oirl.cli import main
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos

ON_FILES = (
    "inspect demos.npz",
    "segment --demos demos.npz --out skills.csv",
    "train --env HalfCheetah-v4 --demos demos.npz --steps 2048 --cloning-updates 20 --out run",
    "segment run --out options.csv",
    "transfer run --steps 8192 --out new",
    "adapt run --steps 8192 --out adapted",
    "repair new --out repaired",
    "evaluate run",
    "record run --episodes 10 --out recorded.npz",
    "report run --no-render",
)
ON_CORES = (
    "train --env oirl/{task}-v0 --demos demos.npz --steps {steps} --out run-{cores}",
    "transfer run-1 --env oirl/{task}-Changed-v0 --steps {steps} --out new-{cores}",
    "adapt run-1 --env oirl/{task}-Changed-v0 --steps {steps} --out adapted-{cores}",
)


def seconds(work, clock=time.process_time):
    start = clock()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = work()
    assert not (isinstance(status, int) and status), errors.getvalue()
    return clock() - start


def command(line, clock=time.process_time):
    return seconds(lambda: main(shlex.split(line)), clock)


@contextlib.contextmanager
def scratch():
    here = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        yield
        os.chdir(here)


def sizes():
    demos, rng = expert_demos("HalfCheetah-v4", 10), np.random.default_rng(0)
    for copies in (1, 100):
        with scratch():
            noisy = [Trajectory(x.obs + rng.normal(0, 1e-3, x.obs.shape), x.acts, None, False) for x in demos * copies]
            save_demos("demos.npz", noisy)
            for line in ON_FILES:
                print(f"{10_000 * copies:>9,} steps {command(line):6.1f} s  oirl {line}", flush=True)


def verdict():
    """On a default run of the quickest task, where the verdict's share is largest, and of one with long episodes."""
    for task in ("oirl/PickPlace-v0", "oirl/Hopper-v0"):
        trainer = OIRL(make_venv(task, 16, 0), expert_demos(task))
        spent = []
        try_scout = trainer._schedule.try_scout

        def timed(*arguments, spent=spent, try_scout=try_scout):
            spent.append(seconds(lambda: try_scout(*arguments)))

        with mock.patch.object(trainer._schedule, "try_scout", timed):
            training = seconds(lambda trainer=trainer: trainer.train(progress_bar=False)) - spent[0]
        share = (spent[0] + seconds(lambda trainer=trainer: trainer.verdict)) / training
        reward, episodes = trainer.reward_test, expert_demos(task, 100, seed=1)
        judging = seconds(lambda reward=reward, episodes=episodes: judge(reward, episodes))
        print(f"{task}: the verdict adds {share:.0%} to {training:.0f} s; judging 100 episodes takes {judging:.2f} s")


def cores():
    for task, steps in (("MetaWorldButton", 150_000), ("FetchPickPlace", 75_000)):
        with scratch():
            save_demos("demos.npz", expert_demos(f"oirl/{task}-v0"))
            for line in ON_CORES:
                spent, weights = [], []
                for count in (1, os.cpu_count()):
                    filled = line.format(task=task, steps=steps, cores=count)
                    with mock.patch.dict(os.environ, LOKY_MAX_CPU_COUNT=str(count)):
                        spent.append(command(filled, time.perf_counter))
                    weights.append(th.nn.utils.parameters_to_vector(runs.Run(filled.split()[-1]).policy().parameters()))
                same = "the same policy" if th.equal(*weights) else "DIFFERENT POLICIES"
                print(
                    f"{task} {line.split()[0]}: {spent[0]:.0f} s, {spent[1]:.0f} s, {spent[0] / spent[1]:.2f}x, {same}",
                    flush=True,
                )


if __name__ == "__main__":
    th.set_num_threads(1)
    for section in sys.argv[1:] or ("sizes", "verdict", "cores"):
        {"sizes": sizes, "verdict": verdict, "cores": cores}[section]()
