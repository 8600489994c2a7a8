"""The one plot style, and the few kinds of drawing that studies share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.scale import LogScale, register_scale

from casestudies.estimators.knee import Knee
from casestudies.presentation.gantt import gantt as gantt

_BLUE, _ORANGE, _GREEN, _RED, _PURPLE, _BROWN, _PINK, _GREY, _, _SKY = sns.color_palette("colorblind")
_STYLES: dict[str, dict[str, Any]] = {
    "FIFO": {"color": _RED, "linestyle": ":", "marker": "s"},
    "first-fit": {"color": _ORANGE, "linestyle": "--", "marker": "^"},
    "static backfilling": {"color": _SKY, "linestyle": "-.", "marker": "v"},
    "dynamic backfilling": {"color": _BLUE, "linestyle": "-", "marker": "o"},
    "big first, dynamic": {"color": _GREEN, "linestyle": (0, (4, 1, 1, 1, 1, 1)), "marker": "P"},
    "model": {"color": _BLUE, "linestyle": "-", "marker": "o"},
    "real log": {"color": _PURPLE, "linestyle": "-", "marker": "s"},
    "published": {"color": "black", "linestyle": "--", "marker": "D"},
    "by runtime": {"color": _RED, "linestyle": "-", "marker": "o"},
    "by requested time": {"color": _GREEN, "linestyle": "--", "marker": "s"},
    "shared": {"color": _BLUE, "linestyle": "-", "marker": "o"},
    "buy-in": {"color": _ORANGE, "linestyle": "--", "marker": "s"},
    "public": {"color": _GREEN, "linestyle": "-.", "marker": "^"},
    "weibull": {"color": _RED, "linestyle": "--", "marker": ""},
    "lognormal": {"color": _BLUE, "linestyle": "-", "marker": ""},
    "gamma": {"color": _GREEN, "linestyle": "-.", "marker": ""},
    "exponential": {"color": _GREY, "linestyle": ":", "marker": ""},
    "theory": {"color": "0.35", "linestyle": "-", "marker": ""},
}
PHONE_INCHES = 4  # On a screen of 390 pixels, the labels of so wide a figure are 11 pixels high.
_TIME_TICKS = {0.01: "10 ms", 1: "1 s", 60: "1 min", 3600: "1 h", 86400: "1 day", 2592000: "30 d"}


class _PlainLogScale(LogScale):
    """matplotlib's own labels its ticks with formulas, which our style doesn't parse."""

    def __init__(self, **options: Any) -> None:  # Without the deprecated `axis`.
        super().__init__(**options)

    def set_default_locators_and_formatters(self, axis: Any) -> None:
        super().set_default_locators_and_formatters(axis)
        axis.set_major_formatter("{x:,.7g}")
        axis.set_minor_formatter(ticker.NullFormatter())


def use_style() -> None:
    """Give all later figures the project's look."""
    register_scale(_PlainLogScale)
    sns.set_theme(
        style="whitegrid",
        palette="colorblind",
        font="DejaVu Sans",  # It comes with matplotlib, so figures look alike everywhere.
        font_scale=0.85,
        rc={
            "figure.figsize": (8, 3.8),
            "figure.constrained_layout.use": True,
            "savefig.dpi": 120,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlelocation": "left",
            "grid.color": "0.92",
            "legend.frameon": False,
            "lines.markersize": 4.5,
            "date.converter": "concise",
            "text.parse_math": False,  # A "$" in a log's name is not a formula.
        },
    )


def style_of(name: str, **changes: Any) -> dict[str, Any]:
    """The colour, dash, marker and label that a policy or a kind of evidence has in every figure."""
    return {**_STYLES.get(name, {"marker": "o"}), "label": name, **changes}


