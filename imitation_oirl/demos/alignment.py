"""Pairing each action with the observation that it was taken in."""

import dataclasses

import numpy as np

from imitation_oirl.demos.motion import sample_of, state_table
from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Episode, Layout, is_obs

_KEYWORD = "obs_after_action=True (--obs-after-action)"
_MOST_ROWS = 20_000
_FAR_BETTER = 10.0


def align(episodes: list[Episode], reading: Reading) -> list[Episode]:
    """Turns every layout into steps. The episodes are changed, and those left without a step are dropped."""
    if reading.obs_after_action is not None:
        _take_users_word(episodes, reading)
    if states := [episode for episode in episodes if episode.layout is Layout.STATES]:
        _settle_states(states, reading)
    if _end_on_a_state(episodes, reading):
        reading.note(
            "In {n} the last row was taken for the final state, since a step there would pass the time limit.",
            len(episodes),
        )
        return [_drop_one_action(episode, first=False) for episode in episodes]
    if all(episode.layout is Layout.STEPS for episode in episodes):
        return episodes
    kept = []
    for episode in episodes:
        if episode.layout is Layout.STEPS or not episode.arrays["acts"].size:
            kept.append(episode)
        elif len(episode) == 1:
            reading.note("{n} with one observation and no step had to be left out.")
        else:
            after = episode.layout is Layout.OBS_AFTER_ACTION
            reading.note(
                "In {n} each observation is the result of its row's action, so the first action was left out.", after
            )
            kept.append(_drop_one_action(episode, first=after))
    return kept


def _end_on_a_state(episodes: list[Episode], reading: Reading) -> bool:
    """Without actions, only the time limit shows that a log has a row for each episode's final state."""
    if not episodes or any(x.arrays["acts"].size or x.has_final_obs or len(x) < 2 for x in episodes):
        return False
    return max(map(len, episodes)) - 1 == reading.time_limit


def _take_users_word(episodes: list[Episode], reading: Reading) -> None:
    if not reading.obs_after_action:
        reading.note("On your word, each action was taken in its row's observation.")
    for episode in episodes:
        if not reading.obs_after_action:
            episode.layout = Layout.CLOSING if episode.layout in (Layout.STATES, Layout.CLOSING) else Layout.STEPS
        elif episode.has_final_obs or episode.layout is Layout.CLOSING:
            raise ValueError(f"{episode} has its final observation already, so {_KEYWORD} does not apply to it.")
        else:
            episode.layout = Layout.OBS_AFTER_ACTION


def _settle_states(episodes: list[Episode], reading: Reading) -> None:
    """With a row for every observation, one action means nothing: RLDS's last, or Dreamer's first."""
    if not episodes[0].arrays["acts"].size:
        return

    def blank(field: str, row: int) -> bool:
        return not any(
            (np.abs(episode.arrays[field][row]) > 0).any() for episode in episodes if field in episode.arrays
        )

    first_blank, last_blank = blank("acts", 0) and blank("rews", 0), blank("acts", -1)
    whole = all(episode.arrays["acts"][0].size == 1 and not (episode.arrays["acts"] % 1).any() for episode in episodes)
    if first_blank != last_blank and not (whole and len(episodes) < 10):  # Action 0 may be a real one.
        after = first_blank
    elif evidence := shift_evidence(episodes):
        after = evidence > 0
    elif not first_blank:
        after = False
    else:
        raise ValueError(
            f"{episodes[0].source}: either each episode's first action means nothing, as in Dreamer, or its last, as "
            f"in RLDS, and the rows do not show which. Pass {_KEYWORD} for the first, or False for the last."
        )
    on_arrival = not after and blank("rews", 0) and not blank("rews", -1)  # As DreamerV3 stores them.
    for episode in episodes:
        episode.layout = Layout.OBS_AFTER_ACTION if after else Layout.CLOSING
        if on_arrival and "rews" in episode.arrays:
            episode.arrays["rews"] = np.roll(episode.arrays["rews"], -1)
    reading.note(
        "In {n} the last row holds the final observation, so its action was left out.", len(episodes) * (not after)
    )
    reading.note("Each reward is stored with the observation that it came with, and was moved one row up.", on_arrival)


