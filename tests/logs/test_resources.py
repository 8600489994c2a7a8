"""GPUs, memory, constraints and nodes, wherever each scheduler puts them; and how a job ended."""

import pytest
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from log_helpers import FAULTS, T, condor, grid_engine, lsf, notes, pbs, read, rows, sacct

from casestudies import InputError, read_log
from casestudies.base.table_text import write_csv
from casestudies.commands.cli import _as_text
from casestudies.estimators import summarize
from casestudies.logs import text, write_log
from casestudies.logs.formats import slurm


def value(jobs, name):
    return rows(jobs, name)[0][0] if name in jobs else None


@pytest.mark.parametrize(
    ("columns", "name", "expected"),
    [
        ({"AllocTRES": "cpu=2", "ReqTRES": "cpu=2,gres/gpu:a100=3"}, "gpus", 3),
        ({"AllocTRES": "gres/gpu=4", "ReqTRES": "gres/gpu=1"}, "gpus", 4),
        ({"AllocGRES": "7696487:2"}, "gpus", 2),
        ({"AllocGRES": "gpu:v100:2,mic:1"}, "gpus", 2),
        ({"ReqGRES": "gpu:2", "NNodes": 2}, "gpus", 4),
        ({"ReqGRES": "PER_NODE:gpu"}, "gpus", 1),
        ({"AllocTRES": "cpu=2,gres/gpumem=9G,gres/gpuutil=80"}, "gpus", None),
        ({"AllocTRES": "mem=62.50G", "ReqMem": "1Gn"}, "memory_mb", 64000),
        ({"ReqTRES": "mem=1T"}, "memory_mb", 2**20),
        ({"ReqMem": "4000Mc"}, "memory_mb", 8000),
        ({"ReqMem": "2Gn", "NNodes": 2}, "memory_mb", 4096),
        ({"ReqMem": "0n"}, "memory_mb", None),
        ({"Memory (GB)": 3}, "memory_mb", 3072),
        ({"Memory (MB)": "4 000"}, "memory_mb", 4000),
        ({"User": "71.0"}, "user", "71"),
        ({"Memory": 3}, "memory_mb", None),
        ({"NodeList": "gpu[01-04],n7"}, "node_list", "gpu[01-04],n7"),
        ({"NodeList": "['a', 'b']"}, "node_list", "a,b"),
        ({"Constraints": "[rack1|rack2]&ib"}, "constraints", "[rack1|rack2]&ib"),
        ({"Suspended": "00:00:30"}, "runtime", 70),
        ({"AllocCPUS": None, "ReqTRES": "cpu=6"}, "cores", 6),
    ],
)
def test_slurm(columns, name, expected, tmp_path):
    assert value(read(tmp_path, sacct(columns)), name) == expected


def test_memory_between_semicolons_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match="thousands separator"):
        read(tmp_path, f"submit;runtime;cores;memory_mb\n{T};5;1;4.000\n{T};5;1;500\n")


def test_the_documented_command_reads_whole(tmp_path):
    header = slurm.ADVICE.rpartition(" ")[2]
    assert header in (ROOT / "docs" / "logs.md").read_text().replace("\\\n", "")
    record = (
        f"7|7|c|ana|lab|bio|gpu|high|{T}|{T}|{T}|{T + 9}|9|4|1|cpu=4,gres/gpu=2,mem=8G|cpu=4|g1|10:00|COMPLETED|a|b"
    )
    jobs = read(tmp_path, f"{header.replace(',', '|')}\n{record}\n")
    assert rows(jobs, "gpus memory_mb node_list constraints status") == [[2, 8192, "g1", "a|b", "completed"]]
    assert (jobs.attrs["notes"], jobs.attrs["columns_ignored"]) == ([], ["JobIDRaw"])
    assert summarize(jobs)["gpu_seconds"] == 18
    assert "GPU-hours" in _as_text(summarize(jobs))


FREE_TEXT = st.lists(st.sampled_from(["zen3", "a b", "", "x"]), min_size=1, max_size=4).map("|".join)


