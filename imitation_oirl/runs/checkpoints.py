"""Saving a run while it trains, and when it is told to stop."""

import contextlib
import dataclasses
import io
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger

from imitation_oirl.atomic import atomic_write
from imitation_oirl.runs import writing
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.store import files
from imitation_oirl.runs.store.metrics import logging_to
from imitation_oirl.runs.store.policy_file import save_policy

SaveRest = Callable[[Path, bool], dict[str, Any]]
"""Writes what a kind of run has besides the model into a folder, given whether it has finished. Returns its changes to
the run's status."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM has stopped a run, which has been saved."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"Saved {run.path} at step {run.steps:,} of {run.settings.steps:,}.")
        self.run = run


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
class Checkpointer:
    """Saves a learner's checkpoints into a run's folder."""

    run: Run
    model: BaseAlgorithm
    save_rest: SaveRest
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
        """Writes a checkpoint, whose files replace the last one's all at once."""
        path, model = self.run.path, self.model
        if not all(weight.isfinite().all() for weight in model.policy.parameters()):
            raise FloatingPointError(f"The weights are not finite, so {path} keeps its last checkpoint.")
        status = self.run.status | {"steps": model.num_timesteps, "finished": finished}
        with files.committing(path, status) as stage:
            status |= self.save_rest(stage, finished)
            save_policy(model, stage / files.POLICY)
            if (normalizer := model.get_vec_normalize_env()) is not None:
                with atomic_write(stage / files.NORMALIZER) as file:
                    pickle.dump(normalizer, file)
            archive = io.BytesIO()
            model.save(archive)
            with atomic_write(stage / files.MODEL) as file:
                file.write(archive.getvalue())
        self.saved_at = model.num_timesteps


@contextlib.contextmanager
def checkpointing(run: Run, model: BaseAlgorithm, logger: Logger | None, save_rest: SaveRest) -> Iterator[Checkpointer]:
    """Logs to the run's folder while the block trains ``model``, and saves it as finished afterwards."""
    with logging_to(run.path, model, logger), _stop_requests() as stop:
        changes: dict[str, Any] = {"finished": False}
        if (versions := writing.library_versions()) != run.status["versions"]:
            changes["resumed_with"] = versions
        writing.amend(run, run.settings, changes)
        checkpointer = Checkpointer(run, model, save_rest, stop, model.num_timesteps)
        yield checkpointer
        checkpointer.save(finished=True)
