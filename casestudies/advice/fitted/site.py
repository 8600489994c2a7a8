"""Fit on a log's first half, score on its second, and ask what-ifs there. See docs/fitted-model.md."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np
import pandas as pd

from casestudies.advice.fitted.calibration import WaitCalibration
from casestudies.advice.fitted.forecast import forecast_mean
from casestudies.advice.fitted.inferred import Inferred, infer_site
from casestudies.advice.fitted.search import best_variant, recency
from casestudies.advice.fitted.variants import Change, Variant
from casestudies.base.clock import DAY, HOUR, WEEK
from casestudies.cluster import partitions_of
from casestudies.errors import InputError
from casestudies.estimators.intervals import interval_around
from casestudies.estimators.usage import covered_from, span_of
from casestudies.exports import with_running_to_their_ends
from casestudies.jobs.table import checked_jobs, job_table
from casestudies.metadata import Metadata
from casestudies.simulators.replay import simulate
from casestudies.simulators.replay_rules import accounts_of, eligible_times, requests
from casestudies.sweeps import sweep
from casestudies.sweeps.workers import Workers
from casestudies.workloads import limit_width

_SUBMITTED = ["job_id", "submit", "runtime", "cores", "requested_time", "user", "queue", "account"]
_FEWEST_JOBS, _FEWEST_DAYS = 100, 4
_MOST_FITTED_JOBS = 80_000
_FEWEST_JOBS_FOR_WORKERS = 20_000
_BLOCKS, _CUTS = 10, 3
_CLOSE = 1.25


class FittedSite:
    """Three replays vote on each job's wait: plain EASY, and two variants fitted to the first half. Their median is
    calibrated to the waits that the first half recorded.

    Of the second half it sees only what was submitted. Where the log has `eligible` times, jobs arrive then, and all
    waits here are waits for cores.
    """

    def __init__(self, jobs: pd.DataFrame, workers: Workers = None) -> None:
        jobs = _arrivals(checked_jobs(jobs))
        begin = int(jobs.submit.min())
        if (jobs.submit < (begin + jobs.submit.max()) / 2).sum() < _FEWEST_JOBS:
            begin = covered_from(jobs)
        days = (jobs.submit.max() - begin) / DAY
        self.middle = (begin + int(jobs.submit.max()) + 1) // 2
        first, second = jobs[jobs.submit < self.middle], jobs[jobs.submit >= self.middle]
        if min(len(first), len(second)) < _FEWEST_JOBS or days < _FEWEST_DAYS:
            raise InputError(
                f"fitting and scoring a model takes {_FEWEST_DAYS} days with {_FEWEST_JOBS} jobs in each half, and "
                f"there are {days:.1f} days with {len(first):,} and {len(second):,}"
            )
        self._workers = workers if len(jobs) >= _FEWEST_JOBS_FOR_WORKERS else 1
        self._recorded_waits = first.wait.to_numpy(float), second.wait.to_numpy(float)
        first = first[-_MOST_FITTED_JOBS:]
        self._inferred = inferred = infer_site(first, self.middle)
        fitted, recorded = first[_SUBMITTED].reset_index(drop=True), first.wait.to_numpy(float)
        search = partial(best_variant, fitted, recorded, inferred)
        fits = sweep(search, {"is_reversed": [False, True]}, workers=self._workers).sort_values("misfit", kind="stable")
        is_close = fits.misfit.iloc[1] <= _CLOSE * fits.misfit.iloc[0]  # If not, that search went astray.
        self._variants = [Variant(), fits.variant.iloc[0], fits.variant.iloc[int(is_close)]]
        self._fitted = pd.DataFrame(
            {"submit": fitted.submit, "simulated": self._simulated_waits(fitted), "recorded": recorded}
        )
        self._calibration = WaitCalibration(self._fitted.simulated.to_numpy(), recorded, recency(fitted, inferred))
        warm_up = first[first.submit >= self.middle - 4 * WEEK]
        self._later = pd.concat([warm_up, second])[_SUBMITTED].reset_index(drop=True)
        self._is_scored = self._later.submit.to_numpy() >= self.middle

    def score(self) -> pd.DataFrame:
        """The second half's mean, median and 95% wait in seconds: recorded, by the model, and by two baselines."""
        plain = simulate(
            self._later.assign(cores=self._later.cores.clip(upper=self._inferred.cores)), cores=self._inferred.cores
        )
        return pd.DataFrame(
            {
                "recorded": _statistics(self._recorded_waits[1]),
                "model": self._forecast(self._simulated),
                "plain EASY": _statistics(plain.wait.to_numpy(float)[self._is_scored]),
                "first half": _statistics(self._recorded_waits[0]),
            }
        ).T

    def cuts(self) -> pd.DataFrame:
        """The mean wait in seconds from each of three times on: `recorded`, and by the `model`, from `low` to `high`.

        Each forecast knows the waits before its `cut`, whose mean is `before`. The rules are the first half's.
        """
        submit = self._later.submit[self._is_scored]
        later = pd.DataFrame({"submit": submit, "simulated": self._simulated, "recorded": self._recorded_waits[1]})
        rows = []
        for cut in np.linspace(self.middle, submit.max(), _CUTS, endpoint=False).astype(np.int64).tolist():
            known, rest = later[later.submit < cut], later[later.submit >= cut]
            if len(rest) >= _FEWEST_JOBS:
                past = pd.concat([self._fitted, known])
                mean = forecast_mean(past, rest.simulated.to_numpy(), self._inferred.begin, cut)
                before = np.append(self._recorded_waits[0], known.recorded).mean()
                rows.append((cut, rest.recorded.mean(), *mean, before))
        return pd.DataFrame(rows, columns=["cut", "recorded", "model", "low", "high", "before"])

    def congestion_share(self) -> float:
        """The part of the model's mean wait that would go if no job had to wait for cores. What-ifs move only this."""
        mean, rest = (self._calibration.expected(waits).mean() for waits in (self._simulated, np.zeros(1)))
        return float(np.clip(1 - rest / mean, 0, 1)) if mean > 0 else 0.0

    def rules(self, name_of: Callable[[str], str] = str) -> pd.DataFrame:
        """What the two fits inferred, in words. Where they disagree, the log doesn't settle it.

        `name_of` gives the name to show for a queue.
        """
        return pd.DataFrame({f"fit {n}": _in_words(self._variants[n], self._inferred, name_of) for n in (1, 2)})

    def what_ifs(
        self, more_work: float = 0.1, more_cores: float = 0.1, max_job_cores: int | None = None
    ) -> pd.DataFrame:
        """The second half's waits under each change, and the change in the `mean` in percent, from `low` to `high`.

        The largest job size is by default a quarter of the machine.
        """
        widest = max(1, self._inferred.cores // 4) if max_job_cores is None else max_job_cores
        unranked = {"backfilling": "EASY", "head_starts": ()}
        changes = {
            "oldest first, with EASY backfilling": Change(unranked | {"order": "oldest"}),
            "short requests first": Change(unranked | {"order": "short"}),
            "one queued job for each user": Change(unranked | {"order": "users in turn", "considered_jobs": 1}),
            f"{more_work:.0%} more work": Change(jobs=partial(_lengthened, 1 + more_work)),
            f"{more_cores:.0%} more cores": Change(cores=1 + more_cores),
            f"jobs of at most {widest:,} cores": Change(jobs=partial(limit_width, max_job_cores=widest)),
            "accurate requests": Change(jobs=_with_exact_requests),
        }
        table = sweep(self._effect, {"what_if": changes}, workers=self._workers)
        return table.drop(columns="replication")

    def _simulated_waits(self, jobs: pd.DataFrame, change: Change | None = None) -> np.ndarray:
        waits = {variant: variant.waits(jobs, self._inferred, change) for variant in set(self._variants)}
        return np.median([waits[variant] for variant in self._variants], axis=0)

    @cached_property
    def _simulated(self) -> np.ndarray:
        return self._simulated_waits(self._later)[self._is_scored]

    def _forecast(self, simulated: np.ndarray) -> dict[str, float]:
        """A what-if's mean is the forecast for the site as it is, times the change."""
        now, changed = (self._calibration.expected(waits).mean() + 1 for waits in (self._simulated, simulated))
        mean = forecast_mean(self._fitted, self._simulated, self._inferred.begin, self.middle).mean * changed / now
        return _statistics(self._calibration.spread(simulated)) | {"mean_seconds": float(mean)}

    def _effect(self, what_if: Change, rng: np.random.Generator) -> dict[str, float]:
        simulated = self._simulated_waits(self._later, what_if)[self._is_scored]
        before, after = (
            np.array([block.sum() + 1 for block in np.array_split(self._calibration.expected(waits), _BLOCKS)])
            for waits in (self._simulated, simulated)
        )
        # The jackknife, over consecutive blocks of jobs.
        left_out = np.log((after.sum() - after) / (before.sum() - before))
        ratio = interval_around(np.log(after.sum() / before.sum()), (_BLOCKS - 1) * left_out)
        return self._forecast(simulated) | dict(zip(ratio._fields, 100 * np.expm1(ratio), strict=True))


def _arrivals(jobs: pd.DataFrame) -> pd.DataFrame:
    """The jobs with a known wait, in order of arrival. What came before the export's period arrives as that begins."""
    if "wait" not in jobs or jobs.wait.isna().all():
        raise InputError(f"{Metadata(jobs).source} records no waits to fit a model to")
    first, known = span_of(jobs)[0], with_running_to_their_ends(jobs)
    known = known[known.wait.notna()]
    start = known.start.clip(lower=first)
    columns = known.assign(
        submit=np.maximum(eligible_times(known).clip(max=start), first),
        start=start,
        runtime=(known.runtime - (start - known.start)).clip(lower=0),
        queue=known.queue if known.queue.notna().any() else partitions_of(known, None),
        account=accounts_of(known),
    )
    return job_table(columns[[*_SUBMITTED, "start"]].sort_values("submit", kind="stable"), cores=Metadata(jobs).cores)


def _statistics(waits: np.ndarray) -> dict[str, float]:
    median, p95 = np.quantile(waits, [0.5, 0.95])
    return {"mean_seconds": float(waits.mean()), "median_seconds": median, "p95_seconds": p95}


def _lengthened(factor: float, jobs: pd.DataFrame) -> pd.DataFrame:
    runtime, request = (np.round(seconds * factor).astype(np.int64) for seconds in (jobs.runtime, requests(jobs)[1]))
    return jobs.assign(runtime=runtime, requested_time=request)


def _with_exact_requests(jobs: pd.DataFrame) -> pd.DataFrame:
    return jobs.assign(requested_time=jobs.runtime)


def _in_words(variant: Variant, inferred: Inferred, name_of: Callable[[str], str]) -> Mapping[str, str]:
    usable = {name_of(name): round(variant.usable * weekly[-1]) for name, weekly in inferred.partitions.items() if name}
    low, high, last = (round(variant.usable * f(inferred.capacity)) for f in (np.min, np.max, lambda cores: cores[-1]))
    cores = {
        "stated": f"{round(variant.usable * inferred.cores):,}",
        "inferred": f"{low:,} to {high:,}, lately {last:,}" if low < high else f"{last:,}",
        "by queue": "separate by queue: " + ", ".join(f"{name} {count:,}" for name, count in usable.items()),
    }
    hours = sum(end - start for start, end in inferred.outages) / HOUR
    ranking = [name_of(name) for name, _ in sorted(variant.head_starts, key=lambda pair: -pair[1])]
    return {
        "usable cores": cores[variant.capacity],
        "outages": f"{len(inferred.outages)}, {hours:,.0f} hours in all" if variant.has_outages else "none needed",
        "backfilling": variant.backfilling,
        "jobs that go first": variant.order,
        "favoured queues, best first": ", ".join(ranking[:8]) + ", ..." * (len(ranking) > 8) or "none",
        "a user's waiting jobs considered": str(variant.considered_jobs),
        "a user's running jobs": f"{variant.running_jobs:,}" if variant.running_jobs else "no limit",
        "a user's running cores": f"{variant.running_cores:,}" if variant.running_cores else "no limit",
    }