@settings(max_examples=20)
@given(st.lists(st.tuples(FREE_TEXT, FREE_TEXT, FREE_TEXT), min_size=1, max_size=4))
def test_pipes_in_any_columns_of_free_text(tmp_path_factory, texts):
    lines = [f"{n}|ana|{a}|{T}|{T}|{T + 5}|4|{b}|FAILED|{c}\n" for n, (a, b, c) in enumerate(texts)]
    header = "JobID|User|Constraints|Submit|Start|End|AllocCPUS|JobName|State|SubmitLine\n"
    jobs = read(tmp_path_factory.getbasetemp(), header + "".join(lines))
    assert rows(jobs, "user runtime cores") == [["ana", 5, 4]] * len(texts)
    assert jobs.status.tolist() == ["failed"] * len(texts)
    assert rows(jobs.reindex(columns=["constraints"]), "constraints") == [[a or None] for a, _, _ in texts]


def test_slurms_database_and_a_list_of_nodes():
    jobs = read_log(FAULTS / "supercloud_layout.csv")
    expected = [["completed", 170000, "r1-n1"], ["timeout", 8500, "r1-n1"]]
    assert (rows(jobs, "status memory_mb node_list"), "sacctmgr show tres" in notes(jobs)) == (expected, True)
    assert rows(read_log(FAULTS / "pm100_layout.parquet"), "nodes node_list") == [[1, "907"], [2, "3,4"]]


@pytest.mark.parametrize(
    ("pairs", "name", "expected"),
    [
        ({"exec_host": "b/0+a/0+b/1"}, "node_list", "b,a"),
        ({"exec_host": "a/0*0+b/0*4", "exec_vnode": "(a[0]:ncpus=2+a[1]:ncpus=2)+(b:ncpus=4)"}, "cores", 8),
        ({"exec_host": "a/0*0", "R_ncpus": 6}, "cores", 6),
        ({"exec_vnode": "(a:ncpus=2:ngpus=2)+(b:ngpus=1)"}, "gpus", 3),
        ({"R_nodes": "1:ppn=2", "R_gpus": 2}, "gpus", 2),
        ({"R_gpu": 2}, "gpus", 2),
        ({"R_select": "2:ncpus=1:gpus=2"}, "gpus", 4),
        ({"R_num_gpus": 2}, "gpus", 2),
        ({"R_naccelerators": 2}, "gpus", 2),
        ({"R_select": "2:ncpus=1:naccelerators=2"}, "gpus", 4),
        ({"exec_vnode": "(a:ncpus=2:naccelerators=3)"}, "gpus", 3),
        ({"R_select": "1:ncpus=2:ngpus=1:gpu=v100", "R_gpu": "v100"}, "gpus", 1),
        ({"exec_vnode": "(a:ncpus=2:gpu=3)"}, "gpus", 3),
        ({"R_place": "scatter:exclhost"}, "exclusive", True),
        ({"R_place": "excl"}, "exclusive", True),
        ({"R_nodes": "1:ppn=2#excl"}, "exclusive", True),
        ({"R_naccesspolicy": "singlejob"}, "exclusive", True),
        ({"R_node_exclusive": "True"}, "exclusive", True),
        ({"R_place": "pack:shared", "R_nodes": "1:ppn=2:gpus=1:exclusive_process"}, "exclusive", None),
        ({"R_mem": "40gb"}, "memory_mb", 40960),
        ({"R_pmem": "2048kb"}, "memory_mb", 4),
        ({"R_select": "2:ncpus=1:mem=1gb+mem=512mb"}, "memory_mb", 2560),
        ({"R_select": "1:ncpus=2:model=ivy:host=a"}, "constraints", "model=ivy"),
        ({"R_nodes": "1:ppn=2:bigmem", "R_feature": "ib"}, "constraints", "bigmem&ib"),
        ({"Exit_status": 271, "R_walltime": 90}, "status", "timeout"),
        ({"Exit_status": 271, "R_walltime": 900}, "status", "failed"),
        ({"Exit_status": 1, "R_walltime": 90}, "status", "failed"),
        ({"resources_used.walltime": "00:01:00"}, "runtime", 100),
        ({"resources_used.walltime": "00:01:00", "end": 9000}, "runtime", 60),
        ({"resources_used.walltime": "00:00:00", "end": 9000}, "runtime", 8990),
    ],
)
def test_pbs(pairs, name, expected, tmp_path):
    assert value(read(tmp_path, pbs(**{"exec_host": "a/0*2"} | pairs)), name) == expected


