"""The suite ``skills``: how well segmentations match known phases. The score is the share of frames that are wrong.

A scripted task is named ``<task>[-messy][-no-actions]``. A method that ends in ``-3`` is given the labels of the first
three episodes, and is scored on the others with no renaming.
"""

import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from imitation.data.types import Trajectory

from imitation_oirl.bench import skills_peers as peers
from imitation_oirl.bench import skills_tasks as tasks
from imitation_oirl.bench.runner import Job, Row, Suite
from imitation_oirl.bench.skills_peers import Labels
from imitation_oirl.skills import find_skills, with_labels
from imitation_oirl.skills.scores import agreement

N_EPISODES, N_LABELLED, N_SEEDS, N_MOCAP_SEEDS = 50, 3, 3, 10

_Data = tuple[Sequence[Trajectory], Labels]


def _taught(episodes: Sequence[Trajectory], truth: Labels, seed: int, n_fitted: int = N_EPISODES) -> Labels:
    known = [labels if index < N_LABELLED else None for index, labels in enumerate(truth)]
    return find_skills(with_labels(episodes, known)[:n_fitted], seed=seed).predict(episodes)


METHODS: dict[str, Callable[[Sequence[Trajectory], Labels, int], Labels]] = {
    "skills": lambda episodes, _, seed: find_skills(episodes, seed=seed).labels,
    "skills-k": lambda episodes, truth, seed: find_skills(episodes, max(map(max, truth)) + 1, seed).labels,
    "hmm": peers.hidden_markov,
    "change-points": peers.change_points,
    "k-means": peers.clustered,
    "cloning": peers.cloned,
    "skills-3": _taught,
    "alone-3": functools.partial(_taught, n_fitted=N_LABELLED),
    "nearest-3": lambda episodes, truth, _: peers.nearest_neighbour(episodes, truth[:N_LABELLED]),
}
_PACKAGES = {"hmm": ("hmmlearn",), "change-points": ("ruptures", "sklearn"), "k-means": ("sklearn",)}
_SIMULATORS = {"fetch": ("gymnasium_robotics",), "mw": ("metaworld",), "door": ("minigrid",)}


def _without_actions(obs: Any) -> Trajectory:
    return Trajectory(obs, np.zeros((len(obs) - 1, 0), np.float32), None, False)


def _score(method: str, episodes: Sequence[Trajectory], truth: Labels, seed: int) -> Row:
    start = time.process_time()
    found = METHODS[method](episodes, truth, seed)
    seconds, skipped = time.process_time() - start, N_LABELLED * method.endswith("-3")
    accuracy, nmi, boundary_f1 = agreement(found[skipped:], truth[skipped:], match=not skipped)
    counts = [len(np.unique(np.concatenate(labels))) for labels in (found, truth)]
    scores = {"score": 1 - accuracy, "nmi": nmi, "boundary_f1": boundary_f1, "cpu_seconds": seconds}
    return {name: round(value, 4) for name, value in scores.items()} | {"n_skills": counts[0], "n_true": counts[1]}


@functools.lru_cache(maxsize=1)
def _simulated(task: str, messy: bool, seed: int) -> _Data:
    return tasks.scripted(task, messy, N_EPISODES, seed)


def _run_scripted(task: str, messy: bool, actions: bool, method: str, seed: int) -> list[Row]:
    episodes, truth = _simulated(task, messy, seed)
    return [_score(method, episodes if actions else [_without_actions(one.obs) for one in episodes], truth, seed)]


def _run_mocap(folder: Path, method: str, seed: int) -> list[Row]:
    angles, truth = tasks.mocap6(folder)
    return [_score(method, list(map(_without_actions, angles)), truth, seed)]


def _mocap_jobs(folder: Path) -> list[Job]:
    if not (folder / "mocap6.mat").is_file():
        raise ValueError(f"{folder} holds no mocap6.mat. It is at https://github.com/michaelchughes/mocap6dataset.")
    # Three of its six recordings do not show every exercise, so there is no trial with labels.
    methods = [method for method in METHODS if method != "cloning" and not method.endswith("-3")]
    return [
        Job(("mocap6",), method, seed, functools.partial(_run_mocap, folder, method, seed), _PACKAGES.get(method, ()))
        for method in methods
        for seed in range(N_MOCAP_SEEDS)
    ]


_JOBS = [
    Job(
        (task + "-messy" * messy + "-no-actions" * (not actions),),
        method,
        seed,
        functools.partial(_run_scripted, task, messy, actions, method, seed),
        _PACKAGES.get(method, ()) + _SIMULATORS.get(task.partition("-")[0], ()),
    )
    for task in (*tasks.SCRIPTED, *tasks.UNSEEN)
    for messy in (False, True)
    for seed in range(N_SEEDS)
    for actions in (True, False)
    for method in METHODS
    if actions or method != "cloning"
]
SUITES = {"skills": Suite(_JOBS, statistic="mean", data_jobs=_mocap_jobs)}
