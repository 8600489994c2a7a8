import runpy

import numpy as np
import pytest
from helpers import ROOT

from casestudies import InputError, job_table, read_log, simulate
from casestudies.base.clock import local_times
from casestudies.sites import nas_site, site_parameters
from casestudies.sites.nas.eras import era_schedules, quarter_statistics
from casestudies.sites.published import published_descriptions, read_published

READINGS = ["skips", "drains"]


def history(site, seed=0):
    return site.history(np.random.default_rng(seed))


def test_the_workload_is_the_same_under_every_scheduler():
    site = nas_site("sp2")
    fifo, dynamic = (
        history(site.steady(era, 3)).query("status != 'interrupted'") for era in ["FIFO", "dynamic backfilling"]
    )
    both = fifo.merge(dynamic, on="job_id")
    assert len(both) > 2000
    assert all(both[f"{name}_x"].equals(both[f"{name}_y"]) for name in ["runtime", "cores", "requested_time"])
    assert fifo.attrs["outages"] == dynamic.attrs["outages"]


def test_a_history_changes_only_from_the_date_of_a_new_scheduler():
    site = nas_site("origin")
    changed, unchanged = history(site), history(nas_site("origin", dynamic_from=None, doubled_from=None))
    switch = site.eras["dynamic backfilling"]

    def starts(jobs, until):
        return jobs[jobs.start < until][["job_id", "start"]].to_numpy().tolist()

    assert starts(changed, switch) == starts(unchanged, switch)
    assert starts(changed, switch + 10**6) != starts(unchanged, switch + 10**6)
    assert changed.cores.max() == 64


def test_the_cm5_runs_whole_machine_jobs_only_at_night():
    jobs = history(nas_site("cm5").steady("timesharing", 3)).dropna(subset="start")
    hours = local_times(jobs.start[jobs.cores == 128], "America/Los_Angeles").hour
    assert len(hours) > 20
    assert not ((hours >= 6) & (hours < 20)).any()
    assert set(jobs.cores) == {32, 64, 128}


def test_only_a_first_fit_that_drains_holds_small_jobs_back_for_a_big_one():
    jobs = job_table({"submit": [0, 1, 2], "runtime": 600, "cores": [10, 150, 1]}, cores=150)  # At night.
    starts = {r: simulate(jobs, nas_site("sp2", first_fit_reading=r).policy("first-fit")).start[2] for r in READINGS}
    assert starts == {"skips": 2, "drains": 1200}
    with pytest.raises(InputError, match="reading of first-fit"):
        nas_site("sp2", first_fit_reading="skip").policy("first-fit")


def test_the_factors_change_their_own_part_of_the_mix():
    def mix(**factors):
        site = nas_site("sp2", odd_size_share=0, active_users=100, **factors).steady("FIFO", 4)
        jobs = site.workload(np.random.default_rng(0)).query("queue == 'development'")
        is_small = jobs.cores < 20
        return np.array([jobs.runtime[is_small].mean(), jobs.runtime[~is_small].mean(), (jobs.cores >= 75).mean()])

    plain = mix()
    assert mix(small_runtime_factor=2) / plain == pytest.approx([2, 1, 1], rel=0.1)
    assert mix(large_runtime_factor=2) / plain == pytest.approx([1, 2, 1], rel=0.1)
    assert (mix(big_job_factor=2) / plain)[[0, 2]] == pytest.approx([1, 1.87], rel=0.1)


def test_new_users_come_with_the_doubled_pool_and_not_before():
    site = nas_site("origin", active_users=10, doubled_users_factor=2)
    joins = site.workload(np.random.default_rng(0)).groupby("user").submit.min()
    assert (joins >= site.eras["doubled pool"]).value_counts().tolist() == [10, 10]


def test_eras_are_paired_and_are_what_each_would_be_alone():
    site, rng = nas_site("sp2"), np.random.default_rng(0)
    for era, schedule in era_schedules(site, site.eras, 2, rng):
        assert schedule.start.equals(history(site.steady(era, 2)).start)


def test_the_ipscs_numbers_are_the_logs(real_logs):
    log = read_log("NASA-iPSC")
    found = quarter_statistics(log, int(log.submit.min()), int(log.end.max()))
    wanted = {name: check.published for name, check in read_published("nas")["checks"].items()}
    wanted |= published_descriptions("nas").published.to_dict()
    assert found == pytest.approx({name: wanted[name] for name in found}, abs=0.5)


def test_a_misspelled_parameter_is_refused():
    with pytest.raises(InputError, match="Did you mean 'active_users'"):
        nas_site("sp2", activeusers=3)


def test_the_site_file_holds_what_the_calibration_finds(real_logs):
    table = site_parameters("nas").query("origin == 'calibrated'")
    found = runpy.run_path(str(ROOT / "tools" / "calibrate_nas.py"))["calibrate"]()
    assert found == dict(zip(table.section + "." + table.parameter, table.value, strict=True))
