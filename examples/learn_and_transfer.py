"""Learns a reward from demonstrations, stores it, and trains a new policy on it in a changed task."""

import tempfile
from pathlib import Path

from imitation_oirl import OIRL, load_reward, new_learner, save_reward
from imitation_oirl.envs import make_venv
from imitation_oirl.envs.experts import expert_demos
from sb3_options import OptionPPO

venv = make_venv("oirl/PointGoal-v0", n_envs=8, seed=0)
demos = expert_demos("oirl/PointGoal-v0")  # Or load_demos("expert.npz", venv).
trainer = OIRL(venv, demos, gen_algo=OptionPPO("MlpPolicy", venv, n_steps=256, batch_size=256, seed=0))
trainer.train(20_000)  # Harder tasks need the default of 300,000.

with tempfile.TemporaryDirectory() as folder:
    save_reward(trainer.reward_test, Path(folder, "reward.npz"))
    reward = load_reward(Path(folder, "reward.npz"))

turned_controls = make_venv("oirl/PointGoal-Changed-v0", n_envs=16, seed=0)
model = new_learner(turned_controls, reward, seed=0).learn(120_000)
print(f"The new policy reaches the goal in {sum(model.ep_success_buffer)} of its last 100 episodes.")
