"""What a trainer has inferred, in sentences."""

import sys
from collections.abc import Sequence

from tqdm.auto import tqdm

from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.algorithms.transfer_reward import TransferReward
from imitation_oirl.rewards import ExportedReward, StagedReward
from imitation_oirl.skills import LabelledDemos

_MOST_LISTED = 20
_REPAIRED = "The reward has been repaired with failing episodes."


def about_the_task(transfer: TransferReward, demos: LabelledDemos, infers_actions: bool) -> list[str]:
    """The discount, the endings, the strays, the actions and the route, which are settled before training."""
    spec, route, recipe, stages = transfer.net.spec, transfer.net.heads.progress, transfer.recipe, transfer.stages
    sentences = [f"The discount is {spec.gamma:g}. Setting the generator's gamma changes it."]
    if spec.absorbing and demos.terminal.any():
        meaning, other = ("goals", "mistakes") if spec.has_goals else ("mistakes", "goals")
        remedy = f" If they are {other}, set demo_endings to {other!r}." * (recipe.demo_endings == "auto")
        count = f"{demos.terminal.sum()} of {len(demos.terminal)}"
        sentences.append(f"{count} demonstrations terminate, and those endings count as {meaning}.{remedy}")
    elif spec.absorbing:
        sentences.append("No demonstration terminates, so any termination counts as a failure.")
    if stages is not None and spec.has_goals and stages.course.keeps_moving:
        sentences.append("They terminate in mid-stride, so they count as a gait whose finish line is not observed.")
    if stages is not None and len(strays := stages.strays.tolist()):
        listed = ", ".join(map(str, strays[:_MOST_LISTED])) + " and more" * (len(strays) > _MOST_LISTED)
        sentences.append(
            f"{len(strays)} demonstrations end far from where most do, so the reward leaves them out "
            f"(counted from 0: {listed})."
        )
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
