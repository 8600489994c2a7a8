"""Reading slurm.conf and the output of `scontrol show config`."""

import json

import pytest
from helpers import ROOT, jobs_of, run, swf_line

from casestudies import InputError, read_log, simulate
from casestudies.simulators import (
    Cluster,
    Multifactor,
    Nodes,
    Partition,
    Policy,
    Simulation,
    SlurmLoops,
    SubmitOrder,
    read_slurm_settings,
)

CONF = ROOT / "tests" / "data" / "slurm.conf"
CASES = ROOT / "tests" / "data" / "slurm"
SHOWN = ROOT / "data" / "slurm-recording" / "config.txt"


@pytest.fixture
def read(tmp_path):
    def write_and_read(text):
        (tmp_path / "slurm.conf").write_text(text)
        return read_slurm_settings(tmp_path / "slurm.conf")

    return write_and_read


def test_a_slurm_conf():
    policy, unmodelled = read_slurm_settings(CONF)
    settings = {"PriorityDecayHalfLife": 20160, "PriorityFavorSmall": True, "PriorityFlags": "ACCRUE_ALWAYS"}
    settings |= {"cores_per_node": 32, "PriorityWeightPartition": 500, "partitions": {"batch": 1}}
    assert policy == Policy(SlurmLoops(60, 2880, bf_max_job_user=20), Multifactor(1000, 20000, **settings))
    assert unmodelled == [
        "SchedulerParameters=bf_continue",
        "PriorityFlags=CALCULATE_RUNNING",
        "the accounts' shares, which are in Slurm's database: each gets one",
        "SelectType=select/cons_tres",
        "NodeName (1 line): all cores are one pool",
        "PartitionName (1 line): all cores are one pool",
    ]


def test_what_a_real_scontrol_printed():
    policy, unmodelled = read_slurm_settings(SHOWN)
    assert policy == Policy(SlurmLoops(10, bf_resolution=1), Multifactor(10000, 10000, 5000, 2000, 10, 1, 10))
    assert [entry for entry in unmodelled if "database" not in entry] == ["SelectType=select/linear"]


@pytest.fixture
def site(tmp_path):
    """Two jobs wait for the first. A preference for small jobs lets the later one go ahead."""
    (tmp_path / "etc").mkdir()
    lines = [swf_line(1, 0, 0, 100, 4), swf_line(2, 1, 0, 50, 4), swf_line(3, 2, 0, 10, 1)]
    (tmp_path / "log.swf").write_text("".join(lines))
    (tmp_path / "etc" / "slurm.conf").write_text("PriorityWeightJobSize=99\nPriorityFavorSmall=YES\nPreemptMode=CANCEL")
    (tmp_path / "etc" / "site.toml").write_text('cores = 4\nslurm_conf = "slurm.conf"')
    return tmp_path / "etc" / "site.toml"


def test_the_policy_slurm_follows_the_site_file(site, tmp_path):
    result = run("simulate", "log.swf", "--policy", "slurm", "--site", "etc/site.toml", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["wait_seconds"] == 109 + 98
    assert "note: Not modelled from slurm.conf: PreemptMode=CANCEL" in result.stderr
    jobs = read_log(tmp_path / "log.swf", site=site)
    assert simulate(jobs, "slurm", max_job_cores=4).start.tolist() == [0, 110, 100]
    assert simulate(jobs, Policy(SlurmLoops(bf_window=60), Multifactor())).start.tolist() == [0, 100, 150]
    assert simulate(read_log(tmp_path / "log.swf", cores=4), "slurm").start.tolist() == [0, 100, 150]


@pytest.mark.parametrize(
    ("value", "cause"), [("5", "Expected `str`.*slurm_conf"), ('"gone"', "gone, which is not a file")]
)
def test_a_bad_slurm_conf_in_the_site_file(site, tmp_path, value, cause):
    site.write_text(f"cores = 4\nslurm_conf = {value}")
    with pytest.raises(InputError, match=cause):
        simulate(read_log(tmp_path / "log.swf", site=site), "slurm")


@pytest.mark.parametrize("sample", [CONF, SHOWN])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(sample, encoding, tmp_path):
    (tmp_path / "saved").write_bytes(sample.read_text().replace("\n", " \r\n").encode(encoding))
    assert read_slurm_settings(tmp_path / "saved") == read_slurm_settings(sample)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("1:30", 2), ("2:00:00", 120), ("1-2", 1560), ("1-0:30", 1470), ("7-00:00:00", 10080), ("0", 0)],
)
def test_slurms_forms_of_a_time(read, text, minutes):
    assert read(f"PriorityDecayHalfLife = {text}")[0].priority.PriorityDecayHalfLife == minutes


