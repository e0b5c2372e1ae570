"""Training a run for each combination of settings and seed, on many workers."""

import contextlib
import io
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from imitation.data.types import Trajectory
from tqdm.auto import tqdm

from imitation_oirl import parallel
from imitation_oirl.demos import reading_notes
from imitation_oirl.runs import training, writing
from imitation_oirl.runs.config import values
from imitation_oirl.runs.config.settings import given_settings
from imitation_oirl.runs.evaluating import evaluate
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.sweeps import sweep_folder
from imitation_oirl.runs.sweeps.sweep_folder import MARK, SCORES, Row
from imitation_oirl.runs.sweeps.trials import Plan, Trial
from imitation_oirl.runs.transferring import transfer

_SCRATCH = ".scratch"


def sweep(
    env: str | None = None,
    demos: Any = None,
    *,
    out: values.PathLike,
    seeds: Sequence[int] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    targets: Sequence[str | Mapping[str, Any]] | None = None,
    n_episodes: int | None = None,
    config: values.PathLike | Mapping[str, Any] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress_bar: bool = True,
    **settings: Any,
) -> list[Row]:
    """Trains and evaluates a run for each combination of the varied settings and each seed.

    Runs that ``out`` already holds are skipped. Each new one is trained in a hidden folder, and appears
    in ``out`` when it is whole. ``out/results.csv`` lists all that are there, also those of earlier calls.

    Args:
        env: As in ``train``.
        demos: The same. They are sent to the workers.
        out: The sweep's folder.
        seeds: By default 0, 1 and 2.
        vary: The values of each setting to try, by dotted name, as in ``{"recipe.scout_share": [0.5, 0.75]}``.
        targets: Environments to ``transfer`` each reward to, by id or as mappings of ``TransferSettings``.
        n_episodes: For evaluating each policy. By default 20.
        config: As in ``train``. It may also hold ``seeds``, ``vary``, ``targets`` and ``n_episodes``.
        workers: How many runs train at once. By default the usable cores, or all that a cluster can take.
        ray: The address of a Ray cluster to use in place of local processes.
        progress_bar: Whether to show one.
        **settings: As in ``train``.

    Returns:
        For each of these runs and each of its transfers: its folder within ``out``, its varied settings and seed,
        and the fields of its ``Evaluation``, with ``env`` as ``played_in``.

    Raises:
        ValueError: Before any training, for settings that cannot work or that differ from those of a run in ``out``
            by more than the seed and the varied settings.
        JobsFailed: At the end, if some runs did.
    """
    own = {"seeds": seeds, "vary": vary, "targets": targets, "n_episodes": n_episodes}
    given, demos = training.with_demos(given_settings(config, {"env": env, **own, **settings}), demos)
    plan = Plan.taken_from(given)
    path = Path(out)
    if not (path / MARK).exists():
        writing.check_unused(path)
    trials, demo_sets = plan.trials(given, demos)
    failures, scratch = {}, path.absolute() / _SCRATCH
    with contextlib.ExitStack() as stack:
        if earlier := (path / MARK).exists():
            stack.enter_context(writing.locked(path))
            for folder in sweep_folder.trial_folders(path):
                sweep_folder.check_belongs(folder, trials)
        pending = [trial for trial in trials if not (path / trial.name).exists()]
        tasks = [each for trial in pending for each in (trial.settings, *trial.targets.values())]
        # Workers have not run the code that registered the driver's own environments.
        specs = [gym.registry[name] for name in {task.env for task in tasks} & gym.registry.keys()]
        work = partial(_run_trial, demo_sets, specs, plan.n_episodes, str(scratch))
        tidying = stack.enter_context(contextlib.ExitStack())  # It acts once the workers have ended.
        on_gpu = any(task.device.startswith("cuda") for task in tasks)
        results = stack.enter_context(parallel.run_each(work, pending, len(pending), workers, ray, gpu=on_gpu))
        if not earlier:
            path.mkdir(parents=True, exist_ok=True)
            tidying.enter_context(writing.locked(path))
            writing.check_unused(path)
            (path / MARK).touch()
        tidying.callback(shutil.rmtree, scratch, ignore_errors=True)
        scratch.mkdir(exist_ok=True)
        sweep_folder.tabulate(path)
        if progress_bar:
            training.announce(reading_notes(demo for demo_set in demo_sets.values() for demo in demo_set))
        n_done = len(trials) - len(pending)
        for trial, result in tqdm(results, "Sweep", len(trials), initial=n_done, unit="run", disable=not progress_bar):
            if isinstance(result, parallel.Failure):
                failures[trial.name] = result
                result.report(trial.name)
            else:
                _unpack(result, scratch, path / trial.name)
                sweep_folder.tabulate(path)
    if failures:
        raise parallel.JobsFailed(failures)
    return [row for trial in trials for row in sweep_folder.read_rows(path / trial.name)]


def _run_trial(
    demo_sets: Mapping[str, list[Trajectory]], specs: Sequence[Any], n_episodes: int, scratch: str, trial: Trial
) -> bytes:
    """Runs on a worker. Returns the trial's folder as a zip archive.

    A worker that can reach the sweep's ``scratch`` folder works there, so that a later sweep clears what a kill leaves.
    """
    for spec in specs:
        gym.registry.setdefault(spec.id, spec)
    with tempfile.TemporaryDirectory(prefix="oirl-", dir=scratch if os.access(scratch, os.W_OK) else None) as own:
        path = Path(own, "run")
        runs = [training.start(trial.settings, demo_sets[trial.demos], path, progress_bar=False)]
        for name, settings in trial.targets.items():
            runs.append(transfer(path, out=path / name, config=settings.as_dict(), progress_bar=False))
            writing.amend(runs[-1], settings, {})  # Without the name of this scratch folder.
        rows = [
            {"run": Path(trial.name, run.path.relative_to(path)).as_posix(), "kind": run.kind, **trial.varied}
            | {"seed": trial.settings.seed}
            | _scores(run, n_episodes)
            for run in runs
        ]
        (path / SCORES).write_text(json.dumps(rows, indent=2), encoding="utf-8")
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for file in path.rglob("*"):
                archive.write(file, file.relative_to(path))
    return packed.getvalue()


def _scores(run: Run, n_episodes: int) -> Row:
    scores = dict(vars(evaluate(run, n_episodes=n_episodes, progress_bar=False)))
    judgement = scores.pop("judgement")
    scores |= {"verdict": judgement.verdict, "estimate": judgement.estimate}
    return {"played_in": scores.pop("env"), **scores}  # "env" may be a varied setting.


def _unpack(packed: bytes, scratch: Path, path: Path) -> None:
    unpacked = Path(tempfile.mkdtemp(dir=scratch), "run")
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(unpacked)
    unpacked.rename(path)
