"""A year at Newcastle in the paper's numbers, each under its name in data/published/newcastle.toml."""

from typing import TypeVar

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, local_times
from casestudies.simulators.desktop import DesktopPool, PoolRun, simulate_pool
from casestudies.sites.newcastle.site import NewcastleSite

METRICS = {
    "overhead_minutes": "Overhead",
    "htc_kwh": "Energy",
    "moved_percent": "Logins moved",
    "evictions": "Evictions",
}
_Values = TypeVar("_Values", pd.Series, pd.DataFrame)


def run_named(site: NewcastleSite, pool: DesktopPool, names: str, seed: int) -> PoolRun:
    """Run a combination such as "P4 U1 RB1", as the site reads those policies."""
    policies = site.policies()
    return simulate_pool(pool, *(policies[name] for name in names.split()), seed=seed)


def hourly_choices(pool: DesktopPool, run: PoolRun) -> pd.DataFrame:
    """The `logins` and the `bad` choices in each local `hour` of the day, and the latter's `percent`."""
    hour = local_times(run.logins.login, pool.timezone).hour
    table = pd.DataFrame(
        {"logins": np.bincount(hour, None, 24), "bad": np.bincount(hour, run.logins.is_bad_choice, 24)}
    )
    return table.assign(percent=100 * table.bad / table.logins).rename_axis("hour")


def descriptions(pool: DesktopPool, hourly: pd.DataFrame) -> dict[str, float]:
    """How the pool ran: the numbers that the ensemble is fitted to, and the hour of the peak."""
    share, yearly = hourly.percent, hourly.bad * 365 * DAY / (pool.end - pool.start)
    blocks = hourly.drop([7, 8, 9]).groupby(lambda hour: (hour - 10) % 24 // 3).sum()
    return {
        "bad_choice_share.lowest": share.min(),
        "bad_choice_share.highest": share.max(),
        "bad_choice_share.hour": share.idxmax(),
        "morning peak": share[8] - (100 * blocks.bad / blocks.logins).max(),
        "evening rise": share.loc[19:].mean() - share[18],
        "bad_choice_hours.quiet": yearly[5],
        "bad_choice_hours.busy": yearly[13],
    }


def below(value: _Values, baseline: pd.Series) -> _Values:
    """By how many percent of the baseline each row is lower. Nothing is a percentage of zero."""
    return 100 * (1 - value.div(baseline.where(baseline > 0), axis=0))


def savings(runs: pd.DataFrame, metric: str, baseline: str, policies: list[str]) -> pd.Series:
    """The percent that each case with one of `policies` saves against the same case with the `baseline` policy.

    `runs` has a summary for each `power`, `seat` and `reboot`, which are its index and the result's.
    """
    part = {"P": "power", "U": "seat", "R": "reboot"}[baseline[0]]
    values = runs[metric].unstack(part)
    return below(values[policies], values[baseline]).stack().reorder_levels(runs.index.names).sort_index()


def conclusions(runs: pd.DataFrame) -> dict[str, float]:
    """The savings and rankings of the 64 combinations, which the fit never sees. `runs` is as for `savings`."""
    overhead, energy = (savings(runs, metric, "RB1", ["RB2", "RB3"]) for metric in ("overhead_minutes", "htc_kwh"))
    evictions, better = savings(runs, "evictions", "U1", ["U2", "U3", "U4"]), overhead.groupby(["power", "seat"]).max()
    by_power, moved = runs.groupby("power").mean(), runs.groupby("seat").moved_percent.mean()
    found = {
        "energy_saving.named": energy["P3", "U3", "RB2"],
        "energy_saving.largest": energy.max(),
        "overhead_saving.named": overhead["P3", "U1", "RB2"],
        "overhead_saving.largest": better.max(),
        "overhead_saving.smallest": better.min(),
        "eviction_saving.largest": evictions.max(),
        "u1_evicts_most.closest": evictions.min(),
        "reboot_energy.saves": energy.median(),
        "reboot_energy.upper": energy.quantile(0.75),
        **{f"users_moved.{name}": moved[name] for name in ("U2", "U3", "U4")},
        "users_moved.U2_over_U3": moved.U2 - moved.U3,
        "users_moved.U4_over_U2": moved.U4 - moved.U2,
        "rb3_best.moved": _lead(runs.groupby("reboot").moved_percent.mean(), "RB3", "RB1 RB2 RB4"),
    }
    for name in ("P2", "P3"):
        waits = by_power.overhead_minutes
        found[f"wake_matters.{name}"] = waits[name] / (waits[["P1", "P4"]].max() or np.nan)
        found[f"no_wake_saves_energy.{name}"] = _lead(by_power.htc_kwh, name, "P1 P4")
    for power in by_power.index:
        means = runs.loc[power].groupby("reboot")[list(METRICS)].mean()
        fastest = ("RB2", "RB3") if power == "P3" else ("RB3", "RB1 RB2 RB4")
        gentlest = ("RB1 RB4", "RB2") if power == "P2" else ("RB2 RB3", "RB1 RB4")
        found[f"rb3_best.{power}"] = _lead(means.overhead_minutes, *fastest)
        found[f"reboot_evictions.{power}"] = _lead(means.evictions, *gentlest)
        found[f"rb4_like_rb1.{power}"] = below(means.loc["RB4"], means.loc["RB1"]).abs().max()
    return found


def _lead(values: pd.Series, winners: str, losers: str) -> float:
    """By how many percent the worst of the winners is below the best of the losers."""
    return 100 * (1 - values[winners.split()].max() / (values[losers.split()].min() or np.nan))


def observe_pool(site: NewcastleSite, rng: np.random.Generator) -> dict[str, float]:
    """The descriptions and, for the test with a hidden member, what one other combination saves."""
    pool, seed = site.pool(rng), int(rng.integers(2**32))
    power = site.parameters["default_power"]
    usual, other = (run_named(site, pool, f"{power} {names}", seed) for names in ("U1 RB1", "U3 RB3"))
    saved = below(pd.Series(other.summary()), pd.Series(usual.summary()))
    measures = {f"{METRICS[name]} saved by U3 and RB3, %": saved[name] for name in METRICS if name != "moved_percent"}
    return descriptions(pool, hourly_choices(pool, usual)) | measures
