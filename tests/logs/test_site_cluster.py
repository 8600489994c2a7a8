"""Nodes, partitions and limits from a site file, a slurm.conf and sacctmgr's output."""

import json
import pickle
import re

import pytest
from helpers import assert_refused, run

from casestudies import InputError, read_log, simulate
from casestudies.base.notes import anonymous
from casestudies.cluster import cluster_of
from casestudies.cluster.hostlist import expand_hosts
from casestudies.simulators import (
    Account,
    Cap,
    Down,
    Multifactor,
    Nodes,
    Partition,
    Policy,
    PreemptibleQos,
    Simulation,
    SlurmLoops,
    User,
    compare_policies,
    read_slurm_settings,
)

LOG = """\
JobID|User|Account|Partition|QOS|Submit|Start|End|AllocCPUS|NNodes|AllocTRES|ReqTRES|Timelimit|State
1|ada|optics|gpu|normal|1700000000|1700000000|1700000100|2|1|cpu=2,mem=8G,gres/gpu=2,gres/gpu:t4=2|cpu=2,gres/gpu:t4=2|5:00|COMPLETED
2|bo|cells|gpu|normal|1700000000|1700000100|1700000200|2|1|cpu=2,mem=8G,gres/gpu=1,gres/gpu:t4=1|cpu=2,gres/gpu:t4=1|5:00|COMPLETED
3|bo|cells|gpu|normal|1700000000|1700000000|1700000200|2|1|cpu=2,mem=8G,gres/gpu=1,gres/gpu:a100=1|cpu=2,gres/gpu=1|5:00|COMPLETED
4|ada|optics|cpu|normal|1700000000|1700000000|1700000200|8|2|cpu=8,mem=2G|cpu=8|5:00|COMPLETED
"""
CONF = """\
ClusterName=alpha
AccountingStorageEnforce=limits
PreemptType=preempt/qos
PreemptMode=REQUEUE
Include nodes.conf
PartitionName=DEFAULT MaxTime=1-0
PartitionName=cpu Nodes=c[08-11] Default=YES AllowAccounts=physics
PartitionName=gpu Nodes=gpus PriorityTier=5 MaxTime=30 MaxNodes=2 MinNodes=2
"""
NODES = """\
NodeName=DEFAULT Sockets=2 CoresPerSocket=2 RealMemory=16384
NodeName=c[08-11] Features=old,ib
NodeName=g1 Gres=gpu:t4:2 Feature=card
NodeName=g2 CoresPerSocket=4 Gres=gpu:a100:1(S:0) Feature=card Weight=9
NodeName=later State=FUTURE
NodeSet=gpus Feature=card
"""
ASSOC = """\
Cluster|Account|User|Partition|ParentName|Share|GrpJobs|GrpTRES|MaxJobs|MaxWall
alpha|root||||1||||
alpha|physics|||root|3||cpu=12||
alpha|optics|||physics|parent||||
alpha|optics|ada|||2|||5|1-00:00:00
beta|cells|||root|9||||
"""
QOS = """\
Name|Priority|Preempt|PreemptMode|MaxTRESPU
normal|10|scavenger|cluster|gres/gpu=2
scavenger|0||cancel|
"""
FILES = {"log.txt": LOG, "slurm.conf": CONF, "nodes.conf": NODES, "assoc.txt": ASSOC, "qos.txt": QOS}
SLURM_SITE = 'slurm_conf = "slurm.conf"\nsacctmgr = ["assoc.txt", "qos.txt"]\n'
OWN_SITE = """\
timezone = "Europe/Paris"
[[nodes]]
names = "c[1-2]"
cores = 4
[[nodes]]
names = "g1"
cores = 8
memory_mb = 65536
gpus = { t4 = 2, a100 = 1 }
[[partitions]]
name = "cpu"
nodes = "c[1-2]"
max_time = "2:00:00"
[[partitions]]
name = "gpu"
nodes = "g1"
"""


