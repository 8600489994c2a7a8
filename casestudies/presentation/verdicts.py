"""The two answers about a number: whether its size is in range, and whether an ensemble has its direction."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from casestudies.sites.ensembles.ensemble import Ensemble
from casestudies.sites.published import Check

SIZES = ["reproduced", "partly", "missed", "given", "untestable", "not run"]
DIRECTIONS = ["holds", "fails", "depends", "open"]
WRONG_SIGN = "wrong sign"  # A number's size. It makes its claim's `missed`.
_MOST = 0.8  # Of the members.
_FALSE_ALARMS = 0.05  # The chance of naming a deciding input where none has any effect.


def size_of(check: Check, value: float) -> str:
    if np.isnan(value):
        return "missed" if check.absent else "untestable"
    if check.is_within(value):
        return "reproduced"
    is_signed = check.test == "positive" or (check.test in ("value", "effect") and check.published != 0)
    return WRONG_SIGN if is_signed and value != check.no_effect and not check.has_sign(value) else "missed"


class Direction(NamedTuple):
    verdict: str
    members: int
    support: float  # The share of them with the paper's sign.
    nearest_input: str = ""  # Where they disagree, the input that they follow most closely.


def direction_of(check: Check, values: pd.Series, ensemble: Ensemble) -> Direction:
    """`values` has one for each member, and is named as the column of the ensemble's `run`.

    A member without a value lacks the sign if the check has `absent`; otherwise it isn't counted.
    """
    counted = values if check.absent else values.dropna()
    if not check.has_direction or len(counted) < max(2, len(values) / 2):
        return Direction("", len(counted), np.nan)
    has_sign = check.has_sign(counted)
    if max(has_sign.mean(), (~has_sign).mean()) >= _MOST:
        return Direction("holds" if has_sign.mean() > 0.5 else "fails", len(counted), has_sign.mean())
    chances = _chances_of_no_link(values.dropna(), ensemble)
    # Of so many inputs, one always seems to matter. So it must stand out, and the members must really differ.
    depends = chances.min() * len(chances) < _FALSE_ALARMS and _varies_beyond_chance(values, ensemble)
    nearest = str(chances.idxmin()) if len(chances) else ""
    return Direction("depends" if depends else "open", len(counted), has_sign.mean(), nearest)


def _chances_of_no_link(values: pd.Series, ensemble: Ensemble) -> pd.Series:
    from scipy.stats import kendalltau, kruskal

    chances = {}
    for name, column in ensemble.inputs.loc[values.index].items():
        if column.nunique() > 1 and values.nunique() > 1:
            by_reading = [group for _, group in values.groupby(column)]
            test = kruskal(*by_reading) if ensemble.ranges[name].choices else kendalltau(column, values)
            chances[name] = test.pvalue
    return pd.Series(chances, dtype=float)


def _varies_beyond_chance(values: pd.Series, ensemble: Ensemble) -> bool:
    """Whether the seed makes less than half of the variance between members. Ranks keep one wild run from deciding."""
    by_seed = ensemble.by_chance(str(values.name)).dropna()
    ranks = pd.concat({"members": values.dropna(), "seeds": by_seed}).rank().groupby(level=0).var()
    return bool(ranks.get("seeds", np.inf) < ranks["members"] / 2)
