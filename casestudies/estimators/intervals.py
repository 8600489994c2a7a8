"""Confidence intervals for means. Values within a run are correlated, so they come from replications or blocks."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from casestudies.errors import InputError, require_positive, require_whole

Bounds = tuple[float, float]
_UNBOUNDED = (-np.inf, np.inf)
_FEWEST_BLOCKS = 3  # That correlated ones count for. With two, an interval would be three times as wide again.


class Interval(NamedTuple):
    """An estimate and its bounds. It can be multiplied or divided by a number, and is `above` or `below` one."""

    mean: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        """f"{interval:.1f}" reads "3.0 [2.5, 3.5]"."""
        mean, low, high = (format(round(value, 9) + 0.0, spec) for value in self)
        return f"{mean} [{low}, {high}]" if self.low < self.high else mean

    def __mul__(self, factor: float) -> "Interval":  # type: ignore[override]
        ends = self.low * factor, self.high * factor
        return Interval(self.mean * factor, *(ends if factor >= 0 else ends[::-1]))

    def __rmul__(self, factor: float) -> "Interval":  # type: ignore[override]
        return self * factor

    @property
    def __array_priority__(self) -> int:
        return 1  # Or a numpy number on the left would turn it into an array.

    def __truediv__(self, divisor: float) -> "Interval":
        return self * (1 / divisor)

    def above(self, value: float) -> bool:
        """Whether all of it is."""
        return bool(self.low > value)

    def below(self, value: float) -> bool:
        """Whether all of it is."""
        return bool(self.high < value)


def spread(values: ArrayLike) -> Interval:
    """The median, and the range that would hold 80% of further values. It never leaves the range of those given."""
    known = _known(values)
    if not len(known):
        return Interval(np.nan, np.nan, np.nan)
    return Interval(*map(float, np.quantile(known, [0.5, 0.1, 0.9], method="weibull")))


def mean_interval(values: ArrayLike, level: float = 0.95, within: Bounds = _UNBOUNDED) -> Interval:
    """Student's interval for independent values, missing ones left out. One value gives a mean without bounds.

    `within` is the least and most that the quantity can be, such as `(0, math.inf)` for a wait. The interval is then
    made on the scale of logarithms, or of logits between two bounds, so it stays inside them.
    """
    from statsmodels.stats.weightstats import DescrStatsW

    known = _known(values)
    alpha = 1 - require_positive("level", level, at_most=1)
    if len(known) < 2:
        return Interval(float(known[0]) if len(known) else np.nan, np.nan, np.nan)
    return _bounded(known.mean(), np.array(DescrStatsW(known).tconfint_mean(alpha)) - known.mean(), within)


def block_interval(values: ArrayLike, blocks: int = 10, level: float = 0.95, within: Bounds = _UNBOUNDED) -> Interval:
    """The interval for the mean of a correlated series, from the means of `blocks` consecutive stretches of it."""
    known = _known(values)
    if len(known) < require_whole("blocks", blocks, minimum=2):
        raise InputError(f"{len(known)} values are too few for {blocks} blocks")
    return interval_around(known.mean(), [block.mean() for block in np.array_split(known, blocks)], level, within)


def interval_around(
    estimate: float, block_values: ArrayLike, level: float = 0.95, within: Bounds = _UNBOUNDED
) -> Interval:
    """An interval for a statistic of a whole run, from its values on consecutive blocks.

    Blocks count for fewer if neighbours are alike. If a few lie far to one side, the interval reaches further that way.
    `within` is as for `mean_interval`.
    """
    from scipy import stats

    known, tail = _known(block_values), (1 - require_positive("level", level, at_most=1)) / 2
    if len(known) < 2:
        return Interval(float(estimate), np.nan, np.nan)
    if not (deviation := known.std()):
        return _bounded(estimate, np.zeros(2), within)
    scores = (known - known.mean()) / deviation
    # The correlation of neighbours, plus what independent blocks would fall short of zero by.
    likeness = max((scores[1:] @ scores[:-1] + 1) / len(known), 0)
    count = max(len(known) * (1 - likeness) / (1 + likeness), min(len(known), _FEWEST_BLOCKS))
    quantiles = stats.t.isf([tail, 1 - tail], count - 1)
    # Hall's transformation for skewness. A run that missed the rare long spells has a low mean and looks steady too.
    if abs(lean := np.mean(scores**3) / 6 / np.sqrt(count)) > 1e-6:
        quantiles = (np.cbrt(1 + 6 * lean * (quantiles - lean)) - 1) / (2 * lean)
    return _bounded(estimate, -quantiles * deviation / np.sqrt(count - 1), within)


def _bounded(estimate: float, steps: np.ndarray, within: Bounds) -> Interval:
    """The steps down and up from the estimate are taken on a scale on which the bounds are infinitely far."""
    from scipy.special import expit

    least, most = within
    below, above = estimate - least, most - estimate
    if below <= 0 or above <= 0:  # On a bound, that scale has no place for it.
        ends = np.clip(estimate + steps, least, most)
    elif np.isfinite(within).all():
        ends = least + (most - least) * expit(np.log(below / above) + steps / below + steps / above)
    elif np.isfinite(within).any():
        bound = least if np.isfinite(least) else most
        with np.errstate(over="ignore"):
            ends = bound + (estimate - bound) * np.exp(steps / (estimate - bound))
    else:
        ends = estimate + steps
    return Interval(float(estimate), *map(float, ends))


def jackknife_sums(values: Any, block: np.ndarray, blocks: int, group: Any = 0, groups: int = 1) -> np.ndarray:
    """A column for each group: the sum of its values, and then that without each block in turn. None counts them."""
    by_block = np.bincount(block * groups + group, values, blocks * groups).reshape(blocks, groups)
    return by_block.sum(axis=0) - np.pad(by_block, [(1, 0), (0, 0)])


def jackknife(estimates: np.ndarray, is_symmetric: bool = False) -> Interval:
    """The interval for a statistic, from its value on the whole run and then without each block in turn.

    A symmetric one is Student's, without the allowances of `interval_around`.
    """
    whole, without = estimates[0], estimates[1:]
    shifts = (len(without) - 1) * (whole - without)
    if is_symmetric:
        return Interval(*map(float, whole + np.array(mean_interval(shifts)) - shifts.mean()))
    return interval_around(whole, shifts)


def intervals(
    table: pd.DataFrame, value: str, by: str | Sequence[str], level: float = 0.95, within: Bounds = _UNBOUNDED
) -> pd.DataFrame:
    """`mean`, `low` and `high` of the column `value` over each group's rows, which are its replications."""
    by = [by] if isinstance(by, str) else list(by)
    groups = table.groupby(by, sort=False, dropna=False)[value]
    rows = [(*key, *mean_interval(group, level, within)) for key, group in groups]
    return pd.DataFrame(rows, columns=[*by, *Interval._fields])


