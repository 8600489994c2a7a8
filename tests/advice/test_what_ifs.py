"""What-ifs against the truth: the same jobs, run on the changed site."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_refused, run, submissions
from planted import CALM, NODES, SHORT_OF, recorded, site_file, stream, undescribed

from casestudies import InputError, job_table, read_log, simulate
from casestudies.advice import WhatIfs, Withheld
from casestudies.advice.what_ifs import likely
from casestudies.advice.what_ifs.effects import effects
from casestudies.advice.what_ifs.responses import adapted
from casestudies.advice.what_ifs.scenario import Scenario, read_scenario, scenario_of
from casestudies.base.clock import DAY, HOUR
from casestudies.logs.site_file import apply_site, read_site

SPARE = '[[partitions]]\nname = "spare"\nnodes = "o[1-2]"\ntier = 0\n'


@pytest.fixture
def ask(tmp_path):
    def asked(streams, changed, now=NODES):
        return WhatIfs(recorded(site_file(tmp_path, now), *streams)).ask(site_file(tmp_path, changed, "changed.toml"))

    return asked


def test_the_shared_cluster_that_is_short_of_gpus(shared, tmp_path):
    folder = shared / "logs" / "clusters"
    truth = json.loads((folder / "expected.json").read_text())["short_of_gpus.txt"]
    site, conf = folder / "short_of_gpus.toml", (folder / "short_of_gpus.conf").read_text()
    model = WhatIfs(read_log(folder / "short_of_gpus.txt", site=site))
    for name, count in {"cpu": 6, "bigmem": 1, "gpu": 2}.items():
        site_file(tmp_path, conf.replace(f"{name}[1-{count}]", f"{name}[1-{count + 1}]"), "more.conf")
        answer = model.ask(site_file(tmp_path, "slurm_conf = 'more.conf'"))
        assert answer.change.mean == pytest.approx(truth["change_in_mean_wait_with_one_more_node"][name], abs=0.005)
        assert answer.trusted
    for options in ({}, {"cores": 576}):
        best = WhatIfs(read_log(folder / "short_of_gpus.txt", **options)).likely()[0]
        assert (best.name, best.change.mean) == ("one more node in gpu", pytest.approx(-0.963, abs=0.01))


@pytest.mark.parametrize(
    "changed",
    [
        NODES.replace("c[1-4]", "c[1-5]"),
        NODES.replace("gpus = 4", "gpus = 5"),
        NODES + '[[caps]]\nper = "user"\ngpus = 3\n',
    ],
)
def test_an_answer_is_what_the_changed_site_would_have_recorded(changed, ask, tmp_path):
    streams = [SHORT_OF["cores"][0], SHORT_OF["gpus"][1]]
    answer = ask(streams, changed)
    before, after = (recorded(tmp_path / name, *streams) for name in ("site.toml", "changed.toml"))
    assert answer.change.mean == pytest.approx(after.wait.mean() / before.wait.mean() - 1, abs=0.01)
    assert answer.partitions.after_seconds.to_dict() == pytest.approx(after.groupby("queue").wait.mean().to_dict())
    assert answer.change.low <= answer.change.mean <= answer.change.high


def test_no_change_changes_nothing(ask):
    answer = ask(SHORT_OF["cores"], NODES)
    assert (answer.change, answer.trusted) == ((0, 0, 0), True)
    assert answer.notes[0].kind == "same_site"


@pytest.mark.parametrize("dropped", [["node_list"], ["node_list", "queue"], []])
def test_more_cores_are_no_cure_for_too_few_gpus(dropped, tmp_path):
    log = undescribed(recorded(site_file(tmp_path), *SHORT_OF["gpus"]), *dropped)
    model = WhatIfs(job_table(log, cores=112))
    answers = model.likely()
    assert answers[0].name in ("10% more GPUs", "one more node in gpu")
    assert answers[0].change.mean < -0.5
    assert model.ask(site_file(tmp_path, "cores = 140")).change.mean == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    ("now", "changed"),
    [
        ("", "max_time = 60"),
        ("", "max_job_cores = 2"),
        ("max_time = 480", 'max_time = "8:00:00"\nmax_job_cores = 1'),
    ],
)
def test_jobs_over_a_new_limit_keep_their_work(now, changed, tmp_path):
    log = recorded(site_file(tmp_path, f"{now}\n{NODES}"), *CALM)
    limits = read_scenario(site_file(tmp_path, f"{changed}\n{NODES}", "changed.toml"), log)
    pieces = adapted(log, scenario_of(log), limits)
    assert (pieces.cores * pieces.runtime).groupby(pieces.origin).sum().tolist() == (log.cores * log.runtime).tolist()
    assert pieces.requested_time.max() <= (limits.max_seconds or np.inf)
    assert pieces.cores.max() <= (limits.max_job_cores or np.inf)


def test_a_split_job_waits_again_for_each_piece(tmp_path):
    log = simulate(
        job_table({"submit": [0, 60], "runtime": [2 * HOUR, 600], "cores": 1, "account": ["a", "b"]}, cores=1)
    )
    answer = WhatIfs(job_table(log, cores=1)).ask(site_file(tmp_path, "max_time = 60"))
    # The short job now goes between the two hours of the long one.
    assert answer.accounts.after_seconds.tolist() == pytest.approx([600, HOUR - 60], rel=0.05)
    assert answer.accounts.before_seconds.tolist() == pytest.approx([0, 2 * HOUR - 60], rel=0.05)


def test_limits_of_a_slurm_conf(tmp_path):
    conf = "NodeName=n[1-4] CPUs=4\nPartitionName=cpu Nodes=ALL {}\n"
    (
        site_file(tmp_path, conf.format(""), "now.conf"),
        site_file(tmp_path, conf.format("MaxNodes=2 MaxTime=60"), "to.conf"),
    )
    log = recorded(site_file(tmp_path, "slurm_conf = 'now.conf'"), stream("cpu", 0.5, 16, days=3).assign(nodes=4))
    pieces = adapted(
        log, scenario_of(log), read_scenario(site_file(tmp_path, "slurm_conf = 'to.conf'", "to.toml"), log)
    )
    assert (set(pieces.nodes), set(pieces.cores), pieces.runtime.max()) == ({2}, {8}, HOUR)
    assert pieces.runtime.sum() == 2 * log.runtime.sum()


def test_lending_with_preemption_costs_work_and_with_a_limit_costs_the_owners_time(ask):
    streams = [*SHORT_OF["cores"][:2], stream("owned", 0.6, 16, user="cy", account="lab")]
    pushed, limited = (ask(streams, NODES + SPARE + terms) for terms in ('preempt = "requeue"', "max_time = 360"))
    for answer in (pushed, limited):
        assert answer.partitions.high["cpu"] < -0.3
        assert answer.totals["borrowed_core_hours"] > 500
    assert pushed.totals["lost_core_hours"] > 0 == limited.totals["lost_core_hours"]
    assert pushed.partitions["mean"]["owned"] == pytest.approx(0, abs=0.05)
    assert limited.partitions.low["owned"] > 0.2


def test_costs_that_no_wait_shows(ask, tmp_path):
    streams = [*SHORT_OF["cores"][:2], stream("owned", 0.6, 16, user="cy", account="lab")]
    assert ask(streams, NODES + SPARE + 'preempt = "cancel"').totals["cancelled_jobs"] > 10
    wide = stream("cpu", 3.5, 16)
    narrowed = ask([wide], "max_job_cores = 4\n" + NODES)
    assert narrowed.totals["added_runtime_seconds"] == pytest.approx(3 * wide.runtime.mean(), rel=0.001)
    assert narrowed.change.mean < 0 < narrowed.delay_seconds


def test_a_cap_that_covers_no_job_has_no_answer(ask):
    with pytest.raises(Withheld, match="partition gpus, which no job has"):
        ask(SHORT_OF["gpus"], NODES + '[[caps]]\npartition = "gpus"\ngpus = 1')


@pytest.mark.parametrize("cores", [None, 112])
def test_a_limit_for_each_user_is_no_reason_to_buy(cores, tmp_path):
    site = site_file(tmp_path, NODES + '[[caps]]\nper = "user"\njobs = 5')
    log = recorded(site, stream("cpu", 4.5, 4, days=3), stream("cpu", 2, 2, user="bo", days=3))
    model = WhatIfs(job_table(log.drop(columns="node_list"), cores=cores))
    with pytest.raises(InputError, match="withheld, because the model misses the log's own waits"):
        model.likely()


def test_where_jobs_waited_beside_free_cores_a_trusted_replay_suggests_no_purchase(tmp_path):
    log = simulate(submissions(), cores=64)
    jobs = job_table(log, cores=128)
    apply_site(jobs, read_site(site_file(tmp_path, "[[caps]]\ncores = 64")))
    model = WhatIfs(jobs)
    assert model.score.is_trusted
    assert not [answer for answer in model.likely() if "more cores" in answer.name]
    answer = model.ask(site_file(tmp_path, "cores = 200\n[[caps]]\ncores = 64", "more.toml"))
    assert (answer.trusted, [note.kind for note in answer.notes]) == (False, ["may_mistake_a_limit"])


def test_cores_for_inferred_nodes_go_where_jobs_wait(tmp_path):
    model = WhatIfs(job_table(recorded(site_file(tmp_path), *SHORT_OF["cores"]), cores=112))
    answer = model.ask(site_file(tmp_path, "cores = 128", "more.toml"))
    assert answer.partitions["mean"]["cpu"] < -0.7
    assert "come with memory" in answer.notes[0]


def test_opening_a_partition_lends_it_too(ask):
    answer = ask(SHORT_OF["cores"], NODES.replace('accounts = ["lab"]', ""))
    assert answer.partitions["mean"]["cpu"] < -0.8


def test_powering_down_by_hand(tmp_path):
    nodes = '[[nodes]]\nnames = "n[1-2]"\ncores = 1\n'
    log = recorded(site_file(tmp_path, nodes), pd.DataFrame({"submit": [0, 10 * HOUR], "runtime": HOUR, "cores": 1}))
    power = (
        "[power]\nidle_watts = 210\noff_watts = 10\nprice_per_kwh = 0.5\nkg_co2_per_kwh = 2\noff_after_minutes = 60\n"
    )
    answer = WhatIfs(log).ask(site_file(tmp_path, nodes + power + "boot_minutes = 4", "off.toml"))
    # One node is off from hour 2 to hour 10, and the other from hour 1 to hour 11. One of two jobs waits for a boot.
    saved = {
        "node_hours_off": 18,
        "kwh_saved": 3.6,
        "cost_saved": 1.8,
        "kg_co2_saved": 7.2,
    }
    assert {key: total for key, total in answer.totals.items() if total} == pytest.approx(saved, rel=0.005)
    assert answer.after_seconds == 120


def test_other_weights_move_the_waiting_to_the_heavy_account(ask, tmp_path):
    conf = "NodeName=c[1-4] CPUs=16\nPartitionName=cpu Nodes=ALL\nPriorityWeightAge=1000\nPriorityWeightFairshare={}\n"
    site_file(tmp_path, conf.format(0), "now.conf"), site_file(tmp_path, conf.format(10**6), "to.conf")
    streams = [stream("cpu", 13, 4, account="heavy"), stream("cpu", 4, 2, user="bo", account="light")]
    accounts = ask(streams, "slurm_conf = 'to.conf'", now="slurm_conf = 'now.conf'").accounts
    assert accounts.high["light"] < 0 < accounts["mean"]["heavy"]


def test_gpus_that_the_log_lacks_are_not_bought(tmp_path):
    model = WhatIfs(recorded(site_file(tmp_path), *SHORT_OF["cores"]).drop(columns="gpus"))
    with pytest.raises(Withheld, match="AccountingStorageTRES"):
        model.ask(site_file(tmp_path, NODES.replace("gpus = 4", "gpus = 8"), "more.toml"))


def test_a_tenth_more_of_a_hundred_cores_is_a_hundred_and_ten():
    ((_, changed),) = likely.purchases(Scenario(100, None, None), [], 0.1, [], str)
    assert changed.cores == 110


def test_trust_is_judged_on_the_jobs_that_a_change_moves(tmp_path):
    log = recorded(
        site_file(tmp_path), SHORT_OF["cores"][0], stream("gpu", 2.2, 2, gpus=1, user="bo", account="vision")
    )
    wait = log.wait * np.where(log.queue == "gpu", 5, 1)
    model = WhatIfs(log.assign(wait=wait, start=log.submit + wait, end=log.submit + wait + log.runtime))
    answer = model.ask(site_file(tmp_path, NODES.replace("c[1-4]", "c[1-5]"), "more.toml"))
    assert (answer.trusted, answer.partitions.index.tolist(), answer.accounts.index.tolist()) == (
        True,
        ["cpu"],
        ["science"],
    )
    with pytest.raises(Withheld, match="the jobs that the change moves"):
        model.ask(site_file(tmp_path, NODES.replace("gpus = 4", "gpus = 8"), "more.toml"))


def test_room_for_work(tmp_path):
    full, calm = (WhatIfs(recorded(site_file(tmp_path), *own)).room_for_work() for own in (SHORT_OF["cores"], CALM))
    assert full.more_work[full.is_broken].item() <= 0.1
    assert not calm.is_broken.any()


def test_no_more_work_fits_than_the_whole_log_leaves_room_for(tmp_path):
    quiet_end = CALM[0].assign(submit=CALM[0].submit // 10 + 21 * DAY)[:100]
    room = WhatIfs(recorded(site_file(tmp_path), stream("cpu", 12, 4), quiet_end), most_jobs=100).room_for_work()
    assert (room.more_work.iloc[-1], room.is_broken.iloc[-1]) in [(0.4, True), (0.8, True)]
    assert room.fullest.iloc[-1] > 1


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ("cores = 200", "describes no nodes"),
        ("cores = 200\n" + NODES, "the nodes decide the size"),
        ("max_time = 'soon'\n" + NODES, "max_time must be"),
        (NODES + "[power]\nidle_watts = { 'x[1-4]' = 200 }", "names none of the nodes"),
        (NODES + "[power]\nidle_wats = 1", "Did you mean 'idle_watts'"),
        ("[nodes]\ncount = 1", "two brackets"),
        ("slurm_conf = 'gone.conf'", "gone.conf, which is not a file"),
    ],
)
def test_a_faulty_file_is_named(changed, cause, ask):
    with pytest.raises(InputError, match=rf"changed\.toml: .*{cause}"):
        ask(CALM[2:], changed)


def test_an_undescribed_site_gets_a_plain_replay_that_its_record_judges(tmp_path):
    log = simulate(submissions(), cores=64)
    answer = WhatIfs(job_table(log, cores=64)).ask(site_file(tmp_path, "cores = 80"))
    truth = simulate(submissions(), cores=80).wait.mean() / log.wait.mean() - 1
    assert (answer.change.mean, answer.trusted) == (pytest.approx(truth), True)
    assert "misses the log's own waits" in WhatIfs(job_table(log, cores=128)).score.failure


@pytest.mark.slow
def test_the_command_and_a_failed_model(tmp_path):
    log = recorded(site := site_file(tmp_path), *SHORT_OF["gpus"]).drop(columns=["wait", "end"])
    log.to_csv(tmp_path / "true.csv", index=False)
    log.assign(start=log.start + 3 * DAY).to_csv(tmp_path / "late.csv", index=False)
    files = ["--site", site, "--to", site_file(tmp_path, NODES.replace("gpus = 4", "gpus = 8"), "more.toml")]
    true, late = (
        json.loads(run("what-if", tmp_path / name, *files, "--json").stdout) for name in ("true.csv", "late.csv")
    )
    assert true["trusted"]
    assert true["partitions"]["gpu"]["high"] < -0.9 < true["partitions"]["cpu"]["low"]
    assert true["change"]["low"] <= true["change"]["mean"] <= true["change"]["high"] < -0.9
    assert (late["trusted"], late["change"]["mean"], late["partitions"]) == (False, None, {})
    assert run("what-if", tmp_path / "late.csv", *files).stdout.startswith("No answer: the model misses")
    assert_refused(run("what-if", tmp_path / "true.csv", "--to", site), "the site as it is needs them too")


def test_a_gain_that_one_stretch_dominates_is_still_clear():
    example = ROOT / "data" / "slurm-what-ifs"
    model = WhatIfs(read_log(example / "before-1.sacct.txt.gz", site=example / "before.toml"))
    assert model.ask(example / "preemptible.toml").change.high < 0


def test_a_change_within_the_replays_own_noise_is_not_clear():
    before, groups = np.full(1000, 100.0), pd.Series("all", range(1000))
    again = before * np.repeat([1.5, 0.5] * 5, 100)
    assert (
        effects(before, 1.26 * before, groups).low.item() > 0 > effects(before, 1.26 * before, groups, again).low.item()
    )


def test_intervals_cover_the_true_change():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        before, after = (np.repeat(rng.exponential(mean, 100), 10) for mean in (1000, 700))
        row = effects(before, after, pd.Series("all", range(1000))).iloc[0]
        covered.append(row.low <= -0.3 <= row.high)
    assert 0.9 <= np.mean(covered) <= 0.99


@pytest.mark.slow
def test_the_docs_have_the_predictions_for_the_real_slurm():
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "what_ifs_on_slurm.py"))
    page = (ROOT / "docs" / "report.md").read_text(encoding="utf-8")
    for row in benchmark["as_text"](benchmark["compared"]()).to_numpy():
        assert f"| {' | '.join(row)} |" in page
