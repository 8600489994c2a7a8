"""Verdicts on a paper's claims, computed from the tests in data/published/. See docs/evidence.md."""

from typing import Any

import numpy as np
import pandas as pd

from casestudies.errors import InputError, unknown
from casestudies.estimators.intervals import Interval
from casestudies.presentation.claims import claims_markdown, claims_table, numbers_markdown, write_combined
from casestudies.presentation.real_logs import STAND_IN, STORED, RealLogs
from casestudies.presentation.verdicts import VERDICTS, Ruling, judge
from casestudies.sites.published import published_checks, read_published

__all__ = ["COLUMNS", "EVIDENCE", "VERDICTS", "Scorecard", "judge", "write_combined"]

EVIDENCE = ["original data", "published figures", "other real log", "site model"]
COLUMNS = [
    "study", "claim", "statement", "published", "ours", "low", "high",
    "tolerance", "evidence", "verdict", "stored", "note", "members", "support",
]  # fmt: skip
_NO_VALUE = Interval(np.nan, np.nan, np.nan)


class Scorecard:
    """Collects a study's rows. A check is named CLAIM.CHECK, as in data/published/STUDY.toml."""

    def __init__(self, study: str) -> None:
        self._study, self._published, self.checks = study, read_published(study), published_checks(study)
        self._targets = self._published["calibration_targets"]
        self._rows: dict[tuple[str, str, str], dict[str, Any]] = {}

    def published_table(self, name: str) -> pd.DataFrame:
        """One of the paper's own tables."""
        return pd.DataFrame(self._published[name])

    def published(self, check: str) -> Any:
        """The paper's value, or its range as a pair."""
        return self._check(check)["published"]

    def add(self, check: str, ours: float | Interval, evidence: str, note: str = "", stored: bool = False) -> None:
        """Judge an estimate. A bare number is exact. The same check, evidence and note again replace the row."""
        test = self._check(check)
        if evidence not in EVIDENCE:
            raise unknown("evidence", evidence, EVIDENCE)
        ours = Interval(*ours) if isinstance(ours, tuple) else Interval(float(ours), float(ours), float(ours))
        verdict = judge(test, ours)
        if verdict == "not testable" and not note:
            raise InputError(f"{check} has no value, so it needs a note that says what is missing")
        if evidence == "site model" and check in self._targets:
            verdict = "calibrated"
        self._put(check, ours, evidence, verdict, note, stored)

    def add_ruling(self, check: str, ruling: Ruling) -> None:
        """An ensemble's verdict, with the check's own `note` where the ruling has none."""
        note = ruling.note or self._check(check).get("note", "")
        row = self._put(check, ruling.ours, "site model", ruling.verdict, note, False)
        row.update(members=ruling.members, support=ruling.support)

    def add_absent(self, check: str, evidence: str, note: str, stored: bool = False) -> None:
        """The data could have shown what the paper describes, and there is no such thing in it to measure."""
        self._put(check, _NO_VALUE, evidence, "differs", note, stored)

    def add_logs(self, check: str, estimates: pd.DataFrame, logs: RealLogs, note: str, if_missing: str = "") -> None:
        """A row for each log asked for, from a table of `log`, `source`, `mean`, `low` and `high`.

        A log without a row is `not run`, or `not testable` if it is unsuitable. So is one whose mean is missing, for
        the reason `if_missing`, unless an optional column `absent` gives a note for `add_absent`.
        """
        found = estimates[estimates.source != STAND_IN].set_index("log")
        for name in logs.names:
            if name in found.index:
                row = found.loc[name]
                ours = Interval(*(np.nan if pd.isna(row[end]) else row[end] for end in Interval._fields))
                if isinstance(row.get("absent"), str) and row["absent"]:
                    self.add_absent(check, "other real log", f"{name}: {row['absent']}", row["source"] == STORED)
                else:
                    reason = if_missing if np.isnan(ours.mean) else note
                    self.add(check, ours, "other real log", f"{name}: {reason}", row["source"] == STORED)
            elif name in logs.unsuitable:
                self.add(check, _NO_VALUE, "other real log", logs.missing[name])
            else:
                reason = f"{name}: not available, and no stored result fits these parameters"
                self._put(check, _NO_VALUE, "other real log", "not run", reason, False)

    def table(self) -> pd.DataFrame:
        if forgotten := sorted(set(self.checks) - {check for check, _, _ in self._rows}):
            raise InputError(f"the notebook never judged {', '.join(forgotten)}")
        order = sorted(self._rows, key=lambda key: (list(self.checks).index(key[0]), EVIDENCE.index(key[1])))
        return pd.DataFrame([self._rows[key] for key in order], columns=COLUMNS)

    def markdown(self) -> str:
        """A line for each claim, then every row."""
        table = self.table()
        return claims_markdown(claims_table(table)) + numbers_markdown(table)

    def _check(self, check: str) -> dict[str, Any]:
        if check not in self.checks:
            raise unknown("check", check, self.checks)
        return self.checks[check]

    def _put(self, check: str, ours: Interval, evidence: str, verdict: str, note: str, stored: bool) -> dict[str, Any]:
        is_given = evidence in self._check(check).get("by_construction", [])
        # The paper's own arithmetic can contradict a claim, but it is no replication.
        if verdict == "matches" and (is_given or evidence == "published figures"):
            verdict = "by construction"
        self._rows[check, evidence, note] = self._row(check, ours, evidence, verdict, note, stored)
        return self._rows[check, evidence, note]

    def _row(self, check: str, ours: Interval, evidence: str, verdict: str, note: str, stored: bool) -> dict[str, Any]:
        test = self._check(check)
        values = " to ".join(f"{value:g}" for value in np.atleast_1d(test.get("published", 0)))
        prefix = {"above": "above ", "below": "below ", "positive": "above ", "at most": "at most "}.get(
            test["test"], ""
        )
        return {
            "study": self._study,
            "claim": check.partition(".")[0],
            "statement": test["statement"],
            "published": prefix + values,
            **dict(zip(["ours", "low", "high"], ours, strict=True)),
            "tolerance": test.get("tolerance", 0),
            "evidence": evidence,
            "verdict": verdict,
            "stored": "true" if stored else "false",
            "note": note,
        }
