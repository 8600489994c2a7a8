"""Each of Slurm's settings is followed, or can't affect a start, or else is not modelled. These are the last."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from casestudies.base.notes import Note, words
from casestudies.cluster.hostlist import expand_hosts
from casestudies.cluster.sacctmgr import Database
from casestudies.cluster.slurm_conf import Record, SlurmConf
from casestudies.errors import some
from casestudies.simulators.slurm.accounting import TRES

LISTED = ["setting", "pool", "down_nodes"]  # The kinds of note whose values `differences` compares.
# Settings about daemons, files, logs and how a job is launched. They decide no start, or else are followed.
_PLUMBING = re.compile(
    r"""accountingstor.*|acctgather.*|auth.*|backup.*|batchstarttimeout|s?bcast.*|boot_time|cert.*|clustername
    |communication.*|control(machine|addr)|corespecplugin|cpufreq.*|cred.*|crypto.*|dataparser.*|debugflags
    |disablerootjobs|eio.*|extsensors.*|firstjobid|getenvtimeout|groupupdate.*|hash.*|healthcheck.*|interactivestep.*
    |job(acct|comp|cont|credential).*|jobfileappend|jobrequeue|keepalivetime|launch.*|logtimeformat|mail.*|metrics.*
    |max(dbdmsgs|jobid|stepcount|nodecount)|messagetimeout|minjobage|mpi.*|namespacetype|next_job_id|plugindir
    |plugstack.*|pmix.*|privatedata|proctrack.*|propagate.*|rebootprogram|reconfigflags|returntoservice|routeplugin
    |scheduler(port|auth)|scron.*|slurm(_|ctld|d|restd|sched|stepd|user).*|srun.*|statesavelocation|switch.*|task.*
    |tcptimeout|tls.*|tmpfs|trackwckey|treewidth|unkillable.*|usepam|waittime|x11.*|gpufreqdef|multiple_slurmd
    |prep(plugins|parameters)""",
    re.VERBOSE,
)
# These shape a job's request or its runtime, which a log has. So a replay lacks nothing, but a change is unknown.
_IN_THE_LOG = re.compile(
    r"""def(aulttime|mem.*|cpupergpu|.?qos|aultqos)|jobdefaults|maxmemper.*|max(arraysize|taskspernode)|(epi|pro)log.*
    |vsizefactor|killonbadexit|memlimitenforce|grestypes|tmpdisk|qos|enforcepartlimits|fastschedule|threadspercore""",
    re.VERBOSE,
)
# Values with which a setting does nothing that the model lacks: off, or else Slurm's default.
_OFF = r"|0( sec| min)?|00:00:00|no|off|none|\(null\)|unlimited|infinite|\w+/none|all"
_DEFAULTS = {
    "fairsharedampeningfactor": "1",
    "killwait": "30( sec)?",
    "maxarraysize": "1001",
    "maxjobcount": "10000",
    "maxnodes": "unlimited",
    "overtimelimit": "0( min)?|none",
    "resumerate": "300.*",
    "resumetimeout": "60( sec)?",
    "schedulertimeslice": "30( sec)?",
    "suspendrate": "60.*",
    "suspendtimeout": "30( sec)?",
    "threadspercore": "1",
    "topologyplugin": "topology/(default|none|flat)",
}
_OF_POWER = ["suspendtime", "suspendprogram", "resumeprogram"]  # What-ifs follow these, and plain replays don't.
# By kind of line, the names that are followed or decide no start. After "=", only with these values.
_KNOWN = {
    "": r"""selecttype=select/(cons_res|cons_tres|linear) preempttype=preempt/(partition_prio|qos)
        selecttypeparameters=cr_(cpu|core)(_memory|_default_dist_block)? preemptmode=(requeue|cancel)""",
    "nodename": """nodename nodehostname nodeaddr bcastaddr port cpus boards sockets socketsperboard partitions
        corespersocket corespeccount cpuspeclist realmemory memspeclimit features weight reason comment
        gres=(gres/)?(gpu|shard|mps)(:.*)? state=(?!.*(drain|fail|(?<!powered_)down)).*""",
    "partitionname": """partitionname nodes nodesets maxtime maxnodes=(?!0$).* default priority prioritytier
        priorityjobfactor (allow|deny)(accounts|qos) allowgroups tresbillingweights hidden disablerootjobs state=up tres
        minnodes=1 total(cpus|nodes) oversubscribe=exclusive exclusive=node preemptmode=(requeue|cancel)""",
    "nodeset": "nodeset nodes features",
    "frontendname": r"\w+",
    "database": r"""cluster account user partition parentname share name id descr.* comment lineage lft rgt preempt
        usagefactor=1(\.0*)? preemptmode=(cluster|requeue|cancel|off) .*time=00:00:00
        flags=(denyonlimit|relative|overpartqos|partitiontimelimit|partitionmaxnodes)""",
    "limits": rf"(grp|max)jobs(p[ua])? maxwall (grp|max)tres(p[ua])?={TRES}",
}
# A setting that isn't modelled may lie idle until an edit of one of these wakes it.
_WAKING = {
    "preempt(mode|exempttime|parameters)=.*|gracetime=.*": "prioritytier|priority|preempt.*",
    "priorityflags=.*(no_fair_tree|depth_oblivious).*": "priorityweightfairshare|share",
    "(grp|max)(tres|submit|wall|jobs).*": "accountingstorageenforce",
}
_ON_RUNNING_WORK = re.compile(r"(grp|max)\w+runmins.*|grp(tres|cpus|nodes|mem)|max(tres|cpus|nodes)p[ua]")
_KNOWN_PATTERNS = {kind: re.compile("|".join(names.split())) for kind, names in _KNOWN.items()}
_LISTS = re.compile(r"gres|flags|selecttypeparameters|(grp|max)tres(p[ua])?")  # Each of their items has its own fate.

# By kind of line and name: each owner's value, or the part of it that the model lacks.
_Values = dict[tuple[str, str], dict[str, str]]


def is_slurm_setting(key: str) -> bool:
    return bool(_PLUMBING.fullmatch(key)) or key.startswith(("priority", "sched", "select"))


def setting(name: str, value: str, kind: str = "option") -> Note:
    """A setting's name is Slurm's own word, but its value may name a node, a person or a path."""
    return Note(kind, "{name}={value}", name=words(name), value=value)


def missing_includes(conf: SlurmConf) -> list[Note]:
    template = "Include {file}: not found, so its settings weren't read"
    return [Note("missing_include", template, file=file) for file in conf.missing_files]


def left_out(conf: SlurmConf, database: Database, followed: Collection[str], is_on_nodes: bool) -> Iterator[Note]:
    """What a replay lacks. `followed` are the settings that the policy has taken care of."""
    for (kind, key), values in _unmodelled(conf, database, followed, is_on_nodes, True).items():
        if _is_in_the_log(kind, key) or (kind in conf.records and not is_on_nodes):
            continue
        name, owners = _spelling(conf, database, kind, key), defaultdict(list)
        for owner, value in values.items():
            if kind == "database":  # Thousands of owners may each have an amount of their own.
                value = re.sub("=[^,]*", "", value) if _LISTS.fullmatch(key) else ""
            owners[setting(name, value) if value else words(name)].append(owner)
        if not kind:
            yield setting(name, values[""], "power_saving" if key in _OF_POWER else "setting")
        elif kind != "downnodes":
            yield from map(_of, owners, owners.values())
    for kind, records in conf.records.items():
        if records and not is_on_nodes:
            lines = words("1 line" if len(records) == 1 else f"{len(records)} lines")
            template = "{name} ({lines}): all cores are one pool"
            yield Note("pool", template, name=words(conf.spellings[kind]), lines=lines)
        elif kind == "downnodes":
            template = "DownNodes={nodes}: give the time in [[down]] in the site file"
            yield from (Note("down_nodes", template, nodes=record[kind]) for record in records)
    if conf.value("preempttype").lower() == "preempt/qos" and not database.qos:
        template = "which QOS pre-empts which, since that is in Slurm's database: give sacctmgr in the site file"
        yield Note("unknown_preemption", template)
    if database.associations and "parentname" not in database.spellings:
        template = "which account is under which, since sacctmgr's output has no ParentName: all are under the root"
        yield Note("flat_accounts", template)


def differences(
    now: tuple[SlurmConf, Database], changed: tuple[SlurmConf, Database], followed: Collection[str], is_on_nodes: bool
) -> Iterator[Note]:
    """The settings that aren't modelled, and differ.

    A new node may have what some others had. So may a new partition, if it only shapes requests or all others had it.
    """
    has_limits = now[0].enforces("limits") or changed[0].enforces("limits")
    old, new = (_unmodelled(*files, [*followed, *_OF_POWER], is_on_nodes, has_limits) for files in (now, changed))
    for kind, key in dict.fromkeys([*old, *new]):
        before = _by_owner(*now, kind, old.get((kind, key), {}))
        after = _by_owner(*changed, kind, new.get((kind, key), {}))
        if is_on_nodes and kind in ("nodename", "partitionname"):
            had = set(after.values() if key == "threadspercore" else before.values())
            if kind == "nodename" or _is_in_the_log(kind, key) or len(had) == 1:
                before = {owner: value for owner, value in after.items() if value in had} | before
        elif kind in now[0].records:
            after = dict.fromkeys(before, "") | after
        if differing := [owner for owner, value in after.items() if value.lower() != before.get(owner, "").lower()]:
            name = _spelling(*(changed if (kind, key) in new else now), kind, key)
            entry = setting(name, after[differing[0]] or words("(not set)"))
            yield _of(entry, differing) if kind else entry
    # The model follows only whether memory counts.
    texts = [conf.value("selecttypeparameters") or "CR_Core_Memory" for conf, _ in (now, changed)]
    if len({frozenset(text.lower().replace("_memory", "").split(",")) for text in texts}) > 1:
        yield setting("SelectTypeParameters", texts[1])


def woken(now: tuple[SlurmConf, Database], changed: tuple[SlurmConf, Database]) -> Iterator[Note]:
    """The settings that aren't modelled, and on which the effect of the edit depends."""
    names = [name.lower() for name in edited(now, changed)]
    idle = "|".join(key for key, edits in _WAKING.items() if any(re.fullmatch(edits, name) for name in names))
    for (kind, key), values in _unmodelled(*changed, (), True, True).items():
        if any(re.fullmatch(idle, f"{key}={value.lower()}") for value in values.values()):
            yield words(_spelling(*changed, kind, key))


