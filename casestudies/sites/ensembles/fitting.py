"""The search for a reconstruction: one guess that gives all of a paper's numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.sweeps import Workers
from casestudies.errors import InputError
from casestudies.sites.ensembles.ensemble import sweep_with_seeds
from casestudies.sites.ensembles.ranges import Guess, Input, guess_at
from casestudies.sites.published import Check

_NO_VALUE_MISS = 20
_FITTING_RUN = 2  # The last entry of a run's seed. A notebook's is 0, so the two never meet.


@dataclass(frozen=True)
class Fit:
    """Minimize the misses of the `numbers` that `measure(guess, rng)` returns, with CMA-ES.

    The guesses of a generation share their users, so that they are ranked by their inputs and not by their luck. Each
    generation has new users. The answer is the mean of the last distributions, and not the luckiest run.
    """

    inputs: Sequence[Input]
    measure: Callable[[Guess, np.random.Generator], Mapping[str, float]]
    numbers: Mapping[str, Check]
    generations: int = 30
    population: int = 16
    first_step: float = 0.15  # As a share of each input's range.
    seed: int = 0
    settled: Guess = field(default_factory=dict)  # Inputs that an earlier fit has decided.

    @property
    def total_runs(self) -> int:
        return self.generations * self.population

    def stages(self, runs: pd.DataFrame | None = None, workers: Workers = None) -> Iterator[pd.DataFrame]:
        """Yield all runs so far after each generation. Given those of an unfinished fit, go on as it would have."""
        optimizer = self._optimizer()
        for stage in range(self.generations):
            points = optimizer.ask()
            if runs is None or stage not in set(runs.stage):
                seed = [self.seed, stage, _FITTING_RUN]
                guesses = {number: (self._guess_at(point), seed) for number, point in enumerate(points)}
                made = sweep_with_seeds(self.measure, "guess", guesses, workers)
                made = made.assign(stage=stage, point=list(map(list, points)))
                runs = pd.concat([runs, made.assign(loss=self.losses(made))], ignore_index=True)
                yield runs
            optimizer.tell(points, runs.loss[runs.stage == stage].tolist())

    def losses(self, runs: pd.DataFrame) -> pd.Series:
        """The loss grows slowly far from a range, so that one number out of reach doesn't spoil the others."""
        misses = pd.DataFrame({name: check.miss(runs[name]) for name, check in self.numbers.items() if name in runs})
        if misses.empty:
            raise InputError(f"the model returns none of the numbers {', '.join(self.numbers)}")
        return np.log1p(misses.fillna(_NO_VALUE_MISS) ** 2).sum(axis=1)

    def best_guess(self, runs: pd.DataFrame) -> Guess:
        last = runs[runs.stage >= int(0.85 * self.generations)]
        better_half = last[last.groupby("stage").loss.rank(method="first") <= self.population / 2]
        return self._guess_at(np.mean(better_half.point.tolist(), axis=0))

    def _guess_at(self, point: Sequence[float]) -> Guess:
        return self.settled | guess_at(self.inputs, point)

    def _optimizer(self) -> Any:
        import cma

        start = [entry.share_of(entry.start) for entry in self.inputs if entry.varies]
        rng = np.random.default_rng(self.seed)
        options = {"bounds": [0, 1], "popsize": self.population, "verbose": -9, "seed": np.nan}
        # It needs two dimensions. A spare one changes no guess.
        return cma.CMAEvolutionStrategy(
            np.resize(start, max(len(start), 2)),
            self.first_step,
            options | {"randn": lambda *size: rng.normal(size=size)},
        )
