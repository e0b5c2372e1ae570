"""What a sweep's folder already holds, and whether new runs belong with that."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from imitation_oirl.runs import training, writing
from imitation_oirl.runs.config.settings import EnvSettings
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.outputs import as_text, write_csv
from imitation_oirl.runs.store import files
from imitation_oirl.runs.sweeps.trials import Trial, spelled

RESULTS = "results.csv"
SCORES = "scores.json"
MARK = ".sweep"

Row = dict[str, Any]

_DEFAULTS_SET_BY = {"algo": ("n_envs", "n_options"), "preset": ("recipe",)}
_DECIDE_THE_DEMOS = ("demos", "demo_kwargs", *EnvSettings.names())
_REACH_THE_TARGETS = ("n_options", *EnvSettings.names())


def trial_folders(path: Path) -> list[Path]:
    """The training runs that sweeps have put into a folder."""
    return [x for x in sorted(path.iterdir()) if (x / SCORES).exists() or re.fullmatch(r"(.+,)?seed=\d+", x.name)]


def read_rows(trial_folder: Path) -> list[Row]:
    """A row for the training run, and one for each of its transfers."""
    content = (trial_folder / SCORES).read_bytes()
    with files.naming_damage(trial_folder / SCORES):
        rows = json.loads(content)
        _varied(rows[0])
    return rows


def _varied(row: Row) -> dict[str, Any]:
    names = list(row)
    return {name: row[name] for name in names[names.index("kind") + 1 : names.index("seed")]}


def _differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> set[str]:
    return {
        name for name in {*first, *second} if name not in first or name not in second or first[name] != second[name]
    }


def check_belongs(trial_folder: Path, trials: Sequence[Trial]) -> None:
    """Refuses trials that differ from a finished one by anything but the seed and the varied settings.

    The results show only those, so any other difference would pass for one between seeds.
    """
    rows, run = read_rows(trial_folder), Run(trial_folder)
    varied = _varied(rows[0])
    trial = min(trials, key=lambda trial: len(_differing(trial.varied, varied)))
    differing = _differing(trial.varied, varied)
    fixed = ("seed", *writing.MAY_CHANGE)
    implied = [name for cause in differing for name in _DEFAULTS_SET_BY.get(cause, ())]
    writing.check_same(run, trial.settings, (*fixed, *differing, *implied))
    if not any(name.partition(".")[0] in _DECIDE_THE_DEMOS for name in differing):
        training.check_same_demos(run, trial.demos)
    if len(rows) != 1 + len(trial.targets):
        raise ValueError(f"{trial_folder} was not made by a sweep with these targets. Choose another folder.")
    run.check()
    inherited = [name for name in differing if name.partition(".")[0] in _REACH_THE_TARGETS]
    inherited += ["env_kwargs"] * ("env" in differing)
    for name, settings in trial.targets.items():
        writing.check_same(target := Run(trial_folder / name), settings, (*fixed, *inherited))
        target.check()


def tabulate(path: Path) -> None:
    """Lists all of a sweep's runs in its results file."""
    rows = [row for folder in trial_folders(path) for row in read_rows(folder)]
    if rows:
        write_csv(path / RESULTS, [{as_text(name): _cell(value) for name, value in row.items()} for row in rows])


def _cell(value: Any) -> Any:
    return value if value is None or isinstance(value, int | float) else as_text(spelled(value))
