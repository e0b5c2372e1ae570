"""A run's log: a line of JSON for each dump, and the same numbers for TensorBoard."""

import contextlib
import json
import math
from collections.abc import Iterator
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import KVWriter, Logger
from torch.utils.tensorboard import SummaryWriter

from imitation_oirl.atomic import atomic_write
from imitation_oirl.runs.store import files

_ROW = pydantic.TypeAdapter(dict[str, float])


def _rows(path: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """The whole lines. A killed run, or one that is being written, may end in part of one."""
    for number, line in enumerate(path.read_bytes().splitlines(keepends=True) if path.exists() else (), 1):
        if line.endswith(b"\n"):
            try:
                row = _ROW.validate_json(line)
                yield line, row | {"step": int(row["step"])}
            except ValueError, KeyError, OverflowError:
                raise ValueError(f"{path} is damaged: line {number} is not a row of metrics.") from None


def last_step(path: Path) -> int:
    """How far a log goes."""
    return max((row["step"] for _, row in _rows(path)), default=0)


def read_metrics(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each logged name, the environment steps at which it was logged and its values."""
    series: dict[str, dict[int, float]] = {}
    for _, row in _rows(path):
        step = row.pop("step")
        for name, value in row.items():
            series.setdefault(name, {})[step] = value
    return {name: (np.array(list(points)), np.array(list(points.values()), float)) for name, points in series.items()}


class MetricsWriter(KVWriter):
    """Continues a log from the checkpoint at ``start``. What was logged after that is about to be done again."""

    def __init__(self, path: Path, tensorboard_folder: Path, start: int) -> None:
        kept = [line for line, row in _rows(path) if row["step"] <= start]
        with atomic_write(path) as file:
            file.writelines(kept)
        self._file = path.open("a", encoding="utf-8")
        self._tensorboard = SummaryWriter(str(tensorboard_folder), purge_step=start + 1, flush_secs=10)

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
        numbers = {name: float(x) for name, x in key_values.items() if isinstance(x, Real) and math.isfinite(x)}
        if numbers:
            print(json.dumps({"step": int(step), **numbers}), file=self._file, flush=True)
        for name, value in numbers.items():
            if "tensorboard" not in (key_excluded.get(name) or ()):
                self._tensorboard.add_scalar(name, value, step)

    def close(self) -> None:
        self._file.close()
        self._tensorboard.close()


@contextlib.contextmanager
def logging_to(folder: Path, model: BaseAlgorithm, logger: Logger | None = None) -> Iterator[None]:
    """Writes a logger's dumps into a folder during the block. By default the model gets a new logger for that."""
    if logger is None:
        model.set_logger(logger := Logger(None, []))
    writer = MetricsWriter(folder / files.METRICS, folder / files.TENSORBOARD, model.num_timesteps)
    logger.output_formats.append(writer)
    with contextlib.closing(writer):
        yield
