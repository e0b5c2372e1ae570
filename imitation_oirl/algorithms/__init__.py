"""The learners."""

from imitation_oirl.algorithms.oirl import OIRL
from imitation_oirl.algorithms.option_gan import OptionGAN
from imitation_oirl.algorithms.recipe import Recipe

__all__ = ["OIRL", "OptionGAN", "Recipe"]
