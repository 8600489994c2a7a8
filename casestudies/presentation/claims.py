"""From the scorecard's rows to two answers for each claim, and the two pages that readers see."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from casestudies.base.files import shipped, write_text
from casestudies.base.table_text import markdown_table, plain, write_csv
from casestudies.errors import InputError
from casestudies.presentation.provenance import read_record, scorecard_files
from casestudies.presentation.scorecard import ENSEMBLE, EVIDENCE, OTHER_LOG, joined, read_scorecard
from casestudies.presentation.verdicts import DIRECTIONS, SIZES, WRONG_SIGN
from casestudies.sites.published import claims_path, read_published

CLAIM_COLUMNS = ["study", "claim", "statement", "size", "direction", "elsewhere", "why"]
COMBINED_FILES = ["claims.csv", "claims.md", "scorecard.csv", "scorecard.md"]
_KEY = """# Which claims hold

Hardly any of the papers' data is public, so we simulate their machines, and ask two questions about each claim.

**Can its size be had?** The machine's own log decides, where there is one. Otherwise the *reconstruction* does: one
simulated site, whose users and jobs were fitted to all that the paper printed. A size that it reproduces is consistent
with the paper's mechanism. Being fitted, it confirms nothing.

- **reproduced**: all the claim's numbers are in range.
- **partly**: some are, and none has the wrong sign.
- **missed**: none is, or one has the wrong sign.
- **given**: the model was given it, or it is the paper's own arithmetic.
- **untestable**: nothing published could decide it. **not run**: its log or its notebook wasn't run.

**Does its direction hold without being fitted?** For this we simulate some twenty *guesses* at the site. They were
fitted to how the machine ran, but never saw what a policy did. A plain description has no direction.

- **holds**: at least 80% of the guesses have the paper's sign. **fails**: at most 20% do.
- **depends**: they disagree, and an input that we name decides it. **open**: chance decides.

Other machines' logs can't confirm or refute a paper. They show only whether a direction carries over.
"""
_QUICK = "\n**From a quick run, which has too little data to judge the paper. Don't cite these verdicts.**\n"
_STORED = "\n*STORED: the project's own results, since this study hasn't run here.*\n"


class _Field(NamedTuple):
    """What a claim's `why` can say of a number: its size as `{name:.0f}`, and the guesses' as `{name.low:.0f}`."""

    ours: float
    median: float = np.nan
    low: float = np.nan
    high: float = np.nan
    agree: str = ""

    def __format__(self, spec: str) -> str:
        return format(self.ours, spec)


def claims_table(scorecard: pd.DataFrame) -> pd.DataFrame:
    """A row for each claim in a scorecard."""
    table = []
    for study, of_study in scorecard.groupby("study", sort=False):
        claims = read_published(study)["claims"]
        for name, rows in of_study[of_study.claim != ""].groupby("claim", sort=False):
            claim, sizing = claims.get(name, {}), _sizing(rows)
            size, direction = _size(rows, sizing), _direction(rows)
            if claim.get("given") and size != "not run":
                size = "given"
            why = _bare_numbers(rows, sizing)
            verdicts = [verdict for verdict in (size, direction) if verdict]
            if verdicts == claim.get("written_for") and set(rows.check) == set(claim["checks"]):
                why = _as_written(claim["why"], of_study, name) or why
            table.append((study, name, rows.statement.iloc[0], size, direction, _elsewhere(rows), why))
    return pd.DataFrame(table, columns=CLAIM_COLUMNS)


def _sizing(rows: pd.DataFrame) -> pd.DataFrame:
    """Each number's best evidence about the paper's own machine."""
    own = rows[~rows.evidence.isin([OTHER_LOG, ""])]
    rank = own.evidence.map(EVIDENCE.index).astype(int) + len(EVIDENCE) * own["size"].isin(["untestable", "not run"])
    return own.loc[rank.sort_values(kind="stable").index].drop_duplicates("check").sort_index()


def _size(rows: pd.DataFrame, sizing: pd.DataFrame) -> str:
    found = set(sizing["size"])
    if "not run" in found or (rows.evidence == "").any():
        return "not run"
    if WRONG_SIGN in found or ("missed" in found and "reproduced" not in found):
        return "missed"
    if "reproduced" in found:
        return "partly" if "missed" in found else "reproduced"
    return "given" if "given" in found else "untestable"


def _direction(rows: pd.DataFrame) -> str:
    """That of its weakest number."""
    found = set(rows.direction[rows.evidence == ENSEMBLE])
    return next((verdict for verdict in ("fails", "depends", "open", "holds") if verdict in found), "")


def _elsewhere(rows: pd.DataFrame) -> str:
    """A log counts if it tests all of the claim's numbers that any log does. All their directions must hold there."""
    tested = rows[(rows.evidence == OTHER_LOG) & (rows.direction != "")]
    logs = tested.log.mask(tested.log == "", tested.note)
    is_whole = tested.check.groupby(logs).nunique() == tested.check.nunique()
    holds = tested.direction.eq("holds").groupby(logs).all()[is_whole]
    return f"the direction holds on {holds.sum()} of {len(holds)}" if len(holds) else ""


def _agreeing(row: Any) -> str:
    return f"{row.support * row.members:.0f} of {row.members:.0f}" if row.support >= 0 else ""