def panels(
    titles: Iterable[str], xlabel: str, ylabel: str, height: float = 2.4, share_x: bool = True
) -> tuple[Figure, dict[str, Axes]]:
    """A grid of panels with shared axes, by title."""
    titles = list(dict.fromkeys(titles))
    columns = min(3, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure, grid = plt.subplots(
        rows, columns, sharex=share_x, sharey=True, squeeze=False, figsize=(9, 0.9 + rows * height)
    )
    figure.supylabel(ylabel, size="medium")
    axes = list(grid.flat)
    for ax in axes[len(titles) - columns : len(titles)]:
        ax.set_xlabel(xlabel)
    for position, ax in enumerate(axes):
        if position < len(titles):
            ax.set_title(titles[position])
        else:
            ax.remove()
            axes[position - columns].tick_params(labelbottom=True)
    return figure, dict(zip(titles, axes, strict=False))


def ratio_panels(estimates: pd.DataFrame, variant: str, measures: Mapping[str, str], xlabel: str) -> Figure:
    """A panel for each `measure`, with each variant's ratio to a baseline and its interval, on a logarithmic axis."""
    figure, axes = panels(measures.values(), xlabel, "", height=0.3 + 0.25 * estimates[variant].nunique())
    for measure, rows in estimates.groupby("measure", sort=False):
        ax = forest(axes[measures[measure]], rows[variant], rows)
        ax.axvline(1, color="0.35", linewidth=1)
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter(lambda ratio, _: f"{ratio:g}" if ratio >= 1 else f"1/{1 / ratio:g}")
    # A few runs can give an interval so wide that it would squeeze all else together.
    ax.set_xlim(min(estimates["mean"].min(), 1) / 2.5, max(estimates["mean"].max(), 1) * 2.5)
    return figure


def forest(ax: Axes, labels: Iterable[str], estimates: pd.DataFrame, **style: Any) -> Axes:
    """A labelled row for each estimate, from the top down: a marker at its `mean`, and a bar from `low` to `high`."""
    points(ax, range(len(estimates)), estimates, horizontal=True, **style_of("model", linestyle="", **style))
    ax.set_yticks(range(len(estimates)), list(labels))
    ax.set_ylim(len(estimates) - 0.5, -0.5)
    return ax


def few_dates(ax: Axes) -> Axes:
    """For any period, in a figure as narrow as a phone."""
    ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return ax


def week_axis(ax: Axes) -> Axes:
    """Hours from Monday 0:00, with each day's name after its midnight."""
    ax.set_xticks(range(0, 168, 24), ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], ha="left")
    return ax


def legend(figure: Figure, ax: Axes, columns: int = 5) -> None:
    """The legend of `ax` below the whole figure, where it hides no data."""
    handles, labels = ax.get_legend_handles_labels()
    unique = dict(zip(labels, handles, strict=True))
    columns = min(columns, 3) if figure.get_figwidth() <= PHONE_INCHES else columns
    figure.legend(list(unique.values()), list(unique), loc="outside lower center", ncols=columns)


def percent_axis(ax: Axes, label: str = "Utilization", axis: str = "y", low: float = 0) -> Axes:
    """Label an axis that runs from `low` to 100 percent."""
    ax.set(**{f"{axis}lim": (low, 103)}, **({f"{axis}label": label} if label else {}))
    getattr(ax, f"{axis}axis").set_major_formatter(ticker.PercentFormatter(decimals=0))
    return ax


def log_axis(ax: Axes, label: str = "", subs: Sequence[float] = (1,)) -> Axes:
    """A logarithmic vertical axis whose ticks are plain numbers."""
    ax.set_yscale("log")
    ax.yaxis.set_major_locator(ticker.LogLocator(subs=subs, numticks=8))
    if label:
        ax.set_ylabel(label)
    return ax


def time_axis(ax: Axes, axis: str = "x", label: str = "", dense: bool = False) -> Axes:
    """A logarithmic axis of seconds whose ticks read 1 min, 1 h, 1 day. A `dense` one has ticks between those."""
    names = _TIME_TICKS | ({10: "10 s", 600: "10 min", 1800: "30 min", 10800: "3 h", 28800: "8 h"} if dense else {})
    ax.set(**{f"{axis}scale": "log"}, **({f"{axis}label": label} if label else {}))
    ticks = getattr(ax, f"{axis}axis")
    ticks.set_major_locator(ticker.FixedLocator(sorted(names)))
    ticks.set_major_formatter(lambda seconds, _: names.get(seconds, ""))
    ticks.set_minor_locator(ticker.NullLocator())
    return ax


def points(ax: Axes, positions: Any, estimates: pd.DataFrame, horizontal: bool = False, **style: Any) -> Axes:
    """A marker at each `mean`, with a bar from `low` to `high`."""
    mean = estimates["mean"].to_numpy(float)
    errors = np.abs(estimates[["low", "high"]].to_numpy(float).T - mean)
    if horizontal:
        ax.errorbar(mean, positions, xerr=errors, elinewidth=0.8, **style)
    else:
        ax.errorbar(positions, mean, yerr=errors, elinewidth=0.8, **style)
    return ax


def knee_scatter(ax: Axes, days: pd.DataFrame, knee: Knee, style: str) -> Axes:
    """Each day's 95% expansion factor against its utilization, with a fit to the factors' common logarithms."""
    percent = days.utilization_percent
    ax.scatter(percent, days.p95_expansion, s=7, alpha=0.5, linewidths=0, color=style_of(style)["color"])
    grid = np.linspace(percent.min(), percent.max(), 200)
    ax.plot(grid, 10 ** knee.predict(grid), **style_of("theory", label="fit"))
    ax.axvspan(knee.low, knee.high, color="C1", alpha=0.25, linewidth=0, label="knee, 95% interval")
    return percent_axis(log_axis(ax), "", axis="x")
