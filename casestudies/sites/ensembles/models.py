"""The studies that have an ensemble, and how to simulate one guess of each."""

import runpy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from casestudies.base.files import sha256, workspace
from casestudies.errors import InputError
from casestudies.sites.ensembles.ranges import Guess, changes_for
from casestudies.sites.nas.eras import MACHINES, measure_machines, observe_eras
from casestudies.sites.nas.site import NasSite
from casestudies.sites.newcastle.site import NewcastleSite
from casestudies.sites.newcastle.year import measure_pool, observe_pool
from casestudies.sites.parameters import Site, first_machine, read_site_file
from casestudies.sites.scc.measures import measure_period, observe_weeks
from casestudies.sites.scc.site import SccSite
from casestudies.sites.trestles.site import TrestlesSite
from casestudies.sites.trestles.year import measure_year, measure_years
from casestudies.sites.wrapping.poster import measure_poster
from casestudies.sites.wrapping.site import WrappingSite, observe_waits


class FitStep(NamedTuple):
    """Part of the search for a reconstruction. It fits those inputs of its machines that no earlier step has."""

    measure: Callable[[Any, np.random.Generator], Mapping[str, float]]  # One run's values of the paper's numbers.
    machines: Sequence[str] = ()  # If any, `measure` gets a list of their sites.
    sizes: Mapping[str, Any] = {}  # Keywords of `Fit`.


class Model(NamedTuple):
    site: Callable[[str, dict[str, Any]], Any]  # From a machine's name and parameters.
    observe: Callable[[Any, np.random.Generator], Mapping[str, float]]  # One run's descriptions and conclusions.
    search: Mapping[str, Any] = {}  # Keywords of `Search`.
    machines: Sequence[str] = ()  # If any, `observe` gets a list of their sites.
    fit_steps: Sequence[FitStep] = ()
    dropped_inputs: Sequence[str] = ()  # A stored ensemble may have them.


# For runs that are slow and noisy: fewer waves, and repeats only for the finalists that keep up.
_RACE = {"waves": 5, "finalists": 200, "kept_share": 0.7, "narrowest_bar": 0.9, "members": 20}
# From a `start` that trials have brought near. Larger steps lose more to the runs' noise than they gain.
_POLISH = {"generations": 10, "population": 10, "first_step": 0.01}
_BRIEF = {"generations": 5, "population": 6}

_SCC_DROPPED = [
    "owner_share", "owner_long_odds", "owner_parallel_odds", "pinned_share", "pinned_hours", "burst_slots",
    "burst_spread", "burst_exponent", "array_slot_hours", "campaign_arrays", "campaign_gap_hours", "activity_link",
    "dependent_share", "held_share", "hold_hours",
]  # fmt: skip


MODELS = {
    "nas": Model(
        NasSite,
        observe_eras,
        _RACE | {"wave_runs": 80, "finalists": 90, "kept_share": 0.8, "narrowest_bar": 0.6},
        MACHINES,
        [
            FitStep(measure_machines, ["ipsc", "sp2", "origin"], _POLISH),
            FitStep(measure_machines, ["paragon", "cm5"], _POLISH | _BRIEF),
        ],
    ),
    "trestles": Model(
        TrestlesSite,
        measure_year,
        _RACE
        | {"waves": 8, "wave_runs": 80, "finalists": 140, "kept_share": 0.8, "narrowest_bar": 0.324, "members": 24},
        fit_steps=[
            FitStep(measure_year, sizes=_POLISH),
            FitStep(measure_years, ["ranger"], _POLISH | _BRIEF),
            FitStep(measure_years, ["kraken"], _POLISH | _BRIEF),
        ],
    ),
    "scc": Model(
        SccSite,
        observe_weeks,
        _RACE | {"waves": 3, "wave_runs": 50, "finalists": 40, "repeats": 2},
        fit_steps=[FitStep(measure_period, sizes={"generations": 2, "population": 6, "first_step": 0.01})],
        dropped_inputs=_SCC_DROPPED,
    ),
    "newcastle": Model(
        NewcastleSite,
        observe_pool,
        _RACE | {"wave_runs": 50, "finalists": 40, "repeats": 2},
        fit_steps=[FitStep(measure_pool, sizes={"generations": 3, "population": 4, "first_step": 0.008})],
        dropped_inputs=["weekly_spread"],
    ),
    "wrapping": Model(
        WrappingSite,
        observe_waits,
        _RACE | {"waves": 4, "finalists": 100},
        fit_steps=[
            FitStep(measure_poster, ["replay", "lumi"], {"generations": 2, "population": 4, "first_step": 0.002})
        ],
        dropped_inputs=["poster_moments"],
    ),
}


def model_of(study: str) -> Model:
    if study in MODELS:
        return MODELS[study]
    if not (path := own_model_path(study)).is_file():
        raise InputError(f"there is no ensemble for {study!r}. Choose from: {', '.join(MODELS)}; or write {path}")
    return _own_model(study, path, sha256(path))


def own_model_path(study: str) -> Path:
    return workspace() / "models" / f"{study}.py"


@cache
def _own_model(study: str, path: Path, checksum: str) -> Model:
    """Its module is never imported, so that sweeps send its code to their workers, and an edit needs no new kernel."""
    names = runpy.run_path(str(path), run_name=f"model_of_{study}")
    if not all(callable(names.get(name)) for name in ("build", "observe")):
        raise InputError(f"{path} must define build(parameters) and observe(site, rng)")
    build, observe = names["build"], names["observe"]
    return Model(lambda _, parameters: build(parameters), observe, names.get("SEARCH", {}), (), [FitStep(observe)])


def site_for(study: str, guess: Guess, machine: str | None = None) -> Any:
    machine = machine or first_machine(study, read_site_file(study))
    site = Site.from_file(study, machine).changed(**changes_for(study, guess, machine))
    return model_of(study).site(site.name, site.parameters)


def sites_for(study: str, guess: Guess, machines: Iterable[str] | None) -> Any:
    """A list of these machines' sites, or else the paper's own site."""
    return site_for(study, guess) if machines is None else [site_for(study, guess, name) for name in machines]


def run_guess(
    study: str, measure: Callable[..., Any], machines: Sequence[str], guess: Guess, rng: np.random.Generator
) -> Mapping[str, float]:
    return measure(sites_for(study, guess, machines or None), rng)
