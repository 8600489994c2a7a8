"""Check the three tables of a pool, and report what is wrong by row."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from casestudies.errors import InputError

WATTS = ["active_watts", "idle_watts", "sleep_watts"]
REQUIRED = {
    "computers": ["computer", "cluster", *WATTS],
    "logins": ["computer", "login", "logout"],
    "jobs": ["submit", "runtime"],
}
OPTIONAL = {
    "computers": ["location", "type", "opens", "closes", "days_per_week"],
    "logins": [],
    "jobs": ["terminated", "input_megabytes", "output_megabytes"],
}
_LARGEST = 2**32  # Times in milliseconds are far larger.
_ROWS_SHOWN = 10


class Rows:
    """A table, and the faults found in it. Rows are known by their labels; a file's reader makes those its lines."""

    def __init__(self, name: str, table: Mapping[str, Any] | pd.DataFrame) -> None:
        self.source = getattr(table, "attrs", {}).get("source", name)
        table = pd.DataFrame(table)
        if table.columns.empty:
            table = pd.DataFrame(columns=REQUIRED[name])
        if missing := [column for column in REQUIRED[name] if column not in table]:
            raise InputError(f"{self.source} lacks the column {', '.join(missing)}")
        self.table = table.assign(**{column: np.nan for column in OPTIONAL[name] if column not in table})
        self.table.attrs = {"source": self.source}
        self.faults: list[str] = []

    def check(self, is_wrong: Any, fault: str | Callable[[int], str]) -> None:
        """`fault` is the message, or makes it from a row's position."""
        positions = np.flatnonzero(is_wrong)
        for position in positions[:_ROWS_SHOWN]:
            message = fault if isinstance(fault, str) else fault(position)
            self.faults.append(f"{self.source} row {self.table.index[position]}: {message}")
        if len(positions) > _ROWS_SHOWN:
            self.faults.append(f"{self.source}: and {len(positions) - _ROWS_SHOWN:,} more rows like that")

    def number(self, column: str, at_most: float = _LARGEST, default: float | None = None) -> Any:
        """A column of numbers from 0 up, with `default` for empty cells. Without a default they are faults."""
        given = self.table[column]
        if given.dtype.kind in "mM":
            raise InputError(f"{self.source}: give {column} as a number; times are Unix seconds")
        values = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
        is_empty, is_valid = given.isna().to_numpy(), (values >= 0) & (values <= at_most)
        self.check(is_empty & (default is None), f"{column} is empty")
        self.check(
            ~is_empty & ~is_valid,
            lambda row: f"{column} must be a number from 0 to {at_most:,}, not {str(given.iloc[row])!r}",
        )
        return np.where(is_valid, values, np.where(is_empty & (default is not None), default or 0, np.nan))


def raise_faults(*tables: Rows) -> None:
    if faults := [fault for rows in tables for fault in rows.faults]:
        raise InputError("\n".join(faults))


def checked_computers(rows: Rows) -> pd.DataFrame:
    """Sorted by location and cluster, so that each is a range of rows."""
    given = rows.table
    if given.empty:
        raise InputError(f"{rows.source} has no computers")
    for column in ("computer", "cluster"):
        rows.check(given[column].isna(), f"{column} is empty")
    names, clusters = given.computer.astype("str"), given.cluster.astype("str")
    rows.check(names.duplicated() & names.notna(), lambda row: f"the computer {names.iloc[row]!r} is listed twice")
    rows.check(given.opens.isna() != given.closes.isna(), "give both opens and closes, or neither")
    table = pd.DataFrame(
        {
            "computer": names.array,
            "cluster": clusters.array,
            "location": given.location.astype("str").fillna(clusters).array,
            "type": given["type"].astype("str").array,
            **{column: rows.number(column) for column in WATTS},
            "opens": rows.number("opens", 24, default=0),
            "closes": rows.number("closes", 24, default=24),
            "days_per_week": rows.number("days_per_week", 7, default=7),
        }
    )
    rows.check((table.days_per_week == 0) | (table.days_per_week % 1 > 0), "days_per_week must be one of 1 to 7")
    raise_faults(rows)
    for column in ("cluster", "location"):  # A slip of the keyboard would silently split a room in two.
        first = (
            table[column].groupby(table[column].str.normalize("NFKC").str.casefold().str.rstrip(".")).transform("first")
        )
        rows.check(
            table[column] != first, f"{column} is spelt almost as in an earlier row; make them alike or distinct"
        )
    raise_faults(rows)
    for column in ("location", "opens", "closes", "days_per_week"):
        differs = table[column] != table.groupby("cluster")[column].transform("first")
        rows.check(differs, f"{column} differs from that of its cluster's first computer")
    raise_faults(rows)
    order = np.lexsort([pd.factorize(table[column])[0] for column in ("cluster", "location")])
    return table.astype({"days_per_week": np.int64}).take(order).reset_index(drop=True)


def checked_logins(rows: Rows, computers: pd.Series) -> pd.DataFrame:
    """In order of time. `computer` is categorical, and its codes are the computers' row numbers."""
    given = rows.table.computer.astype("category")
    numbers = np.append(pd.Index(computers).get_indexer(given.cat.categories.astype("str")), -1)[given.cat.codes]
    rows.check(given.isna(), "computer is empty")
    rows.check((numbers < 0) & given.notna(), lambda row: f"unknown computer {str(given.iloc[row])!r}")
    login, logout = np.floor(rows.number("login")), np.floor(rows.number("logout"))
    rows.check(logout < login, "logout is before login")

    order = np.flatnonzero((numbers >= 0) & (logout >= login))
    # A login that ends at once comes before a longer one of the same second, which may want the same computer.
    order = order[np.argsort(2 * login[order] + (logout > login)[order], kind="stable")]
    visits = pd.DataFrame({"row": order, "logout": logout[order]})
    latest = visits.logout.groupby(numbers[order]).cummax()
    ahead = visits.where(visits.logout == latest).groupby(numbers[order]).ffill().groupby(numbers[order]).shift()
    earlier = np.full(len(given), -1)  # The row that still holds each one's computer.
    earlier[order] = ahead.row.where(login[order] < ahead.logout, -1)
    rows.check(earlier >= 0, lambda row: f"overlaps row {given.index[earlier[row]]} on {str(given.iloc[row])!r}")

    columns = {"login": login[order].astype(np.int64), "logout": logout[order].astype(np.int64)}
    return pd.DataFrame({"computer": pd.Categorical.from_codes(numbers[order], computers), **columns})


def checked_jobs(rows: Rows) -> pd.DataFrame:
    """In order of submission."""
    table = pd.DataFrame(
        {
            "submit": np.floor(rows.number("submit")),
            "runtime": np.rint(rows.number("runtime", default=np.nan)),
            "terminated": np.floor(rows.number("terminated", default=np.nan)),
            **{column: rows.number(column, default=0) for column in ("input_megabytes", "output_megabytes")},
        }
    )
    rows.check(rows.table.runtime.isna() & rows.table.terminated.isna(), "needs a runtime or a time in terminated")
    rows.check(table.terminated < table.submit, "terminated is before submit")
    table = table.dropna(subset="submit").astype({"submit": np.int64})
    return table.sort_values("submit", kind="stable", ignore_index=True)
