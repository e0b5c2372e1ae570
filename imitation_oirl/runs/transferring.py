"""Training a new policy on a run's reward, into a run folder."""

import contextlib
import dataclasses
import filecmp
import pickle
import shutil
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv
from tqdm.auto import tqdm

from imitation_oirl.algorithms.decisions import after_repair
from imitation_oirl.atomic import atomic_write
from imitation_oirl.rewards import ExportedReward, StagedReward, save_reward, with_reward
from imitation_oirl.rl.logs import EpisodeLog
from imitation_oirl.runs import checkpoints, learners, writing
from imitation_oirl.runs.config import values
from imitation_oirl.runs.config.settings import RunSettings, TransferSettings, given_settings, trust_modules_in
from imitation_oirl.runs.environments import inherited, make_venv, training_venv
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.store import files, imports
from imitation_oirl.runs.verdicts import EVALUATION_SEED, judge_policy
from sb3_options import OptionPPO

_INPUTS = (files.REWARD, files.DEMOS)
_INHERITED_STATUS = ("demos_sha256", "reading_notes", "decisions")


def transfer(
    source: values.PathLike | None = None,
    env: str | None = None,
    *,
    out: values.PathLike,
    config: values.PathLike | Mapping[str, Any] | None = None,
    resume: bool = False,
    progress_bar: bool = True,
    **settings: Any,
) -> Run:
    """Trains a new policy on a run's learned reward alone, and keeps it in a folder.

    The environment's own reward is logged, and never reaches the learner.

    Args:
        source: The run, or its folder.
        env: The target. By default it is the source's environment. The source's wrappers are kept unless
            ``wrappers`` is given.
        out: The new run's folder, which must be missing or empty.
        config: A YAML file or a mapping of settings. The other arguments override it.
        resume: As in ``train``.
        progress_bar: Whether to show one.
        **settings: The fields of ``TransferSettings``, such as ``steps``, ``algo`` and ``from_policy``.

    Raises:
        ValueError: If the settings cannot work, or the reward cannot read the target. No folder is left behind.
        Interrupted: After Ctrl-C or SIGTERM, once the run is saved. It is a ``KeyboardInterrupt``.
    """
    given = given_settings(config, {"source": source, "env": env, **settings})
    run = writing.run_to_resume(Path(out), "transfer", given, resume)
    origin = source_for(run, given)
    if run is None:
        assert origin is not None
        chosen = transfer_settings(origin.settings, given | {"source": str(origin.path.absolute())})
        return start(origin, chosen, Path(out), progress_bar)
    if writing.nothing_left(run):
        return run
    own = run.settings
    with writing.locked(run.path), training_venv(own) as venv:
        if run.steps or run.has(files.MODEL):
            model = _reload(run, venv)
        else:
            if own.from_policy and origin is None:
                origin = Run(own.source)
                _check_source(run, origin, "It has not started, so make a new run.")
            model = _new_learner(own, venv, run.reward(), origin)
        _learn(run, model, progress_bar)
    return run


def source_for(run: Run | None, given: Mapping[str, Any]) -> Run | None:
    """The source that some settings name. A new run needs one, and one that resumes must have had its reward."""
    source = Run(str(given["source"])) if given.get("source") is not None else None
    if run is None and source is None:
        raise ValueError("No source was given. Pass the folder of the run whose reward is to be used.")
    if run and source:
        _check_source(run, source, "Resume without a source.")
    return source


def _check_source(run: Run, source: Run, advice: str) -> None:
    if not filecmp.cmp(run.file(files.REWARD), source.file(files.REWARD), shallow=False):
        raise ValueError(f"{run.path} trains on a reward that {source.path} does not hold. {advice}")