def running_limits(conf: SlurmConf, database: Database, in_use: Collection[str]) -> Iterator[Note]:
    """The enforced limits on running work that aren't modelled, of the accounts and QOS `in_use` or above those."""
    names = {"root", *in_use, *(row.get("qos", "").lower() for row in conf.records["partitionname"])}
    for (kind, key), values in _unmodelled(conf, database, (), True, True).items() if conf.enforces("limits") else ():
        owners = (owner.partition("/")[0] for owner in values)
        if kind == "database" and _ON_RUNNING_WORK.fullmatch(key) and names & set(database.accounts_under(owners)):
            yield words(database.spellings[key])


def edited(now: tuple[SlurmConf, Database], changed: tuple[SlurmConf, Database]) -> list[str]:
    """The names of all settings that differ, whatever their fate."""
    old, new = (
        {
            (_spelling(*files, kind, key), owner, value)
            for kind in ["", *files[0].records, "database"]
            for owner, row in _rows(*files, kind)
            for key, value in row.items()
        }
        for files in (now, changed)
    )
    return sorted({name for name, _, _ in old ^ new})


def _is_in_the_log(kind: str, key: str) -> bool:
    return bool(_IN_THE_LOG.fullmatch(key)) and (kind, key) != ("partitionname", "qos")