def test_pbs_remembers_deletions_and_suspensions_from_the_day_before(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    (tmp_path / "20240115").write_text("".join(pbs(job, kind) for job in (1, 2, 3) for kind in "S" + "DzD"[job - 1]))
    ends = [{"Exit_status": 271}, {"Exit_status": 0, "resources_used.walltime": "00:00:40"}, {"Exit_status": 0}]
    (tmp_path / "20240116").write_text("".join(pbs(n, exec_host="a/0", **end) for n, end in enumerate(ends, 1)))
    assert rows(read_log(tmp_path), "status runtime") == [["cancelled", 100], ["completed", 40], ["completed", 100]]


@pytest.mark.parametrize(
    ("fields", "name", "expected"),
    [
        ({"category": "-l mem_free=2G,h_vmem=3G -pe smp 4", "slots": 4}, "memory_mb", 8192),
        ({"category": "-u ana -l h_vmem=1g"}, "memory_mb", 954),
        ({"category": "-soft -l mem_free=2G"}, "memory_mb", None),
        ({"category": "-l GPU=2"}, "gpus", 2),
        ({"category": "-l arch=lx-amd64,avx=TRUE,h_rt=60,qname=all.q"}, "constraints", "arch=lx-amd64&avx=TRUE"),
        ({"category": "-l exclusive=TRUE,h_rt=60"}, "exclusive", True),
        ({"category": "-l h_rt=60,exclusive"}, "exclusive", True),
        ({"category": "-l excl=true"}, "constraints", None),
        ({"category": "-l exclusive=FALSE"}, "exclusive", None),
        ({}, "node_list", "n1"),
        ({"pe": "mpi", "slots": 64}, "node_list", None),
        ({"failed": 37, "category": "-l h_rt=100"}, "status", "timeout"),
        ({"failed": 37, "category": "-l h_rt=3600,h_cpu=90"}, "status", "failed"),
        ({"failed": 37, "category": "-l h_rt=3600,h_vmem=1G", "maxvmem": 2**30}, "status", "out_of_memory"),
    ],
)
def test_grid_engine(fields, name, expected, tmp_path):
    assert value(read(tmp_path, grid_engine(**fields)), name) == expected


SMP = grid_engine(pe="smp", slots=4, category="-l h_vmem=2G,gpu=1")
ON_TWO_HOSTS = lsf(hosts=["2*a", "2*b"], request="rusage[mem=48:ngpus_physical=1]")


@pytest.mark.parametrize(
    ("log", "settings", "expected"),
    [
        (SMP, {"memory_per": "slot", "gpus_per": "job"}, [8192, 1]),
        (SMP, {"memory_per": "job", "gpus_per": "slot"}, [2048, 4]),
        (ON_TWO_HOSTS, {"memory_unit": "GB", "memory_per": "slot", "gpus_per": "node"}, [4 * 48 * 1024, 2]),
        (ON_TWO_HOSTS, {"memory_unit": "MB", "memory_per": "job", "gpus_per": "slot"}, [48, 4]),
    ],
    ids=range(4),
)
def test_what_a_site_decides_is_asked_for_where_waits_depend_on_it(log, settings, expected, tmp_path):
    def on_nodes(keys, sizes="memory_mb = 9000\ngpus = 4"):
        lines = [f'{key} = "{settings[key]}"' for key in keys]
        (tmp_path / "site.toml").write_text("\n".join([*lines, '[[nodes]]\nnames = "n1"\ncores = 4', sizes]))
        return read(tmp_path, log, site=tmp_path / "site.toml", cache=True)

    for key in settings:
        assert f"Set {key} " in notes(on_nodes([], sizes=""))
        with pytest.raises(InputError, match=f"Set {key} "):
            on_nodes(settings.keys() - {key})
    assert (rows(jobs := on_nodes(settings), "memory_mb gpus"), notes(jobs)) == ([expected], "")


def test_whole_nodes_and_names_survive_saving(tmp_path):
    records = [
        pbs(1, exec_host="a/0", R_place="excl", user="=3+3"),
        pbs(2, exec_host="a/0", user='"\'@x"', queue='"\'q"'),
    ]
    jobs, names = read(tmp_path, "".join(records)), "user queue exclusive"
    write_csv(jobs, tmp_path / "a.csv")
    write_log(jobs, tmp_path / "a.parquet")
    for saved in (tmp_path / "a.csv", [tmp_path / "a.parquet"] * 2):
        assert rows(read_log(saved), names) == [["=3+3", "batch", True], ["'@x", "'q", False]]


def test_swf_says_what_it_leaves_out(tmp_path, capsys):
    write_log(read(tmp_path, sacct({})), tmp_path / "a.swf")
    assert capsys.readouterr().err == ""
    write_log(read(tmp_path, sacct({"Account": "bio", "AllocTRES": "gres/gpu=1"}, {"End": ""})), tmp_path / "a.swf")
    assert "no place for gpus, account, the jobs still running." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("header", "name"),
    [
        *((header, "cores") for header in ["processors_used", "AllocatedCores", "cpu_num", "num_cpus_alloc"]),
        *((header, "gpus") for header in ["GPUS_REQUESTED", "gpu_num", "Number of GPUs", "allocated_gpus"]),
        *((header, "user") for header in ["USERNAME_GENID", "user_hash", "hashed_user_id", "job_user"]),
        *((header, "account") for header in ["PROJECT_NAME_GENID", "account_hash"]),
        *((header, "requested_time") for header in ["WALLTIME_SECONDS", "walltime", "max_runtime", "runtime_req"]),
    ],
)
def test_usual_names_of_columns(header, name, tmp_path):
    jobs = read(tmp_path, f"submit,runtime,processors_req,cpu_used,TotalCPU,{header}\n{T},5,1,3,3,77\n")
    assert str(value(jobs, name)) == "77"


