"""`casestudies fit`: the fitted laws as JSON, as text, and as figures."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from casestudies.estimators.fits import Fits, at_limit
from casestudies.estimators.screening import screen_families
from casestudies.metadata import Metadata


def fit_totals(jobs: pd.DataFrame, quantity: str, fits: Fits, screen: bool) -> dict[str, Any]:
    """What --json prints. A number that is missing or infinite is None."""
    rows = fits.table().to_dict("records")
    for row in rows:
        parameters = fits.parameters(row["family"])
        row["parameters"] = {name: value.mean for name, value in parameters.items()}
        row["intervals"] = {name: [value.low, value.high] for name, value in parameters.items()}
    totals = {
        "source": Metadata(jobs).source,
        "of": quantity,
        "n": fits.n,
        "zeros": fits.zeros,
        "at_limit": int(at_limit(jobs).sum()) if quantity == "runtime" else None,
        "censored": fits.censored,
        **fits.shapes().iloc[0],
        "fits": rows,
        **({"screened": screen_families(fits).to_dict("records")} if screen else {}),
        "skipped": Metadata(jobs).skipped,
        "notes": Metadata(jobs).notes,
    }
    return json.loads(json.dumps(totals), parse_constant=lambda _: None)


def fits_as_text(totals: dict[str, Any]) -> str:
    lines = [
        f"{totals['of']} of {totals['source']}: {totals['n']:,} positive values; {totals['zeros']:,} zeros left out"
    ]
    lines += [f"left out of the log: {count:,} {reason}" for reason, count in totals["skipped"].items()]
    if totals["at_limit"]:
        treatment = "count as cut off" if totals["censored"] else "count as they are; --censor treats them as cut off"
        lines.append(f"{totals['at_limit']:,} runtimes at their limit {treatment}")
    lines += [f"skewness {totals['skewness']:.3g}, kurtosis {totals['kurtosis']:.3g}", ""]
    rows = [
        [row["family"], _parameters(row), *(row[key] for key in ("aic", "ks", "cvm", "ad"))] for row in totals["fits"]
    ]
    headers = ["family", "parameters [95% interval]", "AIC", "KS", "CvM", "AD"]
    lines.append(tabulate(rows, headers, floatfmt=["", "", ",.1f", ".4f", ",.2f", ",.1f"], missingval="-"))
    if "screened" in totals:
        lines += [
            "",
            "Screened by fitter, on up to 2,000 quantiles:",
            tabulate(totals["screened"], "keys", floatfmt=".3f"),
        ]
    return "\n".join(lines)


def fit_files(folder: Path, quantity: str) -> list[Path]:
    """What `save_fit_figures` writes."""
    return [folder / f"{quantity}_{name}.{suffix}" for name in ("diagnostics", "shape") for suffix in ("png", "csv")]


def save_fit_figures(folder: Path, totals: dict[str, Any], fits: Fits) -> None:
    import matplotlib

    matplotlib.use("agg")
    from casestudies.presentation import fit_plots, plots
    from casestudies.presentation.outputs import save_figure

    plots.use_style()
    quantity, data = totals["of"], f"{totals['source']}: {fits.n:,} positive values."
    for name, draw, title in [
        ("diagnostics", fit_plots.diagnostics, f"By AIC the {quantity} is nearest to {totals['fits'][0]['family']}"),
        ("shape", fit_plots.skewness_kurtosis, f"Skewness and kurtosis of the {quantity}, and of its resamples"),
    ]:
        save_figure(folder / f"{quantity}_{name}.png", *draw({quantity: fits}), title=title, data=data)


def _parameters(row: dict[str, Any]) -> str:
    def shown(name: str) -> str:
        low, high = row["intervals"][name]
        return f"{name} {row['parameters'][name]:.5g}" + ("" if low is None else f" [{low:.4g}, {high:.4g}]")

    return ", ".join(map(shown, row["parameters"]))
