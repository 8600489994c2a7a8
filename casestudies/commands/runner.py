"""`casestudies reproduce` and `report`: run notebooks, and replace their outputs only when they have finished."""

from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import closing
from pathlib import Path
from typing import Any

import nbformat
from joblib import cpu_count

from casestudies.advice.web_page import web_page
from casestudies.base.files import (
    in_checkout,
    in_working_copy,
    is_shipped_study,
    shipped,
    study_data,
    workspace,
    write_text,
)
from casestudies.commands.copies import course_files, has_tag, read_notebook
from casestudies.commands.kernel import Execution
from casestudies.commands.parameters import notebook_defaults, split_settings, typed_parameters
from casestudies.commands.staging import move, move_all, publish, staging_in, uninterrupted
from casestudies.errors import InputError, unknown
from casestudies.presentation.claims import COMBINED_FILES, write_combined
from casestudies.presentation.provenance import guard_for, read_record
from casestudies.presentation.real_logs import RESULTS_FOLDER
from casestudies.sites.published import claims_path
from casestudies.sweeps.workers import checked_workers

STUDIES = ["nas", "trestles", "scc", "newcastle", "wrapping"]
_GUIDES = ["index", "primer", "project"]  # Refreshed after the studies, whose scorecard the index shows.
_QUICK_KERNELS = 2  # A full study runs alone: its sweeps fill the cores, and two would need twice the memory.
_GRACE_SECONDS = 8
# On the results that a `default-run` cell states.
_WITHOUT_EFFECT = {"workers", "offline", "strict", "table_formats", "figure_formats"}

_Run = tuple[Any, dict[str, Any], dict[str, Any]]  # A notebook, its parameters, and those that its saved copy shows.


def all_studies() -> list[str]:
    """The project's, then each notebook of the workspace that has claims in data/published/."""
    own = [place.stem for place in course_files(prefer_own=True) if place.suffix == ".ipynb"]
    return STUDIES + [name for name in own if name not in STUDIES and claims_path(name).exists()]


def study_notebooks(studies: Sequence[str]) -> dict[str, Any]:
    """Those of the studies named, or else of all."""
    known = all_studies()
    for study in studies:
        if study not in known:
            needs = (
                f"A study of your own needs notebooks/{study}.ipynb and data/published/{study}.toml in a working copy"
            )
            raise InputError(f"{unknown('study', study, known)}. {needs}")
    return {study: _notebook(study) for study in studies or known}


