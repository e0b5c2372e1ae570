"""What some demonstrations hold, and whether they fit an environment."""

import contextlib
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from imitation.data.types import Trajectory, maybe_unwrap_dictobs

from imitation_oirl.demos import column_names, has_final_obs, known_options, label_names, load_demos, reading_notes
from imitation_oirl.demos.records import origin_of
from imitation_oirl.runs.config.settings import check_demo_kwargs
from imitation_oirl.runs.environments import environment_of, make_venv

_MOST_COLUMNS = 40
_MOST_COUNTED_VALUES = 20
_BLOCK_NUMBERS = 2**17


@dataclasses.dataclass(frozen=True)
class Spread:
    """Some numbers in brief."""

    min: float
    mean: float
    std: float
    max: float

    def __str__(self) -> str:
        return f"mean {self.mean:.5g}, std {self.std:.3g}, from {self.min:.5g} to {self.max:.5g}"


@dataclasses.dataclass(frozen=True)
class FieldSummary:
    """The observations, one key of Dict observations, or the actions."""

    shape: tuple[int, ...]
    dtype: str
    columns: list[Spread]
    """One per number; or one for them all, if a step has more than 40."""
    counts: dict[int, int] | None
    """How often each value occurs, if a step has one whole number and there are few values."""
    names: list[str] | None = None
    """The source's name for each column."""

    def lines(self) -> list[str]:
        """The figures, as a table."""
        if self.counts is not None:
            total = sum(self.counts.values())
            return [", ".join(f"{value}: {count / total:.1%}" for value, count in self.counts.items())]
        if len(self.columns) == 1:
            return [str(self.columns[0])]
        names = self.names or list(map(str, range(len(self.columns))))
        width = max(map(len, ["column", *names]))
        rows = [
            name.rjust(width)
            + "".join(f"{x:>12.4g}" for x in vars(column).values())
            + "  constant" * (column.min == column.max)
            for name, column in zip(names, self.columns, strict=True)
        ]
        return ["column".rjust(width) + "".join(f"{name:>12}" for name in vars(self.columns[0])), *rows]


@dataclasses.dataclass(frozen=True)
class DemoSummary:
    """Demonstrations in brief."""

    n_episodes: int
    n_steps: int
    lengths: Spread
    returns: Spread | None
    """None if they have no rewards."""
    n_terminated: int
    """The other episodes timed out, or were cut off."""
    n_without_final_obs: int
    n_labelled_steps: int
    """Steps whose option is known."""
    labels: list[str] | None
    """The text of each known option."""
    n_successful: int | None
    """None if the source does not record success."""
    fields: dict[str, FieldSummary]
    notes: list[str]
    """What was inferred or corrected while reading, apart from the warnings."""
    warnings: list[str]
    env: str | None
    misfit: str | None
    """Why they do not fit ``env``. None if they do, or if there was none to check against."""

    def __str__(self) -> str:
        lines = [
            f"{self.n_episodes:,} episodes, {self.n_steps:,} steps",
            f"lengths: {self.lengths}",
            f"returns: {self.returns or 'not recorded'}",
            f"endings: {self.n_terminated:,} terminated, {self.n_episodes - self.n_terminated:,} timed out or cut off",
        ]
        if self.n_without_final_obs:
            lines.append(f"final observation: missing in {self.n_without_final_obs:,} episodes")
        if self.n_labelled_steps:
            lines.append(f"known options: {self.n_labelled_steps:,} steps" + f", {self.labels}" * bool(self.labels))
        if self.n_successful is not None:
            lines.append(f"successful: {self.n_successful:,} episodes")
        for name, field in self.fields.items():
            lines += [f"{name}: shape {field.shape}, {field.dtype}", *(f"  {line}" for line in field.lines())]
        lines += [f"note: {note}" for note in self.notes]
        lines += [f"warning: {warning}" for warning in self.warnings]
        if self.env is not None:
            doubt = " Read the warnings before you train." * bool(self.warnings)
            lines.append(f"Fits {self.env}.{doubt}" if self.misfit is None else f"Does not fit {self.env}.")
        return "\n".join(lines)


