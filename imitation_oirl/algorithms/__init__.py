"""Learning a reward, judging and repairing it, and adapting to a changed task."""

from imitation_oirl.algorithms.adapting.adapter import adapt
from imitation_oirl.algorithms.oirl import OIRL
from imitation_oirl.algorithms.option_gan import OptionGAN
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.algorithms.verdicts.judging import Judgement, Verdict, judge
from imitation_oirl.algorithms.verdicts.repairing import repair

__all__ = ["OIRL", "Judgement", "OptionGAN", "Recipe", "Verdict", "adapt", "judge", "repair"]
