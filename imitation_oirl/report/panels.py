"""Which plots a report holds, and what it says about each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from imitation_oirl.report import curves, grids, influence, options, rewards, routes
from imitation_oirl.report.findings import listed
from imitation_oirl.report.stages import plot_levels, plot_reach
from imitation_oirl.report.study import DEMONSTRATIONS, POLICY, RANDOM, Study
from imitation_oirl.report.style import EXPERT, INK, MUTED, add_legend_above
from imitation_oirl.rewards import ExportedReward, StagedReward
from imitation_oirl.rewards.steps import Steps
from imitation_oirl.rl.logs import LEARNED_REWARD
from imitation_oirl.skills import OptionLabels

_TIMELINES, _PATHS, _RESPONSES, _MAPS, _PICTURES = 24, 12, 3, 8, 2
_PICTURE_ROWS, _CLOSE_UP = 64, 100


class Panel(NamedTuple):
    """One plot."""

    title: str
    caption: str
    draw: Callable[[Axes], None]
    shape: str = "half"
    """The share of the page's width that it takes: ``"wide"``, ``"half"``, ``"third"``, or ``"map"`` for a quarter."""
    height: float = 3.0
    """In inches."""


def verdict_panels(study: Study) -> Iterator[Panel]:
    """How far episodes get through a staged reward."""
    reward = study.reward
    if isinstance(reward, StagedReward) and reward.criteria is not None:
        caption = "By the demonstrations' criteria. The policy's actions are sampled here."
        yield Panel("How far episodes get", caption, partial(plot_reach, reward=reward, groups=study.episodes))
        whose = "The new policy's episodes" if study.is_transfer else "The demonstrations"
        levels = partial(plot_levels, reward=reward, episodes=study.shown[:_PATHS])
        yield Panel("Their level over time", f"{whose}, in the colours of the stages.", levels)


def learning_panels(study: Study) -> list[Panel]:
    """The curves that the log holds."""
    panels = list(_curve_panels(study))
    return [panel._replace(shape="third", height=2.7) for panel in panels] if len(panels) == 3 else panels


def _curve_panels(study: Study) -> Iterator[Panel]:
    metrics, plot = study.metrics, partial(curves.plot_learning, metrics=study.metrics)
    band = " The band holds the middle 80% of the demonstrations."
    if curves.find_curve(metrics, LEARNED_REWARD):
        caption = "Per step. If it still rises at the end, more steps should help."
        caption += " If it has long been flat and the policy fails, repair the reward."
        yield Panel("Learned reward", caption, partial(plot, name=LEARNED_REWARD))
    if study.has_true_reward and curves.find_curve(metrics, curves.RETURN):
        caption = "The environment's own reward, which no learner sees, over the latest 100 episodes."
        draw = partial(plot, expert=study.expert_returns, random=study.random_returns)
        yield Panel("True return", caption + band * (study.expert_returns is not None), draw)
    if curves.find_curve(metrics, "rollout/success_rate"):
        caption = "The share of the latest 100 episodes that the environment calls a success."
        yield Panel("Success rate", caption, partial(plot, name="rollout/success_rate"))
    lengths = curves.find_curve(metrics, "rollout/ep_len_mean")
    if lengths and (np.ptp(lengths[1]) or np.any(study.demo_lengths != lengths[1][0])):
        expert = None if study.is_transfer or study.demo_lengths.max() == 1 else study.demo_lengths
        draw = partial(plot, name="rollout/ep_len_mean", expert=expert)
        yield Panel("Episode length", "In steps." + band * (expert is not None), draw)
    if curves.find_curve(metrics, "disc_acc", "disc"):
        caption = "How often it tells the expert's steps from the learners'."
        caption += " A scout that starts cold is easy to tell apart." * bool(curves.accuracy_against(metrics, "scout"))
        yield Panel("Discriminator's accuracy", caption, partial(curves.plot_discriminator, metrics=metrics))


def option_panels(study: Study) -> Iterator[Panel]:
    """Timelines, usage and durations, for a policy with several options."""
    labels = study.labels
    if not labels:
        return
    whose = "the new policy's episodes" if study.is_transfer else "the demonstrations"
    first = labels[:_TIMELINES]
    caption = f"The likeliest options in {len(first)} of {whose}. Paler steps are less certain."
    if not study.is_transfer and len(labels) < len(study.demo_lengths):
        caption += " Rows are numbered within an evenly spaced sample."
    yield Panel("Timelines", caption, partial(options.plot_timelines, labels=first), "wide", 1.2 + 0.11 * len(first))
    longest = max(len(episode.path) for episode in first)
    if longest > 3 * _CLOSE_UP and np.concatenate(options.option_durations(first)).mean() < _CLOSE_UP / 4:
        starts = [OptionLabels(episode.probs[:_CLOSE_UP], episode.path[:_CLOSE_UP]) for episode in first[:6]]
        yield Panel(f"The first {_CLOSE_UP} steps", "", partial(options.plot_timelines, labels=starts), "wide", 1.5)
    height = max(2.4, 0.8 + 0.24 * labels[0].probs.shape[1])
    caption = f"Over {sum(len(episode.path) for episode in labels):,} steps of {whose}."
    yield Panel("Usage", caption, partial(options.plot_usage, labels=labels), "third", height)
    caption = "The median, the middle half and the range."
    yield Panel("Durations", caption, partial(options.plot_durations, labels=labels), "third", height)
    if curves.find_curve(study.metrics, "options/usage_0"):
        draw = partial(curves.plot_usage_curves, metrics=study.metrics)
        yield Panel("Usage in training", "Shares of the policy's own steps.", draw, "third", height)


