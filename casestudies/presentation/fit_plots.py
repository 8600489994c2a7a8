"""The diagnostics of a fitted law: survival, Q-Q and skewness-kurtosis plots."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from casestudies.estimators.fits import FAMILIES, Fits
from casestudies.presentation import plots


def diagnostics(fits: Mapping[str, Fits], width_inches: float | None = None) -> tuple[Figure, pd.DataFrame]:
    """A column of survival and Q-Q plots for each quantity, and the numbers in them."""
    figure, grid = plt.subplots(2, len(fits), squeeze=False, figsize=(width_inches or max(6, 2.6 * len(fits)), 5.4))
    curves = {quantity: fit.curves() for quantity, fit in fits.items()}
    for (quantity, table), top, bottom in zip(curves.items(), *grid, strict=True):
        for name in FAMILIES:
            top.plot(table.value, table[f"{name}_survival"], **plots.style_of(name))
            bottom.plot(table.value, table[f"{name}_quantile"], **plots.style_of(name))
        top.plot(table.value, table.survival, "k.", markersize=3, label="data")
        span = [table.value.min() / 2, table.value.max() * 2]
        bottom.plot(span, span, color="black", linewidth=0.7)
        top.set(title=quantity, xlim=span, yscale="log", ylim=(max(1e-4, 0.5 / fits[quantity].n), 1.5))
        bottom.set(xlim=span, xlabel="Data")
        for ax, axis in [(top, "x"), (bottom, "x"), (bottom, "y")]:
            if quantity == "demand":
                ax.set(**{f"{axis}scale": "log"})
            else:
                plots.time_axis(ax, axis)
        bottom.set_ylim(span[0] / 5, span[1] * 5)
    grid[0, 0].set_ylabel("Share above")
    grid[1, 0].set_ylabel("Fitted quantile")
    plots.legend(figure, grid[0, 0])
    return figure, pd.concat(curves, names=["quantity"]).reset_index("quantity")


def skewness_kurtosis(fits: Mapping[str, Fits]) -> tuple[Figure, pd.DataFrame]:
    """Cullen and Frey's plot, with each quantity's resamples as a cloud.

    Kurtosis is divided by its least possible value, or all the heavy-tailed laws would lie on one line.
    """
    figure, ax = plt.subplots(figsize=(7, 3.8))
    shapes = {quantity: fit.shapes() for quantity, fit in fits.items()}
    curves: dict[str, list[Any]] = {
        "weibull": [np.geomspace(0.08, 3.3, 200), 1],
        "lognormal": [0, np.linspace(0.03, 2.2, 200)],
        "gamma": [np.geomspace(1e-5, 400, 200), 1],
        "exponential": [np.ones(1)],
    }
    for name, parameters in curves.items():
        family = FAMILIES[name]
        skewness, excess = family.law.stats(*family.arguments(*parameters), moments="sk")
        _draw_shapes(ax, skewness, excess + 3, **plots.style_of(name, marker="X" if name == "exponential" else ""))
    for (quantity, table), marker in zip(shapes.items(), "os^Dv", strict=False):
        _draw_shapes(ax, table.skewness[1:], table["kurtosis"][1:], marker=marker, color="0.6", ls="", ms=1.5)
        _draw_shapes(ax, table.skewness[:1], table["kurtosis"][:1], marker=marker, color="k", ls="", label=quantity)
    numbers = pd.concat(shapes, names=["quantity", "resample"]).reset_index()
    reach = [min(1, numbers.skewness.abs().min() / 1.5), max(10, 1.5 * numbers.skewness.abs().max())]
    ax.set(xscale="log", xlim=(max(reach[0], 0.01), reach[1]), xlabel="Skewness, without its sign")
    plots.log_axis(ax, "Kurtosis / (1 + skewness²)", subs=(1, 2, 5)).set_ylim(0.9, 30)
    plots.legend(figure, ax, columns=4)
    return figure, numbers


def _draw_shapes(ax: Axes, skewness: np.ndarray, kurtosis: np.ndarray, **style: Any) -> None:
    ax.plot(np.abs(skewness), kurtosis / (1 + skewness**2), **style)
