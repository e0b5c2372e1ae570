"""Rewrites the tables in the README and the docs from the saved rows, the page of timings and Recipe's docstring.

python benchmarks/tables.py

A table stands between ``<!-- table: NAME -->`` and ``<!-- end -->``.
"""

import re
from pathlib import Path

import docstring_parser
import numpy as np
import results_file

from imitation_oirl import Recipe
from imitation_oirl.bench import summary, transfer
from imitation_oirl.bench.adapting import OURS, PEERS, WITHOUT_REWARD

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", *(ROOT / "docs" / f"{x}.md" for x in ("benchmarks", "oirl", "performance", "tabular")))
NOT_RUN = "not run"
THRESHOLDS_SET_ON = ("PickPlace", "PointGoal", "Lander", "Hopper", "DoorKey", "BigAntMaze", "BigAnt", "AmputatedAnt")
THRESHOLDS_SET_ON += ("MetaWorldButton", "MetaWorldWindow")


def markdown(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))


def values(suite, task, method, column="score"):
    rows = [row for row in results_file.read(suite) if (row["task"], row["method"]) == (task, method)]
    return [float(row[column]) for row in sorted(rows, key=lambda row: int(row["seed"])) if row.get(column)]


def cell(scores):
    """The mean and each seed's; from four seeds, the interquartile mean, its interval and the worst seed."""
    if len(scores) > 3:
        found = summary.estimate(scores, "iqm")
        return f"{found.value:.2f} [{found.low:.2f}, {found.high:.2f}], worst {min(scores):.2f} of {len(scores)}"
    each = f" ({', '.join(f'{score:.2f}' for score in scores)})" if len(scores) > 1 else " (1 seed)"
    return f"{np.mean(scores):.2f}{each}" if scores else NOT_RUN


def mean(numbers, form=".2f"):
    return format(np.mean(numbers), form) if len(numbers) else NOT_RUN


def plan(suite):
    jobs = transfer.SUITES[suite].jobs
    return list(dict.fromkeys(task for job in jobs for task in job.tasks)), list(dict.fromkeys(x.method for x in jobs))


def scores(suite, tasks=None, methods=None):
    """Tasks by methods. Methods without any row are listed below."""
    tasks, methods = tasks or plan(suite)[0], methods or plan(suite)[1]
    missing = [method for method in methods if not any(values(suite, task, method) for task in tasks)]
    shown = [method for method in methods if method not in missing]
    rows = [[task, *(cell(values(suite, task, method)) for method in shown)] for task in tasks]
    table = [markdown(["Task", *(f"`{method}`" for method in shown)], rows)] * bool(shown)
    return "\n\n".join(table + [f"Not run yet: {', '.join(f'`{method}`' for method in missing)}."] * bool(missing))


def outside():
    def row(task):
        ours, theirs = (
            [x for x in results_file.read("outside") if (x["task"], x["method"]) == (task, name)]
            for name in ("oirl", "true-reward")
        )
        measures = [mean([float(x["value"]) for x in rows], ".4g") for rows in (ours, theirs)]
        stages = ", ".join(sorted({x["stages"] for x in ours}))
        return [
            cell(values("outside", task, "oirl")),
            *measures,
            mean(values("outside", task, "oirl", "source_policy"), ".3g"),
            stages,
        ]

    header = ["Task", "Score", "Measure", "On the true reward", "The source's policy", "Stages"]
    return markdown(header, [[task, *row(task)] for task in plan("outside")[0]])


def headline():
    def row(name, suite, tasks):
        measured = {task: scores for task in tasks if (scores := values(suite, task, "oirl"))}
        listed = ", ".join(f"{task} {np.mean(scores):.2f}" for task, scores in measured.items())
        runs = f"{sum(map(len, measured.values()))} of {3 * len(tasks)}"
        return [name, mean([np.mean(scores) for scores in measured.values()]), listed, runs]

    earlier = [task for tasks in transfer.UNSEEN[:-1] for task in tasks]
    rows = (
        row("The latest unseen set: first results", "first_unseen", transfer.UNSEEN[-1]),
        row("The earlier unseen sets: first results", "first_unseen", earlier),
        row("All those sets, with today's defaults", "outside", [*earlier, *transfer.UNSEEN[-1]]),
        row("Developed on", "outside", transfer.OUTSIDE),
    )
    return markdown(["Tasks", "Mean", "Each", "Runs so far"], rows)