def _spreads(table: np.ndarray) -> list[Spread]:
    """Of each column. Blocks of rows are turned over, since NumPy is slow to reduce down narrow columns."""
    size, parts = max(1, _BLOCK_NUMBERS // table.shape[1]), []
    for start in range(0, len(table), size):
        block = table[start : start + size].T.astype(float, order="C")
        parts.append((block.min(1), block.mean(1), block.var(1), block.max(1), np.full(len(block), block.shape[1])))
    lows, means, variances, highs, counts = map(np.array, zip(*parts, strict=True))
    mean = np.average(means, 0, counts)
    std = np.average(variances + (means - mean) ** 2, 0, counts) ** 0.5
    return [Spread(*column) for column in np.transpose([lows.min(0), mean, std, highs.max(0)]).tolist()]


def _field(arrays: Sequence[np.ndarray], names: list[str] | None) -> FieldSummary:
    rows = np.concatenate(arrays)
    width, counts = rows[0].size, None
    if width == 1 and rows.dtype.kind in "biu":
        found, occurrences = np.unique(rows, return_counts=True)
        if len(found) <= _MOST_COUNTED_VALUES:
            counts = dict(zip(found.astype(int).tolist(), occurrences.tolist(), strict=True))
    columns = _spreads(rows.reshape(-1, width if width <= _MOST_COLUMNS else 1))
    return FieldSummary(rows.shape[1:], str(rows.dtype), columns, counts, names)


def _fields(demos: Sequence[Trajectory]) -> dict[str, FieldSummary]:
    arrays: dict[str, list[np.ndarray]] = {}
    for demo in demos:
        obs = maybe_unwrap_dictobs(demo.obs if has_final_obs(demo) else demo.obs[:-1])
        parts = {f"obs/{key}": part for key, part in obs.items()} if isinstance(obs, dict) else {"obs": obs}
        for name, part in (parts | {"acts": demo.acts}).items():
            arrays.setdefault(name, []).append(part)
    found = column_names(demos)
    names = {f"obs/{key}": part for key, part in found.items()} if isinstance(found, dict) else {"obs": found}
    return {name: _field(parts, names.get(name)) for name, parts in arrays.items() if parts[0].size}


def inspect_demos(
    demos: Any,
    env: str | None = None,
    *,
    demo_kwargs: dict[str, Any] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: list[Any] | None = None,
) -> DemoSummary:
    """Describes demonstrations. Nothing is unpickled.

    Args:
        demos: Anything that ``load_demos`` takes.
        env: A Gymnasium id to check them against. Its time limit also tells time-outs from terminations.
        demo_kwargs: For ``load_demos``.
        env_kwargs: As in ``EnvSettings``.
        wrappers: The same.

    Raises:
        ValueError: If they cannot be read at all. Not fitting ``env`` is reported in ``misfit``.
    """
    check_demo_kwargs(demo_kwargs or {})
    keywords: dict[str, Any] = {"require_actions": None, **(demo_kwargs or {})}
    trajectories = misfit = None
    with contextlib.ExitStack() as stack:
        if env is not None or env_kwargs or wrappers:
            task = environment_of(None, {"env": env, "env_kwargs": env_kwargs, "wrappers": wrappers})
            venv = stack.enter_context(contextlib.closing(make_venv(task, 1)))
        caught = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always", UserWarning)
        if env is not None:
            try:
                trajectories = load_demos(demos, venv, **keywords)
            except ValueError as error:
                misfit = str(error)
        trajectories = trajectories or load_demos(demos, **keywords)

    lengths = np.array([[len(demo)] for demo in trajectories])
    returns = np.array([[demo.rews.sum()] for demo in trajectories if hasattr(demo, "rews")])
    labels = [known for known in map(known_options, trajectories) if known is not None]
    successes = [success for demo in trajectories if (success := origin_of(demo).success) is not None]
    doubts = list(dict.fromkeys(str(x.message) for x in caught if issubclass(x.category, UserWarning)))
    return DemoSummary(
        n_episodes=len(trajectories),
        n_steps=int(lengths.sum()),
        lengths=_spreads(lengths)[0],
        returns=_spreads(returns)[0] if len(returns) else None,
        n_terminated=sum(bool(demo.terminal) for demo in trajectories),
        n_without_final_obs=sum(not has_final_obs(demo) for demo in trajectories),
        n_labelled_steps=sum(int((known >= 0).sum()) for known in labels),
        labels=label_names(trajectories),
        n_successful=sum(successes) if successes else None,
        fields=_fields(trajectories),
        notes=[note for note in reading_notes(trajectories) if note not in doubts],
        warnings=doubts,
        env=env,
        misfit=misfit,
    )
