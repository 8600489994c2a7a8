"""`casestudies reproduce` and `report`: run notebooks, and replace their outputs only when they have finished."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import nbformat
from joblib import cpu_count

from casestudies.advice.web_page import web_page
from casestudies.base import changes
from casestudies.base.files import (
    files_in,
    in_checkout,
    in_working_copy,
    is_shipped_study,
    shipped,
    study_data,
    workspace,
    write_text,
)
from casestudies.base.guard import Guard
from casestudies.base.staging import staging_in
from casestudies.base.sweeps import checked_workers
from casestudies.commands.copies import course_files, has_tag, read_notebook
from casestudies.commands.kernel import Execution, run_alone, run_groups
from casestudies.commands.parameters import notebook_defaults, split_settings, typed_parameters
from casestudies.commands.publishing import move_all, publish, uninterrupted
from casestudies.errors import InputError, unknown
from casestudies.presentation.claims import COMBINED_FILES, write_combined
from casestudies.presentation.provenance import FURTHER, SUFFIXES, named_inputs, read_record
from casestudies.presentation.real_logs import RESULTS_FOLDER
from casestudies.sites.published import claims_path

STUDIES = ["nas", "trestles", "scc", "newcastle", "wrapping"]
_GUIDES = ["index", "primer", "project"]  # Refreshed after the studies, whose scorecard the index shows.
_QUICK_KERNELS = 2  # A full study runs alone: its sweeps fill the cores, and two would need twice the memory.
# On the results that a `default-run` cell states.
_WITHOUT_EFFECT = {"workers", "offline", "strict", "table_formats", "figure_formats"}


def all_studies() -> list[str]:
    """The project's, then each notebook of the workspace that has claims in data/published/."""
    own = [place.stem for place in course_files(prefer_own=True) if place.suffix == ".ipynb"]
    return STUDIES + [name for name in own if name not in STUDIES and claims_path(name).exists()]


class StudyNotebooks:
    """A study's lecture and, if one lies beside that, its further notebook. They are read once, and kept by name."""

    def __init__(self, study: str, papers_only: bool) -> None:
        if study not in (known := all_studies()):
            needs = f"notebooks/{study}.ipynb and data/published/{study}.toml in a working copy"
            raise InputError(f"{unknown('study', study, known)}. A study of your own needs {needs}")
        self.name = study
        self.suffixes = [""] if papers_only else SUFFIXES  # Of the notebooks whose earlier outputs a run replaces.
        paths = [_notebook_path(study).with_stem(study + suffix) for suffix in self.suffixes]
        self.notebooks = {path.stem: _read(path) for path in paths if path.exists()}
        self.defaults = {name: notebook_defaults(notebook) for name, notebook in self.notebooks.items()}