def adapting():
    methods = [method for method in plan("adapt")[1] if method not in PEERS]
    return scores("adapt", transfer.ADAPTED, methods)


def sooner():
    """Medians over seeds. A run that never got there counts with what it used, and makes the figure a lower bound."""

    def cost(task, method):
        rows = [row for row in results_file.read("adapt") if (row["task"], row["method"]) == (task, method)]
        if not rows:
            return NOT_RUN
        steps, seconds = (
            np.median([float(row.get(f"{unit}_to_80") or row[f"policy_{unit}"]) for row in rows])
            for unit in ("steps", "seconds")
        )
        reached = sum(bool(row.get("steps_to_80")) for row in rows)
        return f"{'over ' * (2 * reached <= len(rows))}{steps / 1000:.0f}k, {seconds:.0f} s ({reached} of {len(rows)})"

    methods, tasks = (OURS, *PEERS), transfer.ADAPTED
    return markdown(["Task", *(f"`{x}`" for x in methods)], ([x, *(cost(x, y) for y in methods)] for x in tasks))


def adapted_ants():
    def row(task, suite):
        measured = (("adapt", OURS), ("adapt", WITHOUT_REWARD), (suite, "oirl-4"))
        return [task, *(cell(values(name, task, method, "value")) for name, method in measured)]

    header = ["Task", f"`{OURS}`", f"`{WITHOUT_REWARD}`", "`transfer`, with three times the steps"]
    return markdown(header, [row("AmputatedAnt", "gait"), row("AmputatedAntMaze", "mazes")])


def verdict_column(tuned):
    def share(verdict, among):
        return f"{sum(row['verdict'] == verdict for row in among)} of {len(among)}"

    rows = [row for row in results_file.read("verdicts") if (row["task"] in THRESHOLDS_SET_ON) == tuned]
    bad, good = ([row for row in rows if test(float(row["truth"]))] for test in (lambda x: x < 0.5, lambda x: x > 0.8))
    errors = [abs(float(row["estimate"]) - np.clip(float(row["truth"]), 0, 1)) for row in rows]
    slowest = max((float(row["seconds"]) for row in rows), default=0)
    counts = len({row["task"] for row in rows}), share("succeeds", bad), share("fails", good), share("unsure", rows)
    return [*counts, mean(errors), f"{slowest:.1f}"]


def verdicts():
    columns = verdict_column(tuned=False), verdict_column(tuned=True)
    names = ("Tasks", '"Succeeds", of the policies under 0.5', '"Fails", of those over 0.8', '"Unsure", of all')
    names += ("Mean error of the estimate", "Most seconds for 32 episodes")
    return markdown(["", "Other tasks", "Tasks that the thresholds were set on"], zip(names, *columns, strict=True))


def repairs():
    rows = [
        [
            x["task"],
            f"`{x['method']}`, seed {x['seed']}",
            x["cause"],
            f"{float(x['before']):.2f}",
            x["rounds"],
            f"{float(x['after']):.2f}",
        ]
        for x in results_file.read("repairs")
    ]
    return (
        markdown(["Task", "Reward", "Cause found", "Score before", "Rounds", "After"], rows) if rows else "Not run yet."
    )


def learning():
    def row(task):
        peer, ours = (values("learning", task, method) for method in ("ppo", "dac-4"))
        cells = (f"{np.mean(x):,.0f} ({'; '.join(f'{score:,.0f}' for score in x)})" for x in (peer, ours))
        return [task, *cells, f"{np.mean(ours) / np.mean(peer):.0%}"]

    header = ["Mean (each seed)", "SB3 PPO", "OptionPPO, K = 4", "Share of PPO"]
    return markdown(header, map(row, ("HalfCheetah-v4", "Walker2d-v4")))


def tabular():
    tasks = {"Grid, features as given": "grid-original-10", "Transformed": "grid-transformed-10"}
    tasks |= {"Perturbed": "grid-perturbed-10", "Sailing": "sailing-32"}
    methods = {"Natural": "natural", "RPROP": "rprop", "Plain": "plain", "Max-margin": "max-margin"}
    methods |= {"Projection": "projection", "MCE IRL": "mce", "OIRL": "oirl-4", "`best-linear`": "best-linear"}

    def row(method):
        return [
            summary.estimate(x, "mean") if (x := values("tabular", task, method)) else "" for task in tasks.values()
        ]

    return markdown(["", *tasks], ([name, *row(method)] for name, method in methods.items()))


