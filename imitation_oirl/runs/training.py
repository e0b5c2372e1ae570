"""Learning options and a reward into a run folder."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from imitation.data.types import Trajectory
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.algorithms import OIRL, Recipe
from imitation_oirl.algorithms.decisions import announce
from imitation_oirl.demos import load_demos, reading_notes, save_demos
from imitation_oirl.rewards import save_reward
from imitation_oirl.runs import checkpoints, learners, writing
from imitation_oirl.runs.config import values
from imitation_oirl.runs.config.settings import TrainSettings, given_settings, trust_modules_in
from imitation_oirl.runs.environments import make_venv, training_venv
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.store import files
from sb3_options import OptionPPO
from sb3_options.layers import is_symbolic_grid

_N_OPTIONS = 4
_SET_BY_THE_RUN = (
    *("venv", "demonstrations", "gen_algo", "reward_net", "recipe", "debug_use_ground_truth"),
    *("log_dir", "custom_logger", "init_tensorboard", "init_tensorboard_graph"),
)


def train(
    env: str | None = None,
    demos: Any = None,
    *,
    out: values.PathLike,
    config: values.PathLike | Mapping[str, Any] | None = None,
    resume: bool = False,
    progress_bar: bool = True,
    **settings: Any,
) -> Run:
    """Learns options and a reward from demonstrations, and keeps everything in a folder.

    Args:
        env: A Gymnasium id, or ``module:id``.
        demos: Anything that ``load_demos`` takes.
        out: The run's folder, which must be missing or empty.
        config: A YAML file or a mapping of settings. The other arguments override it.
        resume: Continues the run in ``out`` from its last checkpoint, if there is such a run. Any settings
            must then be its own, apart from ``steps``, ``device`` and ``checkpoint_interval``. Resuming unpickles,
            and imports what the run names.
        progress_bar: Whether to show one, and to print what was inferred. ``Run.guesses`` keeps that either way.
        **settings: The fields of ``TrainSettings``, such as ``steps``, ``seed``, ``n_options`` and ``recipe``.

    Raises:
        ValueError: For settings or demonstrations that cannot work, or on resuming for a missing or damaged file.
            No folder is left behind or changed.
        Interrupted: After Ctrl-C or SIGTERM, once the run is saved. It is a ``KeyboardInterrupt``.
    """
    given, demos = with_demos(given_settings(config, {"env": env, **settings}), demos)
    run = writing.run_to_resume(Path(out), "train", given, resume)
    if run is None:
        chosen = train_settings(given)
        return start(chosen, read_demos(demos, chosen), Path(out), progress_bar)
    if demos is not None:
        check_same_demos(run, writing.fingerprint(read_demos(demos, run.settings)))
    if writing.nothing_left(run):
        return run
    own = run.settings
    with writing.locked(run.path), training_venv(own) as venv:
        started = run.steps or run.has(files.TRAINER)
        trainer = run.trainer(own.device, venv) if started else new_trainer(own, venv, run.demos())[1]
        _train(run, trainer, progress_bar)
    return run


def train_settings(given: Mapping[str, Any]) -> TrainSettings:
    """The given settings, checked, and with the defaults that depend on the learner."""
    settings = learners.completed(TrainSettings.of(given), _N_OPTIONS)
    trust_modules_in(given)
    return settings


def start(settings: TrainSettings, demos: Sequence[Trajectory], path: Path, progress_bar: bool) -> Run:
    """Trains a new run, from ``train_settings`` and demonstrations that have been read."""

    def save_inputs(path: Path) -> None:
        save_demos(path / files.DEMOS, demos)

    with training_venv(settings) as venv:
        settings, trainer = new_trainer(settings, venv, demos)
        facts = {"kind": "train", "demos_sha256": writing.fingerprint(demos), "reading_notes": reading_notes(demos)}
        with writing.new_run(path, settings, save_inputs, facts) as run:
            _train(run, trainer, progress_bar)
    return run


def with_demos(given: Mapping[str, Any], demos: Any) -> tuple[dict[str, Any], Any]:
    """The settings with the demonstrations' origin, and the demonstrations that the argument or the settings give."""
    if demos is None:
        return dict(given), given.get("demos")
    if not isinstance(demos, str | os.PathLike):
        return {**given, "demos": None}, demos
    return {**given, "demos": os.path.abspath(demos) if os.path.exists(demos) else os.fspath(demos)}, demos


def read_demos(demos: Any, settings: TrainSettings) -> list[Trajectory]:
    """The demonstrations, read as the settings say and checked against their environment."""
    if demos is None:
        raise ValueError("No demonstrations were given. Pass their path as demos (--demos).")
    with contextlib.closing(make_venv(settings, 1)) as venv:
        keywords: dict[str, Any] = {"require_actions": None, **settings.demo_kwargs}
        return load_demos(demos, venv, **keywords)


def check_same_demos(run: Run, digest: str) -> None:
    """Refuses demonstrations whose ``fingerprint`` is not that of the run's own."""
    if digest != run.status["demos_sha256"]:
        raise ValueError(f"{run.path} was started with other demonstrations. Choose another folder.")


def new_trainer(settings: TrainSettings, venv: VecEnv, demos: Sequence[Trajectory]) -> tuple[TrainSettings, OIRL]:
    """The settings with the whole recipe, and an untrained trainer."""
    preset = Recipe.thesis(is_symbolic_grid(venv.observation_space)) if settings.preset == "thesis" else Recipe()
    recipe = dataclasses.replace(preset, **settings.recipe)
    settings = dataclasses.replace(settings, recipe=values.plain(dataclasses.asdict(recipe)))
    scout_kwargs = learners.keywords_for(OptionPPO, recipe.scout_kwargs, "scout_kwargs", ("policy", "env"))
    recipe = dataclasses.replace(recipe, scout_kwargs=scout_kwargs)
    keywords = learners.keywords_for(OIRL, settings.trainer_kwargs, "trainer_kwargs", _SET_BY_THE_RUN)
    generator = learners.make_generator(settings, venv)
    try:
        trainer = OIRL(venv, demos, gen_algo=generator, recipe=recipe, **keywords)
    except TypeError as error:
        raise ValueError(str(error)) from error
    return settings, trainer


def _train(run: Run, trainer: OIRL, progress_bar: bool) -> None:
    def save_rest(stage: Path, finished: bool) -> dict[str, Any]:
        trainer.save(stage / files.TRAINER)
        save_reward(trainer.reward_test, stage / files.REWARD)
        return {"decisions": trainer.decisions, "verdict": trainer.verdict.as_dict() if finished else None}

    if progress_bar:
        announce(run.status["reading_notes"])
    trainer.prints_verdict = False  # The run keeps it.
    generator, round_steps = trainer.gen_algo, trainer.gen_train_timesteps
    remaining = max(run.settings.steps, round_steps) - generator.num_timesteps
    with checkpoints.checkpointing(run, generator, trainer.logger.default_logger, save_rest) as checkpointer:

        def after_round(_: int) -> None:
            trainer.logger.dump(generator.num_timesteps)  # Before the checkpoint, which must not get ahead of the log.
            checkpointer.between_rounds()

        if remaining >= round_steps:
            trainer.train(remaining, after_round, progress_bar=progress_bar)
