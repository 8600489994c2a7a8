"""A pool as three CSV files in a folder: computers.csv, logins.csv and jobs.csv."""

import csv
import re
from difflib import get_close_matches
from io import StringIO
from itertools import islice, product
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, HOUR, local_times, zone
from casestudies.base.files import read_text
from casestudies.base.table_text import original_text, write_csv
from casestudies.errors import InputError
from casestudies.simulators.desktop.pool import DesktopPool
from casestudies.simulators.desktop.tables import OPTIONAL, REQUIRED, Rows, raise_faults

_TIMES = ["login", "logout", "submit", "terminated"]
_HOURS = ["opens", "closes"]
_NAMES = ["computer", "cluster", "location", "type"]
_LINES_ABOVE_HEADER = 20
_SMALLEST_UNIX_SECONDS = 10**8  # Below it are dates such as 20100131.
_YEAR_LAST = r"^(\d\d?[/.-]\d\d?[/.-]\d{4}|\d\d?[/.]\d\d?[/.]\d\d)\b"
_CLEAR_DAY = r"\d{4}[/.-]\w+[/.-]\d|\d*\W*[A-Za-z]{3}"  # It begins with the year, or names the month.
_ZONE_NAME = r"(?<=[\dM]) (?!GMT|OCT|SAT)([A-Z]{2,4}T)\b"
_OFFSET = r":\d\d.*(?:Z|UTC|GMT|[+-]\d)"


def read_pool(folder: str | Path, timezone: str | None = None, **settings: Any) -> DesktopPool:
    """Times without an offset, and opening hours, are local to `timezone`. Other keywords go to `DesktopPool`."""
    folder = Path(str(folder)).expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; a pool is a folder with computers.csv, logins.csv and jobs.csv")
    tables = [_read_rows(folder / f"{name}.csv", name, timezone) for name in REQUIRED]
    raise_faults(*tables)
    return DesktopPool(*(rows.table for rows in tables), timezone=timezone, **settings)


def write_pool(pool: DesktopPool, folder: str | Path) -> None:
    """The three files, with times in UTC. They don't hold the time zone, the period or the other settings."""
    for name in REQUIRED:
        table = getattr(pool, name)
        times = {column: _iso_times(table[column]) for column in _TIMES if column in table}
        hours = {column: table[column].map(_clock_time) for column in _HOURS if column in table}
        write_csv(table.assign(**times, **hours), Path(folder).expanduser() / f"{name}.csv")


def _iso_times(seconds: pd.Series) -> pd.Series:
    times = local_times(seconds, None).tz_localize(None).as_unit("s").to_numpy()
    return pd.Series(np.datetime_as_string(times, timezone="UTC")).where(seconds.notna())


