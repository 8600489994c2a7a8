"""Each sentence of a report's Findings: on a cluster where its cause was planted, and on one where it wasn't."""

import numpy as np
import pandas as pd
import pytest
from planted import CALM, NODES, SHORT_OF, recorded, site_file, stream, undescribed

from casestudies import estimators, job_table, simulate
from casestudies.advice import WhatIfs, findings, wrapping_advice
from casestudies.base.clock import DAY, HOUR
from casestudies.workloads.workflows import Workflow


@pytest.fixture
def log_of(tmp_path):
    return lambda streams, site=NODES: recorded(site_file(tmp_path, site), *streams)


def shortage(log):
    return [text.partition("** ")[0].strip("*") for text in findings.shortage(estimators.shortages(log), False)]


@pytest.mark.parametrize("dropped", [None, [], ["node_list"]])
@pytest.mark.parametrize(
    ("resource", "sentence"),
    [
        ("gpus", "Partition gpu is short of GPUs."),
        ("cores", "Partition cpu is short of cores."),
        ("memory", "Partition cpu is short of memory."),
    ],
)
def test_what_is_short(resource, sentence, dropped, log_of):
    log = log_of(SHORT_OF[resource])
    (said,) = shortage(log if dropped is None else undescribed(log, *dropped))
    if dropped is not None:  # Jobs of one shape fill all that was ever used at once.
        said = said.replace("is full, and most likely short", "is short")
    assert said == sentence or (dropped and said == f"The machine {sentence.split(' ', 2)[2]}")


def test_an_inferred_shortage_is_certain_only_if_the_jobs_differ(log_of):
    alike, unlike = (
        shortage(
            undescribed(log_of([stream("gpu", 1.8, 1, gpus=1), stream("gpu", 1.8, *shape, gpus=1, user="bo", seed=1)]))
        )
        for shape in [(1, 1000), (3, 12000)]
    )
    assert alike == ["The machine is full, and most likely short of GPUs."]
    assert unlike == ["The machine is short of GPUs."]


def test_nothing_is_short_on_a_calm_cluster_or_behind_a_limit(log_of):
    assert shortage(log_of(CALM)) == []
    limited = log_of(CALM, NODES + '[[caps]]\nper = "user"\njobs = 5')
    assert shortage(limited) == ["Jobs waited although partition cpu mostly had room for them."]
    limited = log_of(
        [stream("cpu", 4.5, 4), stream("cpu", 2, 2, user="bo")], NODES + '[[caps]]\nper = "user"\njobs = 5'
    )
    assert shortage(limited) == ["Jobs in partition cpu seem to wait behind a limit for each user."]
    assert shortage(undescribed(limited, "node_list")) == [
        "Jobs in the machine seem to wait behind a limit for each user."
    ]
    capped = log_of(
        [stream("cpu", 4.5, 4), stream("cpu", 0.1, 4, user="bo", seed=1)], NODES + '[[caps]]\nper = "user"\njobs = 5'
    )
    assert "behind a limit" in shortage(undescribed(capped))[0]
    shared = log_of([stream("cpu", 13, 4), stream("cpu", 4, 2, user="bo")])
    assert "short of cores" in shortage(undescribed(shared))[0]


@pytest.mark.parametrize("dropped", [[], ["node_list"]])
def test_the_kind_of_node_that_is_short(dropped, log_of):
    more = '[[nodes]]\nnames = "x1"\ncores = 16\nmemory_mb = 256000\ngpus = { a100 = 2 }\n'
    site = more + NODES.replace('nodes = "g1"', 'nodes = "g1,x1"')
    typed = log_of([CALM[1], stream("gpu", 1.7, 1, gpus=1).assign(gpu_type="A100")], site)
    assert shortage(typed.drop(columns=dropped)) == ["Partition gpu is short of A100 GPUs."]
    large = log_of([CALM[1], stream("gpu", 1.7, 1, memory_mb=100_000)], site)
    assert shortage(large.drop(columns=dropped)) == ["Partition gpu is short of nodes with 256 GB of memory."]


def test_a_backlog_is_told_only_if_it_matters():
    pending = pd.DataFrame({"wait": [DAY, 3 * DAY], "user": ["ada", "bo"], "account": None, "partition": "gpu"})
    assert "2.0 times all other waiting" in findings.backlog(pending, 2 * DAY)
    assert "user bo has 75%" in findings.backlog(pending, 2 * DAY)
    assert findings.backlog(pending, 100 * DAY) == ""


def test_use_and_typical_waits(log_of):
    assert "**50%** of the 8 cores were in use over 3.0 days." in findings.use(0.5, "8 cores", 3, 0)
    assert "counting 1 job still running" in findings.use(0.5, "8 cores", 3, 1)
    calm, full = (findings.typical_wait(estimators.summarize(log_of(own))) for own in (CALM, SHORT_OF["cores"]))
    assert ("hardly waited" in calm, "hardly waited" in full) == (True, False)
    assert ("one in twenty" in calm, "one in twenty" in full) == (False, True)