def _by_owner(conf: SlurmConf, database: Database, kind: str, values: dict[str, str]) -> dict[str, str]:
    """With an empty value for every other owner, and with each node by itself."""
    owners = {owner: values.get(owner, "") for owner, _ in _rows(conf, database, kind)}
    return {name: owners[key] for key in owners for name in expand_hosts(key)} if kind == "nodename" else owners


def _rows(conf: SlurmConf, database: Database, kind: str) -> list[tuple[str, Record]]:
    """Each with its owner."""
    if kind in conf.records:
        return [(record[kind], record) for record in conf.records[kind]]
    if not kind:
        return [("", {key: value for key, (_, value) in conf.settings.items()})]
    keys = ["name", "account", "user", "partition"]
    return [("/".join(filter(None, map(row.get, keys))), row) for row in [*database.qos, *database.associations]]


def _unmodelled(
    conf: SlurmConf, database: Database, followed: Collection[str], is_on_nodes: bool, has_limits: bool
) -> _Values:
    def is_known(kind: str, key: str, value: str) -> bool:
        return kind in _KNOWN and any(map(_KNOWN_PATTERNS[kind].fullmatch, (key, f"{key}={value}")))

    def is_fine(kind: str, key: str, value: str, row: Record) -> bool:
        if kind == "database":
            is_enforced = is_known("limits", key, value) and has_limits
            return is_enforced or is_known(kind, key, value) or (key == "priority" and "name" in row)
        if re.fullmatch(_DEFAULTS.get(key, _OFF), value) or (is_on_nodes and is_known(kind, key, value)):
            return True
        if key == "qos":
            return any(qos["name"] == value for qos in database.qos)
        return not kind and (key in followed or bool(_PLUMBING.fullmatch(key)))

    values: _Values = defaultdict(dict)
    for kind in ["", *conf.records, "database"]:
        for owner, row in _rows(conf, database, kind):
            for key, value in row.items():
                items = re.sub(r"\(.*?\)", "", value).split(",") if _LISTS.fullmatch(key) else [value]
                if left := [item for item in items if not is_fine(kind, key, item.lower(), row)]:
                    values[kind, key][owner] = ",".join(left)
    return values


def _spelling(conf: SlurmConf, database: Database, kind: str, key: str) -> str:
    return conf.spellings[key] if kind in conf.records else database.spellings[key] if kind else conf.settings[key][0]


def _of(entry: Note, owners: list[str]) -> Note:
    return Note("setting", "{entry} of {names}", entry=entry, names=some(owners))
