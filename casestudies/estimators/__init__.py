"""Estimators: tables in, tables out. They work alike on logs and on simulated schedules."""

from casestudies.estimators.arrivals import weekly_pattern
from casestudies.estimators.capacities import inferred_cluster
from casestudies.estimators.intervals import (
    block_interval,
    interval_around,
    intervals,
    mean_interval,
    paired_differences,
    paired_ratios,
    spread,
    spreads,
)
from casestudies.estimators.knee import find_knee
from casestudies.estimators.pareto import pareto_front
from casestudies.estimators.partitions import partition_usage, partition_usage_over_time
from casestudies.estimators.queue_classes import (
    class_environments,
    class_overview,
    class_parameters,
    class_usage,
    class_utilization,
    class_waits,
    job_kinds,
    user_waits,
)
from casestudies.estimators.shortages import shortages
from casestudies.estimators.turnaround import (
    daily_turnaround,
    expansion_factors,
    outlier_users,
    turnaround_summary,
    utilization_ranges,
)
from casestudies.estimators.usage import (
    covered_from,
    floating_average,
    peak_cores,
    running_jobs,
    utilization,
    utilization_bound,
)
from casestudies.estimators.waits import bounded_slowdown, done_overnight, summarize, wait_statistics

__all__ = [
    "block_interval",
    "bounded_slowdown",
    "class_environments",
    "class_overview",
    "class_parameters",
    "class_usage",
    "class_utilization",
    "class_waits",
    "covered_from",
    "daily_turnaround",
    "done_overnight",
    "expansion_factors",
    "find_knee",
    "floating_average",
    "inferred_cluster",
    "interval_around",
    "intervals",
    "job_kinds",
    "mean_interval",
    "outlier_users",
    "paired_differences",
    "paired_ratios",
    "pareto_front",
    "partition_usage",
    "partition_usage_over_time",
    "peak_cores",
    "running_jobs",
    "shortages",
    "spread",
    "spreads",
    "summarize",
    "turnaround_summary",
    "user_waits",
    "utilization",
    "utilization_bound",
    "utilization_ranges",
    "wait_statistics",
    "weekly_pattern",
]
