"""A pool as three CSV files in a folder: computers.csv, logins.csv and jobs.csv."""

import re
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from casestudies.base.clock import HOUR, local_times
from casestudies.base.table_text import write_csv
from casestudies.errors import InputError
from casestudies.logs.dates import Dates, on_local_clock
from casestudies.logs.formats.delimited import cells_of
from casestudies.logs.formats.headers import Layout, possible_layouts
from casestudies.logs.runs import Options, Reading
from casestudies.logs.store import Store
from casestudies.logs.text import NO_LINES, Lines, LogFile
from casestudies.logs.values import numbers
from casestudies.simulators.desktop.pool import DesktopPool
from casestudies.simulators.desktop.tables import OPTIONAL, REQUIRED, Rows, raise_faults

_TIMES = ["login", "logout", "submit", "terminated"]
_HOURS = ["opens", "closes"]
_NAMES = ["computer", "cluster", "location", "type"]
_LINES_ABOVE_HEADER = 20
_SMALLEST_UNIX_SECONDS = 10**8  # Below it are a spreadsheet's day numbers, and dates such as 20100131.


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
    file = LogFile(path, str(path))
    cells, delimiter = _read_cells(file, name)
    rows, dates = Rows(name, cells), Dates(file, timezone)
    for column in cells:
        if column in _TIMES:
            rows.table[column] = _unix_seconds(rows, column, dates, timezone)
        elif column in _HOURS:
            rows.table[column] = _hours(cells[column])
        elif column in _NAMES:  # Undo write_csv's guard against formulas. An accent can be written in two ways.
            rows.table[column] = cells[column].str.normalize("NFC").str.replace(r"^'('*[=+@-])", r"\1", regex=True)
        elif delimiter == ";":  # A decimal comma, unless it could separate thousands. What is left is reported.
            rows.check(
                cells[column].str.fullmatch(r"[1-9]\d{0,2}\.\d{3}"),
                f"the point in {column} could separate thousands; remove it, or write fewer or more decimals",
            )
            rows.table[column] = cells[column].str.replace(r"^(\d+),(\d\d?|\d{4,})$", r"\1.\2", regex=True)
    return rows


def _read_cells(file: LogFile, name: str) -> tuple[pd.DataFrame, str]:
    """The known columns as text, labelled by line. Empty cells are missing, and empty rows are left out."""
    reading, blocks = Reading(file, Options(), Store()), file.lines()
    first = next(blocks, NO_LINES)
    layout, header_line = _find_header(first, file.name, REQUIRED[name])
    header = list(layout.header)
    known = [column for column in REQUIRED[name] + OPTIONAL[name] if column in header]
    if twice := [column for column in known if header.count(column) > 1]:
        raise InputError(f"{file.name} has the column {twice[0]} twice")
    # Other columns are ignored, but a misspelt optional one would silently get its default.
    for column in sorted(set(OPTIONAL[name]) - set(header)):
        if near := get_close_matches(column, set(header) - set(known), n=1, cutoff=0.85):
            raise InputError(f"{file.name} has a column {near[0]!r}; did you mean {column}? If not, rename it")
    rows = (lines.where(lines.numbers > header_line) for lines in chain([first], blocks))
    parts = cells_of(reading, layout, rows, {column: header.index(column) for column in known})
    table = pd.concat([pa.table(cells).to_pandas().set_axis(lines) for lines, cells in parts])
    for line in reading.rejected_lines():
        raise InputError(f"{file.name} row {line}: has more cells than the header; is a {layout.delimiter!r} unquoted?")
    table = table.mask(table == "").dropna(how="all")
    table.attrs["source"] = file.name
    return table, layout.delimiter


def _find_header(lines: Lines, file_name: str, required: list[str]) -> tuple[Layout, int]:
    """Spreadsheets put titles above the header, and separate cells in several ways."""
    if len(lines.numbers) == 0:
        raise InputError(f"{file_name} is empty")
    missing = required
    for line, number in zip(lines.text[: _LINES_ABOVE_HEADER + 1].to_pylist(), lines.numbers, strict=False):
        for layout in possible_layouts(line):
            header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in layout.header]
            missing = min(missing, [column for column in required if column not in header], key=len)
            if not missing:
                return replace(layout, header=header, is_true_csv=True), number
    raise InputError(f"{file_name} lacks the column {', '.join(missing)}; its header must name {', '.join(required)}")


def _unix_seconds(rows: Rows, column: str, dates: Dates, timezone: str | None) -> np.ndarray:
    text = rows.table[column]
    cells = pa.array(text.fillna("").to_numpy(object), pa.string())
    spelled = dates.read(cells)
    seconds, is_unclear = spelled.seconds, np.zeros(len(text), bool)
    is_local = spelled.is_local & np.isfinite(seconds)
    seconds[is_local], last, is_skipped = on_local_clock(seconds[is_local], timezone)
    is_unclear[is_local] = is_skipped | (last > seconds[is_local])
    is_number = text.str.fullmatch(r"[\d.]+").to_numpy(bool) & np.isinf(seconds)
    counted = numbers(cells.filter(is_number))
    seconds[is_number] = np.where(counted >= _SMALLEST_UNIX_SECONDS, counted, np.nan)
    rows.check(
        is_unclear,
        lambda row: f"{column} {text.iloc[row]!r} falls in a change of the clocks; add its offset, such as +01:00",
    )
    rows.check(
        text.notna() & ~np.isfinite(seconds),
        lambda row: f"cannot read {column} {text.iloc[row]!r}; write it as 2010-01-31 14:05:00, or in Unix seconds",
    )
    return np.where(np.isfinite(seconds), seconds, np.nan)


def _hours(text: pd.Series) -> pd.Series:
    """08:30 as 8.5. Other text stays, to be taken as a number of hours or reported."""
    parts = text.str.extract(r"^(\d\d?):([0-5]\d)(?::([0-5]\d))?$").astype(float)
    hours = parts[0] + parts[1] / 60 + parts[2].fillna(0) / HOUR
    return text.astype(object).mask(hours.notna(), hours)
