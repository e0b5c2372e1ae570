"""Recognising which of a source's keys or columns holds which field."""

import functools
import re
from collections.abc import Sequence

from imitation_oirl.demos.reading import Names, Reading

# Names after a "|" count only when none before it is present. Underscores are optional.
USUAL_NAMES = {
    "next_obs": "next_obs next_observation next_observations obs_next new_obs | next_state next_states state_next",
    "obs": "obs ob observation observations | state states s",
    "acts": "acts act action actions acs | a",
    "rews": "rews rew reward rewards | next_reward | r",
    "terminated": "terminated terminateds terminal terminals termination terminations | is_terminal",
    "truncated": "truncated truncateds truncation truncations time_out time_outs time_limit_truncated",
    "dones": "done dones episode_end | next_done | is_last",
    "starts": "episode_start episode_starts is_first",
    "episode": "episode episodes episode_id episode_ids episode_index episode_idx eps_id ep ep_id "
    "| trajectory trajectory_id traj traj_id",
    "step": "step steps step_id step_index time_step time_steps frame_index | t",
    "options": "option options option_id",
    "ends": "episode_ends",
    "lengths": "episode_lengths ep_lengths traj_lengths lengths",
    "env": "env_index env_idx | env_id | env | worker_id worker",
    "time": "time time_s | timestamp timestamps | t",
    "success": "success successes | is_success | next_success | info_success infos_success info_is_success "
    "infos_is_success",
}
_LOG_NAMES = {"options": "| skill skills skill_id | label labels | subtask subtask_index", "step": "| frame"}
VECTOR_FIELDS = ("next_obs", "obs", "acts")
HINT_FIELDS = ("lengths", "env", "time", "success")
"""Their usual names are common words, so a key that cannot be the field is taken for something else."""

Plan = dict[str, list[str]]
"""For each field, or each ``obs/<key>`` of Dict observations, the source's keys that hold it, in order."""


def check_names(names: Names) -> None:
    """Refuses a ``names`` argument that speaks of an unknown field."""
    if unknown := [field for field in names if field not in USUAL_NAMES]:
        raise ValueError(f"names has the unknown fields {unknown}; the fields are {list(USUAL_NAMES)}.")


def plan_fields(keys: Sequence[str], reading: Reading, *, table: bool) -> Plan:
    """Matches keys to fields, leaving out the fields that are absent.

    Args:
        keys: The source's keys or columns; nested keys are joined by "/".
        reading: Holds the names that the user gave and the keys of the environment's Dict observations.
        table: Whether the keys' order means something, so that ``obs_x, obs_y`` can be joined in that order.

    Raises:
        ValueError: If several keys could be one field, or a name that the user gave is absent.
    """
    given = tuple((k, v if v is None or isinstance(v, str) else tuple(v)) for k, v in reading.names.items())
    return _plan(tuple(keys), given, reading.obs_keys, table, not reading.require_actions)


@functools.lru_cache(maxsize=32)  # Thousands of episodes usually share one set of keys.
def _plan(keys: tuple[str, ...], given: tuple, obs_keys: tuple[str, ...], table: bool, log: bool) -> Plan:
    names = dict(given)
    required = [field for field in USUAL_NAMES if names.get(field)]
    if names.get("obs") and "next_obs" not in names:
        obs = names["obs"]
        names["next_obs"] = f"next_{obs}" if isinstance(obs, str) else tuple(f"next_{key}" for key in obs)
    named = {key for value in names.values() for key in ([value] if isinstance(value, str) else value or ())}
    free = [(key, plain_name(key)) for key in keys if not key.endswith("_is_pad") or key in named]
    plan: Plan = {}
    for field in sorted(USUAL_NAMES, key=lambda field: field not in names):
        if field not in names:
            tiers = [tier.split() for tier in (USUAL_NAMES[field] + _LOG_NAMES.get(field, "") * log).split("|")]
            found = next(filter(None, (_match(field, tier, free, obs_keys, table) for tier in tiers)), {})
        elif isinstance(names[field], str):
            found = _match(field, [plain_name(names[field])], free, obs_keys, table)
            found = found or _listed(field, [names[field]], keys, free)
        else:
            found = _listed(field, names[field] or (), keys, free)
        if field in required and not found:
            raise ValueError(f"names gives {names[field]!r} for {field}, but the keys are {shorten(keys)}.")
        plan |= found
        taken = {key for group in found.values() for key in group}
        free = [(key, plain) for key, plain in free if key not in taken]
    return plan


