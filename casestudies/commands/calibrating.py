"""`casestudies calibrate`: find a study's reconstruction and its ensemble, keeping the runs as they come."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any

import pandas as pd
from tqdm import tqdm

from casestudies.base.changes import watch
from casestudies.base.files import in_checkout, is_shipped_study, replacing, workspace
from casestudies.base.staging import as_folder
from casestudies.base.sweeps import Workers, checked_workers
from casestudies.errors import InputError, require_whole, unknown
from casestudies.sites.ensembles.ensemble import members_path, model_inputs, save_members
from casestudies.sites.ensembles.fitting import Fit
from casestudies.sites.ensembles.hidden import hidden_member_coverage
from casestudies.sites.ensembles.models import model_of, own_model_path, run_guess
from casestudies.sites.ensembles.ranges import Guess, changes_for
from casestudies.sites.ensembles.reconstruction import reconstruction_path
from casestudies.sites.ensembles.search import Search
from casestudies.sites.parameters import first_machine, read_site_file
from casestudies.sites.published import claims_path, published_descriptions, read_published

_QUICK = {"waves": 2, "wave_runs": 4, "finalists": 4, "repeats": 1, "members": 2}
_QUICK_FIT = {"generations": 2, "population": 4}
_KINDS = ["reconstruction", "ensemble"]
_SIMULATING_LAYERS = ["estimators", "workloads", "simulators", "sites"]


def calibrate(
    studies: list[str], out: Path | None, *, seed: int, quick: bool, workers: str | None, only: str | None = None
) -> Iterator[Path]:
    """Yield each file as it is stored. Only a default search in a checkout replaces the project's own."""
    if only not in (None, *_KINDS):
        raise unknown("kind of search", only, _KINDS)
    searches = {study: _search(study, quick, require_whole("seed", seed, minimum=0)) for study in studies}
    where = checked_workers(int(workers) if workers and workers.removeprefix("-").isdecimal() else workers)
    scratch = as_folder(out or workspace() / "build" / "ensembles")
    for study, search in searches.items():
        is_default = out is None and (in_checkout() or not is_shipped_study(study)) and not (quick or seed)
        folder = None if is_default else scratch
        watch(fitted := reconstruction_path(study, folder), members := members_path(study, folder))
        has_numbers = bool(read_published(study)["numbers"])
        if only != "ensemble" and (only or has_numbers):
            save_members(fitted, *_reconstruct(study, quick, seed, scratch, where))
            yield fitted
        if only != "reconstruction" and (only or len(search.descriptions) or not has_numbers):
            _store(study, search, _all_runs(study, search, scratch, where), members)
            yield members
        if folder:
            print(f"To use it: casestudies reproduce {study} -p ensemble_folder={quote(str(folder))}", file=sys.stderr)


def _search(study: str, quick: bool, seed: int) -> Search:
    model = model_of(study)
    observe = partial(run_guess, study, model.observe, model.machines)
    sizes: Mapping[str, Any] = _QUICK if quick else model.search
    return Search(model_inputs(study), observe, published_descriptions(study), **sizes, seed=seed)


def _reconstruct(study: str, quick: bool, seed: int, scratch: Path, workers: Workers) -> tuple[list[Guess], Any]:
    """The one guess, and a record of the search."""
    if not (published := read_published(study))["numbers"]:
        raise InputError(f"{claims_path(study)} has no [numbers] to fit a reconstruction to")
    guess: Guess = {}
    run_count = 0
    for step in model_of(study).fit_steps:
        machines = step.machines or [first_machine(study, read_site_file(study))]
        unsettled = [entry for entry in model_inputs(study) if entry.name not in guess]
        inputs = [entry for entry in unsettled if any(changes_for(study, {entry.name: 0}, name) for name in machines)]
        sizes: Mapping[str, Any] = _QUICK_FIT if quick else step.sizes
        measure = partial(run_guess, study, step.measure, step.machines)
        fit = Fit(inputs, measure, published["checks"], **sizes, seed=seed, settled=guess)
        guess = fit.best_guess(_all_runs(study, fit, scratch, workers))
        run_count += fit.total_runs
    return [guess], {"seed": seed, "runs": run_count}


def _store(study: str, search: Search, runs: pd.DataFrame, path: Path) -> None:
    worst = search.chosen(runs)
    record = {
        "seed": search.seed,
        "runs": len(runs),
        "finalists": search.finalists,
        "finalists_that_fit": int((search.finalists_misses(runs).abs() <= 1).all(axis=1).sum()),
        "members_that_fit": int((worst <= 1).sum()),
        "conflict": list(search.descriptions.label[search.conflict(runs)]),
        "hidden_member": hidden_member_coverage(search, runs).round(2).to_dict("records"),
    }
    save_members(path, search.guesses(runs, worst.index), record)
    print(_account(study, record, len(worst)), file=sys.stderr)


def _all_runs(study: str, search: Search | Fit, scratch: Path, workers: Workers) -> pd.DataFrame:
    """Go on from the last stage that the journal holds."""
    journal = scratch / f"{study}-runs-{_fingerprint(study, search)}.parquet"
    try:
        runs = pd.read_parquet(journal) if journal.exists() else None
    except ValueError as error:
        raise InputError(f"{journal} is damaged; remove it to start the search again") from error
    with tqdm(desc=study, total=search.total_runs, initial=0 if runs is None else len(runs), unit="run") as bar:
        for more_runs in search.stages(runs, workers):
            runs = more_runs
            with replacing(journal) as partial_file:
                runs.to_parquet(partial_file)
            bar.update(len(runs) - bar.n)
    return runs


def _fingerprint(study: str, search: Search | Fit) -> str:
    """Changes with anything that could change a run, so that a search never goes on from another's runs."""
    settings = [value for value in vars(search).values() if not callable(value)]
    digest = hashlib.sha256(repr([settings, read_site_file(study), claims_path(study).read_bytes()]).encode())
    for layer in _SIMULATING_LAYERS:
        for path in sorted((Path(__file__).parents[1] / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    if (path := own_model_path(study)).is_file():
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _account(study: str, record: dict[str, Any], members: int) -> str:
    lines = [f"{study}: {record['finalists_that_fit']} of {record['finalists']} finalists fit every description."]
    if (lacking := members - record["members_that_fit"]) > 0:
        lines.append(f"warning: {lacking} of the {members} members are only the nearest guesses, and don't fit.")
    if record["conflict"]:
        lines.append(f"No run met these descriptions together: {'; '.join(record['conflict'])}.")
    if tests := record["hidden_member"]:
        covered = sum(test["covered"] * test["hidden"] for test in tests) / sum(test["hidden"] for test in tests)
        lines.append(f"With a hidden member, the 80% ranges covered {covered:.0f}% of its conclusions.")
    return "\n".join(lines)
