"""Score the fitted site model on real logs, at three cuts of each."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from casestudies import read_log
from casestudies.advice import FittedSite
from casestudies.advice.what_ifs.effects import miss_factor
from casestudies.base.clock import HOUR

LOGS = ["KTH-SP2", "CTC-SP2", "SDSC-SP2", "SDSC-BLUE", "LANL-CM5", "Sandia-Ross", "UniLu-Gaia", "RICC", "CEA-Curie"]
UNSEEN = ["SDSC-Par", "OSC-Clust"]  # The method was never changed for these.


def scores(logs: list[str], part: str = "whole") -> pd.DataFrame:
    """A row for each log: the mean waits in hours from the middle on, and the factors over all cuts."""
    rows = {}
    for name in logs:
        jobs = read_log(name)
        is_early = jobs.submit < (jobs.submit.min() + jobs.submit.max()) / 2
        cuts = FittedSite({"whole": jobs, "first": jobs[is_early], "second": jobs[~is_early]}[part]).cuts()
        factors = {f"factor of {kind}": miss_factor(cuts[kind], cuts.recorded) for kind in ("model", "before")}
        rows[Path(name).name.removesuffix(".swf.gz")] = {
            **(cuts.iloc[0].drop("cut") / HOUR),
            "factor at the middle": factors["factor of model"].iloc[0],
            **{key: np.exp(np.log(values).mean()) for key, values in factors.items()},
            "in range": cuts.recorded.between(cuts.low, cuts.high).sum(),
            "cuts": len(cuts),
        }
    return pd.DataFrame(rows).T


def as_lines(table: pd.DataFrame) -> list[str]:
    pattern = "| {} | {recorded:.2f} | {model:.2f} ({low:.2f} to {high:.2f}) | {before:.2f} | {factor of model:.2f} "
    pattern += "| {factor of before:.2f} | {in range:.0f} of {cuts:.0f} |"
    return [pattern.format(name, **row) for name, row in table.iterrows()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=[*LOGS, *UNSEEN], help="archive names or files")
    parser.add_argument("--part", choices=["whole", "first", "second"], default="whole", help="of each log, as a log")
    options = parser.parse_args()
    table = scores(options.logs, options.part)
    print(*as_lines(table), sep="\n", end="\n\n")
    print(table.filter(like="factor").round(2).to_markdown(), end="\n\n")
    print("Geometric means\n\n" + np.exp(np.log(table.filter(like="factor")).mean()).round(2).to_string())


if __name__ == "__main__":
    main()
