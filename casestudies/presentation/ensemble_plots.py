"""What every study on an ensemble shows: that it still fits, what the fit narrowed, and what decides a verdict."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from casestudies.estimators.intervals import spread, spreads
from casestudies.presentation import plots
from casestudies.presentation.study import Study

_PASSING: dict[str, Any] = {"color": "C2", "alpha": 0.15, "linewidth": 0, "label": "within the tolerance"}


def fit_plot(study: Study, found: pd.DataFrame) -> tuple[Figure, pd.DataFrame]:
    """How far each member's fresh run lies from each description, and those numbers."""
    wanted = study.descriptions
    misses = (found[wanted.index].astype(float) - wanted.published) / wanted.tolerance
    table = wanted.join(spreads(found, wanted.index).set_index("measure"))
    table["members_within_percent"] = 100 * (misses.abs() <= 1).mean()
    figure, ax = plt.subplots(figsize=(8, 1.2 + 0.27 * len(wanted)))
    labels = [f"{row.label} ({row.published:g} ± {row.tolerance:g})" for row in wanted.itertuples()]
    ax.axvspan(-1, 1, **_PASSING)
    ax.plot(misses.to_numpy().T.clip(-5, 5), range(len(wanted)), "|", color="0.6")
    plots.forest(ax, labels, spreads(misses, wanted.index), label="median member, and 80% of them")
    ax.set_xlabel("Distance from the paper's value, in tolerances (cut off at 5)")
    ax.set_xlim(*np.clip(ax.get_xlim(), -5.2, 5.2))
    plots.legend(figure, ax)
    return figure, table.reset_index(names="description")


def input_ranges(study: Study) -> pd.DataFrame:
    """Each input's range beside what the members kept of it, the most narrowed first."""
    rows = []
    for name, values in study.ensemble.inputs.items():
        entry = study.ensemble.ranges[name]
        if entry.choices:
            taken, kept = ", ".join(map(str, values.unique())), values.nunique() / len(entry.choices)
        else:
            # By the middle 80%, since one stray member would otherwise hide that the rest were narrowed.
            _, low, high = spread(values.map(entry.share_of))
            taken, kept = f"{values.min():g} to {values.max():g}", min((high - low) / 0.8, 1)
        rows.append((entry.label, str(entry), taken, round(100 * kept), entry.reason))
    table = pd.DataFrame(rows, columns=["input", "range", "members", "kept, %", "why that range"])
    return table.sort_values("kept, %", kind="stable")


def deciding_plot(study: Study) -> tuple[Figure, pd.DataFrame] | None:
    """A panel for each undecided direction, if any: the members against the input that they follow most closely."""
    undecided = {name: direction for name, direction in study.directions.items() if direction.nearest_input}
    if not undecided:
        return None
    columns = min(3, len(undecided))
    rows = -(-len(undecided) // columns)
    figure, grid = plt.subplots(rows, columns, squeeze=False, figsize=(9, 0.5 + 2.7 * rows))
    tables = []
    for ax, (name, direction) in zip(grid.flat, undecided.items(), strict=False):
        entry, check = study.ensemble.ranges[direction.nearest_input], study.card.checks[name]
        inputs, values = study.ensemble.inputs[entry.name], study.judged[name]
        has_sign, at = check.has_sign(values), inputs.astype(str) if entry.choices else inputs
        ax.plot(at[has_sign], values[has_sign], "o", label="a guess with the paper's sign")
        ax.plot(at[~has_sign], values[~has_sign], "x", color="C3", label="one without")
        if entry.is_log:
            ax.set_xscale("log")
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if entry.high < 10**5 else (1, 2)))
        ax.set_xlabel(textwrap.fill(entry.label, 126 // columns - 2), size="small")
        ax.set_title(textwrap.fill(f"{direction.verdict.upper()}: {check.quantity}", 126 // columns - 2), size="small")
        tables.append(pd.DataFrame({"check": name, "input": entry.name, "at": inputs, "value": values}).reset_index())
    for ax in grid.flat[len(undecided) :]:
        ax.remove()
    plots.legend(figure, grid[0, 0])
    return figure, pd.concat(tables)
