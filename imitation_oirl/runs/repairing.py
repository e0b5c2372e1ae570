"""Repairing a run's reward, and testing the result in a new run."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from imitation_oirl.algorithms.decisions import announce
from imitation_oirl.algorithms.verdicts import repairing
from imitation_oirl.runs import transferring, verdicts, writing
from imitation_oirl.runs.config import values
from imitation_oirl.runs.config.settings import given_settings
from imitation_oirl.runs.environments import make_venv
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.store import files


def repair(
    source: values.PathLike,
    *,
    out: values.PathLike,
    episodes: Any = None,
    marks: Mapping[int, bool] | Sequence[bool | None] | None = None,
    failures: Any = None,
    config: values.PathLike | Mapping[str, Any] | None = None,
    progress_bar: bool = True,
    **settings: Any,
) -> Run:
    """Repairs a run's reward with failing episodes, and trains a new policy on the result.

    The new run is a transfer run, which holds the repaired reward and a verdict. It can be repaired in its turn, be the
    source of a ``transfer``, and resume as one.

    Args:
        source: The run, or its folder. It is left as it is.
        out: The new run's folder, which must be missing or empty.
        episodes: As in ``imitation_oirl.repair``. For a transfer run, by default, new episodes of its policy.
        marks: The same. They need ``episodes``, so that you have seen what you mark.
        failures: The same.
        config: A YAML file or a mapping of settings. The other arguments override it.
        progress_bar: Whether to show one, and to print what the repaired reward wants.
        **settings: The fields of ``TransferSettings``. By default those of a transfer run stay.
    """
    run, given = Run(source), given_settings(config, settings)
    writing.check_unused(Path(out))
    if marks and episodes is None:
        raise ValueError("Marks need the episodes that they are about. Record some with 'oirl record', and give those.")
    if run.kind == "train" and episodes is None and failures is None:
        raise ValueError(f"{run.path} has no new policy that could fail. Transfer it first, or give failing episodes.")
    run.check(files.REWARD, files.DEMOS, *[files.POLICY] * (run.kind != "train"))
    chosen = transferring.transfer_settings(run.settings, _kept(run, given) | {"source": str(run.path.absolute())})
    reward, demos = run.reward(), run.demos()
    if episodes is None and run.kind != "train":
        with contextlib.closing(run.make_venv(seed=verdicts.EVALUATION_SEED)) as venv:
            episodes = verdicts.tried_episodes(run.policy(), venv, demos)
    with contextlib.closing(make_venv(chosen, 1, chosen.seed)) as env:
        repaired = repairing.repair(reward, demos, episodes, marks=marks, failures=failures, venv=env, seed=chosen.seed)
    if progress_bar:
        announce(repaired.describe())
    return transferring.start(run, chosen, Path(out), progress_bar, repaired)


def _kept(run: Run, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, over a transfer run's budget and learner."""
    learner = (
        ()
        if "algo" in given or getattr(run.settings, "from_policy", False)
        else ("algo", "algo_kwargs", "n_envs", "n_options")
    )
    names = ("steps", "seed", *learner) if run.kind == "transfer" else ()
    return values.merged({name: getattr(run.settings, name) for name in names}, given)
