"""Measures ``judge`` and ``repair`` on the policies that the transfer suites have left beside their rows.

python benchmarks/verdicts.py [release] [judge] [repair] [--out benchmarks/results] [--tasks NAME ...]

Each policy is judged by the default reward of its task and seed. So that about half of them fail, ``judge`` adds
learners with a twentieth and a fifth of the steps. ``release`` trains further cases with sb3-oirl 0.2.0, which are
judged by their own rewards. ``repair`` starts from rewards that are likely to be exploited.
"""

import argparse
import dataclasses
import itertools
import shutil
import time
from pathlib import Path

import release
import results_file
import torch as th

from imitation_oirl import judge, runs
from imitation_oirl.bench import runner, transfer
from imitation_oirl.bench.protocol import EPISODES, SOURCE_RUN, transferred

ROW = "row.csv"
DEFAULTS = ("oirl", "oirl-4")
FRACTIONS = {"undertrained-5%": 20, "undertrained-20%": 5}
EXPLOITABLE = ("network", "no-scout", "bare-network", release.METHOD)


def released(out, tasks):
    """The protocol, task and folder of each case for sb3-oirl 0.2.0."""
    for job in runner.select(transfer.SUITES["outside"].jobs, release.TASKS, ["oirl"], [0]):
        if not tasks or job.tasks[0] in tasks:
            folder = dataclasses.replace(job, method=release.METHOD).folder(out / "outside.csv")
            yield job.run.func.__self__, job.tasks[0], folder


def train_released(out, tasks):
    for protocol, task, folder in released(out, tasks):
        if not (folder / ROW).exists() and not results_file.has("verdicts", task=task, method=release.METHOD):
            runs.outputs.write_csv(folder / ROW, [release.run(protocol, task, 0, folder)], runner.COLUMNS)


def policies(out, tasks):
    """Each saved row whose files are there, with its suite, its protocol, and its own and the default's folders."""
    for name in ("outside", "gait", "grids", "mazes", "ablation"):
        suite, path = transfer.SUITES[name], out / f"{name}.csv"
        for job in suite.jobs:
            default = [
                x.folder(path) for x in suite.jobs if x.keys[0][::2] == job.keys[0][::2] and x.method in DEFAULTS
            ]
            for row in runner.rows_of([job], path) if default else ():
                if (job.folder(path) / row["task"] / EPISODES).exists() and (not tasks or row["task"] in tasks):
                    yield (suite, path), job.run.func.__self__, row, job.folder(path), default[0]
    for protocol, _, folder in released(out, tasks):
        for row in runner.read_rows(folder / ROW):
            yield (transfer.SUITES["outside"], out / "outside.csv"), protocol, row, folder, folder


def true_score(suite, path, protocol, row):
    """The success rate, or else the suite's score."""
    if protocol.measure is transfer.success:
        return float(row["value"])
    references = [x for x in runner.read_rows(path) if x["method"] == suite.reference]
    transfer.share_of_true_reward([*references, scored := dict(row)])
    return scored["score"]


def note(row, truth, source, episodes):
    run, start = runs.Run(source), time.process_time()
    result = judge(run.reward(), episodes, run.demos() if row["method"] == release.METHOD else None)
    figures = {"truth": truth, "estimate": round(result.estimate, 3), "verdict": result.verdict, "cause": result.cause}
    key = {name: row[name] for name in ("task", "method", "seed")}
    results_file.append("verdicts", **key, **figures, seconds=round(time.process_time() - start, 2))


def measure_judge(out, tasks):
    for suite, protocol, row, folder, default in policies(out, tasks):
        task, seed, source = row["task"], row["seed"], default / SOURCE_RUN
        if not source.exists():
            continue
        if not results_file.has("verdicts", task=task, method=row["method"], seed=seed):
            note(row, true_score(*suite, protocol, row), source, folder / task / EPISODES)
        for method, fraction in FRACTIONS.items() if row["method"] in DEFAULTS else ():
            if not results_file.has("verdicts", task=task, method=method, seed=seed):
                short = dataclasses.replace(protocol, policy_steps=protocol.steps_for(task) // fraction)
                if not (folder / method / task / EPISODES).exists():
                    shutil.rmtree(folder / method, ignore_errors=True)
                    own = row | short.retrain(transferred(runs.Run(source)), task, seed, folder / method)
                    runs.outputs.write_csv(folder / method / ROW, [own | {"method": method}], runner.COLUMNS)
                (own,) = runner.read_rows(folder / method / ROW)
                note(own, true_score(*suite, protocol, own), source, folder / method / task / EPISODES)


def measure_repair(out, tasks):
    for suite, protocol, row, folder, _ in policies(out, tasks):
        key, run = {name: row[name] for name in ("task", "method", "seed")}, folder / row["task"]
        scores = [true_score(*suite, protocol, row)]
        if row["method"] not in EXPLOITABLE or scores[0] >= 0.5 or results_file.has("repairs", **key):
            continue
        cause = runs.verdicts.verdict_of(runs.Run(run)).cause
        for number in itertools.takewhile(lambda _: scores[-1] < 0.8, (1, 2)):  # noqa: B023

            def repaired(env_id, n_steps, into, run=run):
                return runs.repair(run, out=into, progress_bar=False).policy()

            shutil.rmtree(into := folder / f"repair-{number}", ignore_errors=True)
            own = row | protocol.retrain(repaired, row["task"], row["seed"], into)
            scores.append(true_score(*suite, protocol, own))
            run = into / row["task"]
        results_file.append("repairs", **key, cause=cause, before=scores[0], rounds=len(scores) - 1, after=scores[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--out", type=Path, default=results_file.FOLDER)
    parser.add_argument("--tasks", nargs="+")
    args = parser.parse_args()
    th.set_num_threads(1)
    results_file.FOLDER = args.out
    parts = {"release": train_released, "judge": measure_judge, "repair": measure_repair}
    for part in args.parts or parts:
        parts[part](args.out, args.tasks)
