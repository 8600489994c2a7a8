"""The columns that name other jobs, taken apart into single ids and put together again."""

import pandas as pd

from casestudies.jobs.schema import LINKED_ID, SCHEMA, Kind
from casestudies.jobs.table import as_text


def linked_ids(jobs: pd.DataFrame, name: str) -> pd.Series:
    """Each id that the column names, indexed by the position of the row that names it."""
    named = as_text(pd.Series(jobs[name].array)).dropna()
    if SCHEMA[name].kind is Kind.LINKS:
        named = named.str.findall(LINKED_ID).explode().dropna().astype("str")
    return named


def link_column(ids: pd.Series, length: int) -> pd.api.extensions.ExtensionArray:
    """The reverse of `linked_ids`, for a table of this length."""
    ids = as_text(ids)
    if not ids.index.is_unique:
        ids = ids.groupby(level=0).agg(":".join)
    return ids.reindex(range(length)).array
