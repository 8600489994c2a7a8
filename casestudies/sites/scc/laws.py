"""The four laws of Liao et al.'s equations 4 to 7, fitted to any jobs."""

from contextlib import suppress

import numpy as np
import pandas as pd

from casestudies.estimators.fits import Fits, TooFewValues, fit_quantity

LAWS = pd.DataFrame(
    [
        ("hourly-interarrival", "interarrival_law", "lognormal", "mu -0.22, sigma 1.30"),
        ("demand", "demand_law", "weibull", "shape 0.73, scale 9000"),
        ("runtime", "runtime_law", "lognormal", "mu 5.04, sigma 2.60"),
        ("wait", "wait_law", "weibull", "shape 0.42, scale 6200"),
    ],
    columns=["quantity", "claim", "family", "paper"],
)


def fit_laws(jobs: pd.DataFrame, resamples: int = 0) -> dict[str, Fits]:
    fits = {}
    for quantity in LAWS.quantity:
        with suppress(TooFewValues):  # Some logs have no waits, or no requests.
            fits[quantity] = fit_quantity(jobs, quantity, resamples=resamples)
    return fits


def law_numbers(fits: dict[str, Fits]) -> dict[str, float]:
    """The lead of the paper's family over the others, and its parameters."""
    found = {}
    for law in LAWS[LAWS.quantity.isin(fits)].itertuples():
        fit = fits[law.quantity]
        for name, value in {"family": fit.lead(law.family), **fit.parameters(law.family)}.items():
            name, number = ("median", np.exp(value.mean)) if name == "mu" else (name, value.mean)
            found[f"{law.claim}.{name}"] = number
    return found
