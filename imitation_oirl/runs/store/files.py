"""The files of a run folder, and replacing several of them as one step.

``run.json`` lists the other files with their sizes and digests, so they must change together. New ones are written
to a staging folder. Renaming that folder commits them, and they are then moved into place. Until they all have been,
readers look in the renamed folder first, so a process may be killed at any moment.
"""

import contextlib
import functools
import hashlib
import json
import os
import pickle
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import pydantic

from imitation_oirl.atomic import atomic_write

FORMAT = "sb3-oirl run"
FORMAT_VERSION = 2

STATUS = "run.json"
SETTINGS = "settings.yaml"
DEMOS = "demos.npz"
REWARD = "reward.npz"
POLICY = "policy.npz"
METRICS = "metrics.jsonl"
TRAINER = "trainer.zip"
MODEL = "model.zip"
NORMALIZER = "vecnormalize.pkl"
REPLAY_BUFFER = "replay_buffer.pkl"
LISTED = (SETTINGS, DEMOS, REWARD, POLICY, METRICS, TRAINER, MODEL, NORMALIZER, REPLAY_BUFFER)
TENSORBOARD = "tensorboard"
LOCK, STAGED, COMMITTED = ".lock", ".staged", ".committed"

_BLOCK = 2**20
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, ImportError, UserWarning),
    *(LookupError, AttributeError, TypeError, ValueError, RuntimeError, AssertionError),
)


class _Entry(pydantic.BaseModel):
    size: int
    sha256: str


class _Verdict(pydantic.BaseModel, extra="allow"):
    verdict: Literal["succeeds", "fails", "unsure"]
    reasons: list[str]
    cause: Literal["reward", "learner"] | None


class _Status(pydantic.BaseModel, strict=True):
    """What ``run.json`` holds. The fields with defaults came with version 2."""

    kind: Literal["train", "transfer", "adapt"]
    steps: int
    finished: bool
    demos_sha256: str
    versions: dict[str, str]
    demo_env: dict[str, Any] | None = None
    reading_notes: list[str] = []
    decisions: list[str] = []
    verdict: _Verdict | None = None
    files: dict[str, _Entry] = {}


@contextlib.contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turns whatever reading a file raises into one line that names it."""
    try:
        yield
    except _DAMAGE as error:
        reason = " ".join(str(error).split())[:200].rstrip(".")
        raise ValueError(f"Cannot read {path}, which is damaged or needs other library versions: {reason}.") from error


def locate(folder: Path, name: str) -> Path:
    """Where a run's file is now."""
    waiting = folder / COMMITTED / name
    return waiting if waiting.exists() else folder / name


def retrying[**P, T](read: Callable[P, T]) -> Callable[P, T]:
    """Has a reader start again if a running run has moved a file into place just after ``locate`` found it."""

    @functools.wraps(read)
    def retried(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return read(*args, **kwargs)
        except FileNotFoundError as error:
            if Path(error.filename or "").parent.name != COMMITTED:
                raise
        return retried(*args, **kwargs)

    return retried


@retrying
def read_status(folder: Path) -> dict[str, Any]:
    """What ``run.json`` says."""
    file = locate(folder, STATUS)
    if not (file.is_file() or (folder / STATUS).is_file()):
        reason = f"it has no {STATUS}" if folder.is_dir() else "there is no such folder"
        raise ValueError(f"{folder} is not a run: {reason}. 'oirl train' makes one.")
    try:
        status = json.loads(file.read_bytes())
        known, newer = status["format"] == FORMAT, status["version"] > FORMAT_VERSION
        if not newer:
            status |= _Status.model_validate(status).model_dump()
    except ValueError, KeyError, TypeError, RecursionError:
        known = False
    if not known:
        raise ValueError(f"{folder} is not a run: its {STATUS} is damaged, or belongs to another program.")
    if newer:
        raise ValueError(f"{folder} has format version {status['version']}. Upgrade sb3-oirl to open it.")
    return status


def entry_for(path: Path, size: int | None = None) -> dict[str, Any]:
    """How ``run.json`` lists a file, or its first ``size`` bytes."""
    size, digest = path.stat().st_size if size is None else size, hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, _BLOCK):
            digest.update(file.read(min(_BLOCK, size - start)))
    return {"size": size, "sha256": digest.hexdigest()}


def is_whole(path: Path, entry: Mapping[str, Any], read: bool) -> bool:
    """Whether a file has its listed size, and if it is to be ``read`` its digest. The log may have grown."""
    size = path.stat().st_size
    fits = size >= entry["size"] if path.name == METRICS else size == entry["size"]
    return fits and (not read or entry_for(path, entry["size"]) == entry)


@contextlib.contextmanager
def committing(folder: Path, status: Mapping[str, Any]) -> Iterator[Path]:
    """Gives a folder to write files to. When the block has finished, they and ``status`` replace the run's own.

    The caller holds the run's lock. The files that ``status`` lists stay listed, and the log is listed as it then is.
    """
    stage = folder / STAGED
    finish_commit(folder)
    stage.mkdir()
    try:
        yield stage
        written = list(stage.iterdir())
        if (folder / METRICS).exists():
            with (folder / METRICS).open("ab") as log:
                os.fsync(log.fileno())
            written.append(folder / METRICS)
        listed = status.get("files", {}) | {path.name: entry_for(path) for path in sorted(written)}
        with atomic_write(stage / STATUS) as file:
            content = {"format": FORMAT, **status, "version": FORMAT_VERSION, "files": listed}
            file.write(json.dumps(content, indent=2).encode() + b"\n")
        stage.rename(folder / COMMITTED)
    finally:
        finish_commit(folder)


def finish_commit(folder: Path) -> None:
    """Moves committed files into place, and drops staged ones."""
    shutil.rmtree(folder / STAGED, ignore_errors=True)
    if (folder / COMMITTED).is_dir():
        for path in sorted((folder / COMMITTED).iterdir(), key=lambda path: path.name == STATUS):
            path.replace(folder / path.name)
        (folder / COMMITTED).rmdir()
