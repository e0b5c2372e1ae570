"""The picture of a segmentation: timelines over the signals, and what marks each skill."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from imitation_oirl.report.style import INK, option_color
from imitation_oirl.skills import Skills
from imitation_oirl.skills.marks import Marks

_MOST_TIMELINES, _MOST_TRACES, _MOST_LINES, _MOST_COLUMNS = 40, 3, 5, 12
_MOST_SEGMENTS, _WIDTH = 60, 2000
_LONGEST_NAME = 26


def _short(text: object, longest: int = _LONGEST_NAME) -> str:
    return str(text) if len(str(text)) <= longest else f"{str(text)[: longest - 1]}…"


def _colors(labels: np.ndarray) -> np.ndarray:
    present, index = np.unique(labels, return_inverse=True)
    return to_rgba_array([option_color(skill) for skill in present])[index]


def _episode_name(skills: Skills, index: int) -> str:
    return _short(index if skills.keys[index].episode is None else skills.keys[index].episode)


def _draw_timelines(axes: Axes, skills: Skills) -> None:
    shown = skills.labels[:_MOST_TIMELINES]
    longest = max(map(len, shown))
    steps = np.linspace(0, longest, min(longest, _WIDTH), endpoint=False).astype(int)
    image = np.zeros((len(shown), 6, len(steps), 4))
    for rows, labels in zip(image, shown, strict=True):
        rows[:5, steps < len(labels)] = _colors(labels[steps[steps < len(labels)]])
    extent = (0, longest, len(shown) - 0.4, -0.4)
    axes.imshow(image.reshape(-1, len(steps), 4), aspect="auto", interpolation="nearest", extent=extent)
    ticks = range(0, len(shown), 1 + len(shown) // 12)
    axes.set_yticks(ticks, [_episode_name(skills, index) for index in ticks])
    title = f"The first {len(shown)} of {len(skills.labels):,} episodes" if skills.labels[len(shown) :] else "Episodes"
    axes.set(title=title, xlabel="step")


def _draw_trace(axes: Axes, labels: np.ndarray, trace: np.ndarray, signals: list[str]) -> None:
    """One signal above another, on the colours of the skills."""
    changes = np.flatnonzero(np.diff(labels[: len(trace)])) + 1
    length = changes[_MOST_SEGMENTS] if len(changes) > _MOST_SEGMENTS else len(trace)
    steps, lines = np.arange(0, length, 1 + length // _WIDTH), trace[:, :_MOST_LINES]
    extent = (0, length, -max(1, lines.shape[1]), 0)
    axes.imshow(_colors(labels[steps])[None], aspect="auto", alpha=0.4, interpolation="nearest", extent=extent)
    for row, line in enumerate(lines[steps].T):
        axes.plot(steps, 0.85 * (line - (line.max() + line.min()) / 2) / max(np.ptp(line), 2) - row - 0.5, INK, lw=1)
    axes.set_yticks(-0.5 - np.arange(lines.shape[1]), list(map(_short, signals[:_MOST_LINES])))
    axes.set_xlabel("step")


def _draw_table(axes: Axes, table: np.ndarray, marks: Marks, names: list[str], title: str) -> None:
    image = axes.imshow(table[:, :_MOST_COLUMNS], cmap="RdBu_r", vmin=-2.5, vmax=2.5, aspect="auto")
    signals = list(map(_short, marks.signals[:_MOST_COLUMNS]))
    axes.set_xticks(range(len(signals)), signals, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set_title(title)
    axes.figure.colorbar(image, ax=axes, label="standard deviations")


def draw_skills(skills: Skills, marks: Marks) -> Figure:
    """The whole picture. Every text in it is drawn as it is, with no mathematics read into it."""
    names, n_traces = [_short(skills.name(skill)) for skill in marks.skills], min(_MOST_TRACES, len(marks.traces))
    heights = [
        0.3 + 0.2 * len(names),
        0.9 + 0.07 * min(len(skills.labels), _MOST_TIMELINES),
        2.6,
        1.8 + 0.2 * len(names),
    ]
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(13, sum(heights)), layout="constrained")
        key, timelines, traces, tables = np.ravel(np.array(figure.subfigures(4, height_ratios=heights)))
        handles = [
            Patch(color=option_color(skill), label=f" {name}: {_short(marks.words(index), 150)}")
            for index, (skill, name) in enumerate(zip(marks.skills, names, strict=True))
        ]
        key.legend(handles=handles, loc="center left", frameon=False)
        _draw_timelines(timelines.subplots(), skills)
        for index, axes in enumerate(traces.subplots(1, n_traces, sharey=True, squeeze=False).flat):
            _draw_trace(axes, skills.labels[index], marks.traces[index], marks.signals)
            axes.set_title(f"Episode {_episode_name(skills, index)}")
        if marks.signals:
            left, right = tables.subplots(1, 2)
            _draw_table(left, marks.levels, marks, names, "Level during the skill")
            _draw_table(right, marks.changes, marks, names, "Change from its start to its end")
    return figure
