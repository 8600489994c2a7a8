"""A Pareto frontier for each upper node of the queue's tree: the jobs below that none beats in width and estimate.

The tree alone knows the narrowest job and the shortest. In an overloaded queue those are different jobs nearly
everywhere, and backfilling would read the whole queue in search of one that is both. Frontiers cost time to keep, so
they are made only once searching has cost as much.
"""

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.compiling import NEVER, inlined, kernel

BLOCK = 32  # Leaves under the lowest node that has a frontier.
POINTS = 12  # Rows of (width, estimate) for each node, narrowest first.


def new_frontiers(tree_nodes: int) -> Integers:
    return np.zeros((POINTS * (tree_nodes // BLOCK + 1), 2), np.int64)


@inlined
def holds_one(frontiers: Integers, node: int, room: int, seconds: int) -> bool:
    """Whether a job below may be no wider than `room` and ask for no more than `seconds`."""
    for row in range(POINTS * node, POINTS * (node + 1)):
        if frontiers[row, 1] <= seconds:
            return frontiers[row, 0] <= room
    return False


@kernel
def refresh_frontier(frontiers: Integers, tree: Integers, node: int, first_leaf: int) -> bool:
    """From the node's leaves, or its two children's frontiers. Returns whether it changed."""
    is_lowest = node * BLOCK >= first_leaf
    points, count = (tree, BLOCK) if is_lowest else (frontiers, 2 * POINTS)
    shorter_than, has_changed = NEVER, False
    for row in range(POINTS * node, POINTS * (node + 1)):
        width = estimate = NEVER
        for point in range(node * count, (node + 1) * count if shorter_than else 0):
            if points[point, 1] < shorter_than and (points[point, 0], points[point, 1]) < (width, estimate):
                width, estimate = points[point, 0], points[point, 1]
        shorter_than = 0 if width == NEVER else estimate
        if shorter_than and row == POINTS * (node + 1) - 1:
            estimate = 0  # The last row stands for all that found no room.
        has_changed |= (frontiers[row, 0], frontiers[row, 1]) != (width, estimate)
        frontiers[row, 0], frontiers[row, 1] = width, estimate
    return has_changed
