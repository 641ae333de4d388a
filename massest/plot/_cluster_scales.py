"""Plot the clusters at each value of ``eps`` or ``n_clusters``."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from massest.cluster import DEMassDBSCAN, MassClusterer
from massest.plot._inputs import get_or_create_axes, unwrap_pipeline

_N_SCALES = 40
_N_COUNTS = 12
_MAX_DRAWN_ROWS = 2000
_NOISE_COLOR = "0.92"


class ClusterScalesDisplay:
    """The clusters at each scale, as bands whose height is their fraction of the rows.

    A band that keeps its height over many scales is a stable cluster. Noise is gray.

    Parameters
    ----------
    eps : ndarray of shape (n_scales,)
        The scales, in rising order.
    labels : ndarray of shape (n_scales, n_samples)
        The labels at each scale.
    chosen_eps : float, default=None
        A scale to mark.
    name : {"eps", "n_clusters"}, default="eps"
        The parameter that the scales are values of.

    Attributes
    ----------
    mesh_ : matplotlib QuadMesh
        The bands.
    line_ : matplotlib Line2D or None
        The mark at ``chosen_eps``.
    ax_, figure_ : matplotlib Axes and Figure
        Where it is drawn.

    See Also
    --------
    massest.cluster.DEMassDBSCAN : Density-based clustering at one scale.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from massest.cluster import DEMassDBSCAN
    >>> from massest.plot import ClusterScalesDisplay
    >>> X, _ = make_moons(500, noise=0.05, random_state=0)
    >>> ClusterScalesDisplay.from_estimator(DEMassDBSCAN().fit(X), X).labels.shape
    (40, 500)
    """

    def __init__(
        self,
        *,
        eps: np.ndarray,
        labels: np.ndarray,
        chosen_eps: float | None = None,
        name: str = "eps",
    ) -> None:
        self.eps = eps
        self.labels = labels
        self.chosen_eps = chosen_eps
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        eps: Any = None,
        sample_weight: Any = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Fit a copy of the estimator at each scale, and draw the clusters.

        Parameters
        ----------
        estimator : DEMassDBSCAN or MassClusterer, or a Pipeline that ends in one
            Fitted. Its ``eps_`` or ``n_clusters_`` is marked.
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to cluster.
        eps : array-like of shape (n_scales,), default=None
            The scales; by default 40, from far below the estimator's to well above. For a
            ``MassClusterer`` they are values of ``n_clusters``: by default up to 12, from 1 to
            about twice its ``n_clusters_``.
        sample_weight : array-like of shape (n_samples,), default=None
            Passed to each fit.
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure.
        **kwargs
            Passed to ``Axes.pcolormesh``.

        Returns
        -------
        ClusterScalesDisplay
            The drawn display.
        """
        estimator, X = unwrap_pipeline(estimator, X)
        if not isinstance(estimator, DEMassDBSCAN | MassClusterer):
            type_name = type(estimator).__name__
            raise TypeError(f"Expected a DEMassDBSCAN or a MassClusterer, not {type_name}.")
        check_is_fitted(estimator)
        if isinstance(estimator, DEMassDBSCAN):
            name = "eps"
            scales = _make_eps_grid(estimator, eps)
        else:
            name = "n_clusters"
            scales = _make_cluster_count_grid(estimator, eps)
        if len(scales) < 2:
            raise ValueError("eps must hold at least two different scales.")
        estimators = (clone(estimator).set_params(**{name: scale}) for scale in scales)
        with warnings.catch_warnings():  # At the finest scales, every row is expected to be noise.
            warnings.filterwarnings("ignore", "Every row is noise")
            labels = np.array(
                [
                    scale_estimator.fit(X, None, sample_weight).labels_.astype("i4")
                    for scale_estimator in estimators
                ]
            )
        fitted_scale = getattr(estimator, f"{name}_")
        display = cls(eps=scales, labels=labels, chosen_eps=fitted_scale, name=name)
        return display.plot(ax=ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw each cluster as a colored band over the scales; return ``self``.

        With ``ax=None``, a new figure is created. ``kwargs`` are passed to ``Axes.pcolormesh``.
        """
        import matplotlib.pyplot as plt
        from matplotlib.colors import ListedColormap
        from matplotlib.ticker import PercentFormatter

        ax = get_or_create_axes(ax)
        sampled_rows = np.random.default_rng(0).permutation(self.labels.shape[1])[:_MAX_DRAWN_ROWS]
        is_cluster_count = self.name == "n_clusters"
        finest_first = slice(None, None, -1 if is_cluster_count else 1)
        bands = _match_clusters_across_scales(self.labels[finest_first, sampled_rows])
        # Sorting by the coarsest scale first keeps each cluster's rows together; noise goes on top.
        bands = bands[:, np.lexsort(bands.astype(np.uint64))][finest_first]
        colors = [plt.get_cmap("tab10")(i) for i in range(10) if i != 7]  # Gray is for noise.
        style = {
            "cmap": ListedColormap(colors).with_extremes(bad=_NOISE_COLOR),
            "vmin": 0,
            "vmax": len(colors),
            "rasterized": True,
        }
        log_scales = np.log(self.eps)
        log_scales = np.r_[
            2 * log_scales[0] - log_scales[1], log_scales, 2 * log_scales[-1] - log_scales[-2]
        ]
        self.mesh_ = ax.pcolormesh(
            np.exp((log_scales[1:] + log_scales[:-1]) / 2),
            np.linspace(0, 1, len(sampled_rows) + 1),
            np.ma.masked_array(bands % len(colors), bands < 0).T,
            **style | kwargs,
        )
        ax.set(xscale="log", xlabel=self.name, ylabel="Fraction of the rows")
        if is_cluster_count:
            ax.set_xticks(self.eps, map(str, self.eps))
            ax.set_xticks([], minor=True)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        self.line_ = None
        if self.chosen_eps is not None and np.isfinite(self.chosen_eps):
            label = f"{self.name}_ = {self.chosen_eps:.3g}"
            self.line_ = ax.axvline(self.chosen_eps, color="black", linestyle="--", label=label)
            ax.legend(loc="upper left")
        self.ax_ = ax
        self.figure_ = ax.figure
        return self


def _make_eps_grid(estimator: DEMassDBSCAN, eps: Any) -> np.ndarray:
    """Return the sorted unique ``eps`` values; by default a log grid around the fitted ones."""
    if eps is None:
        fitted_radii = np.append(estimator.cluster_eps_, estimator.eps_)
        if not np.all(np.isfinite(fitted_radii) & (fitted_radii > 0)):
            raise ValueError("The estimator has no finite scale to start from; pass eps.")
        eps = np.geomspace(fitted_radii.min() / 15, fitted_radii.max() * 5, _N_SCALES)
    return np.unique(np.asarray(eps, dtype=np.float64))


def _make_cluster_count_grid(estimator: MassClusterer, counts: Any) -> np.ndarray:
    """Return the sorted unique cluster counts; by default a log grid around the fitted one."""
    if counts is None:
        fitted_count = max(estimator.n_clusters_, 1)
        counts = [
            fitted_count,
            *np.geomspace(1, 2 * fitted_count + 2, _N_COUNTS - 1).round().astype(int),
        ]
    return np.unique(counts)


def _match_clusters_across_scales(labels: np.ndarray) -> np.ndarray:
    """Relabel clusters across scales, so that a cluster's largest child inherits its label.

    ``labels`` has shape (n_scales, n_samples), with the finest scale first. Noise stays -1.
    """
    bands = np.full((len(labels) + 1, labels.shape[1]), -1)
    n_bands = 0
    for scale in reversed(range(len(labels))):
        scale_labels = labels[scale]
        used_bands = {-1}
        clusters, sizes = np.unique(scale_labels[scale_labels >= 0], return_counts=True)
        for cluster in clusters[np.argsort(-sizes, kind="stable")]:
            band = np.bincount(bands[scale + 1, scale_labels == cluster] + 1).argmax() - 1
            if band in used_bands:
                band = np.intp(n_bands)
                n_bands += 1
            used_bands.add(int(band))
            bands[scale, scale_labels == cluster] = band
    return bands[:-1]