def transfer_settings(source: RunSettings, given: Mapping[str, Any]) -> TransferSettings:
    """The given settings, with what they inherit from the source's and with every default filled in."""
    settings = TransferSettings.of(inherited(source, given))
    trust_modules_in(given)
    if not settings.from_policy:
        return learners.completed(settings, 1)
    imports.check_module(imports.module_of(source.algo), source.algo)
    if any(learners.learner_class(each.algo) is not OptionPPO for each in (source, settings)):
        raise ValueError("from_policy needs OptionPPO, both in the source and as the new learner.")
    if settings.n_options not in (None, source.n_options):
        raise ValueError(f"from_policy keeps the source's {source.n_options} options. Leave n_options out.")
    if fixed := [name for name in ("policy", "policy_kwargs", "use_sde") if name in settings.algo_kwargs]:
        raise ValueError(f"from_policy keeps the source's network. Leave {fixed[0]} out of algo_kwargs.")
    return learners.completed(dataclasses.replace(settings, n_options=source.n_options), 1)


def derived_run(
    kind: str, source: Run, settings: RunSettings, path: Path, repaired: StagedReward | None = None
) -> contextlib.AbstractContextManager[Run]:
    """A ``new_run`` with the source's demonstrations, and with its reward unless a ``repaired`` one is given."""

    def copy_inputs(stage: Path) -> None:
        for name in _INPUTS:
            with source.file(name).open("rb") as original, atomic_write(stage / name) as copy:
                shutil.copyfileobj(original, copy)
        if repaired is not None:
            save_reward(repaired, stage / files.REWARD)

    if source.kind == "train" and not source.finished:
        warnings.warn(f"{source.path} has not finished. Its reward is that of step {source.steps:,}.", stacklevel=4)
    facts = {"kind": kind, "demo_env": source.demo_env} | {key: source.status[key] for key in _INHERITED_STATUS}
    if repaired is not None:
        facts["decisions"] = after_repair(source.status["decisions"], source.reward(), repaired)
    return writing.new_run(path, settings, copy_inputs, facts)


def start(
    source: Run, settings: TransferSettings, path: Path, progress_bar: bool, repaired: StagedReward | None = None
) -> Run:
    """Trains a new ``derived_run`` from ``transfer_settings``."""
    source.check(*_INPUTS, *[files.POLICY] * settings.from_policy)
    with training_venv(settings) as venv:
        model = _new_learner(settings, venv, repaired or source.reward(), source)
        with derived_run("transfer", source, settings, path, repaired) as run:
            _learn(run, model, progress_bar)
    return run


def _new_learner(settings: TransferSettings, venv: VecEnv, reward: ExportedReward, source: Run | None) -> BaseAlgorithm:
    policy: Any = source.policy() if source and settings.from_policy else None
    return learners.make_learner(settings, venv, reward, policy)


def _reload(run: Run, venv: VecEnv) -> BaseAlgorithm:
    model = run.model(run.settings.device, with_reward(venv, run.reward()))
    if isinstance(model, OffPolicyAlgorithm):
        with run.unpickling(files.REPLAY_BUFFER) as path:
            model.load_replay_buffer(path)
    model.set_random_seed((run.settings.seed + model.num_timesteps) % 2**31)  # Or it would replay its first episodes.
    return model


def _learn(run: Run, model: BaseAlgorithm, progress_bar: bool) -> None:
    def save_rest(stage: Path, finished: bool) -> dict[str, Any]:
        if isinstance(model, OffPolicyAlgorithm):
            with atomic_write(stage / files.REPLAY_BUFFER) as file:
                pickle.dump(model.replay_buffer, file, pickle.HIGHEST_PROTOCOL)
        if not finished:
            return {}
        with contextlib.closing(make_venv(run.settings, run.settings.n_envs, EVALUATION_SEED)) as venv:
            return {"verdict": judge_policy(run, model, venv).as_dict()}

    steps, done = run.settings.steps, model.num_timesteps
    with (
        checkpoints.checkpointing(run, model, None, save_rest) as checkpointer,
        tqdm(
            total=steps, initial=min(done, steps), desc=run.settings.algo, unit="step", disable=not progress_bar
        ) as bar,
    ):

        def between_rollouts() -> None:
            bar.update(min(model.num_timesteps, steps) - bar.n)
            checkpointer.between_rounds()

        if steps > done:
            model.learn(steps - done, EpisodeLog(between_rollouts), log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
            bar.update(steps - bar.n)
