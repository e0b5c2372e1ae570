"""Run folders, and the functions behind the ``oirl`` commands."""

from imitation_oirl.runs.folder import Run
from imitation_oirl.runs.settings import TrainSettings, TransferSettings
from imitation_oirl.runs.training import train
from imitation_oirl.runs.transferring import transfer
from imitation_oirl.runs.writing import Interrupted

__all__ = ["Interrupted", "Run", "TrainSettings", "TransferSettings", "train", "transfer"]
