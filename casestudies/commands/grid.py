"""`casestudies reproduce --grid`: a run for each combination of values, and their tables joined."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from casestudies.base.files import workspace, write_text
from casestudies.base.table_text import markdown_table, plain, spreadsheet_text
from casestudies.commands.parameters import notebook_defaults, split_settings, typed_parameters
from casestudies.commands.runner import reproduce, require_same_kind, study_notebooks
from casestudies.commands.staging import move, publish, staging_in, uninterrupted
from casestudies.errors import InputError
from casestudies.presentation.claims import COMBINED_FILES
from casestudies.presentation.provenance import FORMAT, files_made, guard_for, write_record

_MOST_RUNS = 1000
_LONGEST_FOLDER_NAME = 200

_Point = dict[str, str]


def reproduce_grid(
    studies: Sequence[str], settings: Sequence[str], grid: Sequence[str], out: Path | None, **flags: bool
) -> Generator[Path, None, None]:
    """Yield each run's folders as they finish, and then the joined claims and scorecard."""
    fixed, axes = split_settings(settings), _axes(grid)
    if both := sorted(fixed.keys() & axes.keys()):
        raise InputError(f"give {both[0]} either with -p or with --grid, not both")
    if "out" in fixed or "out" in axes:
        raise InputError("with --grid, name the folder with --out")
    defaults = {study: notebook_defaults(notebook) for study, notebook in study_notebooks(studies).items()}
    # A bad value is refused now, and not after the runs before it.
    for name, values in axes.items():
        typed_parameters({name: values[0]}, defaults)
    chosen = {study: own for study, own in defaults.items() if axes.keys() <= own.keys()}
    if not chosen or (studies and chosen != defaults):
        lacking = next(study for study in defaults if study not in chosen)
        raise InputError(f"{lacking} has no parameter {min(axes.keys() - defaults[lacking].keys())}")
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    typed = [typed_parameters(fixed | point, chosen) for point in points]
    folder = out.expanduser() if out else workspace() / "build" / "grid"
    runs = {folder / _folder_name(point): point for point in points}
    inputs = {f"{number} {study} {name}": value for number, run in enumerate(typed) for study in run
              for name, value in run[study].items()}  # fmt: skip
    guard = guard_for(inputs)
    guard.check(*runs, *(folder / name for name in [*chosen, *COMBINED_FILES]))

    require_same_kind(folder, is_grid=True)

    for place, point in runs.items():
        varied = [f"{name}={value}" for name, value in point.items()]
        with closing(reproduce(list(chosen), [*settings, *varied], place, **flags)) as finished:
            yield from finished

    with staging_in(folder) as staging:
        for study in chosen:
            names = {name for run in runs for name in files_made(run / study) if name.endswith(".csv")}
            for name in names:
                _write(_joined(runs, Path(study, name)), staging / study / name)
            write_record(staging / study, {"format": FORMAT, "study": study, "grid": axes, "parameters": fixed})
        for name in ("claims.csv", "scorecard.csv"):
            _write(_joined(runs, Path(name), list(chosen)), staging / name)
        _write_pages(runs, list(chosen), staging)
        with uninterrupted():
            for study in chosen:
                publish(staging / study, folder / study, guard)
            for name in COMBINED_FILES:
                move(staging / name, folder / name)
    yield from (folder / "claims.md", folder / "scorecard.csv")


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
    verdicts: dict[str, Any] = {}
    links = ""
    for run, point in runs.items():
        label = ", ".join(f"{name} = {value}" for name, value in point.items())
        verdicts[label] = _joined({run: point}, Path("claims.csv"), studies).set_index(["study", "statement"]).verdict
        links += f"- {plain(label)}: [claims]({quote(run.name)}/claims.md), [numbers]({quote(run.name)}/scorecard.md)\n"
    table = markdown_table(pd.concat(verdicts, axis="columns", sort=False).reset_index())
    write_text(folder / "claims.md", f"# Verdicts across the grid\n\n{table}\n{links}")
    write_text(folder / "scorecard.md", f"# The scorecard of each run\n\n{links}")
