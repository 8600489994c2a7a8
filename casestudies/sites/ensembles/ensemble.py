"""The stored members of an ensemble, and experiments on all of them."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.files import study_data, write_text
from casestudies.base.sweeps import Workers, sweep
from casestudies.errors import InputError, require_whole, unknown
from casestudies.sites.ensembles.models import model_of, site_for, sites_for
from casestudies.sites.ensembles.ranges import Guess, Input, assumed_inputs, parameter_of
from casestudies.sites.parameters import read_site_file

FORMAT = 1
_SEEDS_FOR_CHANCE = 8

Grid = Mapping[str, Iterable[Any]]


def members_path(study: str, folder: str | Path | None = None) -> Path:
    return Path(folder or study_data(study, "ensembles")).expanduser() / f"{study}.json"


def save_members(path: Path, guesses: list[Guess], search: Mapping[str, Any]) -> None:
    """`search` says how they were found. Members are inputs: nothing that they led to is stored with them."""
    write_text(path, json.dumps({"format": FORMAT, "search": search, "members": guesses}, indent=1) + "\n")


def read_members(study: str, path: Path) -> tuple[list[Guess], dict[str, Any]]:
    """The reverse of `save_members`. Inputs that the model no longer has are left out."""
    dropped, remedy = model_of(study).dropped_inputs, f"`casestudies calibrate {study}` makes one"
    try:
        stored = json.loads(path.read_bytes())
        version, guesses, search = stored["format"], [dict(guess) for guess in stored["members"]], stored["search"]
    except OSError as error:
        raise InputError(f"cannot read the ensemble {path}: {error.strerror}; {remedy}") from error
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{path} is not an ensemble; {remedy}") from error
    if version != FORMAT:
        raise InputError(f"{path} has format {version!r}, and this release of casestudies reads {FORMAT}")
    if not guesses or any(set(guess) != set(guesses[0]) for guess in guesses):
        raise InputError(f"{path} needs members that all have the same inputs; {remedy}")
    known = {name for entries in read_site_file(study).values() for name in entries}
    for name in guesses[0]:
        if parameter_of(name) not in {*known, *dropped}:
            raise unknown(f"input in {path}:", name, sorted(known))
    kept = [name for name in guesses[0] if parameter_of(name) not in dropped]
    return [{name: guess[name] for name in kept} for guess in guesses], search


@dataclass(frozen=True)
class Ensemble:
    """Guesses at a study's assumed inputs that fit its paper's descriptions.

    Member 1 is the most typical or, if too few guesses fit, the one that fits best.
    """

    study: str
    guesses: list[Guess]
    search: dict[str, Any]
    seed: int = 0
    workers: Workers = None
    _experiments: dict[str, Callable[..., Any]] = field(default_factory=dict, repr=False)
    _reruns: dict[Callable[..., Any], pd.DataFrame] = field(default_factory=dict, repr=False)

    @classmethod
    def load(cls, study: str, folder: str | Path | None = None, seed: int = 0, workers: Workers = None) -> "Ensemble":
        """The members that `casestudies calibrate` stored in `folder`, or else the project's own."""
        guesses, search = read_members(study, path := members_path(study, folder))
        if len(guesses) < 2:
            raise InputError(f"{path} needs two or more members; `casestudies calibrate {study}` makes them")
        return cls(study, guesses, search, require_whole("seed", seed, minimum=0), workers)

    def __len__(self) -> int:
        return len(self.guesses)

    def __str__(self) -> str:
        return f"SYNTHETIC: site model, {len(self)} members of the ensemble."

    @property
    def inputs(self) -> pd.DataFrame:
        """A row for each `member`, and a column for each input that the search was free to vary."""
        table = pd.DataFrame(self.guesses, pd.RangeIndex(1, len(self) + 1, name="member"))
        return table[[name for name, entry in self.ranges.items() if entry.varies and name in table]]

    @property
    def ranges(self) -> dict[str, Input]:
        return {entry.name: entry for entry in model_inputs(self.study)}

    def first(self, count: int) -> "Ensemble":
        """A smaller ensemble, for experiments that decide no claim."""
        guesses = self.guesses[: require_whole("the number of members", count, minimum=2)]
        return replace(self, guesses=guesses, _experiments={}, _reruns={})

    def site(self, member: int = 1, machine: str | None = None) -> Any:
        """A member's site: the paper's own machine, or another of the site file with the same `common` inputs."""
        return site_for(self.study, self.guesses[member - 1], machine)

    def rng(self, member: int = 1) -> np.random.Generator:
        """The generator that `run` gives this member. Each has its own users, and the same in every experiment."""
        return np.random.default_rng([self.seed, member, 0])

    def run(
        self, experiment: Callable[..., Any], grid: Grid | None = None, machines: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """Call `experiment(site, rng=..., **point)` for each member at each point of the grid, as `sweep` does.

        With `machines`, the experiment gets a list of their sites instead of one. The result has a column `member`, and
        `replication` is the same, so that members pair as replications do.
        """
        names = None if machines is None else list(machines)
        sites = [sites_for(self.study, guess, names) for guess in self.guesses]
        members = {number: (site, [self.seed, number, 0]) for number, site in enumerate(sites, 1)}
        found = sweep_with_seeds(experiment, "member", members, self.workers, grid)
        if grid is None:
            again = {n: (sites[0], [self.seed, 1, n]) for n in range(1, min(len(self), _SEEDS_FOR_CHANCE) + 1)}
            rerun = partial(sweep_with_seeds, experiment, "member", again, self.workers)
            self._experiments.update(dict.fromkeys(found.columns, rerun))
        return found.assign(replication=found.member)

    def by_chance(self, column: str) -> pd.Series:
        """A column of an earlier `run` without a grid, for the typical member alone with several other seeds."""
        if column not in self._experiments:
            raise unknown("result of this ensemble:", column, self._experiments)
        rerun = self._experiments[column]
        if rerun not in self._reruns:
            self._reruns[rerun] = rerun()
        return self._reruns[rerun][column]


def model_inputs(study: str) -> list[Input]:
    model_of(study)
    return assumed_inputs(study)


def sweep_with_seeds(
    experiment: Callable[..., Any], axis: str, cases: Mapping[int, Any], workers: Workers, grid: Grid | None = None
) -> pd.DataFrame:
    """Each of the `cases` is the experiment's first argument and its seed. A plain sweep has one seed for them all."""

    def run(rng: np.random.Generator, **point: Any) -> Any:
        argument, seed = point.pop(axis)
        return experiment(argument, rng=np.random.default_rng(seed), **point)

    return sweep(run, {axis: cases, **(grid or {})}, workers=workers)
