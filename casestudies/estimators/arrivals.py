"""How often jobs come, as Liao et al. measure it."""

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR
from casestudies.jobs.table import Integers, whole_numbers
from casestudies.metadata import Metadata

SHORT_LIMIT_SECONDS = 12 * HOUR


def period(jobs: pd.DataFrame) -> tuple[int, int]:
    """The time over which jobs were submitted: `attrs["period"]`, or from the first to just after the last."""
    first, last = Metadata(jobs).period or (jobs.submit.min(), int(jobs.submit.max()) + 1)
    return int(first), int(last)


def hourly_arrivals(jobs: pd.DataFrame, rows: np.ndarray | slice = slice(None)) -> Integers:
    """The submissions among `rows` in each hour of the period. Section 4.2's interarrival time is an hour over this."""
    return _counts(jobs, rows, HOUR)


def typical_demand(jobs: pd.DataFrame, rows: np.ndarray | slice = slice(None)) -> Integers:
    """Submissions of one slot with a limit up to 12 hours, in each whole 12 hours. Empty if no limit is known."""
    limit = whole_numbers(jobs, "requested_time", missing=-1)
    is_typical = np.zeros(len(jobs), bool)
    is_typical[rows] = ((whole_numbers(jobs, "cores") == 1) & (limit >= 0) & (limit <= SHORT_LIMIT_SECONDS))[rows]
    first, last = period(jobs)
    return _counts(jobs, is_typical, 12 * HOUR)[: (last - first) // (12 * HOUR) if (limit >= 0).any() else 0]


def _counts(jobs: pd.DataFrame, rows: np.ndarray | slice, seconds: int) -> Integers:
    first, last = period(jobs)
    submit = whole_numbers(jobs, "submit")[rows]
    submit = submit[(submit >= first) & (submit < last)]
    return np.bincount((submit - first) // seconds, minlength=-(-(last - first) // seconds))
