"""The same weeks with and without public queues, and with more nodes bought."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, HOUR
from casestudies.estimators.arrivals import period
from casestudies.estimators.queue_classes import class_usage, class_utilization, job_kinds
from casestudies.metadata import Metadata
from casestudies.simulators.buy_in import Node
from casestudies.sites.scc.measures import counted
from casestudies.sites.scc.site import SccSite


def outcome(schedule: pd.DataFrame, buyers: Collection[str] = ()) -> dict[str, float]:
    """Utilization in percent, and mean waits in hours. Those by kind of job are the buyers'."""
    totals, jobs = class_usage(schedule).sum(), counted(schedule)
    used, hours = class_utilization(totals), jobs.wait.astype(float) / HOUR
    is_owner, is_buyer = jobs.group.str.startswith("owner"), jobs.group.isin(buyers)
    return {
        **used,
        "buy-in nodes": used["buy-in"] + used["public"],
        "all work": 100 * totals[used.index].sum() / totals["buy-in capacity"],
        "owners' wait": hours[is_owner].mean(),
        "others' wait": hours[~is_owner].mean(),
        **{kind: hours[is_buyer & rows].mean() for kind, rows in job_kinds(jobs).items()},
    }


def backlog_days(schedule: pd.DataFrame) -> pd.Series:
    """The work that waits as each `day` begins, in days of all shared cores."""
    (first, last), shared_cores = period(schedule), Metadata(schedule).capacity["shared"][-1][1]
    submit, start = schedule.submit.to_numpy(), schedule.start.to_numpy(np.int64)
    work = (schedule.cores * schedule.runtime).to_numpy() / (shared_cores * DAY)
    moments = np.linspace(first, last, round((last - first) / DAY) + 1)
    return pd.Series([work[(submit <= now) & (start > now)].sum() for now in moments]).rename_axis("day")


def buyers_among(jobs: pd.DataFrame) -> list[str]:
    """Of the projects without nodes, the three busiest, and the three others with most MPI work."""
    work = (jobs.cores * jobs.runtime).groupby([jobs.group, jobs.environment]).sum().unstack()
    work = work.filter(like="other", axis=0)
    busiest = work.sum(axis=1).nlargest(3).index
    return [*busiest, *work.MPI.drop(busiest).nlargest(3).index]


def three_ways(site: SccSite, weeks: int, rng: np.random.Generator) -> dict[str, Any]:
    """The `outcome` with public queues `on`, `off`, and once each buyer has `bought` eight nodes; and their checks."""
    jobs, nodes = site.steady(weeks).draw(rng, surrounded=True)
    buyers = buyers_among(jobs)
    schedules = {"on": site.schedule(jobs, nodes), "off": site.schedule(jobs, nodes, public_limit_seconds=None)}
    backlog = pd.DataFrame({name: backlog_days(schedule) for name, schedule in schedules.items()})
    on, off = (outcome(schedule, buyers) for schedule in schedules.values())
    bought = outcome(site.schedule(jobs, nodes + [Node(16, name) for name in buyers for _ in range(8)]), buyers)
    return {
        "on": on,
        "off": off,
        "bought": bought,
        "backlog": backlog,
        "public_gain.caused": on["buy-in nodes"] - off["buy-in nodes"],
        "public_gain.machine": on["all work"] - off["all work"],
        "relieves_shared.waits": off["others' wait"] / on["others' wait"],
        "relieves_shared.backlog": (backlog.off - backlog.on).iloc[-1],
        "buy_in_for_mpi.saving": on["MPI"] - bought["MPI"],
    }
