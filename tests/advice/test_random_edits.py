"""Any edit to a site's files is withheld by name, or answered as a direct replay of the edited site would be."""

import numpy as np
import pandas as pd
import pytest
from planted import recorded, stream

from casestudies import job_table, simulate
from casestudies.advice import WhatIfs, Withheld
from casestudies.base.clock import HOUR
from casestudies.logs.site_file import apply_site, read_site

FILES = {
    "slurm.conf": """\
ClusterName=elm
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
PriorityType=priority/multifactor
PriorityWeightAge=1000
PriorityWeightFairshare=0
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageEnforce=limits
SchedulerParameters=bf_window=1440
NodeName=login1 CPUs=64
NodeName=c[1-3] CPUs=16 RealMemory=64000 Features=ib
NodeName=f1 CPUs=16 RealMemory=256000
NodeName=a[1-1] CPUs=16 RealMemory=64000 Gres=gpu:a100:2
NodeName=v1 CPUs=16 RealMemory=64000 Gres=gpu:v100:4
PartitionName=cpu Nodes=c[1-3],f1 MaxTime=600 Default=YES
PartitionName=gpu Nodes=a[1-1],v1 MaxTime=600 Hidden=NO
""",
    "qos.txt": "Name|MaxWall|MaxTRESPU|MaxJobsPU|MaxSubmitPU|GrpTRESMins|UsageFactor\nnormal|10:00:00|cpu=64|99|||1.0",
    "assoc.txt": "Account|User|ParentName|Share|GrpTRES\nbig||root|1|cpu=99\nbig|ada||1|\nsmall||root|1|\n",
    "site.toml": 'slurm_conf = "slurm.conf"\nsacctmgr = ["assoc.txt", "qos.txt"]\n',
}
STREAMS = [
    stream("cpu", 9, 4, hours=1, days=9, account="big").assign(constraints="ib"),
    stream("cpu", 2, 2, 100_000, hours=1.5, days=9, user="bo", account="small"),
    stream("gpu", 1.6, 2, gpus=1, hours=1, days=9, user="cy", account="small").assign(gpu_type="a100"),
    stream("gpu", 2.5, 3, gpus=1, hours=1, days=9, user="di", account="big").assign(gpu_type="v100"),
]
# The old text, the new with {} for a number from 1 to 3, and what a refusal must name. Some start depends on each.
EDITS = [
    ("c[1-3]", "c[1-3],new[1-{}]", None),
    ("a[1-1]", "a[1-1],b[1-{}]", None),
    ("NodeName=c[1-3]", "NodeName=c[1-3],new{}", "new"),
    ("Features=ib", "Features=ib CoreSpecCount={}", None),
    ("RealMemory=256000", "RealMemory={}60000", None),
    ("RealMemory=256000", "RealMemory={}0000", "memory"),
    ("gpu:a100:2", "gpu:A100:1{}", None),
    ("gpu:a100:2", "gpu:h{}00:2", "a100"),
    ("gpu:a100:2", "gpu:a100:2,nvme:{}", "nvme"),
    ("a[1-1],v1", "v1", "a100"),
    ("Features=ib", "Features=eth{}", "ib"),
    ("Features=ib", "Features=ib State=DRAIN", "DRAIN"),
    ("Features=ib", "Features=ib ThreadsPerCore=2", "ThreadsPerCore"),
    (" RealMemory=256000", "", "no memory is stated for f1"),
    ("big|ada||1|", "", "lose their user"),
    ("Hidden=NO", "\nMaxArraySize=0", "MaxArraySize"),
    ("PartitionName=gpu", "PartitionName=gpu{}", "gpu"),
    ("Hidden=NO", "AllowAccounts=big", "small"),
    ("Hidden=NO", "AllowGroups=lab{}", "admitted"),
    ("Hidden=NO", "DenyQos=Normal", "DenyQos"),
    ("Hidden=NO", "QOS=limit{}", "limit"),
    ("Hidden=NO", "OverSubscribe=EXCLUSIVE", None),
    ("Hidden=NO", "OverSubscribe=FORCE:1{}", "OverSubscribe"),
    ("Hidden=NO", "State=DOWN", "State"),
    ("Hidden=NO", "MaxCPUsPerNode={}", "MaxCPUsPerNode"),
    ("Hidden=NO", "DefMemPerGPU={}0000", "DefMemPerGPU"),
    ("Hidden=NO", "NotYetInvented={}", "NotYetInvented"),
    ("Hidden=NO", "\nPartitionName=short Nodes=c[1-3],f1 PriorityTier=9 MaxTime={}0", None),
    ("Hidden=NO", "\nDownNodes=c{}", "DownNodes"),
    ("Hidden=NO", "\nInclude more{}.conf", "Include"),
    ("Hidden=NO", "\nMaxJobCount={}", "MaxJobCount"),
    ("Hidden=NO", "\nOverTimeLimit=UNLIMITED", "OverTimeLimit"),
    ("600 Default", "{}0 Default", None),
    ("CR_Core_Memory", "CR_Core", None),
    ("CR_Core_Memory", "CR_Core_Memory,CR_LLN", "CR_LLN"),
    ("Fairshare=0", "Fairshare={}0000", None),
    ("bf_window=1440", "bf_window=1440,bf_interval=-1", None),
    ("bf_window=1440", "bf_window=1440,bf_min_age_reserve={}00", "bf_min_age_reserve"),
    ("10:00:00", "00:{}0:00", None),
    ("cpu=64", "cpu={}0", None),
    ("cpu=64", "cpu=64,mem=1{}0G", None),
    ("cpu=64", "cpu=64,node=1", None),
    ("cpu=64", "cpu=64,gres/gpu:v100={}", None),
    ("cpu=64", "cpu=64,gres/gpu=0", "no longer run"),
    ("cpu=64", "cpu=64,billing={}", "billing"),
    ("|99|", "|1{}|", None),
    ("|99|", "|0|", "no longer run"),
    ("|99||", "|99|{}|", "MaxSubmitPU"),
    ("||1.0", "|cpu={}000|1.0", "GrpTRESMins"),
    ("|1.0", "|0", "UsageFactor"),
    ("cpu=99", "cpu=4{}", None),
]


