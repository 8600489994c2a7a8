"""`casestudies calibrate`: search a study's ranges, keep the runs as they come, and store the members."""

import hashlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any

import pandas as pd
from tqdm import tqdm

from casestudies.base.changes import watch
from casestudies.base.files import in_checkout, is_shipped_study, replacing, workspace
from casestudies.base.sweeps import Workers, checked_workers
from casestudies.errors import InputError, require_whole
from casestudies.sites.ensembles.ensemble import members_path, model_inputs, save_members
from casestudies.sites.ensembles.hidden import hidden_member_coverage
from casestudies.sites.ensembles.models import model_of, observe_guess, own_model_path
from casestudies.sites.ensembles.search import Search
from casestudies.sites.parameters import read_site_file
from casestudies.sites.published import published_descriptions

_QUICK = {"waves": 2, "wave_runs": 4, "finalists": 4, "repeats": 1, "members": 2}
_SIMULATING_LAYERS = ["estimators", "workloads", "simulators", "sites"]


def calibrate(studies: list[str], out: Path | None, *, seed: int, quick: bool, workers: str | None) -> Iterator[Path]:
    """Yield each study's file of members. Only a default search in a checkout replaces the project's own."""
    searches = {study: _search(study, quick) for study in studies}
    where = checked_workers(int(workers) if workers and workers.removeprefix("-").isdecimal() else workers)
    scratch = out or workspace() / "build" / "ensembles"
    if scratch.exists() and not scratch.is_dir():
        raise InputError(f"{scratch} is a file, but the outputs need a folder")
    for study, search in searches.items():
        is_default = out is None and (in_checkout() or not is_shipped_study(study)) and not (quick or seed)
        search = replace(search, seed=require_whole("seed", seed, minimum=0))
        watch(path := members_path(study, None if is_default else scratch))
        runs = _all_runs(study, search, scratch / f"{study}-runs-{_fingerprint(study, search)}.parquet", where)
        _store(study, search, runs, path)
        if not is_default:
            print(
                f"To use them: casestudies reproduce {study} -p ensemble_folder={quote(str(scratch))}", file=sys.stderr
            )
        yield path


def _search(study: str, quick: bool) -> Search:
    sizes = _QUICK if quick else model_of(study).search
    return Search(model_inputs(study), partial(observe_guess, study), published_descriptions(study), **sizes)


def _store(study: str, search: Search, runs: pd.DataFrame, path: Path) -> None:
    worst = search.chosen(runs)
    conflict = list(search.descriptions.label[search.conflict(runs)])
    record = {
        "seed": search.seed,
        "runs": len(runs),
        "finalists": search.finalists,
        "finalists_that_fit": int((search.finalists_misses(runs).abs() <= 1).all(axis=1).sum()),
        "members_that_fit": int((worst <= 1).sum()),
        "conflict": conflict,
        "hidden_member": hidden_member_coverage(search, runs).round(2).to_dict("records"),
    }
    save_members(path, search.guesses(runs, worst.index), record)
    print(_account(study, record, len(worst)), file=sys.stderr)


def _all_runs(study: str, search: Search, journal: Path, workers: Workers) -> pd.DataFrame:
    """Go on from the last stage that the journal holds."""
    journal.parent.mkdir(parents=True, exist_ok=True)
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


def _fingerprint(study: str, search: Search) -> str:
    """Changes with anything that could change a run, so that a search never goes on from another's runs."""
    settings = [getattr(search, name) for name in (*_QUICK, "seed", "kept_share", "narrowest_bar")]
    digest = hashlib.sha256(repr([settings, read_site_file(study), search.descriptions.to_dict()]).encode())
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
