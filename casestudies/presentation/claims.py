"""From the scorecard's rows to one verdict for each claim, and the two pages that readers see."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from casestudies.base.files import shipped, write_text
from casestudies.base.table_text import markdown_table, plain, read_csv, write_csv
from casestudies.errors import InputError
from casestudies.presentation.provenance import read_record, scorecard_files
from casestudies.presentation.verdicts import VERDICTS
from casestudies.sites.published import read_published

CLAIM_VERDICTS = [VERDICTS[0], "partly", *VERDICTS[1:]]
CLAIM_COLUMNS = ["study", "claim", "statement", "verdict", "decided_by", "elsewhere", "why"]
COMBINED_FILES = ["claims.csv", "claims.md", "scorecard.csv", "scorecard.md"]
ENSEMBLE, ONE_GUESS = "ensemble", "site model, one guess"
_TESTED = VERDICTS[:5]  # The others neither confirm nor refute.
_TESTS_NOTHING = 3
_SUBJECTS = {
    "original data": "the machine's own log gives",
    "published figures": "the paper's own figures give",
    ENSEMBLE: "the ensemble gives",
    ONE_GUESS: "one guess of the site model gives",
}
_INTRODUCTION = """# Which claims hold

A line for each claim of the papers: our verdict, the claim, and why. A verdict is about the paper's own machine.
Other machines' logs show only whether a claim carries over, so they are counted apart.

An *ensemble* is many guesses at what a paper leaves unsaid, each fitted to what it saw. A verdict that rests on
*one guess* is weaker: another plausible guess could reverse it, so don't cite it as a finding against a paper.

For an ensemble, a number is the median member's, and the range in brackets holds 80% of the members. Any other range is
a 95% confidence interval.
"""
_QUICK = "\n**From a quick run, which has too little data to judge the paper. Don't cite these verdicts.**\n"
_STORED = "\n*STORED: the project's own results, since this study hasn't run here.*\n"
_MEANINGS = {
    "matches": "within the tolerance",
    "partly": "some of its numbers hold, at least in direction, and others don't or are undecided",
    "same direction": "the effect is there, but not its size",
    "differs": "outside the tolerance",
    "depends": "on an input that the paper doesn't give",
    "inconclusive": "chance could decide it",
    "calibrated": "the model was fitted to it, so it confirms nothing",
    "by construction": "the model was given it, or it is the paper's own arithmetic",
    "not testable": "nothing that we have could decide it",
    "not run": "its log wasn't available",
}


def claims_table(scorecard: pd.DataFrame) -> pd.DataFrame:
    """A row for each claim in a scorecard."""
    rows = []
    for (study, claim), numbers in _completed(scorecard).groupby(["study", "claim"], sort=False):
        is_elsewhere = numbers.evidence == "other real log"
        deciding = _deciding(numbers[~is_elsewhere])
        statement = numbers.statement.iloc[0].rpartition(": ")[0]
        judged = (_combined(deciding.verdict), " and ".join(deciding.source.unique()))
        rows.append((study, claim, statement, *judged, _elsewhere(numbers[is_elsewhere]), _why(deciding)))
    return pd.DataFrame(rows, columns=CLAIM_COLUMNS)


def _completed(scorecard: pd.DataFrame) -> pd.DataFrame:
    """A scorecard of the first release has no `members` or `support`."""
    table = scorecard.reindex(columns=scorecard.columns.union(["members", "support"], sort=False))
    model = np.where(table.members.notna(), ENSEMBLE, ONE_GUESS)
    return table.assign(note=table.note.fillna(""), source=table.evidence.mask(table.evidence == "site model", model))


def _deciding(numbers: pd.DataFrame) -> pd.DataFrame:
    """One row for each number, from its best evidence. Rows that test nothing count only if there are no others."""
    ranked = numbers.assign(rank=[_rank(row.evidence, row.verdict) for row in numbers.itertuples()])
    best = ranked.sort_values("rank", kind="stable").drop_duplicates("statement").sort_index()
    tests = best[best["rank"] < _TESTS_NOTHING]
    return tests if len(tests) else best[best["rank"] == best["rank"].min()]


def _rank(evidence: str, verdict: str) -> int:
    """The machine's own log comes first, then figures of the paper that contradict it, then the model."""
    if verdict in _TESTED and (evidence, verdict) != ("published figures", "inconclusive"):
        return ["original data", "published figures", "site model"].index(evidence)
    return _TESTS_NOTHING + ["calibrated", "by construction", "inconclusive", "not testable", "not run"].index(verdict)


def _combined(verdicts: pd.Series) -> str:
    found = [verdict for verdict in VERDICTS if verdict in set(verdicts)]
    if len(found) > 1 and found[0] in ("matches", "same direction"):
        return "partly"
    return found[0] if found else "not testable"


def _elsewhere(numbers: pd.DataFrame) -> str:
    """A log counts once, and the claim holds there if all its numbers do."""
    tested = numbers[numbers.verdict.isin(_TESTED)]
    holds = tested.verdict.eq("matches").groupby(tested.note.map(lambda note: note.partition(": ")[0])).all()
    return f"{holds.sum()} of {len(holds)}" if len(holds) else ""


