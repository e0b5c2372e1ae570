"""A rendered episode, with the option in force at each frame.

A simulator that finds no display may abort its process, so the rendering has a process of its own.
"""

import contextlib
import math
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
import torch as th
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv

from imitation_oirl.envs.display import headless_variables
from imitation_oirl.report.sampling import CutOff
from imitation_oirl.report.style import option_color
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.runs import EnvSettings, Run
from imitation_oirl.runs.environments import make_venv
from imitation_oirl.runs.evaluating import EVALUATION_SEED
from sb3_options import OptionPolicy

_MOST_FRAMES, _MOST_PIXELS = 125, 360
_NO_WINDOW = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
_SECONDS, _PATIENCE = 30.0, 180.0


class RenderError(RuntimeError):
    """An environment could not be rendered. The message says why."""


class Film(NamedTuple):
    """The start of an episode."""

    frames: np.ndarray
    """(N, height, width, 3), each from before a step's action."""
    steps: np.ndarray
    """The step of each frame, (N,)."""
    options: np.ndarray
    """The option at every step, (T,). A flat policy has only option 0."""
    ended: bool
    """Whether it reaches the end of the episode."""


def record_film(run: Run | str | os.PathLike[str], n_steps: int = 250) -> Film:
    """Up to 125 frames from the first ``n_steps`` of an episode, with the likeliest actions of a run's policy.

    It stops early after 30 seconds. On Linux without a display MuJoCo uses OSMesa or EGL, unless ``MUJOCO_GL`` is set.

    Raises:
        RenderError: If the environment gives no pictures, or its renderer fails or hangs.
    """
    run = Run(run)
    with contextlib.closing(run.make_venv(1)) as venv:
        if isinstance(venv, DummyVecEnv) and "rgb_array" not in venv.envs[0].metadata.get("render_modes", ()):
            raise RenderError('The environment has no "rgb_array" among its render modes.')
    variables = {**_NO_WINDOW, **os.environ, **headless_variables()}
    policy = run.policy()
    try:  # A task that the caller's own script registered is unknown to a new process.
        request = cloudpickle.dumps((run.settings, policy, n_steps, gym.registry.get(run.settings.env)))
    except (TypeError, pickle.PicklingError) as error:
        raise RenderError(
            f"The policy or the environment's registration cannot be sent to another process: {error}"
        ) from error
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "film.npz")
        program = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _serve; _serve()"
        command = [sys.executable, "-c", program, str(result), *sys.path]
        try:
            child = subprocess.run(command, input=request, capture_output=True, env=variables, timeout=_PATIENCE)
        except subprocess.TimeoutExpired:
            raise RenderError(f"Rendering gave no result within {_PATIENCE:.0f} seconds.") from None
        if child.returncode or not result.exists():
            said = "".join(child.stderr.decode(errors="replace").strip().splitlines()[-1:])[:300]
            raise RenderError(said if child.returncode == 1 else f"The renderer crashed ({child.returncode}). {said}")
        with np.load(result) as film:
            return Film(film["frames"], film["steps"], film["options"], bool(film["ended"]))


def _serve() -> None:
    """The rendering process."""
    th.set_num_threads(1)
    task, policy, n_steps, spec = pickle.load(sys.stdin.buffer)
    if spec is not None:
        gym.registry[spec.id] = spec
    np.savez(sys.argv[1], **_record(task, policy, n_steps)._asdict())
    os._exit(0)  # Renderers also crash while they are torn down.


def _record(task: EnvSettings, policy: BasePolicy, n_steps: int) -> Film:
    stride = math.ceil(n_steps / _MOST_FRAMES)
    venv = CutOff(make_venv(task, 1, EVALUATION_SEED, "rgb_array"), n_steps, time.monotonic() + _SECONDS)
    frames: list[np.ndarray] = []
    options: list[int] = []

    def watch(state: Any) -> None:
        if len(options) % stride == 0:
            frames.append(_small(venv.get_images()[0]))
        options.append(int(state[0].item()) if isinstance(policy, OptionPolicy) else 0)

    run_policy(policy, venv, 1, deterministic=True, seed=0, on_predict=watch)
    return Film(np.array(frames), stride * np.arange(len(frames)), np.array(options), not venv.has_cut)


def _small(frame: np.ndarray | None) -> np.ndarray:
    if frame is None:
        sys.exit("Its render method returns no picture.")
    image = Image.fromarray(np.asarray(frame, np.uint8)).convert("RGB")
    image.thumbnail((_MOST_PIXELS, _MOST_PIXELS))
    return np.asarray(image)


def plot_filmstrip(axes: Axes, film: Film, n_frames: int = 6) -> None:
    """Evenly spaced frames side by side, each over a bar in its option's colour."""
    chosen = np.unique(np.linspace(0, len(film.frames) - 1, n_frames).round().astype(int))
    height = film.frames.shape[1] / film.frames.shape[2]
    for place, index in enumerate(chosen):
        left, color = 1.03 * place, option_color(film.options[film.steps[index]])
        axes.imshow(film.frames[index], extent=(left, left + 1, 0, height))
        axes.add_patch(Rectangle((left, -0.08), 1, 0.08, color=color, lw=0))
    axes.set_xticks(1.03 * np.arange(len(chosen)) + 0.5, [f"step {step}" for step in film.steps[chosen]])
    axes.set(xlim=(0, 1.03 * len(chosen) - 0.03), ylim=(-0.08, height), yticks=[], frame_on=False)
    axes.tick_params(length=0)
    axes.grid(False)
