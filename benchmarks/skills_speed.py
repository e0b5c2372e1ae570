"""Times ``find_skills`` on one shape of input: python benchmarks/skills_speed.py EPISODES STEPS

The log has 20 observations and 6 actions, which head for one of five goals after another.
"""

import resource
import sys
import time

import numpy as np
from scipy.signal import lfilter

from imitation_oirl import find_skills

n_episodes, n_steps = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
corners, mix = rng.normal(size=(5, 6)), rng.normal(size=(6, 20))
episodes, truth = [], []
for _ in range(n_episodes):
    legs = np.arange(n_steps // 15 + 1)
    truth.append((legs % 5).repeat(rng.integers(15, 30, len(legs)))[:n_steps])
    places = lfilter([0, 0.2], [1, -0.8], corners[truth[-1]] + rng.normal(0, 0.05, (n_steps, 6)), 0)
    episodes.append({"obs": np.float32(places @ mix), "acts": np.float32(corners[truth[-1]] - places)})

start = time.process_time()
skills = find_skills(episodes)
seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(f"{seconds:.1f} s of processor time, {peak:.2f} GiB for the whole process; {skills.score(truth)}")
