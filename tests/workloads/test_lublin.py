"""Against Lublin-1 of Zhang et al.'s RLScheduler: 10,000 jobs for 256 processors, from the model's original program."""

import numpy as np
import pytest

from casestudies import InputError
from casestudies.workloads import lublin_jobs

# Measured on that trace.
LUBLIN_1 = {
    "mean gap": 770.7,
    "median gap": 116,
    "mean runtime": 4862.8,
    "median runtime": 137,
    "90% runtime": 15578,
    "mean cores": 22.1,
    "serial": 0.2493,
    "other powers of two": 0.612,
    "correlation of logs": 0.2568,
    "from midnight to 4": 0.0497,
    "from 8 to noon": 0.2284,
    "from noon to 16": 0.3102,
    "from 20 to midnight": 0.1213,
}


def statistics(jobs):
    submit, runtime, cores = (jobs[name].to_numpy(int) for name in ("submit", "runtime", "cores"))
    gaps, of_day = np.diff(submit), np.bincount(submit % 86400 // 14400) / len(jobs)
    sizes = cores.mean(), np.mean(cores == 1), np.mean((cores > 1) & (np.log2(cores) % 1 == 0))
    times = gaps.mean(), np.median(gaps), runtime.mean(), *np.quantile(runtime, [0.5, 0.9])
    return *times, *sizes, np.corrcoef(np.log(cores), np.log(runtime))[0, 1], *of_day[[0, 2, 3, 5]]


def test_that_trace_could_be_one_of_ours():
    ours = np.array([statistics(lublin_jobs(10_000, 256, np.random.default_rng(seed))) for seed in range(30)])
    scores = (list(LUBLIN_1.values()) - ours.mean(axis=0)) / ours.std(axis=0)
    assert {name: score for name, score in zip(LUBLIN_1, scores, strict=True) if abs(score) > 3} == {}


@pytest.mark.parametrize("cores", [16, 100, 4096])
def test_it_offers_the_load_and_every_job_fits(cores):
    jobs = lublin_jobs(20_000, cores, np.random.default_rng(0), load=0.7)
    assert (jobs.cores * jobs.runtime).sum() / (cores * jobs.submit.max()) == pytest.approx(0.7, rel=0.01)
    assert (jobs.cores.min(), jobs.cores.max()) == (1, cores)
    assert jobs.submit.is_monotonic_increasing


def test_a_machine_too_small_for_its_two_ranges_of_size_is_refused():
    with pytest.raises(InputError, match="cores must be a whole number of at least 16"):
        lublin_jobs(10, 8, np.random.default_rng(0))