def reproduce(
    studies: Sequence[str], settings: Sequence[str], out: Path | None, *, quick: bool, offline: bool, strict: bool
) -> Generator[Path, None, None]:
    """Run the studies, and yield each one's folder once that is complete."""
    notebooks = study_notebooks(studies)
    texts = split_settings(settings)
    is_default = not (texts.keys() - {"workers"} or quick or out)
    if "out" in texts:
        if out is not None:
            raise InputError("give either --out or -p out=..., not both")
        out = Path(texts.pop("out"))
    parameters = typed_parameters(texts, {study: notebook_defaults(nb) for study, nb in notebooks.items()})
    workers = checked_workers(next(iter(parameters.values())).get("workers"))
    flags = {name: True for name, on in [("quick", quick), ("offline", offline), ("strict", strict)] if on}
    folder = out.expanduser() if out else workspace() / ("figures" if is_default else "build")
    refreshes_checkout = is_default and in_checkout()
    kernels = min(_QUICK_KERNELS, cpu_count(), workers) if quick and isinstance(workers, int) else 1
    # Starting workers would take longer than a quick study's sweeps.
    serial = {"workers": 1} if quick and "workers" not in texts else {}
    guards = {study: guard_for(notebook_defaults(notebooks[study]) | parameters[study]) for study in notebooks}
    for study, guard in guards.items():
        guard.check(folder / study, *(folder / name for name in COMBINED_FILES))

    require_same_kind(folder, is_grid=False)

    with staging_in(folder) as staging:
        runs: dict[str, _Run] = {}
        for study, notebook in notebooks.items():
            given = parameters[study] | flags
            if given.keys() - _WITHOUT_EFFECT:
                notebook.cells = [cell for cell in notebook.cells if not has_tag(cell, "default-run")]
            # A refreshed notebook is its own source, and must not keep this run's --offline or --strict.
            runs[study] = notebook, given | serial | {"out": str(staging)}, {} if refreshes_checkout else given
        with closing(_executed(runs, kernels)) as finished:
            for study, executed in finished:
                made = staging / study
                write_text(made / f"{study}.ipynb", nbformat.writes(executed) + "\n")
                with uninterrupted():
                    if refreshes_checkout:
                        move(made / f"{study}.ipynb", shipped("notebooks", f"{study}.ipynb"))
                    if refreshes_checkout or (is_default and not is_shipped_study(study)):
                        move_all(made / RESULTS_FOLDER, study_data(study, "stored", study))
                    publish(made, folder / study, guards[study])
                    write_combined(folder, all_studies(), fill_in=is_default and in_working_copy())
                yield folder / study
    if refreshes_checkout:
        guides: dict[str, _Run] = {name: (_notebook(name), flags if name == "project" else {}, {}) for name in _GUIDES}
        for name, executed in _executed(guides, kernels):
            write_text(shipped("notebooks", f"{name}.ipynb"), nbformat.writes(executed) + "\n")


def require_same_kind(folder: Path, is_grid: bool) -> None:
    """A grid's joined tables and a single run's tables have the same names."""
    for study in all_studies():
        if (record := read_record(folder / study)) and ("grid" in record) != is_grid:
            raise InputError(f"{folder} holds {'a single run' if is_grid else 'a grid'} of {study}; name another --out")


def report(parameters: dict[str, Any], settings: Sequence[str], folder: Path) -> Path:
    """Run the operator's notebook, and return the page made of it."""
    notebook = _notebook("report")
    defaults = {name: value for name, value in notebook_defaults(notebook).items() if name not in {*parameters, "out"}}
    parameters = parameters | typed_parameters(split_settings(settings), {"report": defaults})["report"]
    checked_workers(parameters.get("workers"))
    guard = guard_for(parameters)
    guard.check(folder, folder / "report", folder / "report.html")
    with staging_in(folder) as staging:
        ((_, executed),) = _executed({"report": (notebook, parameters | {"out": str(staging)}, {})}, 1)
        write_text(staging / "report.html", web_page(executed, "Scheduling report"))
        with uninterrupted():
            publish(staging / "report", folder / "report", guard)
            move(staging / "report.html", folder / "report.html")
    return folder / "report.html"


def _notebook(name: str) -> Any:
    """The reader's own copy, as `casestudies init` makes it, comes before the package's."""
    place = Path("notebooks", f"{name}.ipynb")
    notebook = read_notebook(path := course_files(prefer_own=True).get(place, shipped(*place.parts)))
    if not any(has_tag(cell, "parameters") for cell in notebook.cells):
        raise InputError(f"{path} has no cell tagged 'parameters'")
    return notebook


def _executed(runs: Mapping[str, _Run], kernels: int) -> Generator[tuple[str, Any], None, None]:
    """Yield each name and executed notebook as it finishes. A failure or Ctrl-C ends the others."""
    executions = {name: Execution(run[0], name) for name, run in runs.items()}
    with ThreadPoolExecutor(kernels) as threads:
        futures = {}
        try:
            for name, (_, parameters, recorded) in runs.items():
                futures[threads.submit(executions[name].run, parameters, recorded)] = name
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            begun = [future for future in futures if not future.cancel()]
            try:
                for execution in executions.values():
                    execution.stop()
                wait(begun, _GRACE_SECONDS)
            finally:
                for execution in executions.values():
                    execution.stop(at_once=True)
