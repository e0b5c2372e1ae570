"""Splitting demonstrations into a run's options."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from imitation_oirl.atomic import atomic_write
from imitation_oirl.demos import load_demos
from imitation_oirl.runs.config import values
from imitation_oirl.runs.config.settings import check_demo_kwargs
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.outputs import check_output
from imitation_oirl.runs.store import files
from imitation_oirl.skills import OptionLabels, infer_options

_DECIMALS = 4
_BLOCK_ROWS = 2**16


def segment(
    run: values.PathLike,
    out: values.PathLike | None = None,
    *,
    demos: Any = None,
    demo_kwargs: dict[str, Any] | None = None,
    method: str = "smoother",
    seed: int = 0,
    overwrite: bool = False,
) -> list[OptionLabels]:
    """Infers which of a run's options was in force at each demonstrated step.

    Args:
        run: The run, or its folder.
        out: A CSV file to write, with the columns ``episode``, ``step``, ``option`` and ``prob_0``, ``prob_1``, ...
        demos: Anything that ``load_demos`` takes. By default, the run's own.
        demo_kwargs: For ``load_demos``.
        method: As in ``infer_options``.
        seed: For ``"sample"``.
        overwrite: Whether ``out`` may exist.

    Returns:
        One result per episode.
    """
    run = Run(run)
    check_demo_kwargs(demo_kwargs or {})
    if out is not None:
        check_output(Path(out), overwrite)
    run.check(files.POLICY, *[files.DEMOS] * (demos is None))
    if demos is None:
        trajectories = run.demos()
    else:
        with contextlib.closing(run.make_venv(1)) as venv:
            trajectories = load_demos(demos, venv, **demo_kwargs or {})
    labels = infer_options(run.policy(), trajectories, method, seed=seed)
    if out is not None:
        with atomic_write(out) as file:
            _write_labels(file, labels)
    return labels


def _cells(numbers: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """The bytes of ``texts[number]`` for the numbers in each row, padded with zeros."""
    return np.array(texts, "S")[numbers].view(np.uint8).reshape(len(numbers), -1)


def _write_labels(file: BinaryIO, labels: Sequence[OptionLabels]) -> None:
    """Looks cells up, which is several times as fast as formatting them."""
    lengths, n_options = [len(episode.path) for episode in labels], labels[0].probs.shape[1]
    episodes = np.repeat(np.arange(len(labels)), lengths)
    steps = np.concatenate([np.arange(length) for length in lengths])
    probs, options = (np.concatenate(part) for part in zip(*labels, strict=True))
    scale = 10**_DECIMALS
    decimals = [f",{number / scale:.{_DECIMALS}f}" for number in range(scale + 1)]
    file.write(",".join(["episode", "step", "option", *(f"prob_{option}" for option in range(n_options))]).encode())
    for start in range(0, len(steps), _BLOCK_ROWS):
        rows, cells = slice(start, start + _BLOCK_ROWS), []
        for lead, column in (("\n", episodes), (",", steps), (",", options)):
            distinct, index = np.unique(column[rows], return_inverse=True)
            cells.append(_cells(index, [f"{lead}{number}" for number in distinct.tolist()]))
        block = np.hstack([*cells, _cells(np.rint(probs[rows] * scale).astype(int), decimals)])
        file.write(block[block != 0].tobytes())
    file.write(b"\n")
