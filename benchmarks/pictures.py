"""Draws the docs' two pictures that need trained policies, into docs/images. Each takes a minute or two.

MUJOCO_GL=osmesa python benchmarks/pictures.py [routes] [gaits]
"""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageDraw

from imitation_oirl import OIRL, infer_options
from imitation_oirl.envs import MAZES, make_venv
from imitation_oirl.envs.experts import expert_demos, load_expert
from imitation_oirl.envs.mazes import CELL
from imitation_oirl.report import plot_routes
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.rl.presets import generator_settings
from sb3_options import OptionPPO

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def trained(task):
    demos, venv = expert_demos(task), make_venv(task, 16, 0)
    trainer = OIRL(venv, demos, gen_algo=OptionPPO(**generator_settings(venv), seed=0))
    trainer.train()
    return trainer, demos


def routes():
    figure = Figure((8.5, 4.5), layout="constrained")
    for axes, (name, maze) in zip(figure.subplots(1, 2), MAZES.items(), strict=True):
        trainer, demos = trained(f"oirl/Ant{name}-v0")
        paths = [labels.path for labels in infer_options(trainer.policy, demos[:20])]
        plot_routes(axes, trainer.reward_test, demos[:20], paths)
        for corner in maze.walls - CELL / 2:
            axes.add_patch(Rectangle(corner, CELL, CELL, color="0.45", lw=0.5, zorder=3))
        if maze.block:
            axes.add_patch(Rectangle(np.subtract(maze.block, CELL / 2), CELL, CELL, color="0.3", alpha=0.15, lw=0))
        low, high = maze.cells.min(0) - 5, maze.cells.max(0) + 5
        axes.set(title=name, xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect=1)
        axes.set_axis_off()
    figure.savefig(IMAGES / "routes.png", dpi=100)


def film(task, policy, caption):
    env, frames = gym.make(task, render_mode="rgb_array"), []
    obs, _ = env.reset(seed=0)
    for step in range(160):
        obs = env.step(
            policy.predict(
                policy.vec_normalize.normalize_obs(obs) if policy.vec_normalize else obs, deterministic=True
            )[0]
        )[0]
        if step >= 60 and step % 2 == 0:
            frame = Image.fromarray(env.render()).resize((256, 192))
            draw = ImageDraw.Draw(frame)
            draw.rectangle((0, 0, 256, 20), fill="white")
            draw.text((128, 10), caption, fill="black", anchor="mm", font_size=13)
            frames.append(np.array(frame))
    env.close()
    return frames


def gaits():
    source = "oirl/Ant-v0"
    reward = trained(source)[0].reward_test
    films = [film(source, load_expert(source, make_venv(source, 1)), "The expert")]
    for body, caption in (("BigAnt", "long legs"), ("AmputatedAnt", "a short leg")):
        model = new_learner(make_venv(f"oirl/{body}-v0", 16, 0), reward, 0).learn(600_000)
        films.append(film(f"oirl/{body}-v0", model.policy, f"Its learned reward, with {caption}"))
    frames = [Image.fromarray(frame).quantize(32, dither=Image.Dither.NONE) for frame in np.concatenate(films, 2)]
    frames[0].save(IMAGES / "gaits.gif", save_all=True, append_images=frames[1:], duration=100, loop=0)


if __name__ == "__main__":
    th.set_num_threads(1)
    for picture in sys.argv[1:] or ("routes", "gaits"):
        {"routes": routes, "gaits": gaits}[picture]()
