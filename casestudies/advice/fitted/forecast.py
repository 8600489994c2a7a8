"""From calibrated waits to a forecast of the mean, with a range. docs/fitted-model.md explains the numbers."""

import numpy as np
import pandas as pd

from casestudies.advice.fitted.calibration import WaitCalibration
from casestudies.base.clock import MINUTE
from casestudies.estimators.intervals import Interval

_STRETCHES = 8
_LATE_ERROR_KEPT = 0.3
# The rest are natural logarithms of factors.
_MOST_DEPARTURE, _SMALL_ERROR = 0.7, 0.2
_LEAST_HALF_WIDTH = 0.2


def recency(submit: pd.Series, begin: int, end: int) -> np.ndarray:
    """Sites change, so the oldest job counts a quarter as much as the newest."""
    return 0.25 ** ((end - submit.to_numpy()) / max(1, end - begin))


def forecast_mean(past: pd.DataFrame, simulated: np.ndarray, begin: int, cut: int) -> Interval:
    """The mean wait of the jobs after `cut`, from their simulated waits. The range is meant to hold it 4 times in 5.

    `past` has the `submit`, `simulated` and `recorded` wait of the jobs before. A model that often erred on those is
    believed less where it departs from them, and gets a wider range.
    """
    recorded, weights = past.recorded.to_numpy(), recency(past.submit, begin, cut)
    calibration = WaitCalibration(past.simulated.to_numpy(), recorded, weights)
    waits = pd.DataFrame({"recorded": recorded, "ours": calibration.expected(past.simulated.to_numpy())})
    means = np.log(waits.groupby(np.arange(len(past)) * _STRETCHES // len(past)).mean() + MINUTE)
    errors = means.recorded - means.ours
    lately = np.log(np.average(recorded, weights=weights) + MINUTE)
    departure = np.log(calibration.expected(simulated).mean() + MINUTE) + _LATE_ERROR_KEPT * errors[-2:].mean() - lately
    most = _MOST_DEPARTURE * max(1, _SMALL_ERROR / (errors.std() + 1e-9))
    centre, half_width = lately + most * np.tanh(departure / most), _LEAST_HALF_WIDTH + errors.std()
    return Interval(*(max(0.0, float(np.exp(centre + side * half_width) - MINUTE)) for side in (0, -1, 1)))