def path_panels(study: Study) -> Iterator[Panel]:
    """On a grid world or the map of a route, where the demonstrations and the policy go."""
    reward = study.reward
    if reward is None or not (routes.has_map(reward) or grids.is_world(reward.observation_space)):
        return
    for name, title in ((DEMONSTRATIONS, "Demonstrated paths"), (POLICY, "The policy's paths")):
        episodes = study.episodes[name]
        draw: Callable[..., None] = partial(routes.plot_routes, reward=reward)
        chosen = list(range(len(episodes)))
        if not routes.has_map(reward):
            cells = grids.world_cells(np.asarray(episodes[0].obs[0]))
            chosen = [n for n in chosen if np.array_equal(grids.world_cells(np.asarray(episodes[n].obs[0])), cells)]
            draw = partial(grids.plot_paths, world=cells)
        chosen = chosen[:_PATHS]
        paths = [study.labels[n].path for n in chosen] if study.labels and episodes is study.shown else None
        caption = "With sampled actions." if name == POLICY else "In the source task." * study.is_transfer
        yield Panel(title, caption, partial(draw, episodes=[episodes[n] for n in chosen], options=paths))


def reward_panels(study: Study) -> Iterator[Panel]:
    """Who earns the reward, and what it reads."""
    reward, probes = study.reward, study.probes
    if reward is None or probes is None or study.influence is None:
        return
    caption = "A dot per episode: its discounted mean, with the absorbing state after a termination."
    yield Panel("Who earns it", caption, partial(rewards.plot_pay, rates=study.pay))
    if grids.is_world(reward.observation_space):
        yield from _map_panels(np.asarray(study.shown[0].obs[0]), reward)
        return
    by_option = reward.n_heads > 1
    caption = "How far the reward moves when one input is taken from another step." + by_option * (
        " Bars are the exported reward, and dots the options' own."
    )
    draw = partial(influence.plot_influence, inputs=study.inputs, influence=study.influence)
    if len(study.inputs) > 1:
        yield Panel("Most influential inputs", caption, draw)
    if reward.heads.progress is not None:  # Moving one of a route's coordinates on its own would only leave the route.
        yield _progress_panel(study, reward, reward.heads.progress.columns.tolist())
    else:
        ranked = [study.inputs[index] for index in np.argsort(-study.influence[:, 0]) if study.influence[index, 0] > 0]
        yield from _response_panels(study, reward, probes, [part for part in ranked if part.is_number][:_RESPONSES])
    for key in influence.picture_keys(reward.observation_space)[:_PICTURES]:
        yield from _picture_panels(reward, probes, key)


def _response_panels(
    study: Study, reward: ExportedReward, probes: Steps, parts: list[influence.Input]
) -> Iterator[Panel]:
    responses = [influence.input_response(reward, probes, part) for part in parts]

    def draw(index: int, axes: Axes) -> None:
        # On a scale of its own, a minor input would look as steep as the main one.
        axes.update_datalim([(responses[index][0][0], y) for _, means in responses for y in means.ravel()])
        influence.plot_response(axes, parts[index], responses[index], probes.take(slice(len(probes.acts) // 2)))

    whose = "the policy's" if study.is_transfer else "the demonstrated"
    lines = "Black is the exported reward, and colours are the options'. " * (reward.n_heads > 1)
    for index, part in enumerate(parts):
        caption = "" if index else f"{lines}The band holds 90% of {whose} values."
        yield Panel(f"Reward against {part.name}", caption, partial(draw, index), "third", 2.6)


def _named_rewards(reward: ExportedReward) -> list[tuple[str, int | None]]:
    own = range(min(reward.n_heads, _MAPS)) if reward.n_heads > 1 else ()
    return [
        ("Exported reward", None),
        *(
            (f"Stage {option + 1}" if isinstance(reward, StagedReward) else f"Option {option}", option)
            for option in own
        ),
    ]


def _map_panels(world: np.ndarray, reward: ExportedReward) -> Iterator[Panel]:
    maps = grids.reward_maps(world, reward)
    captions = {
        None: "Per step in each cell. Lava and the goal show the reward of their absorbing states.",
        0: "Each option's own reward, on one scale and without the endings.",
    }
    for title, option in _named_rewards(reward):
        draw = partial(grids.plot_reward, world=world, reward=maps, option=option)
        yield Panel(title, captions.get(option, ""), draw, "half" if option is None else "map")


def _picture_panels(reward: ExportedReward, probes: Steps, key: str | None) -> Iterator[Panel]:
    few = probes.take(slice(None, None, max(1, len(probes.acts) // _PICTURE_ROWS)))
    maps, space = influence.patch_influence(reward, few, key), influence.parts_of(reward.observation_space)[key]
    picture = (probes.obs if key is None else probes.obs[key])[0]
    caption = "How far the reward moves when a patch is taken from another step."
    for column, (title, _) in enumerate(_named_rewards(reward)):
        draw = partial(influence.plot_patches, space=space, picture=picture, values=maps[..., column], top=maps.max())
        name = title if key is None else f"{title} on {key}"
        yield Panel(name, "", draw, "map") if column else Panel(name, caption, draw)


def _progress_panel(study: Study, reward: ExportedReward, columns: list[int]) -> Panel:
    def draw(axes: Axes) -> None:
        for name, color in ((DEMONSTRATIONS, EXPERT), (POLICY, INK), (RANDOM, MUTED)):
            rewards.plot_progress(axes, reward, study.episodes[name][:8], color=color, label=name)
        add_legend_above(axes)

    caption = (
        f"A step also earns its gain in u, which reads the flattened observation at {listed(columns)}. "
        "It runs from about 0 at the start of the demonstrated route to 1 at its end."
    )
    return Panel("Progress along the route", caption, draw, "wide")