def _clock_time(hours: float) -> str:
    minutes, seconds = divmod(round(hours * HOUR), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")


def _read_rows(path: Path, name: str, timezone: str | None) -> Rows:
    cells, separator = _read_cells(path, name)
    rows, days = Rows(name, cells), _iso_days(cells.filter(_TIMES))
    for column in cells:
        if column in _TIMES:
            rows.table[column] = _unix_seconds(rows, column, days, timezone)
        elif column in _HOURS:
            rows.table[column] = _hours(cells[column])
        elif column in _NAMES:
            rows.table[column] = cells[column].map(original_text, na_action="ignore")
        elif separator != ",":  # A decimal comma, unless it could separate thousands. What is left is reported.
            rows.check(
                cells[column].str.fullmatch(r"[1-9]\d{0,2}\.\d{3}") & (separator == ";"),
                f"the point in {column} could separate thousands; remove it, or write fewer or more decimals",
            )
            rows.table[column] = cells[column].str.replace(r"^(\d+),(\d\d?|\d{4,})$", r"\1.\2", regex=True)
    return rows


def _read_cells(path: Path, name: str) -> tuple[pd.DataFrame, str]:
    """The known columns as text, labelled by row. Empty cells are missing, and empty rows are left out."""
    lines = StringIO(normalize("NFC", read_text(path)), newline=None)  # An accent can be written in two ways.
    header, separator, header_row = _find_header(lines, path, REQUIRED[name])
    known = [column for column in REQUIRED[name] + OPTIONAL[name] if column in header]
    if twice := [column for column in known if header.count(column) > 1]:
        raise InputError(f"{path} has the column {twice[0]} twice")
    # Other columns are ignored, but a misspelt optional one would silently get its default.
    for column in sorted(set(OPTIONAL[name]) - set(header)):
        if near := get_close_matches(column, set(header) - set(known), n=1, cutoff=0.85):
            raise InputError(f"{path} has a column {near[0]!r}; did you mean {column}? If not, rename it")
    lines.seek(0)
    layout = {"sep": separator, "skiprows": header_row - 1, "names": range(len(header) + 1), "skip_blank_lines": False}
    try:
        table = pd.read_csv(lines, dtype="str", keep_default_na=False, skipinitialspace=True, **layout)
    except pd.errors.ParserError as error:
        raise InputError(f"{path} has an unclosed quote, or too many cells in a row: {error}") from error
    table = table.apply(lambda cells: cells.str.strip()).replace("", np.nan).set_axis(table.index + header_row)[1:]
    if row := table[len(header)].first_valid_index():
        raise InputError(f"{path} row {row}: has more cells than the header; is a {separator!r} unquoted?")
    table = table[[header.index(column) for column in known]].set_axis(known, axis="columns").dropna(how="all")
    table.attrs["source"] = str(path)
    return table, separator


def _find_header(lines: StringIO, path: Path, required: list[str]) -> tuple[list[str], str, int]:
    """Its names, separator and row. Spreadsheets put titles above it, and separate cells in several ways."""
    missing = required
    for (row, line), separator in product(enumerate(islice(lines, _LINES_ABOVE_HEADER + 1), 1), ",;\t|"):
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
        missing = min(missing, [column for column in required if column not in header], key=len)
        if not missing:
            return header, separator, row
    raise InputError(f"{path} lacks the column {', '.join(missing)}; its header must name {', '.join(required)}")


def _iso_days(times: pd.DataFrame) -> dict[str, str]:
    """Days such as 31/01/2010, year first. There are none unless just one order of day and month suits them all."""
    days = pd.Series(times.stack().astype("str").str.extract(_YEAR_LAST, expand=False).dropna().unique(), dtype="str")
    numbers, readings = days.str.replace(r"\D", " ", regex=True), []
    for order in ["%d %m"] if days.str.contains(".", regex=False).all() else ["%d %m", "%m %d"]:
        long, short = (pd.to_datetime(numbers, format=f"{order} {year}", errors="coerce") for year in ("%Y", "%y"))
        if (reading := long.fillna(short)).notna().all():
            readings.append(reading.dt.strftime("%Y-%m-%d"))
    return dict(zip(days, readings[0], strict=True)) if readings and readings[0].equals(readings[-1]) else {}


def _unix_seconds(rows: Rows, column: str, days: dict[str, str], timezone: str | None) -> pd.Series:
    given = rows.table[column]
    text = given.str.replace(_YEAR_LAST, lambda day: days.get(day[0], day[0]), regex=True) if days else given
    text = text.str.replace(r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3", regex=True)
    text = text.str.replace(r"(?:UTC|GMT)([+-])", r"\1", regex=True)  # pandas would take GMT+1 for an hour behind.
    zone_names, text = text.str.extract(_ZONE_NAME, expand=False).dropna(), text.str.replace(_ZONE_NAME, "", regex=True)
    shown = pd.to_datetime(text.where(text.str.match(_CLEAR_DAY)), format="mixed", utc=True, errors="coerce")
    shown = shown.where(shown.dt.year >= 1970)  # A date without a year gets the year 1.
    counted = pd.to_numeric(given.where(shown.isna()).str.replace(r"^(\d{5}),", r"\1.", regex=True), errors="coerce")
    day_numbers = counted.where(counted.between(30_000, 70_000))  # A spreadsheet's, from 1982 to 2091.
    shown = shown.fillna(pd.to_datetime(((day_numbers - 25569) * DAY).round(), unit="s", utc=True))
    local = shown.dt.tz_localize(None).dt.tz_localize(zone(timezone), ambiguous="NaT", nonexistent="NaT")
    in_force = local[zone_names.index].dropna().dt.strftime("%Z")
    shown[in_force.index[in_force != zone_names[in_force.index]]] = pd.NaT  # Another zone's name could mean several.
    moments = shown.where(text.str.contains(_OFFSET, case=False), local.dt.tz_convert("UTC"))
    counted = counted.where(counted >= _SMALLEST_UNIX_SECONDS)
    rows.check(
        shown.notna() & moments.isna(),
        lambda row: f"{column} {given.iloc[row]!r} falls in a change of the clocks; add its offset, such as +01:00",
    )
    rows.check(
        given.notna() & shown.isna() & counted.isna(),
        lambda row: f"cannot read {column} {given.iloc[row]!r}; write it as 2010-01-31 14:05:00, or in Unix seconds",
    )
    return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().fillna(counted)


def _hours(text: pd.Series) -> pd.Series:
    """08:30 as 8.5. Other text stays, to be taken as a number of hours or reported."""
    parts = text.str.extract(r"^(\d\d?):([0-5]\d)(?::([0-5]\d))?$").astype(float)
    hours = parts[0] + parts[1] / 60 + parts[2].fillna(0) / HOUR
    return text.astype(object).mask(hours.notna(), hours)
