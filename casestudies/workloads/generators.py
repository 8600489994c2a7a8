"""Seeded generators of jobs. They make what is submitted, never what happens to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from casestudies.errors import InputError, require_positive, require_whole
from casestudies.jobs.table import Integers, job_table


def poisson_jobs(
    count: int, cores: int, load: float, mean_runtime_seconds: float, rng: np.random.Generator
) -> pd.DataFrame:
    """The M/M/c queue: one-core jobs with exponential gaps and runtimes, offering `load` of the machine."""
    require_whole("count", count)
    mean_runtime_seconds = require_positive("mean_runtime_seconds", mean_runtime_seconds)
    mean_gap = mean_runtime_seconds / (require_whole("cores", cores) * require_positive("load", load))
    columns = {
        "submit": rng.exponential(mean_gap, count).cumsum().round(),
        "runtime": rng.exponential(mean_runtime_seconds, count).round(),
        "cores": 1,
    }
    return job_table(columns, cores=cores, source="generated: M/M/c")


@dataclass(frozen=True)
class JobClass:
    """Jobs of one size. Runtimes are gamma distributed with this mean and coefficient of variation, then capped."""

    cores: int
    weight: float
    mean_seconds: float
    variation: float
    longest_seconds: int

    def __post_init__(self) -> None:
        for name in ("cores", "longest_seconds"):
            require_whole(name, getattr(self, name))
        for name in ("weight", "mean_seconds", "variation"):
            require_positive(name, getattr(self, name))


def waiting_users(
    classes: Sequence[JobClass],
    join_times: Sequence[int] | Integers,
    until: int,
    rng: np.random.Generator,
    *,
    think_seconds: float,
    jobs_in_flight: int = 1,
    overestimate: float = 1.0,
    odd_size_share: float = 0.0,
    name: str = "user",
) -> pd.DataFrame:
    """Users who each keep `jobs_in_flight` jobs in the system, and replace one some time after it ends.

    Thinking is exponential with mean `think_seconds`. A request is the runtime times a factor between 1 and
    `overestimate`, up to the class's cap. `odd_size_share` of the jobs take any size above half their class's.
    Every user has enough jobs to last to `until` with no waiting at all, so stop the simulation there.
    """
    if not classes or not len(join_times):
        raise InputError("waiting_users needs at least one job class and one user")
    if require_positive("overestimate", overestimate) < 1 or not 0 <= odd_size_share <= 1:
        raise InputError("overestimate must be at least 1, and odd_size_share between 0 and 1")
    require_positive("think_seconds", think_seconds)
    mix = pd.DataFrame(classes)
    weights = (mix.weight / mix.weight.sum()).to_numpy()
    cores, longest, shape = mix.cores.to_numpy(), mix.longest_seconds.to_numpy(), mix.variation.to_numpy() ** -2.0
    scale = mix.mean_seconds.to_numpy() / shape
    cycle_seconds = think_seconds + weights @ np.minimum(mix.mean_seconds, longest)

    def draw(count: int, stream: np.random.Generator) -> Integers:
        kind = stream.choice(len(mix), count, p=weights)
        runtime = np.clip(stream.gamma(shape[kind], scale[kind]), 1, longest[kind])
        request = np.minimum(runtime * stream.uniform(1, overestimate, count), longest[kind])
        odd_size = stream.integers(cores[kind] // 2, cores[kind]) + 1
        size = np.where(stream.random(count) < odd_size_share, odd_size, cores[kind])
        return np.rint([runtime, stream.exponential(think_seconds, count), request, size]).astype(np.int64)

    # A stream for each chain of jobs, so that adding a user leaves the others' jobs as they were.
    joins = np.repeat(join_times, require_whole("jobs_in_flight", jobs_in_flight))
    chains = []
    for join, stream in zip(joins, rng.spawn(len(joins)), strict=True):
        seconds = max(until - join, 1)
        chain = np.empty((4, 0), np.int64)
        while chain[:2].sum() < seconds:
            chain = np.hstack([chain, draw(int(1.1 * seconds / cycle_seconds) + 10, stream)])
        chains.append(chain[:, : np.searchsorted(chain[:2].sum(axis=0).cumsum(), seconds) + 1])

    runtime, think, request, size = np.hstack(chains)
    chain_of = np.repeat(np.arange(len(chains)), [chain.shape[1] for chain in chains])
    opens_chain = np.diff(chain_of, prepend=-1) > 0
    users = [f"{name}{number + 1}" for number in range(len(join_times))]
    jobs = job_table(
        {
            "submit": joins[chain_of] + think * opens_chain,
            "runtime": runtime,
            "cores": size,
            "requested_time": request,
            "user": pd.Categorical.from_codes(chain_of // jobs_in_flight, users),
            "think_time": think,
        },
        source="generated: waiting users",
    )
    jobs["job_id"] = f"{name}." + jobs.job_id
    return jobs.assign(preceding_job=jobs.job_id.shift().mask(opens_chain))