def _listed(field: str, names: Sequence[str], keys: Sequence[str], free: list[tuple[str, str]]) -> Plan:
    """Finds each of the user's keys. One in a group such as ``observations/`` also goes by ``obs/x`` or by ``x``."""
    spelled, heads = {}, USUAL_NAMES[field].split()
    for key, _ in free:
        head, _, tail = key.partition("/")
        if tail and plain_name(head) in heads:
            spelled[plain_name(f"{field}/{tail}")] = spelled[
                plain_name(f"next_{tail}" if field == "next_obs" else tail)
            ] = key
    spelled |= {plain: key for key, plain in free}
    listed = [key if key in keys else spelled.get(plain_name(str(key)), "") for key in names]
    return {field: listed} if listed and all(listed) else {}


def _match(field: str, names: list[str], keys: list[tuple[str, str]], obs_keys: tuple[str, ...], table: bool) -> Plan:
    """Finds a field under any of ``names``: whole, in numbered columns, or in named parts."""
    observed = field in ("obs", "next_obs")
    if observed and obs_keys:
        parts = {key: _columns(field, [f"{name}_{plain_name(key)}" for name in names], keys) for key in obs_keys}
        if any(parts.values()):
            return {f"{field}/{key}": group for key, group in parts.items() if group}
    if group := _columns(field, names, keys):
        return {field: group}
    prefix = re.compile(f"({_either(names)})_.")
    named = [key for key, plain in keys if prefix.match(plain)] if field in VECTOR_FIELDS else []
    if len(set(named)) < len(named):
        raise ValueError(f"some of the columns {shorten(named)} have the same name.")
    if table:
        return {field: named} if named else {}
    return {f"{field}/{key.partition('/')[2]}": [key] for key in named if "/" in key and observed}


def _columns(field: str, names: list[str], keys: list[tuple[str, str]]) -> list[str]:
    """Returns the one key that has one of ``names``, or the keys numbered after one, in the order of their numbers."""
    pattern = re.compile(rf"({_either(names)})((?:_?\d+(?:_\d+)*)?)")
    groups: dict[tuple[str, bool], list[tuple[list[int], str]]] = {}
    for key, plain in keys:
        if (match := pattern.fullmatch(plain)) and (field in VECTOR_FIELDS or not match[2]):
            number = [int(digits) for digits in re.findall(r"\d+", match[2])]
            groups.setdefault((match[1], bool(number)), []).append((number, key))
    found = sorted(entry for group in groups.values() for entry in group)
    numbers, matched = [tuple(number) for number, _ in found], [key for _, key in found]
    if len(groups) > 1 or len(set(numbers)) < len(numbers):
        if field in HINT_FIELDS:
            return []
        raise ValueError(f"{field} could be any of {shorten(matched)}. Choose with names={{{field!r}: ...}}.")
    if numbers and all(len(number) == 1 for number in numbers) and numbers[-1][0] - numbers[0][0] >= len(numbers):
        raise ValueError(f"the numbers of {shorten(matched)} have a gap. List them in names={{{field!r}: [...]}}.")
    return matched


def _either(names: list[str]) -> str:
    return "|".join(re.escape(name).replace("_", "_?") for name in names)


def plain_name(key: str) -> str:
    """Returns a name without its letter case and punctuation."""
    return re.sub(r"[\W_]+", "_", key.casefold()).strip("_")


def shorten(keys: Sequence[str]) -> str:
    """Lists keys for a message."""
    return str([key[:40] for key in keys[:30]]) + (f" and {len(keys) - 30} more" if len(keys) > 30 else "")


def natural_order(name: str) -> list[int | str]:
    """Sorts ``episode_2`` before ``episode_10``."""
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"(\d+)", name))]
