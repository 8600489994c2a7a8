"""`casestudies reproduce --grid`: a run for each combination of values, and their tables joined."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from casestudies.base.files import workspace, write_text
from casestudies.base.guard import Guard
from casestudies.base.staging import staging_in
from casestudies.base.table_text import markdown_table, plain, spreadsheet_text
from casestudies.commands.parameters import split_settings, typed_parameters
from casestudies.commands.publishing import move_all, publish, uninterrupted
from casestudies.commands.runner import Run, StudyNotebooks, reserve
from casestudies.errors import InputError
from casestudies.presentation.provenance import FORMAT, files_made, write_record

_MOST_RUNS = 1000
_LONGEST_FOLDER_NAME = 200

_Point = dict[str, str]


def reproduce_grid(
    studies: Sequence[StudyNotebooks],
    fixed: dict[str, str],
    flags: Mapping[str, bool],
    out: Path | None,
    grid: Sequence[str],
    needs_all: bool,
) -> None:
    """A study that lacks one of the grid's parameters is left out, or with `needs_all` refused."""
    axes = _axes(grid)
    if both := sorted(fixed.keys() & axes.keys()):
        raise InputError(f"give {both[0]} either with -p or with --grid, not both")
    if "out" in axes:
        raise InputError("with --grid, name the folder with --out")
    studies = _with_parameters(studies, {name: values[0] for name, values in axes.items()}, needs_all)
    names = [study.name for study in studies]
    folder = out.expanduser() if out else workspace() / "build" / "grid"
    combinations = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    points = {folder / _folder_name(point): point for point in combinations}
    # All are made first, so that a bad value is refused now, and not after the runs before it.
    runs = [Run(studies, fixed | point, flags, place) for place, point in points.items()]
    guard = Guard(source for run in runs for source in run.inputs)
    guard.check(*points)
    reserve(folder, names, guard, is_grid=True)
    for run in runs:
        run.execute()

    with staging_in(folder) as staging:
        parts = [(study.name, suffix) for study in studies for suffix in study.suffixes]
        for study, suffix in parts:
            made = staging / "tables" / (study + suffix)
            tables = {name for run in points for name in files_made(run / study, suffix) if name.endswith(".csv")}
            for name in tables:
                _write(_joined(points, Path(study, name)), made / name)
            if tables:
                write_record(made, {"format": FORMAT, "study": study, "grid": axes, "parameters": fixed}, suffix)
        _write_pages(points, names, staging / "pages")
        with uninterrupted():
            for study, suffix in parts:
                publish(staging / "tables" / (study + suffix), folder / study, guard, suffix)
            move_all(staging / "pages", folder)
    print(folder / "claims.md", folder / "scorecard.csv", sep="\n")


def _with_parameters(studies: Sequence[StudyNotebooks], point: _Point, needs_all: bool) -> list[StudyNotebooks]:
    """The studies that have each of these parameters in one of their notebooks."""
    typed_parameters(point, {name: own for study in studies for name, own in study.defaults.items()})
    lacking = {study.name: set(point).difference(*study.defaults.values()) for study in studies}
    chosen = [study for study in studies if not lacking[study.name]]
    for study, names in lacking.items():
        if names and (needs_all or not chosen):
            raise InputError(f"{study} has no parameter {min(names)}")
    return chosen


def _axes(grid: Sequence[str]) -> dict[str, list[str]]:
    axes, count = {}, 1
    for name, text in split_settings(grid, "--grid", "NAME=V1,V2").items():
        axes[name] = values = [value.strip() for value in text.split(",")]
        if "" in values or len({value.casefold() for value in values}) < len(values):
            raise InputError(f"--grid {name} needs values that differ and aren't empty, with commas between them")
        count *= len(values)
    if count > _MOST_RUNS:
        raise InputError(f"the grid has {count:,} combinations, and the limit is {_MOST_RUNS:,}")
    return axes


def _folder_name(point: _Point) -> str:
    name = ",".join(f"{name}={quote(value, safe='')}" for name, value in point.items())
    if len(name) > _LONGEST_FOLDER_NAME:
        raise InputError(f"a run's folder is named after its values, and this name is too long: {name}")
    return name


def _joined(runs: Mapping[Path, _Point], table: Path, studies: list[str] | None = None) -> pd.DataFrame:
    """Cells are copied as text, so that joining changes none."""
    parts = []
    for run, point in runs.items():
        if (path := run / table).exists() and path.read_bytes().strip():
            rows = pd.read_csv(path, dtype="str", keep_default_na=False, skip_blank_lines=False)
            rows = rows[rows.study.isin(studies)] if studies else rows
            rows = rows.rename(columns={name: f"{name}_in_table" for name in point})
            labels = pd.DataFrame(spreadsheet_text(pd.Series(point)).to_dict(), rows.index)
            parts.append(pd.concat([labels, rows], axis="columns"))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def _write(table: pd.DataFrame, path: Path) -> None:
    write_text(path, table.to_csv(index=False, lineterminator="\n"))


def _write_pages(runs: Mapping[Path, _Point], studies: list[str], folder: Path) -> None:
    for name in ("claims.csv", "scorecard.csv"):
        _write(_joined(runs, Path(name), studies), folder / name)
    verdicts: dict[str, Any] = {}
    links = ""
    for run, point in runs.items():
        label = ", ".join(f"{name} = {value}" for name, value in point.items())
        claims = _joined({run: point}, Path("claims.csv"), studies).set_index(["study", "statement"])
        verdicts[label] = claims[["size", "direction"]].apply(lambda answers: ", ".join(answers.dropna()), axis=1)
        links += f"- {plain(label)}: [claims]({quote(run.name)}/claims.md), [numbers]({quote(run.name)}/scorecard.md)\n"
    table = markdown_table(pd.concat(verdicts, axis="columns", sort=False).reset_index())
    write_text(folder / "claims.md", f"# Verdicts across the grid\n\n{table}\n{links}")
    write_text(folder / "scorecard.md", f"# The scorecard of each run\n\n{links}")
