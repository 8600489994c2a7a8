"""The shared/buy-in tables, the site file that maps a log onto them, and the SCC's model."""

import numpy as np
import pandas as pd
import pytest
from helpers import HOUR, SAMPLE, jobs_of

from casestudies import InputError, read_log
from casestudies.base.clock import local_times
from casestudies.estimators import (
    class_environments,
    class_overview,
    class_parameters,
    class_usage,
    class_utilization,
    class_waits,
    user_waits,
    weekly_pattern,
)
from casestudies.sites import scc_site


@pytest.fixture
def day():
    rows = [(0, 1, 1, 12), (0, 2, 4, 13), (0, 1, 1, 1), (1, 3, 32, 24), (23, 1, 2, None)]
    jobs = jobs_of(
        *[(submit * HOUR, runtime * HOUR, cores, limit and limit * HOUR) for submit, runtime, cores, limit in rows],
        start=np.array([0, 13, 2, 1, 23]) * HOUR,
        queue_class=["shared", "shared", "public", "buy-in", None],
        user=[*"AABC", None],
    )
    jobs.attrs |= {"period": [0, 24 * HOUR], "capacity": {"buy-in": [[0, 40], [12 * HOUR, 60]]}}
    return jobs


def test_the_tables_of_a_small_day(day):
    assert class_overview(day).loc[["jobs", "users"]].to_numpy().tolist() == [[5, 2, 1, 1], [3, 1, 1, 1]]
    parameters = class_parameters(day)
    assert parameters.system["interarrival, s"][["mean", "median"]].tolist() == [24 * HOUR / 5, 1200]
    assert parameters.shared["work, slot-h"].tolist() == pytest.approx([4.5, 4.5, 7 / 2**0.5])
    assert parameters.system["typical demand, thousands", "mean"] == 0.001
    assert class_environments(day).shared.tolist() == pytest.approx([50, 50, 0, 100 / 9, 800 / 9, 0])
    waits = class_waits(day)
    assert waits.shared["all"][["mean", "% over 12 h", "% over a week"]].tolist() == [6.5, 50, 0]
    assert waits.system.xs("mean", level=1).tolist() == [3, 1, 6.5, 0, 6.5, 1]
    assert waits.public["MPI"].isna().all()
    assert user_waits(day).to_numpy().tolist() == [["A", 2, 9, 6.5], ["B", 1, 1, 2], ["C", 1, 96, 0]]


def test_utilization_with_a_growing_side_and_an_inferred_one(day):
    usage = class_usage(day)
    assert (len(usage), usage.attrs["inferred"]) == (24, ["shared"])
    assert class_utilization(usage.sum()).tolist() == pytest.approx([100 * 9 / 96, 100 * 96 / 1200, 100 / 1200])
    assert class_utilization(usage).loc[2 * HOUR].tolist() == [0, 80, 2.5]


def test_the_weekly_pattern_follows_the_local_clock_through_a_trend():
    hours = 1_424_000_000 // HOUR * HOUR + HOUR * np.arange(8 * 168)  # The clocks change in its fourth week.
    local = local_times(hours, "America/New_York")
    planted = 10 * (local.hour == 16) - 5 * (local.day_of_week == 6)
    pattern = weekly_pattern(pd.Series(np.linspace(40, 60, len(hours)) + planted, hours), "America/New_York")
    expected = 50 + 10 * (pattern.index % 24 == 16) - 5 * (pattern.index // 24 == 6)
    assert pattern.to_numpy() == pytest.approx(expected, abs=0.3)
    with pytest.raises(InputError, match="two weeks"):
        weekly_pattern(pd.Series(1.0, hours[:300]), None)


def with_site(tmp_path, text):
    queues = [1, 20, 21, -1]
    lines = [f"{n} {n} 0 10 1 -1 -1 1 10 -1 1 1 1 -1 {queue} -1 -1 -1\n" for n, queue in enumerate(queues, 1)]
    (tmp_path / "log.swf").write_text("".join(lines))
    (tmp_path / "site.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    return read_log(tmp_path / "log.swf", site=tmp_path / "site.toml")


def test_a_site_file_maps_queues_and_states_capacity(tmp_path):
    text = 'timezone = "Etc/GMT-1"\n[queues]\npublic = 21\nbuy-in = ["2*"]\nshared = [1]\n'
    jobs = with_site(tmp_path, text + "[capacity]\nshared = 8\nbuy-in = [[1970-01-03, 6], [1970-01-02, 4]]\n")
    assert jobs.queue_class.cat.codes.tolist() == [0, 1, 2, -1]
    assert '1 jobs are in queues that the site file gives no class: "(unknown)".' in jobs.attrs["notes"]
    assert jobs.attrs["capacity"] == {"shared": [[0, 8]], "buy-in": [[23 * HOUR, 4], [47 * HOUR, 6]]}
    assert jobs.attrs["cores"] == 14


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[queues]\nbuyin = [1]", "Did you mean 'buy-in'"),
        ("queues = 3", "got `int` - at `queues`"),
        ("[queues]\nshared = [1.5]", "got `float` - at `queues"),
        ("[queues]\nshared = ['all.q']", 'none of the log.s queues: "1", "20", "21"'),
        ("[capacity]\npublic = 4", "unknown field `public`"),
        ("[capacity]\nshared = [['2015', 4]]", "date - at `capacity.shared"),
        ("[capacity]\nshared = -1", ">= 0 - at `capacity.shared`"),
        ("node_slots = 0", ">= 1 - at `node_slots`"),
    ],
)
def test_a_bad_site_file(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        with_site(tmp_path, text)


def test_a_log_without_classes():
    with pytest.raises(InputError, match="no queue classes"):
        class_waits(read_log(SAMPLE))


def test_the_model_submits_the_published_mix_and_no_outcome():
    jobs, _ = scc_site().steady(16).draw(np.random.default_rng(0))
    assert not {"start", "wait", "queue_class"} & set(jobs)
    assert jobs.submit.is_monotonic_increasing
    assert (jobs.runtime <= jobs.requested_time).all()
    assert len(jobs) == pytest.approx(17_420_081 * 112 / 567, rel=1e-4)
    work = jobs.cores * jobs.runtime / HOUR
    assert [jobs.cores.mean(), jobs.runtime.mean() / HOUR, work.mean()] == pytest.approx([2.52, 0.95, 2.64], rel=0.04)
    assert (work.groupby(jobs.environment).sum() / work.sum()).tolist() == pytest.approx([0.31, 0.45, 0.24], abs=0.03)
    assert (jobs.groupby("array_id")[["submit", "user", "cores", "requested_time"]].nunique() == 1).all(axis=None)


def test_the_models_nodes_grow_as_published():
    site = scc_site(jobs_per_day=10)
    nodes = pd.DataFrame(site.draw(np.random.default_rng(0))[1])
    assert nodes.groupby(nodes.owner.notna()).slots.agg(["size", "sum"]).to_numpy().tolist() == [
        [169, 2536],
        [298, 3776],
    ]
    bought = nodes[nodes.owner.notna()]
    assert bought.slots @ (site.end - bought.since) / HOUR == pytest.approx(43_184_064, rel=1e-3)