def test_columns_that_only_look_usual(tmp_path):
    jobs = read(tmp_path, f"submit,start,end,cores,walltime,gpu_cards\n{T},{T},{T + 90},1,90,2\n")
    assert value(jobs, "requested_time") is None
    assert "\"gpu_cards\" isn't read. If it holds the jobs' gpus" in notes(jobs)
    batsim = "submission_time,execution_time,allocated_processors,requested_number_of_processors\n0,5,7,1\n"
    assert value(read(tmp_path, batsim), "cores") == 1


def test_grid_engine_lists_the_hosts_of_tasks(tmp_path):
    tasks = "".join(grid_engine(host=host, pe_task=f"1.{host}", pe="mpi", slots=8) for host in ("n1", "n2"))
    assert value(read(tmp_path, tasks + grid_engine(pe="mpi", slots=8)), "node_list") == "n1,n2"


@pytest.mark.parametrize(
    ("attributes", "name", "expected"),
    [
        ({"RequestCpus": "Foo + 1", "MachineAttrCpus0": 8}, "cores", 8),
        ({"MATCH_EXP_JOB_GLIDEIN_Cpus": '"32"'}, "cores", 1),
        ({"AssignedGPUs": '"GPU-1a,GPU-2b"', "RequestGPUs": "a + b"}, "gpus", 2),
        ({"RequestMemory": "ifThenElse(a, 1, 2)", "MemoryProvisioned": 2048}, "memory_mb", 2048),
        ({"RequestMemory": 512}, "memory_mb", 512),
        ({"LastRemoteHost": '"slot1_2@n7"'}, "node_list", "n7"),
    ],
)
def test_condor(attributes, name, expected, tmp_path):
    assert value(read(tmp_path, condor(**attributes)), name) == expected


def test_condor_epoch_records_that_are_no_runs(tmp_path):
    run = condor(JobStatus=2, CompletionDate=None, EpochWriteDate=T + 50)[:-1]
    spawn = run.replace(str(T + 50), str(T + 10))
    for content in (f"{spawn}*** SPAWN a\n{run}*** EPOCH a\n", f'{spawn}EpochAdType = "SPAWN"\n\n{run}'):
        jobs = read(tmp_path, content)
        assert (jobs.runtime.tolist(), jobs.attrs["skipped"]) == ([40], {"event other than the end of a run": 1})


def test_swf_partition_and_memory_survive_conversion(tmp_path):
    jobs = read(tmp_path, "1 0 0 9 4 -1 7 4 60 2048 1 1 1 -1 1 3 -1 -1\n2 0 0 9 4" + " -1" * 13 + "\n")
    assert rows(jobs, "partition memory_mb") == [["3", 8], [None, None]]
    for name in ("a.swf", "a.parquet"):
        write_log(jobs, tmp_path / name)
        assert rows(read_log([tmp_path / name] * 2), "partition memory_mb") == [["3", 8], [None, None]]
