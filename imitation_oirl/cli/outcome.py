"""What the commands that train print at their end."""

import json

from imitation_oirl.runs import Run
from imitation_oirl.runs.verdicts import next_command, verdict_of


def show(run: Run, how: str, as_json: bool) -> None:
    """Prints a run's verdict, and then what was done and what to do next."""
    verdict = verdict_of(run)
    if as_json:
        print(json.dumps({**verdict.as_dict(), "run": str(run.path), "steps": run.steps}))
    else:
        print(verdict)
        print(f"Trained {run.path} for {run.steps:,} steps{how and ', '}{how}. Next: {next_command(run, verdict)}")
