"""The neighbor search and the ridge regression of ``Reconstruction``."""

import numpy as np

from massest._utils._jit import kernel

LIST_SIZE = 256  # A power of 2. Longer lists miss fewer neighbors, and take longer to search.
N_NEAREST = 2  # A sample's distance to the data is the mean over this many neighbors.
RIDGE = 0.5  # Relative to the neighbors' mean squared distance from their centroid.
_POSITION_MASK = LIST_SIZE - 1
_EXCLUDED_KEY = 2**31 - 1
_MAX_KEY = 2**32 - 1
_BLOCK_SIZE = 64  # The number of linear systems that are solved together, one in each vector lane.


@kernel(fastmath={"contract"})
def search_lists(
    queries: np.ndarray,
    list_indices: np.ndarray,
    candidate_blocks: np.ndarray,
    candidate_lists: np.ndarray,
    excluded: np.ndarray,
    n_neighbors: int,
) -> np.ndarray:
    """Find each query's nearest candidates in one list, by Euclidean distance.

    Parameters
    ----------
    queries : ndarray of shape (n_queries, n_features), dtype=float32
    list_indices : ndarray of shape (n_queries,), dtype=int32
        The list to search for each query.
    candidate_blocks : ndarray of shape (n_lists, n_features, list_size), dtype=float32
        The coordinates of the candidates. ``list_size`` is at most ``LIST_SIZE``.
    candidate_lists : ndarray of shape (n_lists, list_size), dtype=int32
        The index of each candidate.
    excluded : ndarray of shape (n_queries,), dtype=int64
        For each query, the index of a candidate to rank last, or -1.
    n_neighbors : int
        At most ``list_size``.

    Returns
    -------
    neighbors : ndarray of shape (n_queries, n_neighbors), dtype=int32
        Entries of ``candidate_lists``, nearest first.
    """
    n_features, list_size = candidate_blocks.shape[1:]
    neighbors = np.empty((len(queries), n_neighbors), np.int32)
    squared_distances = np.empty(list_size, np.float32)
    distance_bits = squared_distances.view(np.uint32)
    keys = np.empty(list_size, np.uint32)
    for i in range(len(queries)):
        list_index = np.uintp(list_indices[i])
        for j in range(list_size):
            squared_distances[j] = 0
        for feature in range(n_features):
            value = queries[i, feature]
            for j in range(list_size):
                delta = candidate_blocks[list_index, feature, j] - value
                squared_distances[j] += delta * delta

        # Non-negative floats sort as their bits do. The low bits are replaced by the position.
        excluded_index = np.int32(excluded[i])
        for j in range(list_size):
            key = np.uint32(distance_bits[j] & ~_POSITION_MASK | j)
            is_excluded = candidate_lists[list_index, j] == excluded_index
            keys[j] = np.uint32(_EXCLUDED_KEY) if is_excluded else key
        lower_bound = np.uint32(0)
        for rank in range(n_neighbors):
            # Keys below the bound wrap around to large values, so the loop needs no branch.
            min_offset = np.uint32(_MAX_KEY)
            for j in range(list_size):
                min_offset = min(min_offset, np.uint32(keys[j] - lower_bound))
            position = (min_offset + lower_bound) & _POSITION_MASK
            neighbors[i, rank] = candidate_lists[list_index, position]
            lower_bound = np.uint32(min_offset + lower_bound + 1)
    return neighbors


