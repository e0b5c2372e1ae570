"""Making a run folder, and keeping it whole while its run trains, stops and resumes."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import io
import json
import pickle
import platform
import shutil
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from imitation.data.types import Trajectory, maybe_unwrap_dictobs
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger

from imitation_oirl.atomic import atomic_write
from imitation_oirl.demos import known_options
from imitation_oirl.runs import folder, values, yaml_text
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.metrics import MetricsWriter
from imitation_oirl.runs.settings import RunSettings
from sb3_options import batches

MAY_CHANGE = ("device", "checkpoint_interval", "demos", "source")
"""The settings that say where and how a run is kept, and not what it learns."""

_LOCK = ".lock"
_LIBRARIES = ("sb3-oirl", "imitation", "stable-baselines3", "sb3-contrib", "gymnasium", "torch", "numpy", "mujoco")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM has stopped a run, which has been saved."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"Saved {run.path} at step {run.steps:,} of {run.settings.steps:,}.")
        self.run = run


def fingerprint(demos: Sequence[Trajectory]) -> str:
    """A digest of what a learner sees of demonstrations, whichever file held them."""
    digest = hashlib.sha256()
    for demo in demos:
        for array in (*batches.leaves(maybe_unwrap_dictobs(demo.obs)), demo.acts, known_options(demo), demo.terminal):
            digest.update(np.ascontiguousarray(-1 if array is None else array).data)
    return digest.hexdigest()


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def write_settings(path: Path, settings: RunSettings) -> None:
    """Saves the settings in a run's folder."""
    with atomic_write(path / folder.SETTINGS) as file:
        file.write(yaml_text.dump(settings.as_dict()).encode())


def _write_status(path: Path, status: Mapping[str, Any]) -> None:
    with atomic_write(path / folder.STATUS) as file:
        file.write(json.dumps(status, indent=2).encode() + b"\n")


def check_unused(path: Path) -> None:
    """Refuses a place that holds anything."""
    if (path / folder.STATUS).exists():
        raise ValueError(f"{path} already holds a run. Continue it with --resume, or choose another folder.")
    if path.exists() and (not path.is_dir() or any(entry.name != _LOCK for entry in path.iterdir())):
        raise ValueError(f"{path} exists and is not an empty folder. Choose another.")


def check_same(run: Run, settings: RunSettings, free: Sequence[str] = MAY_CHANGE) -> None:
    """Refuses settings that are not the run's own, apart from the ``free`` ones."""
    for name, saved, given in values.differences(run.settings.as_dict(), settings.as_dict()):
        if name not in free:
            raise ValueError(f"{run.path} was started with {name} = {saved!r}, not {given!r}. Choose another folder.")


def run_to_resume(path: Path, kind: str, given: Mapping[str, Any], resume: bool) -> Run | None:
    """The run at ``path`` with the settings to go on with, or None if a new one is to start there."""
    if not resume or (given and not (path / folder.STATUS).exists()):
        check_unused(path)
        return None
    run = Run(path)
    if run.kind != kind:
        raise ValueError(f"{path} is a {run.kind} run. Resume it with 'oirl {run.kind}'.")
    settings = type(run.settings).of(values.merged(run.settings.as_dict(), given))
    check_same(run, settings, (*MAY_CHANGE, "steps"))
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
        lock = filelock.FileLock(path / _LOCK, timeout=0).acquire()
    except filelock.Timeout:
        raise ValueError(f"Another process is writing to {path}.") from None
    with lock:
        yield


@contextlib.contextmanager
def new_run(path: Path, kind: str, settings: RunSettings, fill: Callable[[Path], None], digest: str) -> Iterator[Run]:
    """Makes a run's folder for the block to train in, and takes it away if that fails before the first checkpoint.

    Args:
        path: A folder that is missing or empty.
        kind: ``"train"`` or ``"transfer"``.
        settings: To be saved.
        fill: Writes the run's inputs into the folder.
        digest: The demonstrations' ``fingerprint``.
    """
    made = [parent for parent in (path, *path.parents) if not parent.exists()]
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as tidying, locked(path):
        check_unused(path)
        try:
            fill(path)
            write_settings(path, settings)
            status = {"format": folder.FORMAT, "version": folder.FORMAT_VERSION, "kind": kind, "steps": 0}
            _write_status(path, status | {"finished": False, "demos_sha256": digest, "versions": _versions()})
            yield Run(path)
        except BaseException:
            if not any((path / name).exists() for name in (folder.TRAINER, folder.MODEL)):
                tidying.callback(_remove_unstarted, path, made)
            raise


def _remove_unstarted(path: Path, made: Sequence[Path]) -> None:
    shutil.rmtree(path / folder.TENSORBOARD, ignore_errors=True)
    saved = (folder.DEMOS, folder.REWARD, folder.METRICS, folder.NORMALIZER, folder.REPLAY_BUFFER)
    for name in (folder.STATUS, folder.SETTINGS, *saved, _LOCK):
        (path / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        for parent in made:
            parent.rmdir()


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C or SIGTERM into a request to stop. A second one acts as usual."""
    requested = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {number: signal.getsignal(number) for number in signals}
    usual = {number: handler for number, handler in usual.items() if handler not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request(*_: Any) -> None:
        requested.set()
        restore()

    for number in usual:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()


@dataclasses.dataclass
class Keeper:
    """Saves a learner's checkpoints into a run's folder."""

    run: Run
    model: BaseAlgorithm
    save_rest: Callable[[], None]
    """Writes what this kind of run has besides the model."""
    stop: threading.Event
    saved_at: int

    def between_rounds(self) -> None:
        """Saves if it is time, or if the user wants to stop.

        Raises:
            Interrupted: In the second case.
        """
        if self.stop.is_set():
            self.save(finished=False)
            raise Interrupted(self.run)
        if self.model.num_timesteps - self.saved_at >= self.run.settings.checkpoint_interval:
            self.save(finished=False)

    def save(self, finished: bool) -> None:
        """Writes a checkpoint. Each file is replaced atomically, and the status last."""
        path, model = self.run.path, self.model
        if not all(weight.isfinite().all() for weight in model.policy.parameters()):
            raise FloatingPointError(f"The weights are not finite, so {path} keeps its last checkpoint.")
        self.save_rest()
        if (normalizer := model.get_vec_normalize_env()) is not None:
            with atomic_write(path / folder.NORMALIZER) as file:
                pickle.dump(normalizer, file)
        archive = io.BytesIO()
        model.save(archive)
        with atomic_write(path / folder.MODEL) as file:
            file.write(archive.getvalue())
        self.saved_at = model.num_timesteps
        _write_status(path, self.run.status | {"steps": self.saved_at, "finished": finished})


@contextlib.contextmanager
def keeping(run: Run, model: BaseAlgorithm, logger: Logger, save_rest: Callable[[], None]) -> Iterator[Keeper]:
    """Logs to the run's folder while the block trains ``model``, and saves it as finished afterwards."""
    status, versions = run.status | {"finished": False}, _versions()
    if versions != status["versions"]:
        status["resumed_with"] = versions
    _write_status(run.path, status)
    write_settings(run.path, run.settings)
    writer = MetricsWriter(run.path / folder.METRICS, run.path / folder.TENSORBOARD, model.num_timesteps)
    logger.output_formats.append(writer)
    with contextlib.closing(writer), _stop_requests() as stop:
        keeper = Keeper(run, model, save_rest, stop, model.num_timesteps)
        yield keeper
        keeper.save(finished=True)