class Run:
    """The studies with one setting of the parameters, into one folder. Making it checks those, and writes nothing."""

    def __init__(
        self, studies: Sequence[StudyNotebooks], texts: Mapping[str, str], flags: Mapping[str, bool], out: Path | None
    ) -> None:
        self._studies = {study.name: study for study in studies}
        self._flags = {name: True for name, is_set in flags.items() if is_set}
        self._is_default = not (texts.keys() - {"workers"} or flags["quick"] or out)
        self._refreshes_checkout = self._is_default and in_checkout()
        self.folder = out.expanduser() if out else workspace() / ("figures" if self._is_default else "build")
        defaults = {name: own for study in studies for name, own in study.defaults.items()}
        self._given = typed_parameters(texts, defaults)
        workers = checked_workers(next((own["workers"] for own in self._given.values() if "workers" in own), None))
        self._kernels = min(_QUICK_KERNELS, cpu_count(), workers) if flags["quick"] and isinstance(workers, int) else 1
        self.inputs = [each for name, given in self._given.items() for each in named_inputs(defaults[name] | given)]
        self._guard = Guard(self.inputs)
        reserve(self.folder, list(self._studies), self._guard, is_grid=False)
        changes.watch(*(study_data(study, "stored", study) for study in self._studies))

    def execute(self) -> None:
        """Print each study's folder once that is complete."""
        with staging_in(self.folder) as staging:
            groups = {
                study.name: [self._execution(name, study.notebooks[name], staging) for name in self._in_order(study)]
                for study in self._studies.values()
            }
            with closing(run_groups(groups, self._kernels)) as finished:
                for study, executed in finished:
                    _require_own_files(staging, study)
                    with uninterrupted():
                        self._publish(self._studies[study], executed, staging)
                    print(self.folder / study, flush=True)
        if self._refreshes_checkout:
            for name in _GUIDES:
                guide = Execution(_read(_notebook_path(name)), name, self._flags if name == "project" else {})
                _save(run_alone(guide), shipped("notebooks"), name)

    def _in_order(self, study: StudyNotebooks) -> list[str]:
        """The notebook that takes more of the reader's parameters runs first, so that a bad one is refused soon."""
        return sorted(study.notebooks, key=lambda name: -len(self._given[name]))

    def _execution(self, name: str, notebook: Any, staging: Path) -> Execution:
        given = self._given[name] | self._flags
        if given.keys() - _WITHOUT_EFFECT:
            cells = [cell for cell in notebook.cells if not has_tag(cell, "default-run")]
            notebook = nbformat.from_dict({**notebook, "cells": cells})
        # Starting workers would take longer than a quick study's sweeps.
        serial = {"workers": 1} if "quick" in self._flags else {}
        # A refreshed notebook is its own source, and must not keep this run's --offline or --strict.
        shown = {} if self._refreshes_checkout else given
        return Execution(notebook, name, serial | given | {"out": str(staging / name)}, shown)

    def _publish(self, study: StudyNotebooks, executed: Mapping[str, Any], staging: Path) -> None:
        for suffix in study.suffixes:
            name = study.name + suffix
            made = staging / name / study.name
            if name in executed:
                _save(executed[name], shipped("notebooks") if self._refreshes_checkout else made, name)
            if self._refreshes_checkout or (self._is_default and not is_shipped_study(study.name)):
                move_all(made / RESULTS_FOLDER, study_data(study.name, "stored", study.name))
            publish(made, self.folder / study.name, self._guard, suffix)
        pages = [self.folder / name for name in COMBINED_FILES]
        if all(map(changes.has_changed, pages)):  # By another study's run, whose rows the new pages will have too.
            for page in pages:
                changes.accept(page)
        write_combined(self.folder, all_studies(), fill_in=self._is_default and in_working_copy())


def reserve(folder: Path, studies: Sequence[str], guard: Guard, is_grid: bool) -> None:
    """Check the places that a run or a grid will write to, and watch them."""
    guard.reserve(*(folder / name for name in [*studies, *COMBINED_FILES]))
    for study in all_studies():  # A grid's joined tables and a single run's tables have the same names.
        if (record := read_record(folder / study)) and ("grid" in record) != is_grid:
            raise InputError(f"{folder} holds {'a single run' if is_grid else 'a grid'} of {study}; name another --out")


def report(parameters: dict[str, Any], settings: Sequence[str], folder: Path) -> Path:
    """Run the operator's notebook, and return the page made of it."""
    notebook = _read(_notebook_path("report"))
    defaults = {name: value for name, value in notebook_defaults(notebook).items() if name not in {*parameters, "out"}}
    parameters = parameters | typed_parameters(split_settings(settings), {"report": defaults})["report"]
    checked_workers(parameters.get("workers"))
    guard, page = Guard(named_inputs(parameters)), folder / "report.html"
    guard.check(folder)
    guard.reserve(folder / "report", page)
    with staging_in(folder) as staging:
        executed = run_alone(Execution(notebook, "report", parameters | {"out": str(staging)}))
        text = web_page(executed, "Scheduling report")
        with uninterrupted():
            write_text(page, text)
            publish(staging / "report", folder / "report", guard)
    return page


def _require_own_files(staging: Path, study: str) -> None:
    """The two notebooks share a folder, where one's file would replace the other's."""
    first, second = (files_in(staging / (study + suffix) / study) for suffix in SUFFIXES)
    if both := [name for name in first if name in second and first[name].read_bytes() != second[name].read_bytes()]:
        raise InputError(
            f"{study}.ipynb and {study}{FURTHER}.ipynb both save {', '.join(both)}. "
            f"The second needs names of its own, and Study({study!r}, globals(), further=True)"
        )


def _notebook_path(name: str) -> Path:
    """The reader's own copy, as `casestudies init` makes it, comes before the package's."""
    place = Path("notebooks", f"{name}.ipynb")
    return course_files(prefer_own=True).get(place, shipped(*place.parts))


def _read(path: Path) -> Any:
    changes.watch(path)
    notebook = read_notebook(path)
    if not any(has_tag(cell, "parameters") for cell in notebook.cells):
        raise InputError(f"{path} has no cell tagged 'parameters'")
    return notebook


def _save(notebook: Any, folder: Path, name: str) -> None:
    write_text(folder / f"{name}.ipynb", nbformat.writes(notebook) + "\n")