def _why(numbers: pd.DataFrame) -> str:
    """One sentence, on the number that most stands in the claim's way."""
    if numbers.empty:
        return "It was tried only on other machines' logs."
    weakness = numbers.verdict.map({"differs": 0, "same direction": 1, "depends": 2, "inconclusive": 3}).fillna(4)
    row, held = numbers.loc[weakness.idxmin()], numbers.verdict.eq("matches").sum()
    if pd.isna(row.ours):
        return _sentence(row.note or "it has no value")
    text = f"{_SUBJECTS[row.source]} {_short(row.ours)}"
    if row.low < row.high:
        text += f" ({_short(row.low)} to {_short(row.high)})"
    text += f' for "{row.statement.rpartition(": ")[2]}", where the claim needs {_needed(row)}'
    if pd.notna(row.support) and row.verdict in _TESTED:
        text += f", and {row.support * row.members:.0f} of {row.members:.0f} members pass"
    if row.verdict == "depends":
        text += f"; it depends {row.note}"
    elif (row.note and row.source == ENSEMBLE) or row.verdict in ("calibrated", "by construction"):
        text += f"; {row.note or _MEANINGS[row.verdict]}"
    if len(numbers) > 1 and row.verdict in _TESTED:
        count = f"{held} of its {len(numbers)} numbers {'holds' if held == 1 else 'hold'}"
        if alike := numbers.verdict.eq("same direction").sum():
            count += f", and {alike} in direction only"
        text = f"{count}: {text}"
    return _sentence(text)


def _needed(row: pd.Series) -> str:
    return f"{row.published} ± {row.tolerance:g}" if row.tolerance else str(row.published)


def _short(value: float) -> str:
    return f"{float(f'{value:.3g}') + 0:,g}"


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:].rstrip(".") + "."


def totals(verdicts: pd.Series) -> str:
    counts = Counter(verdicts)
    return ", ".join(f"{counts[name]} {name}" for name in CLAIM_VERDICTS if counts[name])


def claims_markdown(claims: pd.DataFrame, detail_page: str | None = None) -> str:
    """A paragraph for each claim, since a wide table can't be read on a phone."""
    paragraphs = []
    for row in claims.itertuples():
        text = f"- **{row.verdict.capitalize()}**{' (one guess)' * (ONE_GUESS in row.decided_by)}: "
        text += f"*{plain(row.statement)}.* {plain(row.why)}"
        if row.elsewhere:
            text += f" On other machines' logs it holds on {row.elsewhere}."
        if detail_page:
            anchor = re.sub(r"[^\w\- ]", "", row.statement.lower()).replace(" ", "-")
            text += f" [Detail]({detail_page}#{anchor})"
        paragraphs.append(text)
    return "\n\n".join(paragraphs) + "\n"


def numbers_markdown(scorecard: pd.DataFrame) -> str:
    """A table for each claim, with a row for each number and body of evidence."""
    text = ""
    for _, rows in _completed(scorecard).groupby("claim", sort=False):
        parts = rows.statement.str.rpartition(": ")
        ends = zip(rows.low, rows.high, strict=True)
        passing = [
            f"{n * share:.0f} of {n:.0f}" if share >= 0 else "" for n, share in rows[["members", "support"]].to_numpy()
        ]
        shown = {
            "Verdict": rows.verdict,
            "Quantity": parts[2],
            "Published": rows.published,
            "Tolerance": rows.tolerance,
            "Ours": rows.ours,
            "Interval": [f"{low:.2f} to {high:.2f}" if low < high else "" for low, high in ends],
            **({"Members that pass": passing} if any(passing) else {}),
            "Evidence": rows.source + np.where(rows.stored == "true", " (stored, not recomputed)", ""),
            "Note": rows.note,
        }
        text += f"\n### {plain(parts[0].iloc[0])}\n\n{markdown_table(pd.DataFrame(shown))}"
    return text


def read_scorecard(folder: Path) -> pd.DataFrame:
    tables = [read_csv(path, ["published", "stored", "note"]) for path in scorecard_files(folder)]
    return pd.concat(tables, ignore_index=True)


def stored_scorecard(study: str) -> pd.DataFrame | None:
    """The study's rows of the project's own run. A checkout has none while its figures/ is being made from nothing."""
    if not shipped("figures", "scorecard.csv").exists():
        return None
    rows = read_scorecard(shipped("figures"))
    return rows[rows.study == study].assign(stored="true") if study in set(rows.study) else None


def write_combined(folder: Path, studies: list[str], fill_in: bool = False) -> None:
    """Join the scorecards of the studies in `folder`: claims.csv and scorecard.csv, each with a page beside it.

    With `fill_in`, a study that hasn't run there gets the project's own rows, marked as stored.
    """
    tables, cautions = [], {}
    for study in studies:
        if scorecard_files(folder / study):
            tables.append(read_scorecard(folder / study))
            cautions[study] = _QUICK * bool(read_record(folder / study).get("parameters", {}).get("quick"))
        elif fill_in and (stored := stored_scorecard(study)) is not None:
            tables.append(stored)
            cautions[study] = _STORED
    if not tables:
        raise InputError("no scorecard was saved; a study's notebook must call study.show_claims()")
    table = pd.concat(tables, ignore_index=True)
    table = _completed(table).drop(columns="source")
    claims = claims_table(table)
    front = f"{_INTRODUCTION}\nOf {len(claims)} claims: {totals(claims.verdict)}. "
    front += "[The verdicts](#the-verdicts) are explained below.\n"
    detail = (
        "# The scorecard in detail\n\nA row for each number and body of evidence behind [the claims](claims.md). "
        "An ensemble's interval holds 80% of its members. Any other is a 95% confidence interval.\n"
    )
    for study, rows in table.groupby("study", sort=False):
        heading = f"\n## {study}\n\n{read_published(study)['paper']}.\n{cautions[study]}"
        front += f"{heading}\n{claims_markdown(claims[claims.study == study], 'scorecard.md')}"
        detail += heading + numbers_markdown(rows)
    front += "\n## The verdicts\n\n" + "".join(f"- **{name}**: {meaning}.\n" for name, meaning in _MEANINGS.items())
    write_csv(table, folder / "scorecard.csv")
    write_csv(claims, folder / "claims.csv")
    write_text(folder / "scorecard.md", detail)
    write_text(folder / "claims.md", front)
