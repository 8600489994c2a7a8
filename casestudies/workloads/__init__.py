"""Workloads: what users submit, generated or derived from a log."""

from casestudies.workloads.generators import JobClass, poisson_jobs, waiting_users
from casestudies.workloads.lublin import lublin_jobs
from casestudies.workloads.transforms import limit_width, resample_users, wait_for_results
from casestudies.workloads.workflows import Task, Workflow

__all__ = [
    "JobClass",
    "Task",
    "Workflow",
    "limit_width",
    "lublin_jobs",
    "poisson_jobs",
    "resample_users",
    "wait_for_results",
    "waiting_users",
]
