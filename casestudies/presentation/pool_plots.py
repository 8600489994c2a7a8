"""Drawings of the desktop pool."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from casestudies.base.clock import HOUR

_BLUE, _ORANGE, _GREEN, _RED, _PURPLE, *_ = sns.color_palette("colorblind")
COLOURS = {
    "asleep": "0.88",
    "idle": "0.62",
    "rebooting": _PURPLE,
    "user": _BLUE,
    "job": _GREEN,
    "useful": _GREEN,
    "wasted": _RED,
    "P1": _RED,
    "P2": _PURPLE,
    "P3": _GREEN,
    "P4": _BLUE,
}
_LUMINANCE = [0.2126, 0.7152, 0.0722]
_MARKERS = {"U1": "o", "U2": "s", "U3": "^", "U4": "D"}
_ON_FRONT: dict[str, Any] = {"s": 42, "edgecolors": "black", "zorder": 3}
_OFF_FRONT: dict[str, Any] = {"s": 16, "alpha": 0.35, "linewidths": 0}

_BOXES = {
    "people": ("Interactive users\nlogins.csv", 0, 2, _BLUE),
    "seat": ("Seat policy\nU1 to U4", 1, 2, _ORANGE),
    "owners": ("HTC users\njobs.csv", 0, 0, _GREEN),
    "queue": ("HTCondor's queue\noldest first", 1, 0, _GREEN),
    "computers": (
        "Computers, in clusters\nand locations\ncomputers.csv\n\nasleep, idle, rebooting,\nor with a user or a job",
        2,
        1,
        "0.5",
    ),
    "reboot": ("Reboot policy\nRB1 to RB4", 3, 2, _ORANGE),
    "power": ("Power policy\nP1 to P4", 3, 0, _ORANGE),
}
_ARROWS = [
    ("people", "seat", "ask for\na seat", 0.0, (0.5, 2.25)),
    ("seat", "computers", "wakes, or evicts a job", 0.0, (1.72, 1.8)),
    ("owners", "queue", "submit,\nterminate", 0.0, (0.48, 0.25)),
    ("queue", "computers", "starts a job", 0.2, (1.7, 0.1)),
    ("computers", "queue", "evicted jobs", 0.2, (1.15, 0.8)),
    ("reboot", "computers", "wakes, or\nevicts a job", 0.0, (2.8, 1.4)),
    ("power", "computers", "puts to sleep; says\nwhat may wake", 0.0, (2.9, 0.6)),
]


def architecture(ax: Axes) -> pd.DataFrame:
    """Draw the simulator's parts, and return the arrows between them."""
    boxes = {}
    for name, (text, x, y, colour) in _BOXES.items():
        frame = {"boxstyle": "round,pad=0.6", "facecolor": (colour, 0.15), "edgecolor": colour}
        boxes[name] = ax.text(x, y, text, ha="center", va="center", bbox=frame)
    for source, target, label, bend, place in _ARROWS:
        ends = {"patchA": boxes[source].get_bbox_patch(), "patchB": boxes[target].get_bbox_patch()}
        arrow = {"arrowstyle": "-|>", "color": "0.3", "connectionstyle": f"arc3,rad={bend}", **ends}
        ax.annotate("", boxes[target].get_position(), boxes[source].get_position(), arrowprops=arrow, zorder=4)
        ax.text(place[0], place[1], label, ha="center", va="center", size="small", color="0.3")
    ax.set(xlim=(-0.4, 3.4), ylim=(-0.4, 2.5))
    ax.set_axis_off()
    return pd.DataFrame(
        [(a, b, " ".join(label.split())) for a, b, label, *_ in _ARROWS], columns=["from", "to", "what"]
    )


def timeline(ax: Axes, history: pd.DataFrame) -> Axes:
    """Each computer's states, by hours since the period began."""
    origin = history.start.min()
    for state, rows in history.groupby("state"):
        hours, left = (rows.end - rows.start) / HOUR, (rows.start - origin) / HOUR
        ax.barh(rows.computer.cat.codes, hours, 0.7, left, color=COLOURS[state], linewidth=0, label=state)
    names = history.computer.cat.categories
    ax.set_yticks(range(len(names)), names)
    ax.set(ylim=(len(names) - 0.5, -0.5), xlim=(0, (history.end.max() - origin) / HOUR))
    ax.grid(False, axis="y")
    return ax


