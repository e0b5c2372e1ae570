"""Hierarchical cloning on its own: which options does the expert use to pick up a block and carry it?"""

from imitation_oirl import clone_options, infer_options
from imitation_oirl.envs.experts import expert_demos
from sb3_options import OptionPPO

demos = expert_demos("oirl/PickPlace-v0")
model = OptionPPO("MlpPolicy", "oirl/PickPlace-v0", n_options=3, seed=0)
clone_options(model, demos, n_updates=400)
labels = infer_options(model, demos)
print("Options along the first episode:", labels[0].path)
