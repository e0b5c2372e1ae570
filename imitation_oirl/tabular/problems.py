"""The two problems of Neu and Szepesvari (2007), each with the true weights of its features."""

import numpy as np
from scipy import sparse

from imitation_oirl.tabular.mdp import TabularMDP, check_size
from imitation_oirl.tabular.simulation import check_count

_COMPASS = np.array([(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)])


def grid_world(
    rng: np.random.Generator, size: int = 10, n_features: int = 5, gamma: float = 0.9
) -> tuple[TabularMDP, np.ndarray]:
    """A square grid with random features in [0, 1], and random weights in [-1, 1].

    Each of four moves succeeds 70% of the time and otherwise goes one of the other three ways. The edge stops a move.

    Returns:
        The MDP, with (size ** 2, n_features) features, and the (n_features,) true weights.
    """
    check_count("size", size)
    check_count("n_features", n_features)
    check_size("The grid", size**2 * max(16, n_features))
    state, action, way = np.indices((size**2, 4, 4)).reshape(3, -1)
    chance = np.where(action == way, 0.7, 0.1)
    transitions = sparse.coo_array((chance, (4 * state + action, _moved(state, 2 * way, size))), (4 * size**2, size**2))
    return TabularMDP(transitions, rng.random((size**2, n_features)), gamma), rng.uniform(-1, 1, n_features)


def sailing(size: int = 4, gamma: float = 0.99) -> tuple[TabularMDP, np.ndarray]:
    """Sailing to the far corner of a square lake, from anywhere else, in a shifting wind.

    A state is (cell, direction that the wind blows to, tack) and an action is one of eight headings. The wind holds
    with probability 0.4 and otherwise shifts 45 degrees either way. The shore stops the boat, which is still charged
    for the leg. The first five features give the leg's length under its angle to the wind (away, down, cross, up,
    into), and the sixth (delay) marks a change of tack.

    Returns:
        The MDP, with (16 * size ** 2, 8, 6) features, and the (6,) true weights.
    """
    check_count("size - 1", size - 1)
    check_size("The lake", size**2 * 16 * 8 * 6)
    layout = (size**2, 8, 2)
    cell, wind, tack, heading = np.indices((*layout, 8)).reshape(4, -1)
    pair, at_sea = np.arange(len(cell)), cell != size**2 - 1
    angle = (heading - wind) % 8
    next_tack = np.where(angle % 4 == 0, tack, angle // 4)

    features = np.zeros((len(pair), 6))
    features[pair, np.minimum(angle, 8 - angle)] = at_sea * np.linalg.norm(_COMPASS[heading], axis=1)
    features[:, 5] = at_sea & (next_tack != tack)

    shifts, chances = np.array([[-1], [0], [1]]), np.repeat([0.3, 0.4, 0.3], len(pair))
    successors = np.ravel_multi_index((_moved(cell, heading, size), (wind + shifts) % 8, next_tack), layout)
    where = np.tile(pair, 3), np.where(at_sea, successors, pair // 8).ravel()
    starts = at_sea[::8]
    transitions = sparse.coo_array((chances, where), (len(pair), len(starts)))
    mdp = TabularMDP(transitions, features.reshape(-1, 8, 6), gamma, starts / starts.sum())
    return mdp, np.array([-1.0, -2, -3, -4, -100_000, -3])


def _moved(cell: np.ndarray, heading: np.ndarray, size: int) -> np.ndarray:
    x, y = np.divmod(cell, size) + _COMPASS[heading].T
    return np.where((np.minimum(x, y) >= 0) & (np.maximum(x, y) < size), x * size + y, cell)
