"""A site as one value: its nodes, its limits, and what Slurm's files held when they were read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from casestudies.cluster import Cluster, cluster_of
from casestudies.cluster.sacctmgr import Database, read_sacctmgr, with_database
from casestudies.cluster.slurm_conf import SlurmConf, conf_cluster, read_slurm_conf
from casestudies.errors import InputError
from casestudies.metadata import Metadata


class SlurmFiles(str):
    """A slurm.conf and sacctmgr's output, read once. As text it is the former's path, which `attrs` show and can save.

    A log can be summarized although these files are missing or faulty. So a `fault` is kept for whoever needs them.
    """

    cluster: Cluster | None = None
    fault: str = ""
    has_database: bool = False
    paths: Sequence[Path] = ()  # Those named, and those that they include.
    settings: Mapping[str, Any] = {}  # Of the site file that names them.
    _contents: tuple[SlurmConf, Database] | None = None

    @classmethod
    def read(cls, path: Path, sacctmgr: Sequence[str | Path] = (), database: Database | None = None) -> Self:
        """`database` is what the `sacctmgr` files held, if they have been read before."""
        files, conf = cls(path), read_slurm_conf(path)
        files.has_database = bool(sacctmgr)
        files.paths = [path, *map(Path, sacctmgr), *conf.files[1:]]
        try:
            for fault in conf.faults:
                raise InputError(fault)
            database = database or read_sacctmgr(sacctmgr, conf.value("clustername"))
            database.spell_as("partition", [record["partitionname"] for record in conf.records["partitionname"]])
            files._contents = conf, database
            if cluster := conf_cluster(conf):
                files.cluster = with_database(cluster, conf, database)
        except InputError as error:
            files.fault = "; ".join([str(error), *(f"Include {name} wasn't found" for name in conf.missing_files)])
        return files

    def contents(self) -> tuple[SlurmConf, Database]:
        if self._contents is None:
            raise InputError(self.fault)
        return self._contents

    @property
    def conf(self) -> SlurmConf:
        """Empty if it is faulty."""
        return self._contents[0] if self._contents else SlurmConf()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # pandas copies a table's attrs at every step.


@dataclass(frozen=True)
class Site:
    """`caps`, `job_limits` and `power` hold the keywords of `Cap`, `Limits` and the site file's [power]."""

    cores: int | None
    cluster: Cluster | None
    slurm: SlurmFiles | None
    slurm_version: str | None
    caps: Sequence[Mapping[str, Any]]
    job_limits: Mapping[str, int]
    power: Mapping[str, Any]


def site_of(jobs: pd.DataFrame) -> Site:
    """The site that a table's `attrs` describe."""
    given = Metadata(jobs)
    slurm = given.slurm_conf
    if slurm is not None and not isinstance(slurm, SlurmFiles):  # A user set the path in Python.
        slurm = SlurmFiles.read(Path(slurm), given.sacctmgr)
    return Site(given.cores, cluster_of(jobs), slurm, given.slurm_version, given.caps, given.job_limits, given.power)