@pytest.fixture
def read(tmp_path):
    def write_and_read(site, encoding="utf-8", newline="\n", **changed):
        for name, text in (FILES | changed).items():
            (tmp_path / name).write_text(text, encoding, newline=newline)
        (tmp_path / "site.toml").write_text(site)
        return read_log(tmp_path / "log.txt", site=tmp_path / "site.toml")

    return write_and_read


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("c[08-10],g1", "c08 c09 c10 g1"),
        ("r[1-2]n[1,3]", "r1n1 r1n3 r2n1 r2n3"),
        ("n[9-10].ib", "n9.ib n10.ib"),
    ],
)
def test_host_ranges(text, names):
    assert expand_hosts(text) == names.split()


@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-16", "newline": "\r\n"}, {"encoding": "utf-8-sig"}])
def test_the_cluster_of_a_slurm_conf(read, saved):
    jobs = read(SLURM_SITE, **saved)
    cluster = cluster_of(jobs)
    assert cluster.nodes == (
        Nodes("c[08-11]", 4, 16384, features=["old", "ib"]),
        Nodes("g1", 4, 16384, {"t4": 2}, ["card"]),
        Nodes("g2", 8, 16384, {"a100": 1}, ["card"], weight=9),
    )
    assert cluster.partitions == (
        Partition("cpu", "c[08-11]", 86400, accounts=["physics", "optics"], default=True),
        Partition("gpu", "g1,g2", 1800, tier=5, max_nodes=2),
    )
    assert cluster.preemptible_qos == (PreemptibleQos("scavenger", ["normal"], "cancel"),)
    assert jobs.attrs["cores"] == 28


def test_shares_qos_and_limits_from_sacctmgr(read, tmp_path):
    read(SLURM_SITE)
    files = [tmp_path / "assoc.txt", tmp_path / "qos.txt"]
    policy, unmodelled = read_slurm_settings(tmp_path / "slurm.conf", sacctmgr=files, on_nodes=True)
    tree = {Account("physics", shares=3), Account("optics", "physics", "parent"), User("ada", "optics", 2)}
    assert (set(policy.priority.associations), policy.priority.qos) == (tree, {"normal": 10, "scavenger": 0})
    assert policy.limits.caps == (
        Cap(cores=12, account=["physics", "optics"]),
        Cap(jobs=5, user="ada", account="optics"),
        Cap(gpus=2, qos="normal", per="user"),
    )
    assert unmodelled == ["MinNodes=2 of gpu"]


@pytest.mark.parametrize("policy", ["first-fit", "easy", "slurm"])
@pytest.mark.parametrize("site", [SLURM_SITE, OWN_SITE], ids=["slurm.conf", "sections"])
def test_a_job_waits_for_the_type_of_gpu_that_it_asked_for(read, site, policy):
    jobs = read(site)
    assert jobs.gpu_type.astype("str").fillna("").tolist() == ["t4", "t4", "", ""]
    assert simulate(jobs, policy).wait.tolist()[:2] == [0, 100]
    assert simulate(jobs, policy, cores=28).wait.tolist() == [0, 0, 0, 0]


def test_downtimes_and_caps_in_the_site_file(read):
    down = '[[down]]\nnodes = "c2"\nstart = 2023-11-14\nend = 2023-11-14T23:30:00\n'
    jobs = read(OWN_SITE + down + '[[caps]]\nper = "user"\njobs = 1\npartition = "gpu"\n')
    assert cluster_of(jobs).down == (Down("c2", 1699916400, 1700001000),)
    assert simulate(jobs, "first-fit").wait.tolist() == [0, 200, 0, 1000]


def test_a_converted_log_keeps_its_nodes_and_an_anonymized_one_names_none(read, tmp_path):
    jobs = read(OWN_SITE)
    for name, flags in {"kept.parquet": [], "hidden.parquet": ["--anonymize"]}.items():
        assert run("convert", "log.txt", "--site", "site.toml", "--out", name, *flags, cwd=tmp_path).returncode == 0
    assert cluster_of(read_log(tmp_path / "kept.parquet")) == cluster_of(jobs)
    assert cluster_of(read_log(tmp_path / "hidden.parquet")) is None


def test_summary_gives_each_partition(read, tmp_path):
    read(OWN_SITE)
    found = json.loads(run("summary", "log.txt", "--site", "site.toml", "--json", cwd=tmp_path).stdout)["partitions"]
    assert found["cpu"]["utilization"] == {"cores": 1}
    assert (found["gpu"]["jobs"], found["gpu"]["mean_wait_seconds"]) == (3, pytest.approx(100 / 3))
    assert found["gpu"]["utilization"] == pytest.approx({"cores": 0.5, "memory": 0.25, "gpus": 500 / 600})