def spreads(table: pd.DataFrame, measures: Collection[str], by: str | Sequence[str] = ()) -> pd.DataFrame:
    """The `spread` of each `measure` over each group's rows: its median as `mean`, with `low` and `high`."""
    by = [by] if isinstance(by, str) else list(by)
    groups = table.melt(by, list(measures), var_name="measure").groupby(["measure", *by], sort=False, dropna=False)
    rows = [(*key, *spread(group)) for key, group in groups["value"]]
    return pd.DataFrame(rows, columns=["measure", *by, *Interval._fields])


def paired_differences(
    table: pd.DataFrame, value: str, across: str, after: Any, before: Any, by: Sequence[str] = ()
) -> pd.DataFrame:
    """`value` where the column `across` is `after`, less where it is `before`, within each replication and group."""
    keys = [*by, "replication"]
    sides = [table[table[across] == label].set_index(keys)[value] for label in (after, before)]
    for label, side in zip((after, before), sides, strict=True):
        if side.empty or not side.index.is_unique:
            raise InputError(f"pairing needs exactly one row with {across} = {label!r} for each {', '.join(keys)}")
    return (sides[0] - sides[1].reindex(sides[0].index)).reset_index()


def paired_ratios(
    table: pd.DataFrame,
    measures: Collection[str],
    across: str,
    baseline: Any,
    by: str | Sequence[str] = (),
    summary: Callable[[ArrayLike], Interval] = mean_interval,
) -> pd.DataFrame:
    """Each `measure` of each variant in the column `across`, over the baseline's, within each group of `by`.

    The ratios' logarithms are summed up over replications: by default as a geometric mean with its interval, and with
    `summary=spread` as their median and range. A value of zero counts as a millionth.
    """
    by = [by] if isinstance(by, str) else list(by)
    logged = table.assign(**{name: np.log(table[name].clip(lower=1e-6)) for name in measures})
    rows = [
        (name, *key, variant, *np.exp(list(summary(paired_differences(runs, name, across, variant, baseline)[name]))))
        for name in measures
        for key, runs in (logged.groupby(by, sort=False) if by else [((), logged)])
        for variant in runs[across].unique()
        if variant != baseline
    ]
    return pd.DataFrame(rows, columns=["measure", *by, across, *Interval._fields])


def _known(values: ArrayLike) -> np.ndarray:
    return pd.Series(values, dtype="Float64").dropna().to_numpy(float)