def _as_written(why: str, rows: pd.DataFrame, claim: str) -> str:
    """The reason that a person wrote, or nothing if this run lacks one of its numbers."""
    fields = {row.check: _Field(row.ours) for row in _sizing(rows).itertuples()}
    for row in rows[rows.evidence == ENSEMBLE].itertuples():
        fields[row.check] = _Field(fields[row.check].ours, row.ours, row.low, row.high, _agreeing(row))
    fields = {name: _Field(np.nan) for name in rows.check} | fields
    try:
        text = why.format(**{name.removeprefix(f"{claim}."): field for name, field in fields.items()})
    except (KeyError, AttributeError, ValueError, IndexError) as error:
        raise InputError(f"{claims_path(rows.study.iloc[0])}: `why` of {claim} can't be filled in: {error}") from error
    return "" if re.search(r"\bnan\b", text) else " ".join(text.split())


def _bare_numbers(rows: pd.DataFrame, sizing: pd.DataFrame) -> str:
    sentences = []
    for row in sizing.itertuples():
        found = f"{float(f'{row.ours:.3g}') + 0:,g}, against {row.published}" if pd.notna(row.ours) else row.note
        for guesses in rows[
            (rows.check == row.check) & (rows.evidence == ENSEMBLE) & (rows.direction != "")
        ].itertuples():
            found += f"; {_agreeing(guesses)} guesses have its sign"
            if guesses.direction == "depends":
                found += f", and it {guesses.note}"
        sentences.append(f"{row.quantity[0].upper()}{row.quantity[1:]}: {found}.")
    if sentences:
        return " ".join(sentences)
    return "It was tried only on other machines' logs." if (rows.evidence == OTHER_LOG).any() else "Nothing judged it."


def totals(claims: pd.DataFrame) -> str:
    """Each answer is counted only over the claims to which it applies."""
    counts, sentences = Counter([*claims["size"], *claims.direction]), []
    for column, verdicts in {"size": SIZES, "direction": DIRECTIONS}.items():
        if found := ", ".join(f"{counts[name]} {name}" for name in verdicts if counts[name]):
            sentences.append(f"By {column}, of {claims[column].isin(verdicts).sum()} claims: {found}.")
    return " ".join(sentences)


def claims_markdown(claims: pd.DataFrame, detail_page: str | None = None) -> str:
    """A paragraph for each claim, since a wide table can't be read on a phone."""
    paragraphs = []
    for row in claims.itertuples():
        text = f"- The paper: *{plain(row.statement)}.* **Size: {row.size}.**"
        if row.direction:
            text += f" **Direction: {row.direction}.**"
        text += f" {plain(row.why)}"
        if row.elsewhere:
            text += f" On other machines' logs, {row.elsewhere}."
        if detail_page:
            anchor = re.sub(r"[^\w\- ]", "", row.statement.lower()).replace(" ", "-")
            text += f" [Detail]({detail_page}#{anchor})"
        paragraphs.append(text)
    return "\n\n".join(paragraphs) + "\n"


def _numbers_markdown(scorecard: pd.DataFrame) -> str:
    """A table for each claim, with a row for each number and body of evidence."""
    text = ""
    for statement, rows in scorecard.groupby("statement", sort=False):
        shown: Mapping[str, Any] = {
            "Quantity": rows.quantity,
            "Published": rows.published,
            "In range": _spans(rows.lowest, rows.highest),
            "Ours": rows.ours,
            "Interval": _spans(rows.low, rows.high),
            "Evidence": rows.log.mask(rows.log == "", rows.evidence) + np.where(rows.stored == "true", " (stored)", ""),
            "Size": rows["size"],
            "Direction": [f"{row.direction} {_agreeing(row)}".strip() for row in rows.itertuples()],
            "Note": rows.note,
        }
        table = pd.DataFrame(shown).replace("", None).dropna(axis=1, how="all")
        text += f"\n### {plain(statement or 'Further numbers')}\n\n{markdown_table(table)}"
    return text


def _spans(lows: pd.Series, highs: pd.Series) -> list[str]:
    return [f"{low:,.5g} to {high:,.5g}" if low < high else "" for low, high in zip(lows, highs, strict=True)]


def write_combined(folder: Path, studies: list[str], fill_in: bool = False) -> None:
    """Join the scorecards of the studies in `folder`: claims.csv and scorecard.csv, each with a page beside it.

    With `fill_in`, a study that hasn't run there gets the project's own rows, marked as stored.
    """
    tables, cautions = [], {}
    # A checkout has no scorecard while its figures/ is being made from nothing.
    stored = read_scorecard(shipped("figures")) if fill_in and shipped("figures", "scorecard.csv").exists() else None
    for study in studies:
        if scorecard_files(folder / study):
            tables.append(read_scorecard(folder / study))
            cautions[study] = _QUICK if read_record(folder / study).get("parameters", {}).get("quick") else ""
        elif stored is not None and study in set(stored.study):
            tables.append(stored[stored.study == study].assign(stored="true"))
            cautions[study] = _STORED
    if not tables:
        raise InputError("no scorecard was saved; a study's notebook must call study.show_claims()")
    claims = claims_table(table := joined(tables))
    front = f"{_KEY}\n{totals(claims)}\n"
    detail = (
        "# The scorecard in detail\n\nA row for each number and body of evidence behind [the claims](claims.md). "
        "*Site model* is the reconstruction, and its interval spans its runs. The *ensemble* is the guesses: ours is "
        "their median, and the interval holds 80% of them. Any other is a 95% confidence interval.\n"
    )
    for study, rows in table.groupby("study", sort=False):
        paper = "{paper}. {caution}".format(**read_published(study)).strip()
        heading = f"\n## {study}\n\n{paper}\n{cautions[study]}"
        front += f"{heading}\n{claims_markdown(claims[claims.study == study], 'scorecard.md')}"
        detail += heading + _numbers_markdown(rows)
    write_csv(table, folder / "scorecard.csv")
    write_csv(claims, folder / "claims.csv")
    write_text(folder / "scorecard.md", detail)
    write_text(folder / "claims.md", front)
