"""Inverse reinforcement learning with options, as a plugin for imitation."""

import importlib.util

if importlib.util.find_spec("imitation") is None:
    raise ModuleNotFoundError(
        "imitation_oirl needs imitation. To add it without changing any installed version, run:\n"
        "    pip install --no-deps imitation",
        name="imitation",
    )

from imitation_oirl import envs, moved
from imitation_oirl.algorithms import OIRL, OptionGAN, Recipe, adapt, judge, repair
from imitation_oirl.algorithms.verdicts.evaluation import evaluate_reward
from imitation_oirl.demos import load_demos, save_demos
from imitation_oirl.rewards import load_reward, save_reward, with_reward
from imitation_oirl.rl.learner import new_learner
from imitation_oirl.skills import clone_options, find_skills, infer_options, load_skills

moved.register()

__all__ = [
    "OIRL",
    "OptionGAN",
    "Recipe",
    "adapt",
    "clone_options",
    "envs",
    "evaluate_reward",
    "find_skills",
    "infer_options",
    "judge",
    "load_demos",
    "load_reward",
    "load_skills",
    "new_learner",
    "repair",
    "save_demos",
    "save_reward",
    "with_reward",
]
