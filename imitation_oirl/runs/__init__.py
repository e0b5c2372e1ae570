"""Run folders, and the functions behind the ``oirl`` commands."""

from imitation_oirl.parallel import JobsFailed
from imitation_oirl.runs.adapting import adapt
from imitation_oirl.runs.checkpoints import Interrupted
from imitation_oirl.runs.comparing import OptionComparison, compare_options
from imitation_oirl.runs.config.settings import AdaptSettings, EnvSettings, RunSettings, TrainSettings, TransferSettings
from imitation_oirl.runs.evaluating import Evaluation, check_reward, evaluate
from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.inspecting import DemoSummary, inspect_demos
from imitation_oirl.runs.recording import record
from imitation_oirl.runs.repairing import repair
from imitation_oirl.runs.segmenting import segment
from imitation_oirl.runs.store.imports import trust
from imitation_oirl.runs.sweeps.sweeping import sweep
from imitation_oirl.runs.training import train
from imitation_oirl.runs.transferring import transfer

__all__ = [
    "AdaptSettings",
    "DemoSummary",
    "EnvSettings",
    "Evaluation",
    "Interrupted",
    "JobsFailed",
    "OptionComparison",
    "Run",
    "RunSettings",
    "TrainSettings",
    "TransferSettings",
    "adapt",
    "check_reward",
    "compare_options",
    "evaluate",
    "inspect_demos",
    "record",
    "repair",
    "segment",
    "sweep",
    "train",
    "transfer",
    "trust",
]
