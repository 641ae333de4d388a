"""Families of labeled cluster shapes with random parameters.

Each generator takes a random generator and returns a list with the rows of each cluster. The
defaults of ``DEMassDBSCAN`` were chosen on ``DEVELOPMENT_FAMILIES``. Do not tune on
``HELD_OUT_FAMILIES``, or they no longer measure generalization.
"""

import zlib
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.stats import special_ortho_group

Clusters = list[np.ndarray]


def _draw_size(rng: Generator, low: int, high: int) -> int:
    """Draw a cluster size from a log-uniform distribution."""
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw_centers(rng: Generator, radii: np.ndarray, n_features: int) -> np.ndarray:
    """Draw the centers of balls with these radii, close together but without overlap."""
    centers = np.zeros((len(radii), n_features))
    for index in range(1, len(radii)):
        while True:
            anchor = rng.integers(index)
            direction = _draw_directions(rng, 1, n_features)[0]
            distance = (radii[anchor] + radii[index]) * rng.uniform(1, 1.5)
            centers[index] = centers[anchor] + distance * direction
            distances = np.linalg.norm(centers[:index] - centers[index], axis=1)
            if np.all(distances >= radii[:index] + radii[index]):
                break
    return centers


def _draw_directions(rng: Generator, size: int, n_features: int) -> np.ndarray:
    directions = rng.normal(size=(size, n_features))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _draw_rotation(rng: Generator, n_features: int) -> np.ndarray:
    return special_ortho_group.rvs(n_features, random_state=rng)


def _draw_arc(rng: Generator, size: int, angle: float = 2 * np.pi) -> np.ndarray:
    angles = rng.uniform(0, angle, size)
    return np.c_[np.cos(angles), np.sin(angles)]


def _draw_gaussians(
    rng: Generator, stds: np.ndarray, sizes: list[int], n_features: int
) -> Clusters:
    centers = _draw_centers(rng, stds * rng.uniform(2.2, 3.5), n_features)
    return [
        rng.normal(center, std, (size, n_features))
        for center, std, size in zip(centers, stds, sizes, strict=True)
    ]


def make_touching_blobs(rng: Generator) -> Clusters:
    n_clusters = rng.integers(2, 16)
    return _draw_gaussians(rng, np.ones(n_clusters), [_draw_size(rng, 40, 300)] * n_clusters, 2)


def make_unequal_blobs(rng: Generator) -> Clusters:
    stds = rng.lognormal(0, 0.6, rng.integers(3, 8))
    return _draw_gaussians(rng, stds, [_draw_size(rng, 40, 800) for _ in stds], rng.integers(2, 4))


def make_high_dimensional_blobs(rng: Generator) -> Clusters:
    stds = rng.lognormal(0, 0.2, rng.integers(2, 8))
    clusters = _draw_gaussians(
        rng, stds, [_draw_size(rng, 80, 400) for _ in stds], _draw_size(rng, 5, 30)
    )
    return [rows + 0.3 * rows.mean(axis=0) for rows in clusters]


def make_crescents(rng: Generator) -> Clusters:
    size = _draw_size(rng, 100, 600)
    upper = _draw_arc(rng, int(size * rng.uniform(1, 3)), np.pi)
    lower = [1, 0.5] - _draw_arc(rng, size, np.pi)
    noise = rng.uniform(0.04, 0.1)
    return [rng.normal(upper, noise), rng.normal(lower, noise)]


def make_concentric_rings(rng: Generator) -> Clusters:
    size = _draw_size(rng, 200, 800)
    noise = rng.uniform(0.04, 0.13)
    radii = range(1, rng.integers(3, 5))
    return [rng.normal(radius * _draw_arc(rng, size), noise) for radius in radii]


def make_chain_links(rng: Generator) -> Clusters:
    size = _draw_size(rng, 200, 700)
    noise = rng.uniform(0.02, 0.1)
    links = []
    for link in range(rng.integers(2, 5)):
        rows = np.zeros((size, 3))
        rows[:, [0, 1 + link % 2]] = _draw_arc(rng, size) + np.array([1.35 * link, 0])
        links.append(rng.normal(rows, noise))
    return links


def make_parallel_strips(rng: Generator) -> Clusters:
    length = rng.uniform(4, 20)
    spacing = rng.uniform(1.6, 2.5)
    sizes = [_draw_size(rng, 250, 700) for _ in range(rng.integers(2, 6))]
    return [
        rng.random((size, 2)) * [length, 1] + [0, spacing * strip]
        for strip, size in enumerate(sizes)
    ]


def make_uniform_disks(rng: Generator) -> Clusters:
    radii = rng.lognormal(0, 0.4, rng.integers(2, 8))
    clusters = []
    for center, radius in zip(_draw_centers(rng, 1.1 * radii, 2), radii, strict=True):
        size = _draw_size(rng, 80, 800)
        clusters.append(center + radius * np.sqrt(rng.random((size, 1))) * _draw_arc(rng, size))
    return clusters


def make_spirals(rng: Generator) -> Clusters:
    n_arms = rng.integers(2, 4)
    size = _draw_size(rng, 300, 900)
    max_angle = rng.uniform(2.5, 4) * np.pi
    noise = rng.uniform(0.03, 0.1) * 2 * np.pi / n_arms
    arms = []
    for arm in range(n_arms):
        radii = np.sqrt(rng.uniform(4, max_angle**2, size))
        angles = radii + 2 * np.pi * arm / n_arms
        arms.append(rng.normal(radii[:, None] * np.c_[np.cos(angles), np.sin(angles)], noise))
    return arms


