"""What a trainer has inferred, in sentences."""

import sys
from collections.abc import Sequence

from tqdm.auto import tqdm

from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.rewards import ExportedReward, OptionRewardNet, StagedReward
from imitation_oirl.skills import LabelledDemos

_REPAIRED = "The reward has been repaired with failing episodes."


def about_the_task(net: OptionRewardNet, demos: LabelledDemos, recipe: Recipe, infers_actions: bool) -> list[str]:
    """The endings, the discount, the route and the actions, which are settled before training."""
    spec, route = net.spec, net.heads.progress
    sentences = [f"The discount is {spec.gamma:g}. Setting the generator's gamma changes it."]
    if spec.absorbing and demos.terminal.any():
        meaning, other = ("goals", "mistakes") if spec.has_goals else ("mistakes", "goals")
        remedy = f" If they are {other}, set demo_endings to {other!r}." * (recipe.demo_endings == "auto")
        count = f"{demos.terminal.sum()} of {len(demos.terminal)}"
        sentences.append(f"{count} demonstrations terminate, and those endings count as {meaning}.{remedy}")
    elif spec.absorbing:
        sentences.append("No demonstration terminates, so any termination counts as a failure.")
    if infers_actions:
        sentences.append("The demonstrations have no actions, so they are inferred from steps in the environment.")
    if route is not None:
        sentences.append(
            f"The demonstrations share a long detour in the columns {route.columns.tolist()}, so progress along it is "
            "rewarded. If a target blocks that route, set progress_weight to 0."
        )
    return sentences


def about_the_reward(reward: ExportedReward, recipe: Recipe) -> list[str]:
    """What the stages ask for, or that there are none although the recipe wanted them."""
    if isinstance(reward, StagedReward):
        return reward.describe()
    if recipe.reward == "stages" and not reward.user_nets:
        needs = (
            "Stages need whole episodes of vectors, or of grids whose counts of cells show the task, and no actions."
        )
        return [f"The reward is the discriminator's network. {needs}"]
    return []


def after_repair(sentences: Sequence[str], old: ExportedReward, new: StagedReward) -> list[str]:
    """With what a repaired reward wants in place of what the old one did."""
    outdated = [*about_the_reward(old, Recipe()), _REPAIRED]
    return [*(sentence for sentence in sentences if sentence not in outdated), _REPAIRED, *new.describe()]


def announce(sentences: Sequence[str]) -> None:
    """Prints sentences where progress bars go."""
    for sentence in sentences:
        tqdm.write(sentence, file=sys.stderr)
