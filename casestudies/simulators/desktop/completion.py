"""The paper's Figure 3: the chance that a job gets through on its first attempt."""

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, local_times
from casestudies.errors import require_whole
from casestudies.simulators.compiling import NEVER
from casestudies.simulators.desktop.policies import RebootPolicy, reboot_plan
from casestudies.simulators.desktop.pool import DesktopPool


def completion_probability(
    pool: DesktopPool, reboot: RebootPolicy, longest_hours: int = 24, *, seed: int = 0
) -> pd.DataFrame:
    """`percent` of jobs of each `length_hours` that meet neither a login nor a reboot, by local `start_hour`.

    A lone job starts on the hour, on any computer without a user; people sit where they want, and reboots take no
    time. A start is left out if the longest job would meet the end of the period, or a change of the clocks.
    """
    require_whole("longest_hours", longest_hours)
    (all_due, all_deferred), logins = reboot_plan(pool, reboot, seed), pool.logins
    starts = np.arange(0, pool.end - pool.start - longest_hours * HOUR + 1, HOUR)
    moments = (pool.start + starts + hours * HOUR for hours in (0, longest_hours))
    first, last = (local_times(seconds, pool.timezone).tz_localize(None) for seconds in moments)
    is_steady = last - first == pd.Timedelta(hours=longest_hours)
    starts, cells = starts[is_steady], first.hour.to_numpy()[is_steady] * (longest_hours + 1)
    counts = np.zeros(24 * (longest_hours + 1), np.int64)
    login, logout = (logins[column].to_numpy() - pool.start for column in ("login", "logout"))
    rows_of = logins.groupby(logins.computer.cat.codes).indices
    for computer in range(len(pool.computers)):
        own = rows_of.get(computer, [])
        begun = np.searchsorted(login[own], starts, "right")
        is_free = np.append(0, logout[own])[begun] <= starts
        next_login = np.append(login[own], NEVER)[begun]
        nights = np.argsort(all_due[:, computer])
        due, deferred = all_due[nights, computer], all_deferred[nights, computer]
        # A reboot that was due before the job began found no job, and is over.
        soonest = np.minimum.accumulate(np.append(deferred, NEVER)[::-1])[::-1]
        next_reboot = soonest[np.searchsorted(due, starts, "right")]
        clear_hours = np.minimum((np.minimum(next_login, next_reboot) - starts) // HOUR, longest_hours)
        counts += np.bincount((cells + clear_hours)[is_free], minlength=len(counts))
    at_least = counts.reshape(24, -1)[:, ::-1].cumsum(axis=1)[:, ::-1]
    percent = 100 * at_least[:, 1:] / np.where(at_least[:, :1] > 0, at_least[:, :1], np.nan)
    index = pd.MultiIndex.from_product([range(24), range(1, longest_hours + 1)], names=["start_hour", "length_hours"])
    return pd.DataFrame({"percent": percent.ravel()}, index).reset_index()