def test_defaults_plugins_and_misspellings(read):
    assert read("ClusterName=x") == (Policy(SlurmLoops(), Multifactor()), [])
    assert read("SchedulerType=sched/builtin\nPriorityType=priority/basic")[0] == Policy(SlurmLoops(-1), SubmitOrder())
    assert read("ClusterName=x\nPriorityWieghtAge=5")[1] == ["PriorityWieghtAge=5"]
    assert read('PriorityFlags= PriorityWeightAge="5"')[0].priority == Multifactor(5)


def test_included_files(read, tmp_path):
    (tmp_path / "weights.conf").write_text("PriorityWeightAge=7\n")
    (tmp_path / "empty.conf").touch()
    includes = "include weights.conf\nInclude empty.conf\nInclude gone.conf"
    policy, unmodelled = read(f"PriorityType=priority/multifactor\nPriorityWeightAge=1\n{includes}")
    assert (policy.priority, unmodelled) == (
        Multifactor(7),
        ["Include gone.conf: not found, so its settings weren't read"],
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no Slurm settings"),
        ("cores = 4", "holds no Slurm settings"),
        ("ClusterName=x\nPriorityWeightAge 5", "line 2: expected NAME=VALUE"),
        ("PriorityWeightAge=1,000", "PriorityWeightAge must be a whole number"),
        ("PriorityFavorSmall=maybe", "YES or NO"),
        ("SchedulerParameters=bf_window=soon", "slurm.conf: bf_window"),
        ("Include slurm.conf", "includes itself"),
    ],
)
def test_mistakes_are_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("name", "loops", "priority", "note"),
    [
        ("window", SlurmLoops(), Multifactor(), "bf_window=44640: out of range, so Slurm uses 1440"),
        ("no_dbd", SlurmLoops(), Multifactor(), "PriorityWeightFairshare=10000: without slurmdbd"),
        ("no_type", SlurmLoops(), Multifactor(PriorityWeightJobSize=1000), "before Slurm 23.11 it is priority/basic"),
        ("billing", SlurmLoops(), Multifactor(0, 1000, billing={"gpu": {"cpu": 1, "gres/gpu": 32}}), "shares"),
    ],
)
def test_slurms_own_reading_of_a_setting(name, loops, priority, note):
    policy, unmodelled = read_slurm_settings(CASES / f"{name}.conf")
    assert policy == Policy(loops, priority)
    assert any(note in entry for entry in unmodelled)


def test_the_default_priority_follows_the_version():
    assert read_slurm_settings(CASES / "no_type.conf", version="22.05.8") == (Policy(SlurmLoops(), SubmitOrder()), [])
    assert read_slurm_settings(CASES / "no_type.conf", version="23.11")[0].priority.PriorityWeightJobSize == 1000


def test_an_unlimited_age_is_never_reached():
    assert read_slurm_settings(CASES / "infinite.conf")[0].priority.PriorityMaxAge > 100 * 365 * 24 * 60


@pytest.mark.compiled
def test_an_array_holds_only_twenty_reservations():
    jobs = read_log(CASES / "array_blocks_backfill.txt")
    assert simulate(jobs, "slurm", cores=12).set_index("job_id").wait["1200"] <= 30
    assert simulate(jobs.drop(columns="array_id"), "slurm", cores=12).set_index("job_id").wait["1200"] > 50_000


def test_bf_max_job_user_leaves_a_users_later_jobs_untested():
    jobs = jobs_of((0, 900, 3), (0, 60, 4), (0, 60, 4), (1, 60, 1), cores=4, user=["a", "b", "b", "b"])
    assert simulate(jobs, SlurmLoops(bf_max_job_user=3)).start.iloc[-1] == 30
    assert simulate(jobs, SlurmLoops(bf_max_job_user=2)).start.iloc[-1] >= 900


def test_the_partition_and_resource_factors_and_billing():
    cluster = Cluster([Nodes("c1", 8), Nodes("g1", 8, gpus=4)], [Partition("cpu", "c1"), Partition("gpu", "g1")])
    columns = {"queue": ["cpu", "gpu", "cpu", "gpu"], "gpus": [0, 4, 0, 1], "user": ["a", "b", "a", "b"]}
    jobs = jobs_of((0, 900, 8), (0, 900, 1), (1, 60, 2), (1, 60, 2), **columns)
    priority = Multifactor(
        PriorityWeightPartition=1000,
        partitions={"cpu": 1, "gpu": 4},
        PriorityWeightTRES={"cpu": 80, "gres/gpu": 40_000},
        billing={"gpu": {"cpu": 1, "gres/gpu": 32}},
        PriorityDecayHalfLife=0,
    )
    paused = Simulation(jobs, Policy(SlurmLoops(), priority), cluster).run(301)
    assert paused.priorities().priority.tolist() == [250 + 20, 1000 + 20 + 10_000]
    assert sorted(paused.fair_shares().dropna(subset="fair_share").usage) == [8 * 300, (1 + 4 * 32) * 300]
