"""Where a curve turns upward: segmented regression, tested by a block bootstrap."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from casestudies.errors import InputError, require_whole
from casestudies.estimators.intervals import block_interval

_FEWEST_POINTS = 40
_FEWEST_ON_A_SIDE = 10
_KNOTS = 60
_FINE_KNOTS = 4 * _KNOTS - 3  # For the interval. They include the others.
_BLOCKS = 10


class Knee(NamedTuple):
    """`at` is missing if there is no knee, and `reason` then says why. The fit is a line, or two that meet at `at`."""

    at: float
    low: float
    high: float
    intercept: float
    slope: float
    extra_slope: float
    reason: str

    def predict(self, x: ArrayLike) -> np.ndarray:
        x = np.asarray(x, float)
        return self.intercept + self.slope * x + self.extra_slope * np.fmax(x - self.at, 0)


_TOO_FEW = Knee(np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, "too few points")


def find_knee(x: ArrayLike, y: ArrayLike, rng: np.random.Generator, block: int = 7, resamples: int = 400) -> Knee:
    """Fit y = a + b x + c max(x - k, 0) to points in time order, and resample them in runs of `block`.

    There is a knee if the bend earns its two parameters by BIC, and in 97.5% of the resamples the curve both steepens
    at k and rises beyond it. At least ten points, and 5% of all, lie on each side of k. Missing points are left out.
    """
    from statsmodels.regression.linear_model import OLS

    x, y = np.asarray(x, float), np.asarray(y, float)
    if x.shape != y.shape or x.ndim != 1:
        raise InputError("x and y must be two series of the same length")
    known = np.isfinite(x) & np.isfinite(y)
    x, y, count = x[known], y[known], int(known.sum())
    if count < max(_FEWEST_POINTS, 2 * require_whole("block", block)):
        return _TOO_FEW
    side = max(_FEWEST_ON_A_SIDE, count // 20)
    lowest, highest = np.sort(x)[[side, -side - 1]]
    if lowest == highest:
        return _TOO_FEW
    knots = np.linspace(lowest, highest, _KNOTS)
    designs = _designs(x, knots)

    best = int(_fit_weighted(designs, y, np.ones((1, count)))[0].argmax())
    bent, straight = OLS(y, designs[best]).fit(), OLS(y, designs[0, :, :2]).fit()
    no_knee = Knee(np.nan, np.nan, np.nan, straight.params[0], straight.params[1], 0.0, "no knee")
    # Without the first test, rounding errors would pass for a bend in a perfect line.
    if straight.ssr <= 1e-18 * (y @ y) or bent.bic + np.log(count) >= straight.bic:
        return no_knee

    # Circular blocks, so that the ends are drawn as often as the middle.
    firsts = rng.integers(count, size=(require_whole("resamples", resamples), -(-count // block), 1))
    drawn = ((firsts + np.arange(block)) % count).reshape(resamples, -1)[:, :count]
    weights = np.array([np.bincount(row, minlength=count) for row in drawn])
    _, slope, extra_slope = _fit_weighted(designs, y, weights)[1].T
    if np.mean((extra_slope > 0) & (slope + extra_slope > 0)) < 0.975:
        return no_knee
    low, high = _likely_knots(x, y, np.linspace(lowest, highest, _FINE_KNOTS))
    at, (intercept, slope, extra_slope) = knots[best], bent.params
    return Knee(at, min(low, at), max(high, at), intercept, slope, extra_slope, "knee")


def _likely_knots(x: np.ndarray, y: np.ndarray, knots: np.ndarray) -> tuple[float, float]:
    """The profile-likelihood interval, with the noise measured on long blocks, since neighbouring points are alike."""
    designs = _designs(x, knots)
    (explained,), (coefficients,) = _fit_weighted(designs, y, np.ones((1, len(y))))
    best = explained.argmax()
    # Muggeo's linearisation: moving the knot a little is like adding a step there. This is each point's part in that.
    influence = np.linalg.pinv(np.column_stack([designs[best], x > knots[best]]))[-1]
    _, low, high = block_interval(len(y) * influence * (y - designs[best] @ coefficients), _BLOCKS)
    (likely,) = np.nonzero(explained[best] - explained <= ((high - low) / 2) ** 2 / (influence @ influence))
    half_step = (knots[1] - knots[0]) / 2
    return knots[likely[0]] - half_step, knots[likely[-1]] + half_step


def _designs(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(1.0, x, np.maximum(x - knots[:, None], 0)), axis=-1)


def _fit_weighted(designs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of weights, the sum of squares that each design explains, and the best one's coefficients.

    statsmodels would take a minute for them all.
    """
    gram = np.tensordot(weights, designs[..., :, None] * designs[..., None, :], axes=(1, 1))
    moments = np.tensordot(weights * y, designs, axes=(1, 1))
    # A resample may have no point beyond a knot. The small ridge then gives that bend no slope.
    coefficients = np.linalg.solve(gram + 1e-8 * np.eye(3), moments[..., None])[..., 0]
    explained = (coefficients * moments).sum(axis=-1)
    return explained, coefficients[np.arange(len(weights)), explained.argmax(axis=1)]