def test_use_by_partition_of_a_cluster_whose_truth_is_known(shared):
    folder = shared / "logs" / "clusters"
    truth = json.loads((folder / "expected.json").read_text())["short_of_gpus.txt"]["utilization"]
    result = run("summary", "short_of_gpus.txt", "--site", "short_of_gpus.toml", "--json", cwd=folder)
    for name, found in json.loads(result.stdout)["partitions"].items():
        assert found["utilization"] == pytest.approx(truth.pop(name), abs=0.02)
    assert not truth


@pytest.mark.parametrize("name", ["slurm.conf", "nodes.conf", "qos.txt"])
def test_no_command_writes_over_slurms_files(read, tmp_path, name):
    read(SLURM_SITE)
    (tmp_path / "out.csv").symlink_to(name)
    result = run("simulate", "log.txt", "--site", "site.toml", "--policy", "easy", "--out", "out.csv", cwd=tmp_path)
    assert_refused(result, name)
    assert (tmp_path / name).read_text() == FILES[name]


@pytest.mark.parametrize(
    ("site", "cause"),
    [
        (OWN_SITE.replace("cores = 4", "cpus = 4"), "cpus"),
        (OWN_SITE.replace("cores = 4\n", ""), "missing required field `cores`"),
        (OWN_SITE.replace('nodes = "g1"', 'nodes = "g[1-2]"'), "g2, which isn't defined"),
        (OWN_SITE.replace('names = "g1"', 'names = "c2"'), "c2 is defined twice"),
        (OWN_SITE.replace("c[1-2]", "c[1-999999999]"), "names more than 200,000"),
        (OWN_SITE + 'exclusive = "no"', r"Expected `bool`.*partitions\[1\].exclusive"),
        (OWN_SITE + 'preempt = "suspend"', "suspend"),
        ('[nodes]\nnames = "a"', "two brackets.*`nodes`"),
        ('sacctmgr = "qos.txt"', "needs slurm_conf"),
    ],
)
def test_mistakes_in_the_site_file_are_named(read, site, cause):
    with pytest.raises(InputError, match=cause):
        read(site)


def test_sacctmgrs_output_without_bars_is_named(read):
    jobs = read(SLURM_SITE, **{"qos.txt": QOS.replace("|", "   ")})
    with pytest.raises(InputError, match="sacctmgr -P show qos"):
        simulate(jobs, "slurm")


@pytest.mark.parametrize("policy", ["fcfs", "easy", "slurm"])
def test_every_policy_follows_sacctmgrs_limits_and_names_what_it_leaves_out(read, policy):
    changed = {"qos.txt": QOS.replace("gres/gpu=2", "cpu=2"), "slurm.conf": CONF + "Include gone.conf\n"}
    jobs = read(SLURM_SITE, **changed)
    for schedule in (simulate(jobs, policy), Simulation(jobs, policy).run().schedule()):
        ada = schedule[schedule.user == "ada"].sort_values("start")
        assert ada.start.iloc[1] >= ada.end.iloc[0]
        assert schedule.node_list.notna().all()
        assert all(any(text in note for note in schedule.attrs["notes"]) for text in ("gone.conf", "MinNodes=2"))


def test_policies_are_compared_on_one_machine_under_the_same_limits(read):
    jobs = read(OWN_SITE)
    with pytest.raises(InputError, match="conservative counts cores"):
        compare_policies(jobs, ["easy", "conservative"], blocks=2)
    table = compare_policies(jobs, ["easy", "conservative"], blocks=2, cores=16)
    assert table.change.eq(0).all()
    assert any("nodes weren't used" in note for note in table.attrs["notes"])
    with pytest.raises(InputError, match="only one of conservative and easy"):
        compare_policies(read(OWN_SITE + "[[caps]]\njobs = 1\n"), ["easy", "conservative"], blocks=2, cores=16)


