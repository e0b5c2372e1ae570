"""``find_skills``: a skill label for every step of a log."""

import dataclasses
import math
import numbers
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from imitation.data.types import Trajectory

from imitation_oirl.demos import SourceKeys, column_names, known_options, label_names, load_demos, source_keys
from imitation_oirl.demos.labels import number_labels, read_labels
from imitation_oirl.demos.records import Episode
from imitation_oirl.skills import storage
from imitation_oirl.skills.columns import Encoder, Log
from imitation_oirl.skills.fitting import fit_segmenter
from imitation_oirl.skills.frames import Timeline
from imitation_oirl.skills.scores import TOLERANCE, Agreement, agreement
from imitation_oirl.skills.segmenter import Segmenter

MAX_SKILLS = 64
MAX_LABEL = 10_000


def load_logs(demos: Any, **keywords: Any) -> list[Trajectory]:
    """``load_demos`` for skills, which need no actions and do not care how episodes end."""
    if isinstance(demos, np.ndarray) and demos.ndim == 3 and demos.dtype.kind == "f":
        demos = list(demos)  # (episodes, steps, columns)
    return load_demos(demos, **{"require_actions": False, "time_limit": math.inf, **keywords})


def with_labels(demos: Any, labels: Sequence[Any]) -> list[Trajectory]:
    """Loads episodes, and gives them known skills in place of any that they have.

    Args:
        demos: Anything that ``load_demos`` takes.
        labels: For each episode None, or its labels (T,): numbers with -1 for unknown steps, or text with "".
    """
    episodes = [Episode.from_trajectory(one, "demos", index) for index, one in enumerate(load_logs(demos))]
    if len(labels) != len(episodes):
        raise ValueError(f"Expected labels or None for each of {len(episodes)} episodes; found {len(labels)}.")
    for episode, own in zip(episodes, labels, strict=True):
        values = np.full(len(episode), -1) if own is None else read_labels(np.asarray(own))
        numbered = values.dtype.kind != "U"
        if values.shape != (len(episode),) or (numbered and ((values % 1 != 0) | (values < -1)).any()):
            raise ValueError(f"{episode}: expected {len(episode)} labels, as text or whole numbers; found {own}.")
        episode.arrays["options"] = values.astype(np.int64) if numbered else values
        episode.origin = dataclasses.replace(episode.origin, labels=())
    number_labels(episodes)
    return [episode.to_trajectory() for episode in episodes]


def _columns(trajectories: Sequence[Trajectory]) -> dict[str, list[str]]:
    names = column_names(trajectories) or {}
    return {f"obs/{key}": own for key, own in names.items()} if isinstance(names, dict) else {"obs": names}


