"""From the rows of Slurm's database to the account tree, and to caps on what may run."""

import re
from collections.abc import Iterator
from typing import Any

from casestudies.cluster.sacctmgr import Database
from casestudies.cluster.slurm_conf import Record, SlurmConf, whole_number
from casestudies.simulators.batch.fair_tree import ROOT, Account, User
from casestudies.simulators.batch.limits import Cap


def account_tree(database: Database) -> list[Account | User]:
    """A user's associations with single partitions count as one. Without ParentName, accounts are under the root."""
    entries: dict[tuple[str, str], Account | User] = {}
    for row in database.associations:
        text = row.get("share", "1")
        shares: Any = "parent" if text.lower() == "parent" else whole_number("Share", text)
        if "user" in row:
            entries.setdefault((row["account"], row["user"]), User(row["user"], row["account"], shares))
        elif row["account"] != ROOT:
            entries[row["account"], ""] = Account(row["account"], row.get("parentname", ROOT), shares)
    for entry in list(entries.values()):
        if entry.parent != ROOT:
            entries.setdefault((entry.parent, ""), Account(entry.parent))
    return list(entries.values())


def running_caps(conf: SlurmConf, database: Database) -> list[Cap]:
    """All of them apply. In Slurm, a QOS's limit would replace an association's of the same kind."""
    caps = []
    whose: dict[str, Any]
    for row in database.associations:
        if "user" in row:
            whose = {"user": row["user"], "account": row["account"], "partition": row.get("partition")}
            caps += [*_caps(row, "grpjobs", "grptres", whose), *_caps(row, "maxjobs", "", whose)]
        elif row.keys() & {"grpjobs", "grptres"}:  # An account's MaxJobs shows in each of its users' rows.
            below = None if row["account"] == ROOT else database.accounts_under([row["account"]])
            caps += _caps(row, "grpjobs", "grptres", {"account": below})
    for row in database.qos:
        partitions = [part["partitionname"] for part in conf.records["partitionname"] if part.get("qos") == row["name"]]
        for key, names in {"qos": row["name"], "partition": partitions}.items():
            if not names:
                continue
            whose = {key: names}
            caps += _caps(row, "grpjobs", "grptres", whose)
            caps += _caps(row, "maxjobspu", "maxtrespu", whose | {"per": "user"})
            caps += _caps(row, "maxjobspa", "maxtrespa", whose | {"per": "account"})
    return caps


def _caps(row: Record, jobs: str, resources: str, whose: dict[str, Any]) -> Iterator[Cap]:
    """A limit of 0 keeps jobs from ever running. Those in a log did run, so it is taken as 1."""
    listed = dict(re.findall(r"(?:^|,)(cpu|gres/gpu)=([^,]*)", row.get(resources, "")))
    texts = {"jobs": row.get(jobs), "cores": listed.get("cpu"), "gpus": listed.get("gres/gpu")}
    amounts: dict[str, Any] = {
        name: max(1, whole_number(f"a limit on {name}", text)) for name, text in texts.items() if text
    }
    if amounts:
        yield Cap(**whose, **amounts)
