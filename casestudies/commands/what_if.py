"""`casestudies what-if`: an answer as plain values, and as text."""

from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from casestudies.advice.what_ifs.answers import WhatIfs
from casestudies.advice.what_ifs.scenario import read_scenario
from casestudies.advice.wording import change, duration, from_to, side_effects
from casestudies.errors import Withheld, printable

_MOST_ROWS = 15


def answer_totals(jobs: pd.DataFrame, changed: Path) -> dict[str, Any]:
    read_scenario(changed, jobs)  # A faulty file is refused before any replay.
    model: dict[str, Any] = {"model": None, "factor": None, "days": None, "notes": []}
    try:
        site = WhatIfs(jobs)
        model = {"model": site.score.description, "factor": site.score.factor, "days": site.days}
        model["notes"] = site.score.notes
        answer = site.ask(changed)
    except Withheld as error:
        blank = {"change": dict.fromkeys(["mean", "low", "high"]), "partitions": {}, "accounts": {}, "totals": {}}
        return blank | {"trusted": False, "withheld": error.reason, **model}
    return {
        "change": answer.change._asdict(),
        "before_seconds": answer.before_seconds,
        "after_seconds": answer.after_seconds,
        "partitions": answer.partitions.to_dict("index"),
        "accounts": answer.accounts.to_dict("index"),
        "totals": dict(answer.totals),
        "trusted": answer.trusted,
        "withheld": None,
        **model,
        "notes": list(dict.fromkeys([*answer.notes, *model["notes"]])),
    }


def answer_as_text(totals: dict[str, Any]) -> str:
    if totals["withheld"]:
        return (
            f"No answer: {printable(totals['withheld']).rstrip('.')}.\ndocs/report.md says what can be asked, and how."
        )
    waits = f"from {from_to(totals['before_seconds'], totals['after_seconds'])}"
    lines = [f"The mean wait would go {waits}: {change(totals | totals['change'])}."]
    lines.append(side_effects(totals["totals"], totals["days"]))
    for kind in ("partition", "account"):
        if len(table := pd.DataFrame.from_dict(totals[f"{kind}s"], "index")) > 1:
            shown = table.nlargest(_MOST_ROWS, "jobs")
            means = (shown[name].map(duration) for name in ("before_seconds", "after_seconds"))
            counts, changes = shown.jobs.map("{:,.0f}".format), shown.apply(change, axis="columns")
            rows = zip(map(printable, shown.index), counts, *means, changes, strict=True)
            lines.append("\n" + tabulate(rows, [kind, "jobs", "now", "after", "change [95%]"], disable_numparse=True))
            if len(table) > len(shown):
                lines.append(f"and {len(table) - len(shown):,} more, which --json has")
    verdict = "can be trusted" if totals["trusted"] else "is NOT trusted: it is a direction at best"
    score = f"It gives the log's own mean waits within a factor of {totals['factor']:.2f}."
    lines.append(f"\nThe model is {totals['model']}.\n{score} The answer {verdict}.")
    return "\n".join(filter(None, lines))