def timed(heading):
    """A column of a table on the page of timings, which are in no result file."""
    text = (ROOT / "docs" / "performance.md").read_text("utf-8")
    table = next(block for block in text.split("\n\n") if f"| {heading} |" in block.partition("\n")[0])
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    return np.array([float(row[header.index(heading)].replace(",", "")) for row in rows])


def span(numbers, form=".1f"):
    return f"{min(numbers):{form}} to {max(numbers):{form}}"


def figures():
    """The README's figures on everything but transfer."""
    n_tasks, passed, failed, *_ = verdict_column(tuned=False)
    repaired = [float(row["after"]) >= 0.8 for row in results_file.read("repairs")]
    adapted = [np.mean(values("adapt", task, OURS)) for task in transfer.ADAPTED]
    logs = {row["task"] for row in results_file.read("skills")} - {"mocap6"}
    ours, peers = (
        np.mean([min(np.mean(values("skills", log, name) or 1) for name in names) for log in logs])
        for names in (["skills"], ["hmm", "change-points", "k-means", "cloning"])
    )
    eager = timed("Not compiled")
    rows = {
        "[Verdicts](docs/verdicts.md)": f"On {n_tasks} tasks that they were not tuned on, they passed {passed} bad "
        f"policies, and failed {failed} good ones",
        "[Repair](docs/verdicts.md#repair)": f"It mended {sum(repaired)} of {len(repaired)} rewards that had trained "
        "no working policy, on its development tasks",
        "[`adapt`](docs/adapt.md)": f"Success is {span(adapted, '.0%')} on its {len(adapted)} development tasks",
        "[`find_skills`](docs/skills.md)": "It labels any log without a simulator. On scripted tasks it gets "
        f"{ours:.0%} of frames wrong, against {peers:.0%} for the best of four other methods",
        "`OIRL`'s speed": f"{span(timed('OIRL') / timed("imitation's AIRL"))} times imitation's AIRL, once compiled",
        "OptionPPO's speed": f"{span(timed('Ours / faster peer'))} times the faster of SB3's and SBX's PPO. Without a "
        f"C++ compiler, {span(timed('Not compiled / SB3'))} times SB3's, and slower than SBX in "
        f"{sum(eager < timed('SBX PPO'))} of {len(eager)} cases. A GPU helps only with images",
    }
    return markdown(["Part", "Measured"], rows.items())


def recipe():
    described = {
        x.arg_name: " ".join(x.description.replace("``", "`").split())
        for x in docstring_parser.parse(Recipe.__doc__).params
    }
    assert described.keys() == vars(Recipe()).keys()
    return markdown(
        ["Setting", "Default", "Meaning"],
        ([f"`{name}`", f"`{getattr(Recipe(), name)!r}`", text] for name, text in described.items()),
    )


TABLES = {
    "recipe": recipe,
    "headline": headline,
    "figures": figures,
    "outside": outside,
    "first": lambda: scores("first_unseen", [x for tasks in transfer.UNSEEN for x in tasks], ["oirl", "true-reward"]),
    "controls": lambda: scores("outside", transfer.OUTSIDE, plan("outside")[1][2:]),
    "adapt": adapting,
    "adapt_later": lambda: scores("adapt", transfer.ADAPTED_LATER, [OURS]),
    "sooner": sooner,
    "adapted_ants": adapted_ants,
    "verdicts": verdicts,
    "repairs": repairs,
    "learning": learning,
    "tabular": tabular,
    "quickstart": lambda: scores("quickstart", ["CartPole-v1", "Pendulum-v1"], ["oirl-4", "ppo-on-reward"]),
    **{suite: lambda suite=suite: scores(suite) for suite in ("gait", "grids", "mazes", "ablation", "imitation")},
}


def updated(text):
    pattern = r"<!-- table: (\w+) -->.*?<!-- end -->"
    return re.sub(
        pattern, lambda x: f"<!-- table: {x[1]} -->\n\n{TABLES[x[1]]()}\n\n<!-- end -->", text, flags=re.DOTALL
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text("utf-8")), "utf-8")
