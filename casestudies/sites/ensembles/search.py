"""History matching: waves of runs, each drawn from the guesses that the runs so far leave plausible."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from casestudies.base.sweeps import Workers
from casestudies.sites.ensembles.emulator import Emulator, even_points
from casestudies.sites.ensembles.ensemble import sweep_with_seeds
from casestudies.sites.ensembles.ranges import Guess, Input, guess_at

_NO_VALUE_MISS = 100  # Tolerances. A run that lacks a described number fits nothing.
_WIDEST_BAR = 1.5  # On the predicted miss, in the second wave.


@dataclass(frozen=True)
class Search:
    """`observe(guess, rng)` simulates a guess, and returns numbers by name.

    Only those that `descriptions` names (with their `published` value and `tolerance`) steer the search. The others are
    conclusions, and are kept for the test with a hidden member. After the `waves`, the `finalists` that came nearest
    are run `repeats` times more, since one run can fit by luck. After each repeat, only the nearest `kept_share` go on.
    """

    inputs: Sequence[Input]
    observe: Callable[[Guess, np.random.Generator], Mapping[str, float]]
    descriptions: pd.DataFrame
    waves: int = 8
    wave_runs: int = 100
    finalists: int = 120
    repeats: int = 4
    members: int = 24
    seed: int = 0
    kept_share: float = 1
    narrowest_bar: float = 0.6  # In the last wave. If runs are noisy, a low one only finds the emulator's own errors.

    @property
    def total_runs(self) -> int:
        return self.waves * self.wave_runs + sum(map(self._finalists_in, range(self.repeats)))

    @property
    def axes(self) -> list[str]:
        """The columns of a table of runs that place each guess in the unit cube."""
        return [f"share of {entry.name}" for entry in self.inputs if entry.varies]

    def stages(self, runs: pd.DataFrame | None = None, workers: Workers = None) -> Iterator[pd.DataFrame]:
        """Yield all runs so far after each stage. Given those of an unfinished search, go on as it would have."""
        for stage in range(0 if runs is None else runs.stage.max() + 1, self.waves + self.repeats):
            with threadpool_limits(1):  # On a busy computer, threads make the emulator's small products far slower.
                points = self._points(stage, runs)
            rows = zip(points.index, points.to_numpy(), strict=True)
            # Guesses must not share their luck.
            guesses = {number: (guess_at(self.inputs, point), [self.seed, stage, number, 1]) for number, point in rows}
            made = sweep_with_seeds(self.observe, "guess", guesses, workers).drop(columns="replication")
            runs = pd.concat([runs, made.assign(stage=stage).join(points, on="guess")], ignore_index=True)
            yield runs

    def misses(self, numbers: pd.DataFrame) -> pd.DataFrame:
        """How many tolerances each row lies above each description."""
        wanted = self.descriptions
        return ((numbers[wanted.index] - wanted.published) / wanted.tolerance).fillna(_NO_VALUE_MISS)

    def finalists_misses(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Each remaining finalist's misses in its median run."""
        repeated = runs[runs.guess.isin(runs.guess[runs.stage == runs.stage.max()])]
        return self.misses(repeated).groupby(repeated.guess).median()

    def chosen(self, runs: pd.DataFrame) -> pd.Series:
        """The members, and their worst misses: finalists that fit, as unlike as can be, or else the nearest."""
        from scipy.spatial.distance import cdist

        worst = self.finalists_misses(runs).abs().max(axis=1).sort_values(kind="stable")
        fitting = worst[worst <= 1]
        if len(fitting) <= self.members:
            return worst.head(self.members)
        points = self._points_of(runs, fitting.index)
        distances = cdist(points, points)
        taken = [int(distances.sum(axis=0).argmin())]  # The most typical comes first.
        while len(taken) < self.members:
            taken.append(int(distances[taken].min(axis=0).argmax()))
        return fitting.iloc[taken]

    def guesses(self, runs: pd.DataFrame, numbers: pd.Index) -> list[Guess]:
        return [guess_at(self.inputs, point) for point in self._points_of(runs, numbers).to_numpy()]

    def conflict(self, runs: pd.DataFrame) -> list[str]:
        """The fewest descriptions that no run met together. None, if some run met them all."""
        met = self.misses(runs).abs() <= 1
        if met.all(axis=1).any():
            return []
        groups = (list(names) for size in range(1, met.shape[1] + 1) for names in combinations(met, size))
        return next(names for names in groups if not met[names].all(axis=1).any())

    def _finalists_in(self, repeat: int) -> int:
        return round(self.finalists * self.kept_share**repeat)

    def _points(self, stage: int, runs: pd.DataFrame | None) -> pd.DataFrame:
        rng = np.random.default_rng([self.seed, stage])
        if runs is None:
            return pd.DataFrame(even_points(self.wave_runs, len(self.axes), rng), columns=self.axes)
        if stage > self.waves:
            worst = self.finalists_misses(runs).abs().max(axis=1)
            kept, last = worst.nsmallest(self._finalists_in(stage - self.waves)).index, runs[runs.stage == stage - 1]
            return self._points_of(runs, pd.Index(last.guess[last.guess.isin(kept)]))
        waves = runs[runs.stage < self.waves]
        misses = self.misses(waves).to_numpy()
        sizes = (self.descriptions.published / self.descriptions.tolerance).to_numpy()
        readings = [len(entry.choices) for entry in self.inputs if entry.varies]
        emulator = Emulator(waves[self.axes].to_numpy(), misses, sizes, readings)
        if stage < self.waves:
            bar = np.geomspace(_WIDEST_BAR, self.narrowest_bar, self.waves - 1)[stage - 1]
            numbers = range(len(runs), len(runs) + self.wave_runs)
            return pd.DataFrame(emulator.plausible_points(self.wave_runs, bar, rng), numbers, self.axes)
        # One run is noisy and the emulator is rough, so they have a say each.
        promise = np.abs(misses).max(axis=1) + emulator.worst_miss(waves[self.axes].to_numpy())
        return self._points_of(runs, pd.Index(waves.guess.iloc[np.argsort(promise, kind="stable")[: self.finalists]]))

    def _points_of(self, runs: pd.DataFrame, numbers: pd.Index) -> pd.DataFrame:
        return runs.groupby("guess")[self.axes].first().loc[numbers]
