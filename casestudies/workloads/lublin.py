"""The model of Lublin and Feitelson, "The workload on parallel supercomputers: modeling the characteristics of rigid
jobs", with its parameters for all jobs together. They were fitted to machines of 128 processors."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY
from casestudies.errors import require_positive, require_whole
from casestudies.jobs.table import Integers, job_table

_SERIAL_SHARE, _POWER_OF_TWO_SHARE = 0.244, 0.576
# A parallel job's size, in doublings, is uniform in a lower range or else in the machine's last few doublings.
_FEWEST_DOUBLINGS, _UPPER_DOUBLINGS, _LOWER_SHARE = 0.8, 2.5, 0.86
# Shapes and scales of gamma laws. These three are of the natural logarithm of seconds, and are cut off.
_SHORT_RUNTIME, _LONG_RUNTIME, _LONGEST_RUNTIME = (4.2, 0.94), (312, 0.03), 12
_GAP, _LONGEST_GAP = (10.2303 * 1.0225, 0.4871), 13  # The factor turns the rush hours' gaps into the whole day's.
_SHORT_SHARE, _SHORT_SHARE_PER_CORE = 0.78, -0.0054
# Of the half hour of an arrival. They are numbered from 1 at midnight, and the law's day begins with the 11th.
_HALF_HOUR, _FIRST_HALF_HOUR, _HALF_HOURS = (8.1737, 3.9631), 11, 48


def lublin_jobs(count: int, cores: int, rng: np.random.Generator, load: float | None = None) -> pd.DataFrame:
    """Lublin and Feitelson's workload: sizes that favour powers of two, longer runtimes for wider jobs, a daily cycle.

    It has no users and no requested times. Its rate of arrivals is the same on any machine, unless you give a `load`.
    """
    sizes = _sizes(require_whole("count", count), require_whole("cores", cores, minimum=16), rng)

    def log_runtimes() -> np.ndarray:
        is_short = rng.random(count) < _SHORT_SHARE + _SHORT_SHARE_PER_CORE * sizes
        return np.where(is_short, rng.gamma(*_SHORT_RUNTIME, count), rng.gamma(*_LONG_RUNTIME, count))

    runtime = np.floor(np.exp(_up_to(_LONGEST_RUNTIME, log_runtimes)))
    gaps = np.exp(_up_to(_LONGEST_GAP, lambda: rng.gamma(*_GAP, count)))
    if load is not None:
        gaps *= (sizes @ runtime) / (cores * require_positive("load", load) * gaps.sum())
    columns = {"submit": _with_daily_cycle(gaps.cumsum()), "runtime": runtime, "cores": sizes}
    return job_table(columns, cores=cores, source="generated: Lublin and Feitelson")


def _sizes(count: int, cores: int, rng: np.random.Generator) -> Integers:
    kind, most = rng.random(count), np.log2(cores)
    lower = rng.uniform(_FEWEST_DOUBLINGS, most - _UPPER_DOUBLINGS, count)
    doublings = np.where(rng.random(count) < _LOWER_SHARE, lower, rng.uniform(most - _UPPER_DOUBLINGS, most, count))
    doublings = np.where(kind < _SERIAL_SHARE + _POWER_OF_TWO_SHARE, doublings.round(), doublings)
    return np.where(kind < _SERIAL_SHARE, 1, np.minimum(np.rint(2**doublings), cores)).astype(np.int64)


def _up_to(most: float, draw: Callable[[], np.ndarray]) -> np.ndarray:
    values = draw()
    while (values > most).any():
        values = np.where(values > most, draw(), values)
    return values


def _with_daily_cycle(steady_seconds: np.ndarray) -> np.ndarray:
    """Time passes more slowly in the busy half hours, so that more arrivals fall into them."""
    from scipy.special import gammainc

    shape, scale = _HALF_HOUR
    edges = _FIRST_HALF_HOUR - 0.5 + np.arange(_HALF_HOURS + 1)
    weights = np.roll(np.diff(gammainc(shape, edges / scale)), _FIRST_HALF_HOUR - 1)
    passed = DAY * np.append(0, weights.cumsum()) / weights.sum()
    days, seconds = np.divmod(steady_seconds, DAY)
    return days * DAY + np.floor(np.interp(seconds, passed, np.linspace(0, DAY, _HALF_HOURS + 1)))
