"""What Slurm makes of its own files, and what happens where a log contradicts them."""

import json

import pytest
from helpers import assert_refused, run

from casestudies import InputError, read_log, simulate
from casestudies.cluster import cluster_of
from casestudies.cluster.site import SlurmFiles
from casestudies.estimators import summarize
from casestudies.exports import still_pending

HEADER = (
    "JobID|User|Account|Partition|QOS|Submit|Eligible|Start|End|AllocTRES|ReqTRES|NodeList|Timelimit|State|Constraints"
)
BEGIN = 1_700_000_000
CONF = "AccountingStorageEnforce=limits\nNodeName=n[1-2] CPUs=8 RealMemory=8000\nPartitionName=main Nodes=n[1-2]\n"


def job(number=1, tres="cpu=1,node=1", nodes="n1", start=0, partition="main", qos="normal", constraints=""):
    times = f"{BEGIN}|{BEGIN}|{BEGIN + start}|{BEGIN + start + 600}"
    return f"{number}|ada|lab|{partition}|{qos}|{times}|{tres}|{tres}|{nodes}|10:00|COMPLETED|{constraints}"


@pytest.fixture
def read(tmp_path):
    def write_and_read(conf, *jobs, **database):
        (tmp_path / "log.txt").write_text("\n".join([HEADER, *(jobs or [job()]), ""]))
        for name, text in {"slurm.conf": conf, **database}.items():
            (tmp_path / name).write_text(text)
        (tmp_path / "site.toml").write_text(f'slurm_conf = "slurm.conf"\nsacctmgr = {list(database)}')
        return read_log(tmp_path / "log.txt", site=tmp_path / ("site.toml" if database else "slurm.conf"), cache=False)

    return write_and_read


@pytest.mark.parametrize(
    ("line", "cores"),
    [
        ("CPUs=36 Sockets=2 CoresPerSocket=18 ThreadsPerCore=2", 36),
        ("CPUs=30 Sockets=2 CoresPerSocket=18", 36),
        ("Boards=2 SocketsPerBoard=2 CoresPerSocket=4", 16),
        ("Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 CoreSpecCount=2", 28),
        ("Procs=16 CpuSpecList=0-2,9 Weight=INFINITE", 12),
        ("CPUs=1k\nNodeName=n2 CPUs=4 State=DOWN", 1024),
        ("CPUs=8 State=DRAIN\nNodeName=n2 CPUs=4\nNodeName=n3 CPUs=2\nDownNodes=n3", 12),
        ("CPUs=8\nNodeName=n2 CPUs=4\nPartitionName=main Nodes=n1\nPartitionName=off Nodes=n2 State=INACTIVE", 8),
        ("CPUAlloc=0 CPUTot=8 Partitions=main\n   Reason=it is #1 [root]\n\nNodeName=login CPUTot=4", 8),
    ],
)
def test_the_cores_that_jobs_can_use(line, cores, read):
    partition = "" if "Partition" in line else "PartitionName=main Nodes=ALL"
    assert read(f"NodeName=n1 {line}\n{partition}").attrs["cores"] == cores


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_what_scontrol_shows_is_read_with_any_line_ends(line_end, read):
    shown = "$ scontrol show node\nNodeName=n1\n   CPUTot=8\n   Reason=a test\n\nNodeName=n2\n   CPUTot=4\n"
    assert read(shown.replace("\n", line_end)).attrs["cores"] == 12


def test_the_last_default_wins_and_accounts_bar_nobody_unless_they_are_enforced(read):
    lines = "PartitionName=a Nodes=n1 Default=YES\nPartitionName=main Nodes=n1 Default=yes AllowAccounts=Own\n"
    conf = f"SlurmctldHost=head\nNodeName=n1\n{lines}"
    assert [(own.default, own.accounts) for own in cluster_of(read(conf)).partitions] == [(False, None), (True, None)]
    assert cluster_of(read(conf + "AccountingStorageEnforce=qos")).partitions[1].accounts == ("own",)


def test_the_files_that_a_faulty_slurm_conf_includes_are_known(tmp_path):
    (tmp_path / "slurm.conf").write_text("not a setting\nInclude nodes.csv\n")
    (tmp_path / "nodes.csv").write_text("NodeName=n1\n")
    files = SlurmFiles.read(tmp_path / "slurm.conf")
    assert ("line 1" in files.fault, tmp_path / "nodes.csv" in files.paths) == (True, True)


@pytest.mark.parametrize(
    ("partition_qos", "job_qos", "at_once"),
    [
        ("||", "||", 2),
        ("||", "|3|", 3),
        ("|4|", "|3|", 4),
        ("|4|", "OverPartQOS|3|", 3),
        ("||mem=5000", "|9|", 5),
        ("||node=1", "|9|", 4),
        ("Relative||cpu=75", "|9|", 6),
        ("||gres/gpu:a100=1", "|9|", 8),
    ],
)
def test_the_first_limit_of_its_kind_applies(partition_qos, job_qos, at_once, read):
    jobs = [job(n, "cpu=2,mem=1000M,node=1", start=600 * n) for n in range(8)]
    qos = f"Name|Flags|MaxJobsPU|MaxTRESPU\npart|{partition_qos}\nnormal|{job_qos}"
    log = read(CONF.rstrip() + " QOS=Part", *jobs, qos=qos, assoc="Account|User|MaxJobs\nlab||2\nlab|ada|")
    assert (simulate(log, "slurm").wait == 0).sum() == at_once


