"""Which of Slurm's settings could change a start, but aren't modelled."""

import re
from collections.abc import Collection, Iterator

from casestudies.base.notes import Note, words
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
_OF_POWER = ["suspendtime", "suspendprogram", "resumeprogram"]  # What-ifs follow these, and plain replays don't.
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


def setting(name: str, value: str) -> Note:
    """A setting's name is Slurm's own word, but its value may name a node, a person or a path."""
    kind = "power_saving" if name.lower() in _OF_POWER else "setting"
    return Note(kind, "{name}={value}", name=words(name), value=value)


def missing_includes(conf: SlurmConf) -> list[Note]:
    template = "Include {file}: not found, so its settings weren't read"
    return [Note("missing_include", template, file=file) for file in conf.missing_files]


def left_out(conf: SlurmConf, followed: Collection[str], is_on_nodes: bool) -> Iterator[Note]:
    """`followed` are the settings that the policy has taken care of."""
    for key, (name, value) in conf.settings.items():
        is_inert = _OFF.fullmatch(value.lower()) or value.lower().split()[:1] == [_INERT.get(key)]
        is_followed = key in followed or (is_on_nodes and re.fullmatch(_OF_NODES.get(key, ""), value.lower()))
        if not (is_inert or is_followed or _PLUMBING.fullmatch(key)):
            yield setting(name, value)
    for kind, records in conf.records.items():
        if records and not is_on_nodes:
            lines = words("1 line" if len(records) == 1 else f"{len(records)} lines")
            yield Note(
                "pool", "{name} ({lines}): all cores are one pool", name=words(conf.spellings[kind]), lines=lines
            )
        elif kind == "downnodes":
            template = "DownNodes={nodes}: give the time in [[down]] in the site file"
            yield from (Note("down_nodes", template, nodes=record[kind]) for record in records)
        else:
            yield from _left_out_of_records(conf, kind)


def _left_out_of_records(conf: SlurmConf, kind: str) -> Iterator[Note]:
    known = re.compile("|".join(_OF_RECORDS[kind].split()))
    owners: dict[Note, list[str]] = {}
    for record in conf.records[kind]:
        for key, value in record.items():
            if not _changes_nothing(known, key, value):
                owners.setdefault(setting(conf.spellings[key], value), []).append(record[kind])
    for entry, names in owners.items():
        yield Note("setting", "{entry} of {names}", entry=entry, names=_some(names))


def left_out_of(conf: SlurmConf, database: Database) -> Iterator[Note]:
    if conf.value("preempttype").lower() == "preempt/qos" and not database.qos:
        template = "which QOS pre-empts which, since that is in Slurm's database: give sacctmgr in the site file"
        yield Note("unknown_preemption", template)
    if database.associations and "parentname" not in database.spellings:
        template = "which account is under which, since sacctmgr's output has no ParentName: all are under the root"
        yield Note("flat_accounts", template)
    owners: dict[str, list[str]] = {}
    for row in [*database.associations, *database.qos]:
        for key, value in row.items():
            if not (_changes_nothing(_OF_DATABASE, key, value) or (key == "priority" and "name" in row)):
                owner = row.get("name") or row.get("user") or row["account"]
                owners.setdefault(database.spellings[key], []).append(owner)
    for column, names in owners.items():
        is_partly_followed = column.lower() in ("grptres", "maxtrespu", "maxtrespa")
        template = "{column}, but for cores and GPUs, of {names}" if is_partly_followed else "{column} of {names}"
        yield Note("setting", template, column=words(column), names=_some(names))


def _changes_nothing(known: re.Pattern[str], key: str, value: str) -> bool:
    return bool(known.fullmatch(key) or known.fullmatch(f"{key}={value.lower()}") or _OFF.fullmatch(value.lower()))


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    shown = ", ".join(names[:3])
    return f"{shown} and {len(names) - 3:,} more" if len(names) > 3 else shown
