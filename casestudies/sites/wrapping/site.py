"""The scheduler, the workflows and the generated queues of the wrapping study."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, HOUR, MINUTE, WEEK
from casestudies.errors import require_positive, require_whole
from casestudies.estimators import utilization
from casestudies.jobs.table import job_table
from casestudies.simulators import Account, Cluster, Multifactor, Nodes, Partition, Policy, SlurmLoops, User, simulate
from casestudies.simulators.trials import Trials
from casestudies.sites.parameters import Site
from casestudies.workloads.batches import BatchMix
from casestudies.workloads.workflows import Workflow


def wrapping_site(machine: str = "curie", **changes: Any) -> "WrappingSite":
    """One of curie, lumi and replay. Keywords replace parameters of data/sites/wrapping.toml."""
    return WrappingSite.from_file("wrapping", machine).changed(**changes)


class WrappingSite(Site):
    """A Slurm cluster, its other users' jobs, and the poster's workflows. Make it with `wrapping_site`."""

    @property
    def cores(self) -> int:
        return require_whole("nodes", self.parameters["nodes"]) * self.parameters["cores_per_node"]

    @property
    def cluster(self) -> Cluster:
        """Its nodes, which are allocated whole."""
        nodes = Nodes(f"n[1-{require_whole('nodes', self.parameters['nodes'])}]", self.parameters["cores_per_node"])
        return Cluster([nodes], [Partition("all", exclusive=True)])

    def policy(self, associations: list[Account | User] | None = None, **scheduler_parameters: int) -> Policy:
        """Its Slurm. Keywords are those of `SlurmLoops`."""
        p = self.parameters
        names = [name for name in p if name.startswith("Priority") or name in ("size_formula", "cores_per_node")]
        priority = Multifactor(**{name: p[name] for name in names}, associations=associations or ())
        return Policy(SlurmLoops(**{"bf_interval": p.get("bf_interval", 30)} | scheduler_parameters), priority)

    def workflow(self, chains: int, length: int, machine_cores: int | None = None) -> Workflow:
        """Chains of the study's tasks. On a machine of another size, a task takes the same share of it."""
        p = self.parameters
        cores = max(1, round(require_whole("task_cores", p["task_cores"]) * (machine_cores or self.cores) / self.cores))
        request = round(p.get("task_overestimate", 0) * p["task_seconds"]) or p["task_request_seconds"]
        return Workflow.grid(chains, length, cores, p["task_seconds"], request)

    def on_whole_nodes(self, log: pd.DataFrame) -> pd.DataFrame:
        """A log's jobs with their cores counted in nodes, which is all that matters where nodes are allocated whole."""
        nodes = -(-log.cores // require_whole("log_node_cores", self.parameters["log_node_cores"]))
        return job_table(
            log[["submit", "runtime", "requested_time", "user", "group"]].assign(cores=nodes), cores=self.cores
        )

    def schedule(self, jobs: pd.DataFrame, policy: Policy | None = None) -> pd.DataFrame:
        """Simulate the jobs on its nodes."""
        return simulate(jobs, policy or self.policy(), machine=self.cluster)

    def trials(self, jobs: pd.DataFrame, policy: Policy | None = None) -> Trials:
        return Trials(
            jobs, policy or self.policy(), most_tasks=self.parameters["horizontal_tasks"], cluster=self.cluster
        )

    def workload(self, rng: np.random.Generator) -> pd.DataFrame:
        """Curie's stand-in: jobs that arrive for `days`, more of them by day than at night."""
        p = self.parameters
        hours = np.arange(0, require_whole("days", p["days"]) * DAY, HOUR)
        weights = np.where((hours % DAY >= 8 * HOUR) & (hours % DAY < 20 * HOUR), 1, p["night_activity"])
        if spread := p.get("weekly_spread", 0):
            # Evenly spaced quantiles, so that chance doesn't decide whether a run has a busy week.
            weeks = hours[-1] // WEEK + 1
            deviations = [NormalDist().inv_cdf((rank + 0.5) / weeks) for rank in range(weeks)]
            middle = deviations.pop(weeks // 2)
            weights = weights * np.exp(spread * np.append(middle, rng.permutation(deviations)))[hours // WEEK]
        work = require_positive("load", p["load"], at_most=2) * self.cores * HOUR
        return self._jobs(pd.Series(work * weights / weights.mean(), hours), rng)

    def backlog(self, rng: np.random.Generator) -> tuple[pd.DataFrame, list[Account | User]]:
        """LUMI's static queue, all submitted at time 0, and the account tree with its users' past usage."""
        p = self.parameters
        history_rng, jobs_rng = rng.spawn(2)
        work = require_positive("backlog_hours", p["backlog_hours"]) * HOUR * self.cores
        jobs = self._jobs(pd.Series([work], [0]), jobs_rng).assign(submit=0)
        usage = history_rng.lognormal(0, p["activity_spread"], p["users"])
        usage *= require_positive("history_days", p["history_days"]) * DAY * self.cores / usage.sum()
        accounts = [Account(f"project{number}") for number in range(p["accounts"])]
        return jobs, [*accounts, *(User(f"user{n}", f"project{n % p['accounts']}", 1, u) for n, u in enumerate(usage))]

    def _jobs(self, demand: pd.Series, rng: np.random.Generator) -> pd.DataFrame:
        p = self.parameters
        doublings = np.arange(require_whole("max_job_nodes", p["max_job_nodes"]).bit_length())
        shares = require_positive("size_decay", p["size_decay"]) ** doublings
        mix = BatchMix(
            sizes=(p["cores_per_node"] * 2**doublings).tolist(),
            shares=shares / shares.sum(),
            mean_runtime_seconds=p["mean_runtime_hours"] * HOUR,
            limit_seconds=p["max_hours"] * HOUR,
            exception_share=0,
            exception_seconds=p["max_hours"] * HOUR,
            **{name: p[name] for name in ("runtime_shape", "overestimate", "mean_batch_jobs", "users")},
            activity_spread=p["activity_spread"],
            batch_spread=p.get("batch_spread", 0),
            short_share=p.get("short_share", 0),
            most_batch_core_seconds=p.get("most_batch_hours", 0) * HOUR * self.cores or None,
        )
        jobs = mix.jobs(demand, rng, exact_weeks=bool(p.get("weekly_spread")))
        jobs = jobs.drop(columns="time_exception").sort_values("submit", kind="stable")
        if share := p.get("limit_request_share", 0):
            asks_for_all = rng.random(p["users"])[jobs.user] < share
            jobs["requested_time"] = jobs.requested_time.mask(asks_for_all, mix.limit_seconds)
        account = jobs.user % require_whole("accounts", p["accounts"])
        jobs = jobs.assign(user="user" + jobs.user.astype("str"), group="project" + account.astype("str"))
        return job_table(jobs, cores=self.cores, source=f"{self.name} site model")


def wait_statistics(jobs: pd.DataFrame) -> dict[str, float]:
    """Of a log or a schedule."""
    seconds = jobs.wait.dropna().astype(float)
    return {
        "mean wait": seconds.mean() / HOUR,
        "95% wait": seconds.quantile(0.95) / HOUR,
        "over 10 minutes": 100 * (seconds > 10 * MINUTE).mean(),
    }


def describe_background(site: WrappingSite, schedule: pd.DataFrame) -> dict[str, float]:
    """Without the first fifth, which fills the machine."""
    end = site.parameters["days"] * DAY
    busy = 100 * utilization(schedule, [end // 5, end]).utilization.item()
    return wait_statistics(schedule[schedule.submit >= end // 5]) | {"utilization": busy}


def observe_waits(site: WrappingSite, rng: np.random.Generator) -> dict[str, float]:
    return describe_background(site, site.schedule(site.workload(rng)))