def make_ellipsoids(rng: Generator) -> Clusters:
    n_features = rng.integers(2, 6)
    return [
        center
        + rng.normal(size=(_draw_size(rng, 60, 500), n_features))
        * np.geomspace(1, rng.uniform(0.1, 0.6), n_features)
        @ _draw_rotation(rng, n_features)
        for center in _draw_centers(rng, np.full(rng.integers(3, 9), 2.0), n_features)
    ]


def make_heavy_tailed_blobs(rng: Generator) -> Clusters:
    n_features = rng.integers(2, 7)
    degrees_of_freedom = rng.uniform(2, 5)
    return [
        center + rng.standard_t(degrees_of_freedom, (_draw_size(rng, 60, 600), n_features))
        for center in _draw_centers(rng, np.full(rng.integers(2, 8), 3.5), n_features)
    ]


def make_skewed_blobs(rng: Generator) -> Clusters:
    n_features = rng.integers(2, 5)
    return [
        center
        + (rng.gamma(2, 0.7, (_draw_size(rng, 60, 600), n_features)) - 1.4)
        @ _draw_rotation(rng, n_features)
        for center in _draw_centers(rng, np.full(rng.integers(2, 8), 2.7), n_features)
    ]


def make_waves(rng: Generator) -> Clusters:
    length = rng.uniform(6, 15)
    noise = rng.uniform(0.05, 0.18)
    waves = []
    for wave in range(rng.integers(2, 5)):
        x = rng.uniform(0, length, _draw_size(rng, 200, 700))
        waves.append(rng.normal(np.c_[x, np.sin(x) + 1.8 * wave], noise))
    return waves


def make_nested_spheres(rng: Generator) -> Clusters:
    noise = rng.uniform(0.03, 0.12)
    return [
        rng.normal(radius * _draw_directions(rng, _draw_size(rng, 400, 1000), 3), noise)
        for radius in range(rng.integers(2, 4))
    ]


def make_embedded_curves(rng: Generator) -> Clusters:
    n_features = rng.integers(3, 12)
    noise = rng.uniform(0.02, 0.1)
    curves = []
    for center in _draw_centers(rng, np.full(rng.integers(2, 6), 1.3), n_features):
        t = rng.uniform(-1, 1, _draw_size(rng, 150, 600))
        rows = np.c_[1.5 * t, t**2 - 0.5, 0.5 * np.sin(3 * t)]
        curves.append(rng.normal(center + rows @ _draw_rotation(rng, n_features)[:3], noise))
    return curves


def make_boxes(rng: Generator) -> Clusters:
    n_features = rng.integers(2, 4)
    return [
        center
        + rng.uniform(-1, 1, (_draw_size(rng, 80, 700), n_features))
        * rng.uniform(0.3, 1, n_features)
        @ _draw_rotation(rng, n_features)
        for center in _draw_centers(rng, np.full(rng.integers(3, 9), 1.15), n_features)
    ]


def make_ringed_blobs(rng: Generator) -> Clusters:
    clusters = []
    for center in _draw_centers(rng, np.full(rng.integers(1, 4), 1.3), 2):
        ring = center + _draw_arc(rng, _draw_size(rng, 200, 600), rng.uniform(4, 2 * np.pi))
        clusters.append(rng.normal(ring, rng.uniform(0.03, 0.08)))
        clusters.append(rng.normal(center, rng.uniform(0.1, 0.2), (_draw_size(rng, 50, 400), 2)))
    return clusters


Family = Callable[[Generator], Clusters]
DEVELOPMENT_FAMILIES: dict[str, Family] = {
    "touching blobs": make_touching_blobs,
    "unequal blobs": make_unequal_blobs,
    "blobs in 5 to 30 columns": make_high_dimensional_blobs,
    "crescents": make_crescents,
    "concentric rings": make_concentric_rings,
    "chain links": make_chain_links,
    "parallel strips": make_parallel_strips,
    "uniform disks": make_uniform_disks,
    "spirals": make_spirals,
    "ellipsoids": make_ellipsoids,
}
HELD_OUT_FAMILIES: dict[str, Family] = {
    "heavy-tailed blobs": make_heavy_tailed_blobs,
    "skewed blobs": make_skewed_blobs,
    "waves": make_waves,
    "nested spheres": make_nested_spheres,
    "embedded curves": make_embedded_curves,
    "boxes": make_boxes,
    "ringed blobs": make_ringed_blobs,
}


def make_family_dataset(name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return shuffled rows and labels from 1. Odd seeds add up to 15% of uniform noise, label 0."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    clusters = (DEVELOPMENT_FAMILIES | HELD_OUT_FAMILIES)[name](rng)
    X = np.vstack(clusters)
    n_noise = int(rng.uniform(0.02, 0.15) * len(X)) if seed % 2 else 0
    noise = rng.uniform(X.min(axis=0), X.max(axis=0), (n_noise, X.shape[1]))
    labels = np.repeat(np.arange(len(clusters) + 1), [n_noise, *map(len, clusters)])
    order = rng.permutation(len(labels))
    return np.vstack([noise, X])[order], labels[order]
