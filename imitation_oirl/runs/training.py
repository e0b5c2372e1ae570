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
from imitation_oirl.demos import load_demos, save_demos
from imitation_oirl.rewards import save_reward
from imitation_oirl.runs import folder, learners, values, writing
from imitation_oirl.runs.environments import make_venv
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.settings import TrainSettings, given_settings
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
            must then be its own, apart from ``steps``, ``device`` and ``checkpoint_interval``.
        progress_bar: Whether to show one.
        **settings: The fields of ``TrainSettings``, such as ``steps``, ``seed``, ``n_options`` and ``recipe``.

    Raises:
        ValueError: For settings or demonstrations that cannot work. No folder is left behind.
        Interrupted: After Ctrl-C or SIGTERM, once the run is saved. It is a ``KeyboardInterrupt``.
    """
    given, demos = with_demos(given_settings(config, {"env": env, **settings}), demos)
    run = writing.run_to_resume(Path(out), "train", given, resume)
    with contextlib.ExitStack() as stack:
        chosen = run.settings if run else learners.completed(TrainSettings.of(given), _N_OPTIONS)
        venv = stack.enter_context(contextlib.closing(make_venv(chosen, chosen.n_envs or 1, chosen.seed)))
        if run is None:
            trajectories = read_demos(demos, chosen, venv)
            chosen, trainer = new_trainer(chosen, venv, trajectories)
            digest = writing.fingerprint(trajectories)
            run = stack.enter_context(
                writing.new_run(
                    Path(out), "train", chosen, lambda x: save_demos(x / folder.DEMOS, trajectories), digest
                )
            )
        else:
            stack.enter_context(writing.locked(run.path))
            if demos is not None:
                check_same_demos(run, writing.fingerprint(read_demos(demos, chosen, venv)))
            if (run.path / folder.TRAINER).exists():
                trainer = OIRL.load(run.path / folder.TRAINER, venv, device=chosen.device)
            else:
                trainer = new_trainer(chosen, venv, run.demos())[1]
        _train(run, trainer, progress_bar)
    return run


def with_demos(given: Mapping[str, Any], demos: Any) -> tuple[dict[str, Any], Any]:
    """The settings with the demonstrations' origin, and the demonstrations that the argument or the settings give."""
    if demos is None:
        return dict(given), given.get("demos")
    return {**given, "demos": os.fspath(demos) if isinstance(demos, str | os.PathLike) else None}, demos


def read_demos(demos: Any, settings: TrainSettings, venv: VecEnv) -> list[Trajectory]:
    """The demonstrations, read as the settings say and checked against the environment."""
    if demos is None:
        raise ValueError("No demonstrations were given. Pass their path as demos (--demos).")
    return load_demos(demos, venv, **settings.demo_kwargs)


def check_same_demos(run: Run, digest: str) -> None:
    """Refuses demonstrations whose ``fingerprint`` is not that of the run's own."""
    if digest != run.status["demos_sha256"]:
        raise ValueError(f"{run.path} was started with other demonstrations. Choose another folder.")


def new_trainer(settings: TrainSettings, venv: VecEnv, demos: Sequence[Trajectory]) -> tuple[TrainSettings, OIRL]:
    """The settings with every default filled in, and an untrained trainer."""
    settings = learners.completed(settings, _N_OPTIONS)
    preset = Recipe.thesis(is_symbolic_grid(venv.observation_space)) if settings.preset == "thesis" else Recipe()
    recipe = dataclasses.replace(preset, **settings.recipe)
    learners.keywords_for(OptionPPO, recipe.scout_kwargs, "scout_kwargs", ("policy", "env"))
    keywords = learners.keywords_for(OIRL, settings.trainer_kwargs, "trainer_kwargs", _SET_BY_THE_RUN)
    generator = learners.make_generator(settings, venv)
    try:
        trainer = OIRL(venv, demos, gen_algo=generator, recipe=recipe, **keywords)
    except TypeError as error:
        raise ValueError(str(error)) from error
    return dataclasses.replace(settings, recipe=values.plain(dataclasses.asdict(recipe))), trainer


def _train(run: Run, trainer: OIRL, progress_bar: bool) -> None:
    def save_rest() -> None:
        trainer.save(run.path / folder.TRAINER)
        save_reward(trainer.reward_test, run.path / folder.REWARD)

    generator, round_steps = trainer.gen_algo, trainer.gen_train_timesteps
    remaining = max(run.settings.steps, round_steps) - generator.num_timesteps
    with writing.keeping(run, generator, trainer.logger.default_logger, save_rest) as keeper:

        def after_round(_: int) -> None:
            trainer.logger.dump(generator.num_timesteps)  # Before the checkpoint, which must not get ahead of the log.
            keeper.between_rounds()

        if remaining >= round_steps:
            trainer.train(remaining, after_round, progress_bar=progress_bar)
