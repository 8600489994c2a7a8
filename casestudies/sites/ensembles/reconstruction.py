"""A study's stored reconstruction, and experiments on it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.files import study_data
from casestudies.base.sweeps import Workers, sweep
from casestudies.sites.ensembles.ensemble import Grid, read_members
from casestudies.sites.ensembles.models import site_for, sites_for
from casestudies.sites.ensembles.ranges import Guess, assumed_inputs

_LOW, _HIGH = 0.05, 0.95  # The shares of a range at which its edges begin.


def reconstruction_path(study: str, folder: str | Path | None = None) -> Path:
    return Path(folder or study_data(study)).expanduser() / "reconstructions" / f"{study}.json"


@dataclass(frozen=True)
class Reconstruction:
    """One guess at a study's unknown inputs, fitted to all the numbers that its paper printed."""

    study: str
    guess: Guess
    seed: int = 0
    workers: Workers = None

    @classmethod
    def load(
        cls, study: str, folder: str | Path | None = None, seed: int = 0, workers: Workers = None
    ) -> "Reconstruction":
        """The one that `casestudies calibrate` stored in `folder`, or else the project's own."""
        if folder and not reconstruction_path(study, folder).exists():
            read_members(study, Path(folder).expanduser() / f"{study}.json")  # It may hold only an ensemble.
            folder = None
        [guess, *_], _ = read_members(study, reconstruction_path(study, folder))
        return cls(study, guess, seed, workers)

    def __str__(self) -> str:
        return "SYNTHETIC: the reconstruction, whose inputs were FITTED to the paper's numbers."

    @property
    def inputs(self) -> pd.DataFrame:
        """Each input that the fit could vary: its `fitted` value, its `range`, and whether it is `at the edge`."""
        rows = [
            (entry.label, str(value), str(entry), not (entry.choices or _LOW < entry.share_of(value) < _HIGH))
            for entry in assumed_inputs(self.study)
            if entry.varies and (value := self.guess.get(entry.name)) is not None
        ]
        return pd.DataFrame(rows, columns=["input", "fitted", "range", "at the edge"])

    def site(self, machine: str | None = None) -> Any:
        """The paper's own machine, or another of the site file."""
        return site_for(self.study, self.guess, machine)

    def rng(self, replication: int = 0) -> np.random.Generator:
        """The generator that `run` gives this replication. The fit never used it."""
        return np.random.default_rng([self.seed, replication])

    def run(
        self,
        experiment: Callable[..., Any],
        grid: Grid | None = None,
        machines: Iterable[str] | None = None,
        replications: int = 1,
    ) -> pd.DataFrame:
        """A `sweep` of `experiment(site, rng=..., **point)`. With `machines`, it gets a list of their sites."""
        sites = sites_for(self.study, self.guess, machines)
        return sweep(partial(experiment, sites), grid, replications=replications, seed=self.seed, workers=self.workers)
