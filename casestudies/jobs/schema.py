"""Each column of the job table, declared once. Readers and transforms follow this. See docs/logs.md."""

from dataclasses import dataclass
from enum import Enum, auto

ENVIRONMENTS = ["single-slot", "OMP", "MPI"]
QUEUE_CLASSES = ["shared", "buy-in", "public"]
# Larger times and sizes can only be corrupt, and would overflow sums of core-seconds.
MAX_SECONDS = 10**15
MAX_CORES = 10**9


class Kind(Enum):
    ID = auto()  # Text: the job's own name.
    LINK = auto()  # Text: the id of another job.
    LINKS = auto()  # Text: the ids of other jobs, separated by colons, commas or spaces.
    MOMENT = auto()  # Unix seconds.
    DURATION = auto()  # Seconds.
    COUNT = auto()  # Any other whole number.
    REAL = auto()
    FLAG = auto()
    LABEL = auto()  # A category of text.


WHOLE_KINDS = (Kind.MOMENT, Kind.DURATION, Kind.COUNT)
LINKED_ID = r"[^:,\s]+"  # One of the ids in a column of Kind.LINKS.


@dataclass(frozen=True)
class Column:
    kind: Kind
    is_essential: bool = False  # It must be given, and is never missing: int64 where the others are Int64.
    is_standard: bool = False  # Every table has it, if only with missing values.
    is_outcome: bool = False  # The scheduler decided it, so it doesn't carry over to another schedule.
    is_private: bool = False  # It can name a person, a project or a site.
    is_resource: bool = False  # The job holds so much of it while it runs.
    least: int = 0
    most: int = MAX_SECONDS


SCHEMA = {
    "job_id": Column(Kind.ID, is_standard=True),
    "submit": Column(Kind.MOMENT, is_standard=True, is_essential=True),
    "runtime": Column(Kind.DURATION, is_standard=True, is_essential=True),
    "cores": Column(Kind.COUNT, is_standard=True, is_essential=True, is_resource=True, least=1, most=MAX_CORES),
    "requested_time": Column(Kind.DURATION, is_standard=True),
    "user": Column(Kind.LABEL, is_standard=True, is_private=True),
    "group": Column(Kind.LABEL, is_standard=True, is_private=True),
    "queue": Column(Kind.LABEL, is_standard=True, is_private=True),
    "status": Column(Kind.LABEL, is_standard=True),
    "start": Column(Kind.MOMENT, is_outcome=True),
    "wait": Column(Kind.DURATION, is_outcome=True),
    "end": Column(Kind.MOMENT, is_outcome=True),
    # What a log may record.
    "eligible": Column(Kind.MOMENT),
    "nodes": Column(Kind.COUNT, is_resource=True, most=MAX_CORES),
    "gpus": Column(Kind.COUNT, is_resource=True, most=MAX_CORES),
    "shards": Column(Kind.COUNT, is_resource=True, most=MAX_CORES),  # Parts of GPUs.
    "memory_mb": Column(Kind.COUNT, is_resource=True),
    "array_id": Column(Kind.COUNT, most=2**62),
    "account": Column(Kind.LABEL, is_private=True),
    "qos": Column(Kind.LABEL, is_private=True),
    "environment": Column(Kind.LABEL),
    "queue_class": Column(Kind.LABEL),
    "cluster": Column(Kind.LABEL, is_private=True),
    "partition": Column(Kind.LABEL, is_private=True),
    "constraints": Column(Kind.LABEL, is_private=True),
    "gpu_type": Column(Kind.LABEL),
    "exclusive": Column(Kind.FLAG),
    "node_list": Column(Kind.LABEL, is_outcome=True, is_private=True),
    "dependency": Column(Kind.LINKS),
    "preceding_job": Column(Kind.LINK),
    "think_time": Column(Kind.DURATION),
    # What some policies read.
    "admin_priority": Column(Kind.REAL),
    "user_priority": Column(Kind.REAL),
    "time_exception": Column(Kind.FLAG),
    "on_demand": Column(Kind.FLAG),
    "preemptible": Column(Kind.FLAG),
    "own_nodes_only": Column(Kind.FLAG),
    "user_running_jobs": Column(Kind.COUNT),
    "user_running_cores": Column(Kind.COUNT),
    # Where a simulated job ran.
    "first_core": Column(Kind.COUNT, is_outcome=True),
    "partition_index": Column(Kind.COUNT, is_outcome=True),
    "node": Column(Kind.COUNT, is_outcome=True),
}


def columns_of(*kinds: Kind) -> list[str]:
    """The names of the columns of these kinds, in the table's order."""
    return [name for name, column in SCHEMA.items() if column.kind in kinds]


STANDARD_COLUMNS = [name for name, column in SCHEMA.items() if column.is_standard]
OUTCOME_COLUMNS = [name for name, column in SCHEMA.items() if column.is_outcome]
LINK_COLUMNS = columns_of(Kind.LINK, Kind.LINKS)
