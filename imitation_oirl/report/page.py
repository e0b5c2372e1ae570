"""A run as one HTML file that needs nothing else."""

import base64
import hashlib
import io
import os
import warnings
from collections.abc import Iterator
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from PIL import Image
from tqdm.auto import tqdm

from imitation_oirl.atomic import atomic_write, check_writable
from imitation_oirl.report import panels
from imitation_oirl.report.film import Film, RenderError, plot_filmstrip, record_film
from imitation_oirl.report.findings import list_findings, number
from imitation_oirl.report.options import option_durations
from imitation_oirl.report.study import POLICY, Study, study_run
from imitation_oirl.report.style import INK, MUTED, option_color
from imitation_oirl.rewards import StagedReward
from imitation_oirl.runs import Run
from imitation_oirl.runs.config import yaml_text
from imitation_oirl.runs.verdicts import next_command

_INCHES = {"wide": 10.0, "half": 4.7, "third": 3.3, "map": 2.7, "phone": 3.9}
_LONGEST_FILM = 500
_SIGNATURE = '<meta name="generator" content="sb3-oirl">'
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), MUTED),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right"), False),
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
}


def write_report(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    render: bool = True,
    progress_bar: bool = True,
) -> Path:
    """Writes a page about a run's latest checkpoint, and returns its path.

    Args:
        run: A run from ``train`` or ``transfer``, or its folder. It need not have finished.
        out: An ``.html`` file; by default ``report.html`` in the run's folder. Only an older report is replaced.
        render: Whether to film an episode. If the environment cannot render, the page says why.
        progress_bar: Whether to show one.
    """
    run = Run(run)
    path = run.path / "report.html" if out is None else Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{path} must end in .html.")
    if out is None and path.is_symlink():  # A stranger's run could point it anywhere.
        raise ValueError(f"{path} is a link. Name the file to write with --out.")
    check_writable(path)
    if path.exists() and _SIGNATURE not in path.read_text(errors="replace"):
        raise ValueError(f"{path} exists and is not a report. Choose another name.")
    with tqdm(total=3, desc="Report", bar_format="{l_bar}{bar}| {elapsed}{postfix}", disable=not progress_bar) as bar:
        bar.set_postfix_str("measuring")
        study = study_run(run)
        bar.update()
        bar.set_postfix_str("rendering")
        film, excuse = _film(study, render)
        bar.update()
        bar.set_postfix_str("drawing")
        page = _page(study, film, excuse)
        bar.update()
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))
    return path


def _film(study: Study, render: bool) -> tuple[Film | None, str]:
    """A film about as long as the policy's episodes, or why there is none."""
    if not render or POLICY not in study.episodes:
        return None, "There is no policy yet." if render else "Rendering was turned off."
    try:
        return record_film(study.run, int(np.clip(max(map(len, study.episodes[POLICY])), 100, _LONGEST_FILM))), ""
    except RenderError as error:
        return None, str(error)


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(panel: panels.Panel, shape: str) -> str:
    """As an image an SVG runs no script, and its ids cannot clash with another's."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser's fonts draw the text.
        figure, file = Figure((_INCHES[shape], panel.height), layout="constrained"), io.BytesIO()
        panel.draw(figure.subplots())
        figure.savefig(file, format="svg", dpi=150, metadata={"Date": None})
    return _data_url("svg+xml", file.getvalue())


def _drawn(panel: panels.Panel) -> dict[str, Any]:
    """A wide plot is drawn again for phones, where its text would be too small to read."""
    phone = _picture(panel, "phone") if panel.shape == "wide" else None
    return {**panel._asdict(), "source": _picture(panel, panel.shape), "phone_source": phone}


def _frame(pixels: np.ndarray) -> str:
    """The smaller of PNG, which suits drawings, and JPEG, which suits scenes."""
    files = {kind: io.BytesIO() for kind in ("png", "jpeg")}
    for kind, file in files.items():
        Image.fromarray(pixels).save(file, kind)
    return min((_data_url(kind, file.getvalue()) for kind, file in files.items()), key=len)


def _film_fields(film: Film) -> dict[str, Any]:
    starts = np.flatnonzero(np.diff(film.options, prepend=-1))
    return {
        "frames": list(zip(map(_frame, film.frames), film.steps, film.options[film.steps], strict=True)),
        "stretches": list(zip(film.options[starts], np.diff(starts, append=len(film.options)), strict=True)),
        "n_steps": len(film.options),
        "ended": film.ended,
    }


def _headlines(study: Study) -> Iterator[tuple[str, str, str]]:
    """Each is a name, a value and a remark."""
    run, lengths = study.run, study.demo_lengths
    if study.has_true_reward and (mean := study.policy_return) is not None:
        others = {"expert": study.expert_returns, "random": study.random_returns}
        remark = ", ".join(f"{name} {number(x.mean())}" for name, x in others.items() if x is not None)
        yield "Policy's true return", number(mean), remark
    yield "Environment steps", f"{run.steps:,}", "finished" if run.finished else f"of {run.settings.steps:,}"
    remark = f"{lengths.sum():,} steps" + " in the source task" * study.is_transfer
    yield "Demonstrations", f"{len(lengths):,}", remark
    if study.labels:
        duration = np.concatenate(option_durations(study.labels)).mean()
        yield "Options", str(run.settings.n_options), f"lasting {number(duration)} steps on average"


def _page(study: Study, film: Film | None, excuse: str) -> str:
    run, files = study.run, resources.files(__package__)
    rollout = list(panels.path_panels(study))
    if film is not None and not rollout:
        caption = "The same episode, over bars in its options' colours." if study.labels else "The same episode."
        rollout.append(panels.Panel("Frames", caption, partial(plot_filmstrip, film=film, n_frames=5), "wide", 2.2))
    plots = {
        "verdict": panels.verdict_panels(study),
        "learning": panels.learning_panels(study),
        "options": panels.option_panels(study),
        "reward": panels.reward_panels(study),
        "rollout": rollout,
    }
    wishes = study.reward.describe() if isinstance(study.reward, StagedReward) else []
    template, css, script = (files.joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return jinja.from_string(template).render(
        name=run.path.resolve().name,
        run=run,
        headlines=list(_headlines(study)),
        verdict=study.verdict,
        next_command=study.verdict and next_command(run, study.verdict),
        wishes=wishes,
        guesses=[sentence for sentence in run.guesses if sentence not in wishes],
        findings=list_findings(study),
        plots={section: [_drawn(panel) for panel in group] for section, group in plots.items()},
        colors=[option_color(option) for option in range(run.settings.n_options or 1)],
        reward_colors=[option_color(option) for option in range(study.reward.n_heads if study.reward else 0)],
        film=None if film is None else _film_fields(film),
        excuse=excuse,
        settings=yaml_text.dump(run.settings.as_dict()),
        versions=run.status.get("versions", {}),
        css=css,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