def test_the_partition_with_few_jobs_and_most_of_the_work(log_of):
    def said(log):
        work = (log.cores * log.runtime / HOUR).groupby(log.queue).sum().to_numpy()
        table = estimators.wait_statistics(log, "queue").rename(columns={"queue": "partition"})
        return findings.longest_wait(table.assign(core_hours=work), "partition")

    small = stream("gpu", 1, 1, hours=0.1)
    assert said(log_of([stream("cpu", 3.9, 16, hours=30), small])).startswith("**Partition cpu waits longest:**")
    assert said(log_of([stream("cpu", 1, 16, hours=30), small])) == ""


def test_holds():
    waits = pd.Series([2 * HOUR, 0, 0, 2 * HOUR])
    assert findings.holds(pd.Series([HOUR, 0, 0, 0]), waits).startswith("**25% of the waiting**")
    assert findings.holds(0 * waits, waits) == findings.holds(0 * waits, 0 * waits) == ""


def test_knee():
    rng = np.random.default_rng(0)
    percent, noise = pd.Series(rng.uniform(40, 100, 300)), rng.normal(0, 0.05, 300)
    bent, flat = (
        findings.knee(estimators.find_knee(percent, y, rng)) for y in ((percent - 80).clip(0) / 10 + noise, noise)
    )
    assert ("**80% utilization**" in bent, flat) == (True, "")


@pytest.mark.parametrize(("users", "named"), [(["user-12"], "User-12 has the most: 60."), (list("abcdef"), None)])
def test_outliers_are_all_counted_and_a_user_is_named_only_with_cause(users, named, log_of):
    def said(log):
        return findings.outliers(log, estimators.outlier_users(log, above=101, shortest_seconds=0))

    blocker = pd.DataFrame({"submit": [0], "runtime": DAY, "cores": 8, "user": "zed"})
    brief = pd.DataFrame({"submit": 1, "runtime": np.arange(60), "cores": 1, "user": np.resize(users, 60)})
    longer = pd.DataFrame({"submit": 1, "runtime": [100] * 5, "cores": 1, "user": "bystander"})
    text = said(simulate(job_table(pd.concat([blocker, brief, longer])), cores=8))
    assert text.startswith("**65 jobs waited over a hundred times their runtime**; 60 of them ran for under a minute.")
    assert (named in text) if named else ("has the most" not in text)
    assert "bystander" not in text
    assert said(log_of(CALM)) == ""


def test_requests_and_borrowing():
    assert ("4% of its requested" in findings.requests(0.04), findings.requests(0.5)) == (True, "")
    used = pd.Series({"buy-in": 30.0, "public": 20.0})
    assert "Owners used 30% of the buy-in nodes, and public jobs 20%" in findings.borrowing(used)
    assert findings.borrowing(used * [1, 0]) == ""


def test_wrapping():
    def said(running):
        jobs = job_table(stream("cpu", running, 1, hours=1, days=60).assign(nodes=None), cores=4)
        advice = wrapping_advice(jobs, Workflow.grid(1, 7, 1, 600, 700), "worst", moments=60)
        return findings.wrapping(advice.assign(workflow="a chain"))

    assert said(3.6).startswith("Wrapping a chain into one job saves")
    assert said(0.1) == ""


def test_the_best_change_room_and_power(log_of):
    short, calm = (WhatIfs(log_of(streams)) for streams in (SHORT_OF["gpus"], CALM))
    answers = short.likely()
    assert findings.best_change(answers).startswith("**What would help most: one more node in gpu.**")
    assert findings.best_change(answers[-1:]).startswith("None of the 1 change ")
    assert findings.best_change(calm.likely()) == ""
    (capped,) = (answer for answer in answers if "for each user" in answer.name)
    assert "Partition gpu would wait longer" in findings.own_change(capped, 20)
    assert "wait longer" not in findings.own_change(answers[0], 20)

    assert findings.room(short.room_for_work()).startswith(("**There is no room", "**5% more work fits"))
    assert findings.room(calm.room_for_work()).startswith("**At least 80% more work fits**")
    assert "nodes would be off" in findings.power(calm.powering_down(), 20)
    busy = WhatIfs(log_of([stream("cpu", 3.5, 4, hours=0.5)], '[[nodes]]\nnames = "n1"\ncores = 16'))
    assert findings.power(busy.powering_down(), 20) == ""


@pytest.mark.parametrize(
    ("later", "words"), [(1, "within a factor of 1.0"), (2, "directions at best"), (9, "No what-ifs")]
)
def test_trust(later, words, log_of):
    log = log_of(SHORT_OF["cores"])
    delay = int(log.wait.mean()) * (later - 1)
    log = log.assign(wait=log.wait + delay, start=log.start + delay, end=log.end + delay)
    assert words in findings.trust(WhatIfs(log).score)
