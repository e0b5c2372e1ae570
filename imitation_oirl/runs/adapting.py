"""Carrying a run's skills to a changed task, into a run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv
from tqdm.auto import tqdm

from imitation_oirl.algorithms.adapting.adapter import Adapter, new_model
from imitation_oirl.rewards import with_reward
from imitation_oirl.runs import checkpoints, learners, transferring, writing
from imitation_oirl.runs.config import values
from imitation_oirl.runs.config.settings import AdaptSettings, given_settings, trust_modules_in
from imitation_oirl.runs.environments import inherited, training_venv
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.store import files
from sb3_options import OptionPPO


def adapt(
    source: values.PathLike | None = None,
    env: str | None = None,
    *,
    out: values.PathLike,
    config: values.PathLike | Mapping[str, Any] | None = None,
    resume: bool = False,
    progress_bar: bool = True,
    **settings: Any,
) -> Run:
    """``imitation_oirl.adapt`` with a run's demonstrations and reward. Its arguments are those of ``transfer``.

    The new run's checkpoints hold the best policy so far, and it finishes early once that does the task.
    """
    given = given_settings(config, {"source": source, "env": env, **settings})
    run = writing.run_to_resume(Path(out), "adapt", given, resume)
    origin = transferring.source_for(run, given)
    if run is not None and writing.nothing_left(run):
        return run
    if run is not None:
        own = run.settings
        with writing.locked(run.path), training_venv(own) as venv:
            saved: Any = run.has(files.MODEL) and run.model(own.device, with_reward(venv, run.reward()))
            _adapt(run, Adapter(venv, run.demos(), run.reward(), saved or _model(own, venv, run)), progress_bar)
        return run
    assert origin is not None
    chosen = AdaptSettings.of(inherited(origin.settings, given | {"source": str(origin.path.absolute())}))
    trust_modules_in(given)
    if learners.learner_class(chosen.algo) is not OptionPPO:
        raise ValueError(f"adapt clones options, so it needs OptionPPO and not {chosen.algo}.")
    chosen = learners.completed(chosen, origin.settings.n_options if origin.kind == "train" else 4)
    origin.check(files.REWARD, files.DEMOS)
    with training_venv(chosen) as venv:
        adapter = Adapter(venv, origin.demos(), origin.reward(), _model(chosen, venv, origin))
        with transferring.derived_run("adapt", origin, chosen, Path(out)) as run:
            _adapt(run, adapter, progress_bar)
    return run


def _model(settings: AdaptSettings, venv: VecEnv, source: Run) -> OptionPPO:
    with learners.blaming_settings(settings):
        return new_model(venv, source.reward(), **learners.option_ppo_arguments(settings, venv))


def _adapt(run: Run, adapter: Adapter, progress_bar: bool) -> None:
    def save_rest(stage: Path, finished: bool) -> dict[str, Any]:
        adapter.use_best()
        return {"verdict": adapter.judgement.as_dict() if finished and adapter.judgement else None}

    model, steps = adapter.model, run.settings.steps
    with (
        checkpoints.checkpointing(run, model, None, save_rest) as checkpointer,
        tqdm(
            total=steps, initial=min(model.num_timesteps, steps), desc="Adapting", unit="step", disable=not progress_bar
        ) as bar,
    ):

        def between_trials() -> None:
            bar.update(min(model.num_timesteps, steps) - bar.n)
            with adapter.keeping_its_place():
                checkpointer.between_rounds()

        adapter.run(steps, between_trials)
