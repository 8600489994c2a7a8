"""A job table that a site can share."""

import re

import pandas as pd

from casestudies.base.notes import anonymous
from casestudies.exports import STILL_RUNNING, with_running, without_running
from casestudies.jobs.links import link_column, linked_ids
from casestudies.jobs.schema import ENVIRONMENTS, LINK_COLUMNS, QUEUE_CLASSES, SCHEMA, STANDARD_COLUMNS, Kind
from casestudies.metadata import JobTable, Metadata

_OWNERS = ["user", "group", "account"]
# These are expressions over the site's own names. Numbered whole, they would mean nothing.
_DROPPED = ["node_list", "constraints"]
_COMMON_WORDS = (
    "all|batch|bigmem|compute|cpu|debug|default|dev|devel|express|general|gpu|high|highmem|interactive|large|long|low|"
    "main|medium|normal|parallel|preempt|public|regular|scavenger|serial|shared|short|small|standard|test|workq"
)
_COMMON_QUEUE = rf"(?i)\d{{1,3}}|(?:{_COMMON_WORDS})(?:[-_](?:{_COMMON_WORDS}))*(?:\.q)?"
_HARMLESS = {
    "queue": _COMMON_QUEUE,
    "qos": _COMMON_QUEUE,
    "partition": _COMMON_QUEUE,
    "status": r"completed|failed|cancelled|timeout|out_of_memory|node_fail|preempted|boot_fail|deadline|requeued|"
    r"resizing|partial|waiting|running|interrupted|code -?\d{1,3}|\d",
    "gpu_type": r"(?i)(?:nvidia_|tesla_)?[a-z]{1,3}\d{1,4}[a-z]?(?:[-_]\d{2}gb?)?",
    "environment": "|".join(ENVIRONMENTS),
    "queue_class": "|".join(QUEUE_CLASSES),
}
_PLAIN_ID = r"[0-9]+(?:[-_.+][0-9]+|\[[0-9]+\])?"


def anonymize(jobs: pd.DataFrame) -> pd.DataFrame:
    """A copy with users, groups and accounts numbered in order of appearance, and no other text that could name them.

    Queues are often named after their owners, so only common names such as `batch` or `gpu` stay.
    """
    jobs = with_running(jobs)
    owners = (jobs[column].dropna().unique() for column in jobs.columns.intersection(_OWNERS))
    names = {str(name).lower() for own in owners for name in own if not str(name).isdigit()}
    columns = _plain_ids(jobs)
    # Only declared columns are kept: any other could be a uid, a path or a job's name.
    for name in jobs.columns.intersection(list(SCHEMA)).difference([*columns, *_DROPPED]):
        if SCHEMA[name].kind is Kind.LABEL:
            private_words = names if SCHEMA[name].is_private else set()
            columns[name] = _numbered(jobs[name], name, _HARMLESS.get(name, "(?!)"), private_words)
        elif pd.api.types.is_numeric_dtype(jobs[name].infer_objects()):
            columns[name] = jobs[name].array
        elif SCHEMA[name].kind is Kind.FLAG and jobs[name].dropna().isin([True, False]).all():
            columns[name] = jobs[name].astype("boolean").array
    order = [name for name in dict.fromkeys([*STANDARD_COLUMNS, *jobs]) if name in columns]
    shared = JobTable({name: columns[name] for name in order})
    shared.attrs = Metadata(jobs).shareable()
    metadata = Metadata(shared)
    metadata.source, metadata.notes = "an anonymized log", [anonymous(note) for note in Metadata(jobs).notes]
    if STILL_RUNNING in jobs:
        shared[STILL_RUNNING] = jobs[STILL_RUNNING]
    return without_running(shared)


def _numbered(labels: pd.Series, prefix: str, harmless: str, names: set[str]) -> pd.Categorical:
    def is_harmless(label: object) -> bool:
        text = str(label).lower()
        return bool(re.fullmatch(harmless, str(label))) and names.isdisjoint([text, *re.findall(r"[^\W_]+", text)])

    if isinstance(labels.dtype, pd.CategoricalDtype) and all(map(is_harmless, labels.cat.categories)):
        return labels.array
    codes, seen = pd.factorize(labels)
    renamed = [str(label) if is_harmless(label) else f"{prefix}-{n}" for n, label in enumerate(seen, 1)]
    return pd.Categorical.from_codes(codes, pd.Index(renamed, dtype="str"))


def _plain_ids(jobs: pd.DataFrame) -> dict[str, pd.api.extensions.ExtensionArray]:
    """Ids that are more than job and task numbers are all replaced, with the references to them."""
    ids = {name: linked_ids(jobs, name) for name in jobs.columns.intersection(["job_id", *LINK_COLUMNS])}
    if not all(named.str.fullmatch(_PLAIN_ID).all() for named in ids.values()):
        known = pd.Index(pd.concat([ids[name] for name in SCHEMA if name in ids]).unique())
        ids = {name: pd.Series(known.get_indexer(named) + 1, named.index) for name, named in ids.items()}
    return {name: link_column(named, len(jobs)) for name, named in ids.items()}