def write(folder, old="", new=""):
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new) if old else text)
    return folder / "site.toml"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return WhatIfs(recorded(write(tmp_path_factory.mktemp("now")), *STREAMS), workers=1)


def direct_mean_wait(site, old, new, number):
    """Users answer a time limit by splitting their jobs, and send those that fit to a partition that goes first."""
    jobs = pd.concat(STREAMS).sort_values("submit", kind="stable", ignore_index=True)
    count, seconds = len(jobs), 600 * number
    if "short" in new:
        jobs["queue"] = jobs.queue.mask((jobs.queue == "cpu") & (jobs.requested_time <= seconds), "short")
    if old in ("600 Default", "10:00:00"):
        limit = np.where((jobs.queue == "cpu") | (old == "10:00:00"), seconds, 99 * HOUR)
        jobs = jobs.assign(limit=limit).loc[jobs.index.repeat(-(-jobs.runtime // limit))]
        done, ids = jobs.groupby(level=0).cumcount() * jobs.limit, np.arange(len(jobs))
        times = {name: np.minimum(jobs[name] - done, jobs.limit) for name in ("runtime", "requested_time")}
        jobs = jobs.assign(**times, job_id=ids, preceding_job=np.where(done > 0, (ids - 1).astype(str), None))
    apply_site(jobs := job_table(jobs), read_site(site))
    schedule = simulate(jobs, "slurm")
    assert len(schedule) == len(jobs)
    return schedule.wait.sum() / count


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_a_random_edit(seed, model, tmp_path):
    """The first seed tries a few edits, and the others between them try all."""
    rng = np.random.default_rng(seed)
    for position in range(seed - 1, len(EDITS), 3) if seed else rng.choice(len(EDITS), 10, replace=False):
        (old, new, named), number = EDITS[position], int(rng.integers(1, 4))
        site = write(tmp_path, old, new := new.format(number))
        if named:
            with pytest.raises(Withheld, match=named):
                model.ask(site)
            continue
        answer = model.ask(site)
        assert answer.after_seconds == pytest.approx(direct_mean_wait(site, old, new, number), rel=0.02), new
        assert not (answer.trusted and answer.change.mean == 0), new


@pytest.mark.parametrize("new", ["Hidden=YES", "Hidden=NO # A remark\nSlurmctldDebug=debug2\nMailProg=/bin/true"])
def test_an_edit_that_decides_no_start_is_a_trusted_zero(new, model, tmp_path):
    answer = model.ask(write(tmp_path, "Hidden=NO", new))
    assert (answer.change, answer.trusted) == ((0, 0, 0), True)


def test_a_looser_time_limit_is_no_trusted_zero(model, tmp_path):
    answer = model.ask(write(tmp_path, "10:00:00", "20:00:00"))
    assert (answer.change, answer.trusted, answer.notes[0].kind) == ((0, 0, 0), False, "nothing_moved")


def ask(folder, conf, changed):
    """Of a tiny site, whose files are `conf` and then `changed`."""
    for name, text in {"now.conf": conf, "changed.conf": changed}.items():
        (folder / name).write_text(text)
    return WhatIfs(recorded(folder / "now.conf", stream("cpu", 0.9, 8, days=1)), workers=1).ask(folder / "changed.conf")


TINY = "NodeName=n[1-3] CPUs=8 RealMemory=9000\nPartitionName=other Nodes=n3 {}\nPartitionName=cpu Nodes=n1 "


@pytest.mark.parametrize("setting", ["MaxCPUsPerNode=2", "MinNodes=4", "RootOnly=YES", "QOS=unknown"])
def test_a_new_partition_may_not_borrow_a_setting_that_is_not_modelled(setting, tmp_path):
    conf = TINY.format(setting)
    with pytest.raises(Withheld, match=f"{setting} of new"):
        ask(tmp_path, conf, f"{conf}\nPartitionName=new Nodes=n2 {setting}")


@pytest.mark.parametrize(
    ("has", "gets", "named"),
    [
        (
            "\nPreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG",
            "Nodes=n[1-2] PriorityTier=9",
            "PreemptMode",
        ),
        (
            "\nPriorityType=priority/multifactor PriorityFlags=NO_FAIR_TREE",
            "\nPriorityWeightFairshare=9",
            "PriorityFlags",
        ),
        ("", "PriorityJobFactor=9", "scontrol show config"),
    ],
)
def test_an_edit_that_rests_on_something_unknown_is_not_trusted(has, gets, named, tmp_path):
    answer = ask(tmp_path, TINY.format(has), TINY.format(has) + gets)
    assert not answer.trusted
    assert named in answer.notes[0]


@pytest.mark.parametrize(
    ("qos", "named"),
    [
        ("GrpTRESRunMins\nnormal|cpu=600", "GrpTRESRunMins"),
        ("MaxTRESPU\nnormal|billing=8", "MaxTRESPU"),
        ("GrpTRESRunMins\nnormal|\nunused|cpu=600", None),
    ],
)
def test_nothing_is_trusted_under_a_limit_on_running_work_that_is_not_modelled(qos, named, tmp_path):
    conf = "AccountingStorageEnforce=limits\n" + TINY.format("")
    files = {"now.conf": conf, "more.conf": f"{conf} Nodes=n[1-2]", "qos.txt": f"Name|{qos}"}
    for name, text in (files | {"site.toml": 'slurm_conf = "now.conf"\nsacctmgr = "qos.txt"'}).items():
        (tmp_path / name).write_text(text)
    model = WhatIfs(recorded(tmp_path / "site.toml", stream("cpu", 0.9, 8, days=1)), workers=1)
    for answer in (model.ask(tmp_path / "more.conf"), model.more_work(0.1)):
        assert answer.trusted == (named is None)
        assert named is None or named in answer.notes[0]


def test_a_default_or_a_unit_hides_no_edit(tmp_path):
    conf = TINY.format("")
    with pytest.raises(Withheld, match="CR_CPU"):
        ask(tmp_path, conf, f"{conf}\nSelectTypeParameters=CR_CPU_Memory")
    answer = ask(tmp_path, f'{conf}\nSuspendTime="9999 sec"', f'{conf}\nSuspendTime="60 sec"')
    assert answer.totals["node_hours_off"] > 0


def test_a_node_overrides_its_defaults_under_another_name(tmp_path):
    (tmp_path / "a.conf").write_text("NodeName=DEFAULT CPUs=4 Features=old\nNodeName=n1 Procs=8 Feature=new")
    (node,) = read_site(tmp_path / "a.conf")["slurm_conf"].cluster.nodes
    assert (node.cores, node.features) == (8, ("new",))


def test_a_changed_slurm_conf_alone_keeps_the_rest_of_the_site(model, tmp_path):
    site = write(tmp_path, "gpu:a100:2", "gpu:a100:3")
    whole = model.ask(site)
    (tmp_path / "qos.txt").unlink()
    assert model.ask(tmp_path / "slurm.conf").change == whole.change


def test_each_kind_of_node_is_tried_and_named(model):
    names = {answer.name for answer in model.likely()}
    assert "one more node with 2 a100 GPUs in gpu" in names
    assert "one more node with 16 cores and 256 GB of memory in cpu" in names