def number_grids(tables: Mapping[str, pd.DataFrame], change_limit: float | None = None) -> Figure:
    """Tables with the same rows, side by side, each cell with its number and a shade.

    Darker is larger. With `change_limit` they are changes: blue below zero and red above, fully so at the limit.
    """
    first = next(iter(tables.values()))
    figure, axes = plt.subplots(1, len(tables), sharey=True, figsize=(10, 0.9 + 0.25 * len(first)), squeeze=False)
    for ax, (title, table) in zip(axes[0], tables.items(), strict=True):
        values = table.to_numpy(float)
        if change_limit:
            image = ax.imshow(values, "RdBu_r", vmin=-change_limit, vmax=change_limit, aspect="auto")
        else:
            image = ax.imshow(values, "YlOrBr", aspect="auto")
        digits = 0 if change_limit else 3 - sum((values >= bar).any() for bar in (1, 10, 1000))
        is_dark = image.to_rgba(values)[..., :3] @ _LUMINANCE < 0.5
        for row, column in np.argwhere(np.isfinite(values)):
            text = f"{round(values[row, column], digits) + 0:.{digits}f}"  # Adding 0 avoids "-0".
            colour = "white" if is_dark[row, column] else "0.1"
            ax.text(column, row, text, ha="center", va="center", size=8, color=colour, in_layout=False)
        ax.set_xticks(range(table.shape[1]), table.columns, size=8)
        ax.set_yticks(range(len(table)), [" ".join(np.atleast_1d(label)) for label in table.index])
        ax.set(title=title, frame_on=False)
        ax.grid(False)
        if table.index.nlevels > 1:
            for row in np.flatnonzero(np.diff(table.index.codes[0])):
                ax.axhline(row + 0.5, color="white", linewidth=3)
    return figure


def stacked_bars(ax: Axes, table: pd.DataFrame, labels: Sequence[str]) -> Axes:
    """A bar for each row, made of its columns, with a label at its end."""
    names, ends = [" ".join(label) for label in table.index], table.cumsum(axis=1)
    for use, values in table.items():
        bars = ax.barh(names, values, 0.8, ends[use] - values, color=COLOURS[use], linewidth=0, label=use)
    ax.bar_label(bars, labels, padding=3, size="small")
    ax.set(xlim=(0, 1.18 * ends.max(axis=None) or 1), ylim=(len(table) - 0.5, -0.5))
    ax.grid(False, axis="y")
    return ax


def front_scatter(ax: Axes, table: pd.DataFrame, x: str, y: str, is_on_front: pd.Series, named: bool) -> Axes:
    """A point for each combination: `power` sets its colour and `seat` its shape.

    Those off the front are faint. Those on it are outlined and, if `named`, show their `reboot`.
    """
    for (is_best, seat), rows in table.groupby([is_on_front, "seat"]):
        style = _ON_FRONT if is_best else _OFF_FRONT
        ax.scatter(rows[x], rows[y], color=[COLOURS[power] for power in rows.power], marker=_MARKERS[seat], **style)
    if named:
        places = table[[x, y]].to_numpy()
        label_size, taken = np.ptp(places, axis=0) * [0.08, 0.05], np.empty((0, 2))
        for place, name in zip(places[is_on_front], table.reboot[is_on_front], strict=True):
            if not (np.abs(taken - place) <= label_size).all(axis=1).any():
                taken = np.vstack([taken, place])
                ax.annotate(name, place, (5, -8), textcoords="offset points", size="x-small")
    for power in table.power.unique():
        ax.plot([], [], color=COLOURS[power], linewidth=5, label=power)
    for seat, marker in _MARKERS.items():
        ax.plot([], [], color="0.4", marker=marker, linestyle="", label=seat)
    return ax
