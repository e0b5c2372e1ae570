"""Runs a suite's jobs into a CSV file of per-seed rows, skipping those that the file already holds."""

import csv
import importlib.util
import math
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
from tqdm import tqdm

from imitation_oirl import parallel
from imitation_oirl.atomic import check_writable
from imitation_oirl.runs.outputs import write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, Any]
COLUMNS = ("task", "method", "seed", "score")


@dataclass(frozen=True)
class Job:
    """One method's work for one seed.

    Attributes:
        tasks: What it scores. There are several when one run serves several targets.
        run: Returns, for each task in order, its ``score`` and any further columns.
        requires: Modules without which the job is left undone.
        leaves_files: Whether ``run`` takes a folder, which does not exist yet, for what there is to inspect.
    """

    tasks: tuple[str, ...]
    method: str
    seed: int
    run: Callable[..., Sequence[Mapping[str, Any]]]
    requires: tuple[str, ...] = ()
    leaves_files: bool = False

    def folder(self, path: Path) -> Path:
        """Where its files are, beside the suite's CSV file."""
        return path.with_name(f"{path.stem}-runs") / self.tasks[0] / f"{self.method}-seed{self.seed}"

    @property
    def keys(self) -> list[tuple[str, str, int]]:
        """The (task, method, seed) of each of its rows."""
        return [(task, self.method, self.seed) for task in self.tasks]

    @property
    def name(self) -> str:
        """For messages."""
        return f"{self.method} with seed {self.seed} on {self.tasks[0]}"


@dataclass(frozen=True)
class Suite:
    """A benchmark.

    Attributes:
        jobs: Everything to run.
        statistic: How its tables aggregate seeds by default: "iqm" or "mean".
        draw: Draws the rows on a figure with a statistic, if the suite has a plot.
        reference: A method that the others' scores are relative to. Its jobs always run, and run first.
        rescore: Sets every row's score from all the rows, whenever one is added.
        data_jobs: Gives further jobs for a folder of public data, which the project does not ship.
    """

    jobs: Sequence[Job]
    statistic: str = "iqm"
    draw: Callable[[Figure, Sequence[Row], str], None] | None = None
    reference: str | None = None
    rescore: Callable[[Sequence[Row]], None] | None = None
    data_jobs: Callable[[Path], Sequence[Job]] | None = None


def select(
    jobs: Sequence[Job], tasks: Collection[str] = (), methods: Collection[str] = (), seeds: Collection[int] = ()
) -> list[Job]:
    """The jobs that score one of these tasks, with one of these methods and seeds. An empty choice means all."""
    choices = tasks, methods, seeds
    for column, chosen in enumerate(choices):
        known = {key[column] for job in jobs for key in job.keys}
        if unknown := [value for value in chosen if value not in known]:
            raise ValueError(f"This suite has no {COLUMNS[column]} {unknown[0]!r}. It has {sorted(known)}.")

    def wanted(key: tuple[str, str, int]) -> bool:
        return all(not chosen or value in chosen for value, chosen in zip(key, choices, strict=True))

    selected = [job for job in jobs if any(map(wanted, job.keys))]
    if not selected:
        raise ValueError("No job of this suite has that combination of task, method and seed.")
    return selected


def run_jobs(
    jobs: Sequence[Job],
    path: Path,
    rescore: Callable[[Sequence[Row]], None] | None = None,
    *,
    reference: str | None = None,
    workers: int | None = 1,
    ray: str | None = None,
) -> list[str]:
    """Runs each unfinished job and saves its rows at once, so an interruption loses only the jobs in hand.

    Args:
        jobs: They start in this order.
        path: The CSV file. Other processes may be adding to it.
        rescore: As in ``Suite``.
        reference: As in ``Suite``. Rows that arrive before their task has one of its rows wait for it.
        workers: As in ``parallel.run_each``.
        ray: The same.

    Returns:
        The missing modules for want of which jobs were left undone.

    Raises:
        JobsFailed: At the end, if some did.
    """
    pending = list(_unfinished(jobs, path))
    required = {module for job in pending for module in job.requires}
    missing = {module for module in required if importlib.util.find_spec(module) is None}
    pending = [job for job in pending if missing.isdisjoint(job.requires)]
    check_writable(path)
    failures: dict[str, parallel.Failure] = {}
    waiting: list[Row] = []
    with parallel.run_each(
        partial(_rows_from, path.absolute()), _unfinished(pending, path), len(pending), workers, ray
    ) as results:
        for job, rows in tqdm(results, path.stem, len(pending), disable=None):
            if isinstance(rows, parallel.Failure):
                failures[job.name] = rows
                rows.report(job.name)
            else:
                waiting = _add_rows(path, waiting + rows, rescore, reference)
    for row in waiting:
        job = next(job for job in pending if _key(row) in job.keys)
        failures[job.name] = parallel.Failure(f"There is no row of {reference} to score it against.")
    if failures:
        raise parallel.JobsFailed(failures)
    return sorted(missing)


def _unfinished(jobs: Sequence[Job], path: Path) -> Iterator[Job]:
    """The jobs whose rows the file lacks when their turn comes. Another process may have done some meanwhile."""
    finished: set[tuple[str, str, int]] = set()
    read_at = None
    for job in jobs:
        if path.exists() and (stamp := (path.stat().st_mtime_ns, path.stat().st_size)) != read_at:
            finished, read_at = set(map(_key, read_rows(path))), stamp
        if not finished.issuperset(job.keys):
            yield job


def _rows_from(path: Path, job: Job) -> list[Row]:
    folders = [job.folder(path)] * job.leaves_files
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)  # What an interrupted try has left. A resumed run would differ.
    rows = [
        {"task": task, "method": job.method, "seed": job.seed, **measured}
        for task, measured in zip(job.tasks, job.run(*folders), strict=True)
    ]
    for row in rows:
        _parsed(row, "The job")
    return rows


def _add_rows(
    path: Path, new: Sequence[Row], rescore: Callable[[Sequence[Row]], None] | None, reference: str | None
) -> list[Row]:
    """Saves the rows that can be scored, and returns the others."""
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):
        replaced = set(map(_key, new))
        rows = [row for row in read_rows(path) if _key(row) not in replaced]
        scorable = {row["task"] for row in (*rows, *new) if reference in (None, row["method"])}
        if ready := [row for row in new if row["task"] in scorable]:
            rows += ready
            if rescore is not None:
                rescore(rows)
            write_csv(path, rows, COLUMNS)
    return [row for row in new if row["task"] not in scorable]


def rows_of(jobs: Sequence[Job], path: Path) -> list[Row]:
    """The saved rows of these jobs, in the jobs' order."""
    saved = {_key(row): row for row in read_rows(path)}
    return [saved[key] for job in jobs for key in job.keys if key in saved]


def read_rows(path: Path) -> list[Row]:
    """The file's rows, if it exists, with ``seed`` an int, ``score`` a float and other columns as text."""
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return [_parsed(row, f"{path}, line {line},") for line, row in enumerate(csv.DictReader(file), 2)]


def _parsed(row: Row, source: str) -> Row:
    try:
        parsed = {**row, "seed": int(row["seed"]), "score": float(row["score"])}
        if all(_key(parsed)[:2]) and math.isfinite(parsed["score"]) and None not in row:
            return parsed
    except KeyError, TypeError, ValueError:
        pass
    raise ValueError(f"{source} must give a task, a method, an integer seed and a finite score; found {row}.")


def _key(row: Row) -> tuple[str, str, int]:
    return row["task"], row["method"], row["seed"]