@dataclasses.dataclass(frozen=True, eq=False)
class Skills:
    """Skills, and the episodes that they label.

    Attributes:
        labels: Each episode's skill at each step, int (T,).
        keys: Each episode's id and step numbers in its source.
        names: The text of skill 0, 1, ..., if the known labels were text.
        n_known: How many of the skills had known labels.
        stability: The share of steps on which searches over other shares of the episodes agree with this result, or
            with known labels, fits to parts of them. It is NaN where there are too few episodes to tell.
        columns: The source's names for the entries of the observations.
        segmenter: The fitted model.
    """

    labels: list[np.ndarray] = dataclasses.field(repr=False)
    keys: list[SourceKeys] = dataclasses.field(repr=False)
    names: list[str] | None
    n_known: int
    stability: float
    columns: dict[str, list[str]] = dataclasses.field(repr=False)
    segmenter: Segmenter = dataclasses.field(repr=False)

    @property
    def n_skills(self) -> int:
        """How many the model tells apart."""
        return len(np.unique(self.segmenter.model.skills))

    def name(self, skill: int) -> str:
        """Its text, or "skill" and its number."""
        return self.names[skill] if self.names and skill < len(self.names) else f"skill {skill}"

    def logs(self, trajectories: Sequence[Trajectory]) -> list[Log]:
        """Loaded episodes without their known labels, checked against the model and with its order of columns."""
        logs, names = [Log.of(episode.obs, episode.acts) for episode in trajectories], _columns(trajectories)
        for encoder in self.segmenter.encoders:
            _check_fit(encoder, logs[0])
        for key, ours in self.columns.items():
            theirs = names.get(key, ours)
            if theirs != ours and sorted(theirs) == sorted(ours):
                order = np.argsort(theirs, kind="stable")[np.argsort(np.argsort(ours, kind="stable"))]
                logs = [log._replace(obs={**log.obs, key: log.obs[key][:, order]}) for log in logs]
            elif theirs != ours:
                missing = [name for name in ours if name not in theirs]
                warnings.warn(
                    f"These episodes lack the columns {missing[:5]}, so theirs are taken in order.", stacklevel=4
                )
        return logs

    def applied_to(self, demos: Any) -> Skills:
        """The same skills, with the labels and keys of other episodes. Their own labels are not looked at."""
        trajectories = load_logs(demos)
        labels = self.segmenter.label(self.logs(trajectories))
        return dataclasses.replace(self, labels=labels, keys=list(map(source_keys, trajectories)))

    def predict(self, demos: Any) -> list[np.ndarray]:
        """The skills of other episodes, int (T,) each. Their own labels are not looked at."""
        return self.applied_to(demos).labels

    def score(self, truth: Sequence[Any], tolerance: int = TOLERANCE) -> Agreement:
        """Accuracy, NMI and boundary F1.

        Args:
            truth: Each episode's true labels (T,): numbers with -1 for unknown steps, or text with "". Skills that
                were found without labels are matched to them one to one.
            tolerance: By how many steps a boundary may be off.
        """
        true, match = [np.asarray(labels) for labels in truth], not self.n_known
        if any(labels.dtype.kind in "OSU" for labels in true):
            texts, index = np.unique(np.concatenate(true).astype(str), return_inverse=True)
            order = list(dict.fromkeys(["", *(self.names or ()), *texts]))
            numbered = np.array([order.index(text) - 1 for text in texts])[index]
            true, match = Timeline(list(map(len, true))).split(numbered), match or not self.names
        return agreement(self.labels, true, tolerance=tolerance, match=match)

    def _table(self, rows: Any, frames: dict[str, Any]) -> dict[str, np.ndarray]:
        """Rows of all the steps laid end to end, with a column for each entry of ``frames``."""
        ids = np.array([index if key.episode is None else key.episode for index, key in enumerate(self.keys)])
        steps, skills = np.concatenate([key.frames for key in self.keys]), np.concatenate(self.labels)[rows]
        table = {"episode_index": ids.repeat(list(map(len, self.labels)))[rows]}
        table |= {name: steps[own] for name, own in frames.items()} | {"skill": skills}
        if self.names:
            table["skill_name"] = np.array([self.name(skill) for skill in range(skills.max() + 1)], object)[skills]
        return table

    def steps(self) -> dict[str, np.ndarray]:
        """A row per step, for ``pandas.DataFrame``: ``episode_index``, ``frame_index``, ``skill``, and its name."""
        return self._table(slice(None), {"frame_index": slice(None)})

    def segments(self) -> dict[str, np.ndarray]:
        """A row per segment: ``episode_index``, ``first_frame``, ``last_frame``, ``skill``, and its name."""
        segments = Timeline(list(map(len, self.labels))).segments(np.concatenate(self.labels))
        return self._table(segments.first, {"first_frame": segments.first, "last_frame": segments.last})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an npz file to exactly ``path``, atomically."""
        storage.write(path, vars(self))


def _check_fit(encoder: Encoder, log: Log) -> None:
    found = log.acts if encoder.key == "acts" else log.obs.get(encoder.key)
    if found is None and encoder.key == "acts":
        raise ValueError(
            "These skills were found with actions, but the episodes have none. "
            "Find them again without: names={'acts': None}, or --name acts=null."
        )
    if found is None:
        raise ValueError(f"These skills need {encoder.key}, but the episodes have {list(log.obs)}.")
    if found[0].size != encoder.shape.prod() or (len(encoder.shape) > 1 and found.shape[1:] != tuple(encoder.shape)):
        shape = tuple(encoder.shape.tolist())
        raise ValueError(f"These skills need {encoder.key} of shape {shape}; found {found.shape[1:]}.")


def load_skills(path: str | os.PathLike[str]) -> Skills:
    """Opens a file from ``Skills.save``. Nothing is unpickled, so it is safe on files from strangers."""
    return Skills(**storage.read(path))


def _check_count(name: str, value: Any, most: float) -> None:
    if value is not None and (not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most):
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")


def find_skills(demos: Any, n_skills: int | None = None, seed: int = 0, *, min_duration: int | None = None) -> Skills:
    """Splits logs into skills. It needs no environment, no actions and no labels.

    Args:
        demos: Anything that ``load_demos`` takes. Known labels are kept, and guide the rest.
        n_skills: The number of skills. By default it is chosen.
        seed: For the searches' shares of the episodes.
        min_duration: The fewest steps in a segment. By default it follows how quickly the movements change.

    Returns:
        The skills. Those without known labels are numbered by their usual order.
    """
    _check_count("n_skills", n_skills, MAX_SKILLS)
    trajectories = load_logs(demos)
    logs = [Log.of(episode.obs, episode.acts, known_options(episode)) for episode in trajectories]
    _check_count("min_duration", min_duration, max(log.n_steps for log in logs))
    known = np.setdiff1d(np.concatenate([log.known for log in logs]), [-1])
    if len(known) > MAX_SKILLS or known.max(initial=0) > MAX_LABEL:
        raise ValueError(
            f"There may be {MAX_SKILLS} known skills, numbered up to {MAX_LABEL:,}; found {len(known):,}, up to "
            f"{known.max():,}. If those are not skills, leave them out with names={{'options': None}}, or "
            "--name options=null."
        )
    if n_skills is not None and n_skills < len(known):
        raise ValueError(f"The labels name {len(known)} skills, so n_skills cannot be {n_skills}.")
    segmenter, stability = fit_segmenter(logs, n_skills, min_duration=min_duration, seed=seed)
    keys, names = list(map(source_keys, trajectories)), label_names(trajectories) if len(known) else None
    skills = Skills(segmenter.label(logs), keys, names, len(known), stability, _columns(trajectories), segmenter)
    if n_skills is not None and skills.n_skills < n_skills:
        warnings.warn(f"Only {skills.n_skills} of the {n_skills} skills asked for could be told apart.", stacklevel=2)
    return skills
