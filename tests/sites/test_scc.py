"""The SCC's campaigns, holds and pinning, and the numbers that are taken from a schedule."""

import numpy as np
import pandas as pd
import pytest
from helpers import HOUR, jobs_of

from casestudies import InputError
from casestudies.base.clock import DAY
from casestudies.metadata import Metadata
from casestudies.sites import scc_site
from casestudies.sites.scc.weeks import conclusions, counted, descriptions, stretches, whole_months

SMALL = {"jobs_per_day": 3000, "burst_slots": 30, "burst_spread": 1.0}


def arrays_of(**changes):
    jobs, nodes = scc_site(**SMALL | changes).steady(4).draw(np.random.default_rng(0))
    return jobs.drop_duplicates("array_id"), jobs, pd.DataFrame(nodes)


def test_habits_change_neither_the_jobs_nor_their_work():
    habits = {"campaign_arrays": 5, "dependent_share": 0.3, "held_share": 0.2, "pinned_share": 0.5, "daily_spread": 1}
    (_, plain, _), (_, changed, _) = arrays_of(), arrays_of(**habits)
    assert not {"eligible", "follows_previous", "own_nodes_only"} & set(plain)
    assert sorted(plain.cores * plain.runtime) == sorted(changed.cores * changed.runtime)
    assert changed.submit.is_monotonic_increasing
    assert len(counted(changed)) == len(changed)


def test_holds_and_dependencies_are_as_common_as_asked():
    arrays, *_ = arrays_of(campaign_arrays=4, dependent_share=0.4, held_share=0.2, hold_hours=3)
    hold = (arrays.eligible - arrays.submit).astype(float)
    assert [(hold > 0).mean(), hold[hold > 0].median() / HOUR] == pytest.approx([0.2, 3], rel=0.15)
    assert arrays.follows_previous.mean() == pytest.approx(0.75 * 0.4, rel=0.1)
    assert (arrays.groupby("user").submit.diff()[arrays.follows_previous] <= 1).mean() > 0.99


def test_only_owners_pin_and_only_what_their_nodes_can_run():
    site = scc_site(**SMALL, pinned_share=1, owner_projects=60).steady(1)
    jobs, nodes = site.draw(np.random.default_rng(0))
    assert jobs.own_nodes_only.groupby(jobs.group.str.startswith("owner")).mean().round().tolist() == [0, 1]
    schedule = site.schedule(jobs, nodes)
    assert len(schedule) == len(jobs)
    assert set(schedule.queue_class[jobs.own_nodes_only]) == {"buy-in"}


def test_the_surroundings_fill_the_machine_and_are_not_counted():
    site = scc_site(**SMALL).steady(2)
    (alone, _), (jobs, nodes) = (site.draw(np.random.default_rng(0), surrounded=flag) for flag in (False, True))
    schedule = site.schedule(jobs, nodes)
    assert counted(schedule).runtime.tolist() == alone.runtime.tolist()
    assert ((schedule.start < site.start) & (schedule.end > site.start)).any()
    assert schedule.submit.max() >= site.end
    assert sum(len(counted(part)) for part in stretches(schedule, 3)) == len(alone)


def test_the_numbers_of_a_small_schedule():
    waits = np.array([1, 3, 20, 2, 4, 0.5, 6]) * HOUR
    jobs = jobs_of(
        *[(0, HOUR, 1, HOUR), (0, HOUR, 4, DAY), (0, HOUR, 32, DAY), (0, HOUR, 1, DAY), (0, HOUR, 32, HOUR)],
        *[(0, 900, 1, HOUR), (0, 900, 4, HOUR)],
        queue_class=["shared"] * 3 + ["buy-in"] * 2 + ["public"] * 2,
        start=waits.astype(int),
    )
    Metadata(jobs).period, Metadata(jobs).capacity = [0, DAY], {"shared": [[0, 37]], "buy-in": [[0, 50]]}
    expected = {
        "median wait": 180,
        "long waits": 100 / 7,
        "shared_utilization.mean": 100 / 24,
        "public_share.work": 100 * 1.25 / 71.25,
        "owners_wait_less.gap": 0,
        "long_limit_penalty.ratio": 11.5 / 2,
        "mpi_waits.shared": 17,
        "mpi_waits.buy_in": 2,
        "public_omp_waits.gap": 5.5,
        "public_short.short": 0.75,
        "limits_overstated.ask": 100 / 3,
    }
    found = descriptions(jobs) | conclusions(jobs)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_five_hours_are_not_a_month():
    usage = pd.DataFrame({"shared": 1}, np.arange(31 * 24 + 5) * HOUR)
    assert whole_months(usage, None).shared.to_dict() == {"1970-01": 744}


@pytest.mark.parametrize(
    "change", [{"first_choice": "buy-in"}, {"campaign_arrays": 0.5}, {"held_share": 2}, {"pinned_hours": 0}]
)
def test_bad_parameters(change):
    site = scc_site(**SMALL | change).steady(1)
    with pytest.raises(InputError, match=next(iter(change))):
        site.schedule(*site.draw(np.random.default_rng(0)))