@pytest.mark.parametrize(("constraints", "nodes", "wait"), [("[a|b]", "b[1-2]", 0), ("[a*1&b*1]", "a1,b1", 600)])
def test_constraints_that_tie_nodes_together(constraints, nodes, wait, read):
    conf = "NodeName=a[1-2] Features=a\nNodeName=b[1-2] Features=b\n"
    log = read(
        conf,
        job(1, "cpu=2,node=2", "a[1-2]", constraints="a"),
        job(2, "cpu=2,node=2", nodes, wait, constraints=constraints),
    )
    assert simulate(log, "easy").wait.tolist() == [0, wait]


@pytest.mark.parametrize(
    ("odd", "named", "utilization"),
    [
        (job(2, nodes="old1", partition="retired"), "retired", None),
        (job(2, nodes="old1"), "old1", None),
        (job(2, "cpu=16,node=2", "n[1-2]"), "17 cores at once", None),
        (job(2, "cpu=1,mem=20G,node=1"), "memory", 1 / 8),
    ],
)
def test_no_number_rests_on_what_the_log_contradicts(odd, named, utilization, read):
    totals = summarize(log := read(CONF, job(), odd))
    assert (totals["utilization"], any(named in note for note in totals["notes"])) == (utilization, True)
    with pytest.raises(InputError, match=named):
        simulate(log, "easy")


def test_one_odd_job_in_a_long_log_is_noted_and_still_runs(read):
    jobs = [job(n, start=600 * n) for n in range(99)]
    schedule = simulate(read(CONF, *jobs, job(99, "cpu=1,mem=9G,node=1", "old1")), "easy")
    assert len(schedule) == 100
    assert sum(note.kind == "conflict" for note in schedule.attrs["notes"]) == 2


def test_gpus_that_the_log_cant_show(read):
    conf = CONF.replace("8000", "8000 Gres=gpu:2")
    assert any("AccountingStorageTRES" in note for note in summarize(read(conf))["notes"])
    assert not summarize(read(conf + "AccountingStorageTRES=gres/gpu"))["notes"]
    numbered = job(tres="1=1,4=1,1001=2")
    assert summarize(read(conf + "AccountingStorageTRES=gres/gpu", numbered))["gpu_seconds"] == 1200
    assert summarize(read(conf + "AccountingStorageTRES=license/matlab,gres/gpu", numbered))["gpu_seconds"] == 0


def test_pending_jobs_are_kept_beside_the_others_unless_they_are_held(read):
    rows = [
        f"{name}|bo|lab|main,other|normal|{BEGIN}|{eligible}|Unknown|Unknown||cpu=4|None assigned|5:00|PENDING|"
        for name, eligible in {"7": BEGIN + 100, "8": "Unknown", "9_[1-3,7%2]": BEGIN}.items()
    ]
    log = read(CONF, job(), *rows)
    assert (len(log), log.attrs["skipped"]) == (1, {"never started": 3})
    assert still_pending(log).wait.tolist() == [500, 600, 600, 600, 600]
    assert still_pending(simulate(log, "easy")) is None


def test_a_log_of_several_clusters_is_not_replayed_as_one(tmp_path):
    (tmp_path / "log.txt").write_text(f"Cluster|{HEADER}\nelm|{job(1)}\noak|{job(2)}\n")
    assert_refused(run("simulate", "log.txt", "--cores", 4, "--policy", "easy", cwd=tmp_path), "elm, oak")
    assert json.loads(run("summary", "log.txt", "--cores", 4, "--json", cwd=tmp_path).stdout)["utilization"] is None


@pytest.mark.parametrize(
    ("associations", "at_once"),
    [("lab|bo||2", 2), ("lab|BO||2", 2), ("lab|Bo|main|3", 3), ("lab|Bo||1\nlab|Bo|Main|3", 3), ("lab|Bo|other|3", 6)],
)
def test_a_job_finds_its_association(associations, at_once, read):
    lines = [job(n, start=600 * n, partition="Main").replace("ada", "Bo") for n in range(6)]
    jobs = read(CONF.replace("main", "Main"), *lines, assoc=f"Account|User|Partition|MaxJobs\n{associations}")
    assert (simulate(jobs, policy="easy").wait == 0).sum() == at_once


def test_a_limit_under_its_long_name(read):
    jobs = read(CONF, *(job(n, start=600 * n) for n in range(6)), qos="Name|MaxJobsPerUser\nnormal|2")
    assert (simulate(jobs, policy="easy").wait == 0).sum() == 2


@pytest.mark.parametrize("names", ["alloc_cpu,num_gpu,login", "ncpu,gpu_req,usr", "cpu_alloc,gres_gpu,owner_name"])
def test_columns_named_in_the_singular(names, tmp_path):
    (tmp_path / "log.csv").write_text(f"submit,runtime,cpus_req,cpu_used,{names}\n{BEGIN},60,1,400,8,2,ada\n")
    assert read_log(tmp_path / "log.csv", cache=False).loc[0, ["cores", "gpus", "user"]].tolist() == [8, 2, "ada"]
