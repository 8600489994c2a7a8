"""What `sacctmgr -P show assoc` and `sacctmgr -P show qos` print: Slurm's accounts, shares, QOS and limits."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from casestudies.base.files import read_text
from casestudies.cluster import Cluster, PreemptibleQos
from casestudies.cluster.slurm_conf import Record, SlurmConf, preempt_mode
from casestudies.errors import InputError

ASSOC_COMMAND = (
    "sacctmgr -P show assoc format=Cluster,Account,User,Partition,ParentName,Share,GrpJobs,GrpTRES,MaxJobs,MaxTRES,"
    "MaxWall,MaxSubmit,GrpTRESMins,GrpTRESRunMins"
)
_ADVICE = f"save the output of `sacctmgr -P show qos` or `{ASSOC_COMMAND}`, with its header"
_SPELLINGS = {"par name": "parentname", "fairshare": "share", "maxtrespj": "maxtres", "maxtresperjob": "maxtres"}
_SPELLINGS |= {f"max{what}per{who}": f"max{what}p{who[0]}" for what in ("jobs", "tres") for who in ("user", "account")}
_CASELESS = ["cluster", "account", "parentname", "name", "preempt", "preemptmode", "flags"]


@dataclass(frozen=True)
class Database:
    """Rows by lower-case column, without their empty cells."""

    associations: list[Record] = field(default_factory=list)
    qos: list[Record] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)  # Of the columns.

    def accounts_under(self, names: Iterable[str]) -> list[str]:
        """These accounts, and all below them."""
        found = dict.fromkeys(names)
        parents = {row["account"]: row.get("parentname") for row in self.associations if "user" not in row}
        while below := [name for name, parent in parents.items() if parent in found and name not in found]:
            found |= dict.fromkeys(below)
        return list(found)

    def spell_as(self, column: str, names: Collection[str]) -> None:
        """Slurm stores users and partitions in lower case, and finds them in any."""
        spelled = {name.lower(): name for name in names} | {name: name for name in names}
        for row in filter(lambda row: column in row, self.associations):
            row[column] = spelled.get(row[column]) or spelled.get(row[column].lower(), row[column])


def read_sacctmgr(paths: Iterable[str | Path], cluster_name: str = "") -> Database:
    """Of several clusters' associations, only those of the named one are kept."""
    database = Database()
    for path in map(Path, paths):
        if not path.expanduser().is_file():
            raise InputError(f"the site file's sacctmgr names {path}, which is not a file")
        lines = [line.strip() for line in read_text(path.expanduser()).splitlines()]
        header, *rows = [[cell.strip() for cell in line.split("|")] for line in lines if line] or [[]]
        names = [_SPELLINGS.get(name.lower(), name.lower()) for name in header]
        if "account" not in names and "name" not in names:
            raise InputError(f"{path} has no column Account or Name between bars; {_ADVICE}")
        database.spellings.update(zip(names, header, strict=True))
        for number, row in enumerate(rows, 2):
            cells = zip(names, row, strict=False)
            record = {name: cell.lower() if name in _CASELESS else cell for name, cell in cells if cell}
            if len(row) != len(names) or not record.keys() & {"account", "name"}:
                raise InputError(f"{path}, row {number}: expected {len(names)} cells with a name among them; {_ADVICE}")
            (database.associations if "account" in names else database.qos).append(record)
    if len(clusters := {row.get("cluster", "") for row in database.associations}) > 1:
        if cluster_name.lower() not in clusters:
            raise InputError(f"the associations are of several clusters, and ClusterName is none of {sorted(clusters)}")
        own = [row for row in database.associations if row.get("cluster") == cluster_name.lower()]
        return replace(database, associations=own)
    return database


def with_database(cluster: Cluster, conf: SlurmConf, database: Database) -> Cluster:
    """With pre-emption by QOS, and with the accounts below those that a partition admits or bars."""
    partitions = [
        replace(
            partition,
            accounts=partition.accounts and database.accounts_under(partition.accounts),
            denied_accounts=database.accounts_under(partition.denied_accounts),
        )
        for partition in cluster.partitions
    ]
    preemptible = []
    for qos in database.qos if conf.value("preempttype").lower() == "preempt/qos" else []:
        others = [other for other in database.qos if other is not qos]
        if by := [other["name"] for other in others if qos["name"] in other.get("preempt", "").split(",")]:
            mode = qos.get("preemptmode", "cluster").replace("cluster", conf.value("preemptmode"))
            preemptible.append(PreemptibleQos(qos["name"], by, preempt_mode(mode, conf)))
    return replace(cluster, partitions=partitions, preemptible_qos=preemptible)
