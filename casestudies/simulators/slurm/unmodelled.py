"""Which of Slurm's settings could change a start, but aren't modelled."""

import re
from collections.abc import Collection, Iterator

from casestudies.cluster.sacctmgr import Database
from casestudies.cluster.slurm_conf import SlurmConf

# Settings about daemons, files, logs and how a job is launched. They decide no start, so they aren't listed.
_PLUMBING = re.compile(
    r"""accountingstor.*|acctgather.*|auth.*|backup.*|batchstarttimeout|bcast.*|boot_time|clustername
    |communication.*|control(machine|addr)|corespecplugin|cpufreq.*|cred.*|crypto.*|debugflags|disablerootjobs|eio.*
    |extsensors.*|firstjobid|getenvtimeout|groupupdate.*|hash.*|healthcheck.*|interactivestep.*|job(acct|comp|cont).*
    |jobcredential.*|jobfileappend|jobrequeue|launch.*|logtimeformat|mail.*|max(arraysize|dbdmsgs|jobid|stepcount)
    |maxtaskspernode|messagetimeout|minjobage|mpi.*|next_job_id|plugindir|plugstack.*|pmix.*|privatedata|proctrack.*
    |propagate.*|returntoservice|routeplugin|slurm(_|ctld|d|sched|user).*|srun.*|statesavelocation|switch.*|task.*
    |tcptimeout|tmpfs|trackwckey|treewidth|unkillable.*|usepam|vsizefactor|waittime|x11.*|(epi|pro)log.*
    |gpufreqdef|grestypes|maxnodecount|multiple_slurmd|prep(plugins|parameters)""",
    re.VERBOSE,
)
# Values with which a setting does nothing that the model lacks: off, or else Slurm's default.
_OFF = re.compile(r"|0( sec| min)?|00:00:00|no|off|none|\(null\)|unlimited|infinite|\w+/none")
_INERT = {
    "fairsharedampeningfactor": "1",
    "killwait": "30",
    "maxjobcount": "10000",
    "resumerate": "300",
    "resumetimeout": "60",
    "schedulertimeslice": "30",
    "suspendrate": "60",
    "suspendtimeout": "30",
    "topologyplugin": "topology/default",
}
# Those that the nodes' model follows, by the values that it knows.
_OF_NODES = {
    "selecttype": r"select/(cons_res|cons_tres|linear)",
    "selecttypeparameters": r"(cr_(cpu|core)(_memory)?,?|cr_core_default_dist_block,?)+",
    "preempttype": r"preempt/(partition_prio|qos)",
    "preemptmode": r"requeue|cancel",
    "enforcepartlimits": r".*",
}
# By kind of line, the names that are followed or decide no start, and the values of others that change nothing.
_OF_RECORDS = {
    "nodename": """nodename nodehostname nodeaddr bcastaddr port cpus procs boards sockets socketsperboard
        corespersocket threadspercore realmemory memspeclimit features? weight tmpdisk reason comment
        gres=(gpu[^,]*,?)+ state=(unknown|idle|future|cloud)""",
    "partitionname": r"""partitionname nodes maxtime maxnodes default priority prioritytier priorityjobfactor
        allowaccounts denyaccounts tresbillingweights qos hidden defaulttime defmemper(cpu|gpu|node) defcpupergpu
        disablerootjobs state=up
        (oversubscribe|shared)=exclusive exclusive=node preemptmode=(requeue|cancel) \w+=all minnodes=1""",
    "nodeset": "nodeset nodes feature",
    "frontendname": r"\w+",
}
_OF_DATABASE = re.compile(
    r"""cluster|account|user|partition|parentname|share|qos|def\ ?qos|defaultqos|name|id|descr.*|comment|lineage|lft|rgt
    |(grp|max)jobs(p[ua])?|preempt|usagefactor=1\.0*|preemptmode=(cluster|requeue|cancel|off)|flags=denyonlimit
    |(grptres|maxtresp[ua])=((cpu|gres/gpu)=\d+,?)+""",
    re.VERBOSE,
)


def is_slurm_setting(key: str) -> bool:
    return bool(_PLUMBING.fullmatch(key)) or key.startswith(("priority", "sched", "select"))


def left_out(conf: SlurmConf, followed: Collection[str], is_on_nodes: bool) -> Iterator[str]:
    """`followed` are the settings that the policy has taken care of."""
    for key, (name, value) in conf.settings.items():
        is_inert = _OFF.fullmatch(value.lower()) or value.lower().split()[:1] == [_INERT.get(key)]
        is_followed = key in followed or (is_on_nodes and re.fullmatch(_OF_NODES.get(key, ""), value.lower()))
        if not (is_inert or is_followed or _PLUMBING.fullmatch(key)):
            yield f"{name}={value}"
    for kind, records in conf.records.items():
        if records and not is_on_nodes:
            lines = "1 line" if len(records) == 1 else f"{len(records)} lines"
            yield f"{conf.spellings[kind]} ({lines}): all cores are one pool"
            continue
        if kind == "downnodes":
            yield from (f"DownNodes={record[kind]}: give the time in [[down]] in the site file" for record in records)
            continue
        known, owners = re.compile("|".join(_OF_RECORDS[kind].split())), dict[str, list[str]]()
        for record in records:
            for key, value in record.items():
                is_known = known.fullmatch(key) or known.fullmatch(f"{key}={value.lower()}")
                if not (is_known or _OFF.fullmatch(value.lower())):
                    owners.setdefault(f"{conf.spellings[key]}={value}", []).append(record[kind])
        yield from (f"{setting} of {_some(names)}" for setting, names in owners.items())


def left_out_of(conf: SlurmConf, database: Database) -> Iterator[str]:
    if conf.value("preempttype").lower() == "preempt/qos" and not database.qos:
        yield "which QOS pre-empts which, since that is in Slurm's database: give sacctmgr in the site file"
    if database.associations and "parentname" not in database.spellings:
        yield "which account is under which, since sacctmgr's output has no ParentName: all are under the root"
    owners: dict[str, list[str]] = {}
    for row in [*database.associations, *database.qos]:
        for key, value in row.items():
            is_known = _OF_DATABASE.fullmatch(key) or _OF_DATABASE.fullmatch(f"{key}={value.lower()}")
            if not (is_known or _OFF.fullmatch(value.lower()) or (key == "priority" and "name" in row)):
                owner = row.get("name") or row.get("user") or row["account"]
                owners.setdefault(database.spellings[key], []).append(owner)
    for column, names in owners.items():
        is_partly_followed = column.lower() in ("grptres", "maxtrespu", "maxtrespa")
        yield f"{column}{', but for cores and GPUs,' * is_partly_followed} of {_some(names)}"


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)