def _drop_one_action(episode: Episode, *, first: bool) -> Episode:
    """The rows' observations become the T + 1 of an episode of T steps."""
    rows = slice(1, None) if first else slice(None, -1)
    episode.arrays = {key: array[:-1] if is_obs(key) else array[rows] for key, array in episode.arrays.items()}
    episode.infos = None if episode.infos is None else episode.infos[rows]
    frames = np.arange(len(episode) + 1) if episode.origin.frames is None else episode.origin.frames
    if first or episode.origin.frames is not None:
        episode.origin = dataclasses.replace(episode.origin, frames=frames[rows])
    episode.has_final_obs, episode.layout = True, Layout.STEPS
    return episode


def check_alignment(episodes: list[Episode], reading: Reading) -> None:
    """Warns if the following row's action explains each change of the observation far better than the row's own."""
    if reading.obs_after_action is None and shift_evidence(episodes) > 0:
        advice = "Check how they were recorded" if episodes[0].has_final_obs else f"If so, pass {_KEYWORD}"
        reading.warn(
            "The next step's action predicts each change of the observation far better than the step's own, as when "
            f"observations are stored after their action. {advice}; if they are right, pass obs_after_action=False."
        )


def shift_evidence(episodes: list[Episode]) -> int:
    """Fits each change of the observation linearly, to the observation and to its own or the next row's action.

    Returns:
        1 if the next row's action is far better for some entry and not much worse for any, -1 if that holds for
        the row's own action, and otherwise 0.
    """
    chosen, n_rows = [], 0
    for episode in episodes:
        if n_rows < _MOST_ROWS and len(episode) > 3:
            chosen.append(episode)
            n_rows += len(episode)
    if not chosen or not chosen[0].arrays["acts"].size:
        return 0
    # The first and last rows are left out, as one of them may hold no action.
    tables = [state_table(part[: len(episode)][:_MOST_ROWS] for part in episode.recorded_obs()) for episode in chosen]
    actions = [state_table([episode.arrays["acts"][:_MOST_ROWS]]) for episode in chosen]
    if len({(table.shape[1], acts.shape[1]) for table, acts in zip(tables, actions, strict=True)}) > 1:
        return 0
    pairs = zip(tables, actions, strict=True)
    rows = sample_of(np.vstack([np.hstack([s[1:-2], s[2:-1], a[1:-2], a[2:-1]]) for s, a in pairs])).astype(float)
    width = tables[0].shape[1]
    state, following, acts = np.split(rows[np.isfinite(rows).all(axis=1)], [width, 2 * width], axis=1)
    if not width or len(state) < 10 * (width + acts.shape[1]):
        return 0
    change, (own, later) = following - state, np.split(acts, 2, axis=1)
    ratios = _typical_error(np.hstack([state, own]), change) / _typical_error(np.hstack([state, later]), change)
    # An action that the observation fixes can add nothing to the fit, while the next one gives the next state away.
    free = np.square(_residual(state, own)).sum() > 0.01 * np.square(own - own.mean(axis=0)).sum()
    for_later, for_own = ratios.max(), 1 / ratios.min()
    if free and for_later > max(_FAR_BETTER, for_own**3):
        return 1
    return -1 if for_own > max(_FAR_BETTER, for_later**3) else 0


def _typical_error(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each target's squared error, without the tenth of the rows that fit worst, such as those at a speed limit."""
    floor = 1e-6 * np.square(targets).mean(axis=0) + 1e-30
    errors = np.square(_residual(inputs, targets))
    misfit = (errors / (errors.mean(axis=0) + floor)).max(axis=1)
    rows = np.argsort(misfit)[: len(misfit) * 9 // 10]
    return np.asarray(np.square(_residual(inputs[rows], targets[rows])).mean(axis=0) + floor)


def _residual(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """What an affine least-squares fit leaves of the targets."""
    inputs, targets = inputs - inputs.mean(axis=0), targets - targets.mean(axis=0)
    inputs = inputs / (inputs.std(axis=0) + 1e-30)
    return np.asarray(targets - inputs @ np.linalg.lstsq(inputs.T @ inputs, inputs.T @ targets, rcond=1e-10)[0])
