"""A site as it is or might be: everything that a what-if can change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import MINUTE
from casestudies.base.notes import Note
from casestudies.cluster import Cluster, Nodes, cluster_of
from casestudies.cluster.hostlist import expand_hosts
from casestudies.cluster.site import SlurmFiles, site_of
from casestudies.errors import InputError
from casestudies.estimators.usage import peak_cores
from casestudies.logs.site_file import apply_site, read_site
from casestudies.metadata import Metadata
from casestudies.simulators.batch.policy import NAMED_POLICIES, Policy
from casestudies.simulators.site_rules import sites_policy
from casestudies.simulators.slurm.accounting import SlurmLimits


@dataclass(frozen=True)
class Power:
    """A site file's section. Nodes are off once idle for `off_after_minutes`, if that is given."""

    idle_watts: float | Mapping[str, float] | None = None
    off_watts: float = 0
    price_per_kwh: float | None = None
    kg_co2_per_kwh: float | None = None
    off_after_minutes: float | None = None
    boot_minutes: float = 5

    def saved_watts(self, cluster: Cluster) -> np.ndarray:
        """For each node, while it is off. One that has no number of its own, such as a new one, gets the mean."""
        watts = np.full(len(cluster.names), np.nan)
        if not isinstance(self.idle_watts, Mapping):
            return watts if self.idle_watts is None else np.full_like(watts, self.idle_watts - self.off_watts)
        for nodes, idle in self.idle_watts.items():
            watts[cluster.names.isin(expand_hosts(nodes))] = idle - self.off_watts
        if np.isnan(watts).all():
            raise InputError(f"idle_watts in [power] names none of the nodes, such as {cluster.names[0]}")
        return np.nan_to_num(watts, nan=np.nanmean(watts))


@dataclass(frozen=True)
class Scenario:
    """Without a `cluster`, the machine is a pool of `cores`."""

    cores: int
    cluster: Cluster | None
    policy: Policy
    max_seconds: int | None = None
    max_job_cores: int | None = None
    more_work: float = 0
    has_exact_requests: bool = False
    power: Power = field(default_factory=Power)
    slurm_limits: SlurmLimits | None = None
    slurm: SlurmFiles | None = field(default=None, compare=False)
    notes: tuple[Note, ...] = field(default=(), compare=False)  # On what its files say that isn't modelled.

    def on(self, cluster: Cluster) -> "Scenario":
        return replace(self, cluster=cluster, cores=cluster.cores)


def changed_nodes(cluster: Cluster, rows: Any, change: Callable[[Nodes], Nodes]) -> list[Nodes]:
    """The cluster's nodes, with those in these rows changed."""
    table = pd.DataFrame({"kind": cluster.kinds, "is_changed": cluster.names.isin(cluster.names[rows])}, cluster.names)
    return [
        replace(change(cluster.nodes[kind]) if is_changed else cluster.nodes[kind], names=",".join(own.index))
        for (kind, is_changed), own in table.groupby(["kind", "is_changed"])
    ]


def scenario_of(jobs: pd.DataFrame) -> Scenario:
    """By the site file that the log was read with. The scheduler is Slurm if that has a slurm_conf, or else EASY."""
    site = site_of(jobs)
    policy, notes = sites_policy(jobs, NAMED_POLICIES["slurm" if site.slurm else "easy"], site.cluster is not None)
    power: dict[str, Any] = {}
    if site.slurm and (seconds := site.slurm.conf.value("suspendtime").removesuffix(" sec")).isdecimal():
        power["off_after_minutes"] = int(seconds) / MINUTE or None
    has_limits = site.slurm and site.slurm.conf.enforces("limits")
    return Scenario(
        cores=site.cluster.cores if site.cluster else site.cores or peak_cores(jobs),
        cluster=site.cluster,
        policy=replace(policy, limits=replace(policy.limits, max_job_cores=None, max_request_seconds=None)),
        max_seconds=policy.limits.max_request_seconds,
        max_job_cores=policy.limits.max_job_cores,
        power=Power(**{**power, **site.power}),
        slurm_limits=SlurmLimits(*site.slurm.contents(), site.slurm.cluster) if site.slurm and has_limits else None,
        slurm=site.slurm,
        notes=tuple(note for note in notes if note.kind != "power_saving"),
    )


def read_scenario(path: Path, jobs: pd.DataFrame) -> Scenario:
    """By a changed copy of that site file, or of its slurm.conf."""
    now = scenario_of(jobs)
    settings, capacity = read_site(path, now.slurm), Metadata(jobs).capacity
    jobs, stated_cores = jobs.copy(deep=False), Metadata(jobs).cores
    jobs.attrs = {"cores": settings.get("cores", now.cores), "timezone": Metadata(jobs).timezone}
    try:
        apply_site(jobs, settings)
        if now.cluster and not cluster_of(jobs):
            fault = getattr(site_of(jobs).slurm, "fault", "")
            raise InputError(fault or "it describes no nodes, and the site as it is has some")
        changed = replace(scenario_of(jobs), more_work=settings.get("more_work", 0))
        if changed.cluster and not now.cluster:
            raise InputError("it describes nodes, so the site as it is needs them too; give that file as --site")
        if changed.cluster and changed.cluster == now.cluster and Metadata(jobs).cores not in (now.cores, stated_cores):
            raise InputError("it changes cores, but the nodes decide the size; add to those, and to their partition")
        if capacity and Metadata(jobs).capacity not in (capacity, {}):
            raise InputError("it changes [capacity], which no replay uses; change cores or the nodes")
        if changed.cluster:
            changed.power.saved_watts(changed.cluster)
        elif changed.power.off_after_minutes != now.power.off_after_minutes:
            raise InputError("powering nodes down needs the nodes, from a slurm_conf or [[nodes]]")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return changed
