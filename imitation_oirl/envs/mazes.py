"""The layouts of Maze and Push (Nachum et al. 2018), and how far a walker is from finishing one."""

import dataclasses
import functools
import itertools

import numpy as np

CELL = 8.0
SUCCESS_RADIUS = 5.0
_RESOLUTION = 0.25
_WALL_COST = 1000.0
_BLOCKING_COST = 10.0


@dataclasses.dataclass(frozen=True)
class Maze:
    """Square cells, given by their centres in metres. Walkers start at (0, 0)."""

    free: tuple[tuple[int, int], ...]
    goal: tuple[int, int]
    block: tuple[int, int] | None = None
    """The cell that a sliding block fills. Pushed north, it shuts the goal's cell for good."""
    berth: float = 3.0
    """How far from walls the route likes to keep."""

    @property
    def cells(self) -> np.ndarray:
        """The centres (N, 2) of all cells that are not walls."""
        return np.array([*self.free, *([self.block] if self.block else [])], float)

    @property
    def walls(self) -> np.ndarray:
        """The centres (N, 2) of the cells around those."""
        around = self.cells[:, None] + CELL * np.array(list(itertools.product((-1, 0, 1), repeat=2)))
        return np.array(sorted(set(map(tuple, around.reshape(-1, 2))) - set(map(tuple, self.cells))))

    def succeeded(self, positions: np.ndarray) -> np.ndarray:
        """Whether each position (..., 2) is within 5 m of the goal."""
        return np.linalg.norm(positions - self.goal, axis=-1) < SUCCESS_RADIUS

    def remaining(self, positions: np.ndarray, block_shifts: np.ndarray) -> np.ndarray:
        """The route that is left from each position (N, 2), in metres, given how far the block has slid (N, 0 or 2)."""
        from scipy import ndimage

        corner, distances = _route_lengths(self)
        route = ndimage.map_coordinates(distances, (positions - corner).T / _RESOLUTION, order=1, mode="nearest")
        return route + _BLOCKING_COST * np.abs(block_shifts[:, 1:]).sum(1)


@functools.cache
def _route_lengths(maze: Maze) -> tuple[np.ndarray, np.ndarray]:
    """A fine grid's corner, and its points' shortest routes to the goal. A metre near a wall counts for more."""
    from scipy import ndimage, sparse

    corner, far = maze.cells.min(0) - CELL / 2, maze.cells.max(0) + CELL / 2
    points = corner + _RESOLUTION * np.moveaxis(np.indices(((far - corner) / _RESOLUTION).astype(int) + 1), 0, -1)
    is_open = (np.abs(points[:, :, None] - maze.walls).max(-1) > CELL / 2).all(-1)
    if maze.block:  # The route never enters the block's cell from the south.
        is_open &= (np.abs(points - maze.block + [0, CELL / 2]) > [CELL / 2, _RESOLUTION]).any(-1)
    clearance = _RESOLUTION * ndimage.distance_transform_edt(np.pad(is_open, 1))[1:-1, 1:-1]
    costs = np.where(is_open, 1 + np.square(np.maximum(0, 1 - clearance / maze.berth)) * 4, _WALL_COST).ravel()

    index, edges = np.arange(is_open.size).reshape(is_open.shape), []
    for move in ((0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (2, 1), (1, -2), (2, -1)):
        ends = np.pad(index, 2, constant_values=-1)[2 + move[0] :, 2 + move[1] :][: len(index), : index.shape[1]]
        start, end = index[ends >= 0], ends[ends >= 0]
        edges.append((_RESOLUTION * np.hypot(*move) * (costs[start] + costs[end]) / 2, start, end))
    lengths, start, end = map(np.concatenate, zip(*edges, strict=True))
    graph = sparse.csr_matrix((lengths, (start, end)), shape=(index.size,) * 2)
    goal = np.linalg.norm(points - maze.goal, axis=-1).argmin()
    distances = sparse.csgraph.dijkstra(graph, directed=False, indices=goal).reshape(index.shape)
    # Points in walls take their nearest open point's value, so that touching a wall is no cliff.
    nearest = ndimage.distance_transform_edt(~is_open, return_distances=False, return_indices=True)
    return corner, distances[tuple(nearest)]


MAZES = {
    "Maze": Maze(((0, 0), (8, 0), (16, 0), (16, 8), (16, 16), (8, 16), (0, 16)), goal=(0, 16)),
    "Push": Maze(((0, 0), (-8, 0), (-8, 8), (8, 8), (0, 16)), goal=(0, 19), block=(0, 8), berth=5.0),
}
