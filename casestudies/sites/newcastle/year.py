"""A year at Newcastle in the paper's numbers, each under its name in data/published/newcastle.toml."""

from itertools import product
from typing import Any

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
PARTS = ["power", "seat", "reboot"]
POWER, SEAT, REBOOT = ([f"{kind}{number}" for number in (1, 2, 3, 4)] for kind in ("P", "U", "RB"))


def run_named(site: NewcastleSite, pool: DesktopPool, names: str, seed: int) -> PoolRun:
    """Run a combination such as "P4 U1 RB1", as the site reads those policies."""
    policies = site.policies()
    return simulate_pool(pool, *(policies[name] for name in names.split()), seed=seed)


def combinations(site: NewcastleSite, pool: DesktopPool, seed: int, *names: list[str]) -> pd.DataFrame:
    """A run's summary for each `power`, `seat` and `reboot` among three lists of names."""
    summaries = [run_named(site, pool, " ".join(case), seed).summary() for case in product(*names)]
    return pd.DataFrame(summaries, pd.MultiIndex.from_product(names, names=PARTS))


def hourly_choices(pool: DesktopPool, run: PoolRun) -> pd.DataFrame:
    """The `logins` and the `bad` choices in each local `hour` of the day, and the latter's `percent`."""
    hour, is_bad = local_times(run.logins.login, pool.timezone).hour, run.logins.is_bad_choice
    table = pd.DataFrame({"logins": np.bincount(hour, None, 24), "bad": np.bincount(hour, is_bad, 24)})
    return table.assign(percent=100 * table.bad / table.logins).rename_axis("hour")


def descriptions(pool: DesktopPool, hourly: pd.DataFrame) -> dict[str, float]:
    """How the pool ran: the numbers that the ensemble is fitted to, and the hour of the peak."""
    share, yearly = hourly.percent, hourly.bad * 365 * DAY / (pool.end - pool.start)
    blocks = hourly.drop([7, 8, 9]).groupby(lambda hour: (hour - 10) % 24 // 3).sum()
    return {
        "bad_lowest": share.min(),
        "bad_highest": share.max(),
        "bad_peak_hour": share.idxmax(),
        "bad_quiet": yearly[5],
        "bad_busy": yearly[13],
        "morning peak": share[8] - (100 * blocks.bad / blocks.logins).max(),
        "evening rise": share.loc[19:].mean() - share[18],
    }


def below(value: Any, baseline: pd.Series) -> Any:
    """By how many percent of the baseline each row is lower. Nothing is a percentage of zero."""
    return 100 * (1 - value.div(baseline.where(baseline > 0), axis=0))


def savings(values: pd.Series, part: str) -> pd.DataFrame:
    """The percent that each "seat" or "reboot" policy, a column, saves against U1 or RB1 in the same case."""
    by_policy = values.unstack(part)
    return below(by_policy.iloc[:, 1:], by_policy.iloc[:, 0])


def conclusions(runs: pd.DataFrame) -> dict[str, float]:
    """The savings and rankings of all 64 `combinations`, which the ensemble's search never sees."""
    overhead, energy = (savings(runs[metric], "reboot")[["RB2", "RB3"]] for metric in ("overhead_minutes", "htc_kwh"))
    evictions, moved = savings(runs.evictions, "seat"), runs.groupby("seat").moved_percent.mean()
    by_power, means = runs.groupby("power").mean(), runs.groupby(["power", "reboot"])[list(METRICS)].mean()
    waits, evicted = by_power.overhead_minutes, means.evictions
    return {
        "overhead_smallest": overhead.max(axis=1).min(),
        "overhead_p3_u1_rb2": overhead.RB2["P3", "U1"],
        "energy_largest": energy.max(axis=None),
        "energy_p3_u3_rb2": energy.RB2["P3", "U3"],
        "energy_upper_quartile": energy.stack().quantile(0.75),
        "evictions_largest": evictions.max(axis=None),
        **{f"moved_{seat.lower()}": moved[seat] for seat in SEAT[1:]},
        "users_moved.U2_over_U3": moved.U2 - moved.U3,
        "users_moved.U4_over_U2": moved.U4 - moved.U2,
        "overhead_p2_p3": waits[["P2", "P3"]].min() / (waits[["P1", "P4"]].max() or np.nan),
        "energy_p2_p3": _lead(by_power.htc_kwh, "P2 P3", "P1 P4"),
        "rb2_beats_rb1": (overhead.RB2 > 0).sum(),
        "rb3_best_overhead": min(_lead(means.overhead_minutes[p], "RB3", "RB1 RB2 RB4") for p in ("P1", "P2", "P4")),
        "rb2_best_under_p3": _lead(means.overhead_minutes.P3, "RB2", "RB3"),
        "rb4_like_rb1": savings(means.stack(), "reboot").RB4.abs().max(),
        "rb3_moves_fewest": _lead(runs.groupby("reboot").moved_percent.mean(), "RB3", "RB1 RB2 RB4"),
        "u1_evicts_most": evictions.min(axis=None),
        "reboot_evictions": min(_lead(evicted[p], "RB2 RB3", "RB1 RB4") for p in ("P1", "P3", "P4")),
        "reboot_evictions_p2": _lead(evicted.P2, "RB1 RB4", "RB2"),
    }


def _lead(values: pd.Series, winners: str, losers: str) -> float:
    """By how many percent the worst of the winners is below the best of the losers."""
    return 100 * (1 - values[winners.split()].max() / (values[losers.split()].min() or np.nan))


def measure_pool(site: NewcastleSite, rng: np.random.Generator) -> dict[str, float]:
    """All the numbers that the reconstruction is fitted to."""
    pool, seed = site.pool(rng), int(rng.integers(2**32))
    hourly = hourly_choices(pool, run_named(site, pool, site.policies_of_2010, seed))
    return descriptions(pool, hourly) | conclusions(combinations(site, pool, seed, POWER, SEAT, REBOOT))


def observe_pool(site: NewcastleSite, rng: np.random.Generator) -> dict[str, float]:
    """The descriptions and, for the test with a hidden member, what one other combination saves."""
    pool, seed = site.pool(rng), int(rng.integers(2**32))
    usual, other = (run_named(site, pool, names, seed) for names in (site.policies_of_2010, "P4 U3 RB3"))
    saved = below(pd.Series(other.summary()), pd.Series(usual.summary()))
    measures = {f"{METRICS[name]} saved by P4 U3 RB3, %": saved[name] for name in METRICS if name != "moved_percent"}
    return descriptions(pool, hourly_choices(pool, usual)) | measures