def test_a_fault_in_slurms_files_is_the_error_that_is_shown(read):
    changed = {"nodes.conf": NODES + "NodeName=g1\n"}
    with pytest.raises(InputError, match="g1 is defined twice"):
        simulate(read(SLURM_SITE, **changed), "easy")
    with pytest.raises(InputError, match="g1 is defined twice"):
        read(SLURM_SITE + '[[down]]\nnodes = "g2"\nstart = 2023-11-14\nend = 2023-11-15\n', **changed)


def test_less_common_forms_in_a_slurm_conf(read):
    conf = CONF.replace("nodes.conf", "%c.conf").replace("Nodes=gpus", "Nodes=all") + "JobRequeue=0\n"
    changed = {"slurm.conf": conf, "alpha.conf": NODES, "qos.txt": QOS.replace("cancel", "requeue")}
    cluster = cluster_of(read(SLURM_SITE, **changed))
    assert (cluster.cores, cluster.partitions[1].nodes, cluster.preemptible_qos[0].preempt) == (28, None, "cancel")


@pytest.mark.parametrize(
    ("site", "changed", "note"),
    [
        ('slurm_conf = "slurm.conf"', {}, "which QOS pre-empts which"),
        (SLURM_SITE, {"nodes.conf": NODES + "DownNodes=g1 Reason=disk\n"}, "DownNodes=g1: give the time"),
        (OWN_SITE + '[[caps]]\njobs = 1\npartition = "gpus"\n', {}, "the partition gpus, which no job has"),
        (OWN_SITE, {}, "Slurm's default settings were used"),
    ],
)
def test_what_the_replay_cant_follow_gets_one_note(read, site, changed, note):
    assert sum(note in text for text in simulate(read(site, **changed), "slurm").attrs["notes"]) == 1


def test_a_job_with_two_types_of_gpu_takes_any(read):
    log = LOG.replace("cpu=2,gres/gpu:t4=2|", "cpu=2,gres/gpu:t4=1,gres/gpu:a100=1|")
    assert read(OWN_SITE, **{"log.txt": log}).gpu_type.isna().tolist() == [True, False, True, True]


def test_slurms_files_are_read_once(read, tmp_path):
    jobs = read(SLURM_SITE, **{"qos.txt": QOS.replace("gres/gpu=2", "cpu=2")})
    before = simulate(jobs, "slurm")
    for name in FILES:
        (tmp_path / name).unlink()
    after = simulate(pickle.loads(pickle.dumps(jobs.copy())), "slurm")
    assert (after.start.tolist(), after.attrs["notes"]) == (before.start.tolist(), before.attrs["notes"])
    assert json.loads(json.dumps(jobs.attrs))["slurm_conf"] == str(tmp_path / "slurm.conf")


def test_a_site_file_in_another_encoding_is_told_so(read, tmp_path):
    read(OWN_SITE)
    (tmp_path / "site.toml").write_text(OWN_SITE, "utf-16")
    with pytest.raises(InputError, match=r"site\.toml is not in UTF-8"):
        read_log(tmp_path / "log.txt", site=tmp_path / "site.toml")


@pytest.mark.parametrize("nodes", [NODES + "Include secret.conf\nNodeName=secret1 Gres=secret:1\n", ""])
def test_anonymous_notes_name_nothing_and_keep_their_kinds(read, nodes):
    changed = {
        "nodes.conf": nodes + "NodeName=a\n",
        "assoc.txt": ASSOC.replace("MaxWall", "GrpWall").replace("ada", "secret"),
    }
    notes = simulate(read("cores = 28\n" + SLURM_SITE, **changed), "slurm").attrs["notes"]
    hidden = [anonymous(note) for note in notes]
    assert [note.kind for note in hidden] == [note.kind for note in notes]
    assert "GrpWall of ..." in " ".join(hidden)
    assert not re.search(r"secret|c\[|c08|slurm\.conf", " ".join(hidden))


def test_a_policy_equal_to_slurm_follows_the_site_too(read):
    jobs = read(SLURM_SITE, **{"qos.txt": QOS.replace("gres/gpu=2", "cpu=2")})
    named, equal = simulate(jobs, "slurm"), simulate(jobs, Policy(SlurmLoops(), Multifactor()))
    assert (equal.start.tolist(), equal.attrs["notes"]) == (named.start.tolist(), named.attrs["notes"])
