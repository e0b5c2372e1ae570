"""Saving a policy's episodes as demonstrations or as a video."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from imitation.data.types import TrajectoryWithRew
from stable_baselines3.common.base_class import BaseAlgorithm

from imitation_oirl.atomic import atomic_write
from imitation_oirl.demos import save_demos
from imitation_oirl.envs.display import headless_variables, mujoco_lacks_a_display
from imitation_oirl.envs.experts import expert_demos
from imitation_oirl.rl.episodes import run_policy
from imitation_oirl.runs.config import values
from imitation_oirl.runs.environments import environment_of, make_venv
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.outputs import check_output
from imitation_oirl.runs.policies import open_policy

_AddFrame = Callable[[np.ndarray], None]

_N_DEMOS, _N_ENVS = 50, 10
_FASTEST_GIF = 50


def record(
    source: values.PathLike | BaseAlgorithm | None,
    out: values.PathLike,
    env: str | None = None,
    *,
    n_episodes: int | None = None,
    deterministic: bool = True,
    seed: int = 0,
    vec_normalize: values.PathLike | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: list[Any] | None = None,
    overwrite: bool = False,
    progress_bar: bool = True,
) -> list[TrajectoryWithRew]:
    """Runs a policy, and saves its episodes with raw observations and the environment's own rewards.

    Args:
        source: A run, an SB3 model, or an SB3 archive. Only an archive is unpickled. None is the expert that ships
            for ``env``, and gives only demonstrations.
        out: ``.npz`` for demonstrations, or ``.gif`` or ``.mp4`` for a video.
        env: A Gymnasium id. By default, a run's own.
        n_episodes: By default 50 demonstrations, or one episode of video.
        deterministic: Whether to take the likeliest actions.
        seed: For the environment and the policy.
        vec_normalize: The file from ``VecNormalize.save``, if the model was trained under one.
        env_kwargs: As in ``EnvSettings``.
        wrappers: The same.
        overwrite: Whether ``out`` may exist.
        progress_bar: Whether to show one.
    """
    path = Path(out)
    filming = path.suffix.lower() in _VIDEO_WRITERS
    if not filming and path.suffix.lower() != ".npz":
        raise ValueError(f"{path} must end in .npz for demonstrations, or in .gif or .mp4 for a video.")
    check_output(path, overwrite)
    if n_episodes is None:
        n_episodes = 1 if filming else _N_DEMOS
    values.check_positive(n_episodes=n_episodes)
    is_run = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    inherited = Run(source).settings if is_run else None  # type: ignore[arg-type]
    task = environment_of(inherited, {"env": env, "env_kwargs": env_kwargs, "wrappers": wrappers})
    if source is None:
        if filming or task.wrappers or task.env_kwargs or not deterministic:
            raise ValueError("A shipped expert gives only an .npz of its likeliest actions, in the unchanged task.")
        episodes = expert_demos(task.env, n_episodes, seed)
    else:
        if filming and "mujoco" not in sys.modules:
            os.environ.update(headless_variables())  # MuJoCo reads them once, when it is imported.
        policy, normalizer = open_policy(source, vec_normalize)
        venv = make_venv(task, 1, seed, "rgb_array") if filming else make_venv(task, min(n_episodes, _N_ENVS), seed)
        with contextlib.closing(venv), _filmed(venv, path) if filming else contextlib.nullcontext():
            episodes, _ = run_policy(
                policy,
                venv,
                n_episodes,
                deterministic=deterministic,
                seed=seed,
                normalizer=normalizer,
                progress_bar=progress_bar,
            )
    if not filming:
        save_demos(path, episodes)
    return episodes


class _Camera(gym.Wrapper):
    """Films each state that is acted in, and each final one."""

    def __init__(self, env: gym.Env, add_frame: _AddFrame) -> None:
        super().__init__(env)
        self._add_frame = add_frame

    def _shoot(self) -> None:
        frame = self.env.render()
        if not isinstance(frame, np.ndarray):
            raise ValueError("This environment does not render pictures, so there can be no video.")
        self._add_frame(frame)

    def step(self, action: Any) -> Any:
        self._shoot()
        result = self.env.step(action)
        if result[2] or result[3]:
            self._shoot()
        return result


@contextlib.contextmanager
def _gif(path: Path, fps: float) -> Iterator[_AddFrame]:
    from PIL import Image

    # All frames are held until the end. With a palette each takes a quarter of the memory.
    frames: list[Image.Image] = []
    yield lambda frame: frames.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))
    with atomic_write(path) as file:
        duration = 1000 / min(fps, _FASTEST_GIF)
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0, optimize=False)


@contextlib.contextmanager
def _mp4(path: Path, fps: float) -> Iterator[_AddFrame]:
    import imageio.v2 as imageio
    import imageio_ffmpeg  # noqa: F401  # Its absence is plainer here than in imageio's search for a plugin.

    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "video.mp4")
        with imageio.get_writer(draft, fps=fps, macro_block_size=2) as writer:
            yield writer.append_data  # type: ignore[attr-defined]
        with draft.open("rb") as video, atomic_write(path) as file:
            shutil.copyfileobj(video, file)


_VIDEO_WRITERS = {".gif": _gif, ".mp4": _mp4}


@contextlib.contextmanager
def _filmed(venv: Any, path: Path) -> Iterator[None]:
    env = venv.envs[0]
    if mujoco_lacks_a_display() and type(getattr(env.unwrapped, "model", None)).__name__ == "MjModel":
        raise ValueError("MuJoCo cannot render without a display. Set MUJOCO_GL to osmesa or egl.")
    with _VIDEO_WRITERS[path.suffix.lower()](path, env.metadata.get("render_fps") or 30) as add_frame:
        venv.envs[0] = _Camera(env, add_frame)
        try:
            yield
        except gym.error.DependencyNotInstalled as error:
            raise ValueError(str(error)) from error
