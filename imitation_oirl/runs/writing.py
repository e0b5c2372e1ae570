"""Making a run folder, and deciding whether a run in one may go on."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import platform
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from imitation.data.types import Trajectory, maybe_unwrap_dictobs

from imitation_oirl.atomic import atomic_write
from imitation_oirl.demos import known_options
from imitation_oirl.runs import learners
from imitation_oirl.runs.config import values, yaml_text
from imitation_oirl.runs.config.settings import RunSettings
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.store import files
from sb3_options import batches

MAY_CHANGE = ("device", "checkpoint_interval", "demos", "source")
"""The settings that say where and how a run is kept, and not what it learns."""

_LIBRARIES = ("sb3-oirl", "imitation", "stable-baselines3", "sb3-contrib", "gymnasium", "torch", "numpy", "mujoco")


def fingerprint(demos: Sequence[Trajectory]) -> str:
    """A digest of what a learner sees of demonstrations, whichever file held them."""
    digest = hashlib.sha256()
    for demo in demos:
        for array in (*batches.leaves(maybe_unwrap_dictobs(demo.obs)), demo.acts, known_options(demo), demo.terminal):
            digest.update(np.ascontiguousarray(-1 if array is None else array).data)
    return digest.hexdigest()


def library_versions() -> dict[str, str]:
    """Those of Python and of the installed libraries that decide a run's results."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def _write_settings(stage: Path, settings: RunSettings) -> None:
    with atomic_write(stage / files.SETTINGS) as file:
        file.write(yaml_text.dump(settings.as_dict()).encode())


def amend(run: Run, settings: RunSettings, changes: Mapping[str, Any]) -> None:
    """Replaces a run's settings, and changes its status. A folder of format version 1 gets the current one."""
    status: dict[str, Any] = run.status | {"demo_env": run.demo_env, **changes}
    status["files"] = {name: entry or files.entry_for(run.path / name) for name, entry in status["files"].items()}
    with files.committing(run.path, status) as stage:
        _write_settings(stage, settings)


def _is_unused(path: Path) -> bool:
    """A process that was killed before it had made its run leaves at most a lock and staged files."""
    return not path.exists() or (path.is_dir() and {x.name for x in path.iterdir()} <= {files.LOCK, files.STAGED})


def check_unused(path: Path) -> None:
    """Refuses a place that holds anything."""
    if files.locate(path, files.STATUS).exists():
        raise ValueError(f"{path} already holds a run. Continue it with --resume, or choose another folder.")
    if not _is_unused(path):
        raise ValueError(f"{path} exists and is not an empty folder. Choose another.")


def check_same(run: Run, settings: RunSettings, free: Sequence[str] = MAY_CHANGE) -> None:
    """Refuses settings that are not the run's own, apart from the ``free`` ones and their parts."""
    for name, saved, given in values.differences(run.settings.as_dict(), settings.as_dict()):
        if not any(f"{name}.".startswith(f"{x}.") or x.startswith(f"{name}.") for x in free):
            raise ValueError(f"{run.path} was started with {name} = {saved!r}, not {given!r}. Choose another folder.")


def run_to_resume(path: Path, kind: str, given: Mapping[str, Any], resume: bool) -> Run | None:
    """The run at ``path`` with the settings to go on with, or None if a new one is to start there."""
    if not resume or (given and _is_unused(path)):
        check_unused(path)
        return None
    run = Run(path)
    if run.kind != kind:
        raise ValueError(f"{path} was made by 'oirl {run.kind}'. Resume it with 'oirl {run.kind}'.")
    run.check(*files.LISTED)
    settings = type(run.settings).of(values.merged(run.settings.as_dict(), given))
    check_same(run, settings, (*MAY_CHANGE, "steps"))
    learners.check_device(settings)
    if settings.steps < min(run.steps, run.settings.steps):
        raise ValueError(f"{path} has already had {run.steps:,} steps, so steps cannot be {settings.steps:,}.")
    kept = {name: getattr(run.settings, name) for name in ("demos", "source") if hasattr(settings, name)}
    run.settings = dataclasses.replace(settings, **kept)
    return run


def nothing_left(run: Run) -> bool:
    """Whether a run from ``run_to_resume`` has finished, and is not being extended."""
    return run.finished and run.settings.steps <= Run(run.path).settings.steps


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes from writing to a folder. The lock ends with the process, however that ends."""
    try:
        lock = filelock.FileLock(path / files.LOCK, timeout=0).acquire()
    except filelock.Timeout:
        raise ValueError(f"Another process is writing to {path}.") from None
    with lock:
        files.finish_commit(path)
        yield


@contextlib.contextmanager
def new_run(path: Path, settings: RunSettings, fill: Callable[[Path], None], facts: Mapping[str, Any]) -> Iterator[Run]:
    """Makes a run's folder for the block to train in, and takes it away if that fails before the first checkpoint.

    Args:
        path: A folder that is missing or empty.
        settings: To be saved.
        fill: Writes the run's inputs into a folder.
        facts: For its status: the ``kind``, and what is known of the demonstrations.
    """
    made = [parent for parent in (path, *path.parents) if not parent.exists()]
    path.mkdir(parents=True, exist_ok=True)
    status = {"steps": 0, "finished": False, **facts, "versions": library_versions()}
    with contextlib.ExitStack() as tidying, locked(path):
        check_unused(path)
        try:
            with files.committing(path, status) as stage:
                fill(stage)
                _write_settings(stage, settings)
            yield Run(path)
        except BaseException:
            if not files.locate(path, files.MODEL).exists():
                tidying.callback(_remove_unstarted, path, made)
            raise


def _remove_unstarted(path: Path, made: Sequence[Path]) -> None:
    shutil.rmtree(path / files.TENSORBOARD, ignore_errors=True)
    for name in (files.STATUS, *files.LISTED, files.LOCK):
        (path / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        for parent in made:
            parent.rmdir()