@kernel(fastmath={"contract"})
def solve_reconstruction(
    queries: np.ndarray, references: np.ndarray, neighbors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Reconstruct each query as a ridge-regularized affine combination of its neighbors.

    With ``G`` the Gram matrix of the offsets from a query to its neighbors, the weights are
    proportional to ``inverse(G + ridge * I) @ ones``, and sum to 1.

    Parameters
    ----------
    queries : ndarray of shape (n_queries, n_features), dtype=float32
    references : ndarray of shape (n_references, n_features), dtype=float32
    neighbors : ndarray of shape (n_queries, n_neighbors), dtype=int32
        Indices into ``references``, nearest first.

    Returns
    -------
    errors : ndarray of shape (2, n_queries), dtype=float32
        The mean distance to the ``N_NEAREST`` nearest neighbors, and the norm of the residual.
    weights : ndarray of shape (n_neighbors, n_queries), dtype=float32
    """
    n_queries, n_neighbors = neighbors.shape
    n_features = references.shape[1]
    n_nearest = min(n_neighbors, N_NEAREST)
    errors = np.empty((2, n_queries), np.float32)
    weights = np.empty((n_neighbors, n_queries), np.float32)
    # The last axis of each buffer runs over the queries of a block.
    offsets = np.empty((n_neighbors, n_features, _BLOCK_SIZE), np.float32)
    gram = np.empty((n_neighbors, n_neighbors, _BLOCK_SIZE))
    solution = np.empty((n_neighbors, _BLOCK_SIZE))
    ridge = np.empty(_BLOCK_SIZE)
    sums = np.empty(_BLOCK_SIZE)
    squared_residuals = np.empty(_BLOCK_SIZE)
    for start in range(0, n_queries, _BLOCK_SIZE):
        n_lanes = min(_BLOCK_SIZE, n_queries - start)
        for lane in range(n_lanes):
            query = np.uintp(start + lane)
            for a in range(n_neighbors):
                neighbor = np.uintp(neighbors[query, a])
                for j in range(n_features):
                    offsets[a, j, lane] = references[neighbor, j] - queries[query, j]

        gram[:] = 0.0
        ridge[:] = 1e-30
        for a in range(n_neighbors):
            for b in range(a + 1):
                for j in range(n_features):
                    for lane in range(n_lanes):
                        gram[a, b, lane] += float(offsets[a, j, lane]) * float(offsets[b, j, lane])
                # These coefficients give the trace of the centered Gram matrix. The small constant
                # keeps the ridge positive if the neighbors coincide.
                centering = 1 - 1 / n_neighbors + 1e-6 if a == b else -2 / n_neighbors
                coefficient = RIDGE / n_neighbors * centering
                for lane in range(n_lanes):
                    ridge[lane] += coefficient * gram[a, b, lane]

        sums[:] = 0.0
        for a in range(n_nearest):
            for lane in range(n_lanes):
                sums[lane] += np.sqrt(gram[a, a, lane])
        for lane in range(n_lanes):
            errors[0, start + lane] = sums[lane] / n_nearest

        solution[:] = 1.0
        _solve_symmetric_systems(gram, ridge, solution, n_lanes)
        sums[:] = 0.0
        for a in range(n_neighbors):
            for lane in range(n_lanes):
                sums[lane] += solution[a, lane]
        for a in range(n_neighbors):
            for lane in range(n_lanes):
                solution[a, lane] /= sums[lane]
            for lane in range(n_lanes):
                weights[a, np.uintp(start + lane)] = solution[a, lane]

        squared_residuals[:] = 0.0
        for j in range(n_features):
            sums[:] = 0.0
            for a in range(n_neighbors):
                for lane in range(n_lanes):
                    sums[lane] += solution[a, lane] * offsets[a, j, lane]
            for lane in range(n_lanes):
                squared_residuals[lane] += sums[lane] * sums[lane]
        for lane in range(n_lanes):
            errors[1, start + lane] = np.sqrt(squared_residuals[lane])
    return errors, weights


@kernel(fastmath={"contract"})
def _solve_symmetric_systems(
    matrices: np.ndarray, ridge: np.ndarray, right_sides: np.ndarray, n_systems: int
) -> None:
    """Solve ``(matrix + ridge * I) x = b`` for many systems at once, by Gaussian elimination.

    Parameters
    ----------
    matrices : ndarray of shape (size, size, >= n_systems), dtype=float64
        Positive semi-definite. Only the lower triangles are read, and they are overwritten.
    ridge : ndarray of shape (>= n_systems,), dtype=float64
        Positive.
    right_sides : ndarray of shape (size, >= n_systems), dtype=float64
        Overwritten with the solutions.
    n_systems : int
    """
    size = len(right_sides)
    multipliers = np.empty(n_systems)
    for pivot in range(size):
        for system in range(n_systems):
            matrices[pivot, pivot, system] = 1 / (matrices[pivot, pivot, system] + ridge[system])
        for row in range(pivot + 1, size):
            for system in range(n_systems):
                multipliers[system] = matrices[row, pivot, system] * matrices[pivot, pivot, system]
            _subtract_product(right_sides[row], multipliers, right_sides[pivot])
            for column in range(pivot + 1, row + 1):
                _subtract_product(matrices[row, column], multipliers, matrices[column, pivot])
    for pivot in range(size - 1, -1, -1):
        for row in range(pivot + 1, size):
            _subtract_product(
                right_sides[pivot], right_sides[row, :n_systems], matrices[row, pivot]
            )
        for system in range(n_systems):
            right_sides[pivot, system] *= matrices[pivot, pivot, system]


@kernel(allocates=False, forceinline=True, fastmath={"contract"})
def _subtract_product(out: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Compute ``out[i] -= first[i] * second[i]`` for each index of ``first``; all are 1-D."""
    for i in range(len(first)):
        out[i] -= first[i] * second[i]
