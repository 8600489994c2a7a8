"""A row for each number of a paper and each body of evidence on it. See docs/evidence.md."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.table_text import read_csv
from casestudies.errors import InputError, unknown
from casestudies.estimators.intervals import Interval
from casestudies.presentation.provenance import scorecard_files
from casestudies.presentation.verdicts import Direction, size_of
from casestudies.sites.published import Check, read_published

OWN_LOG, MODEL, FIGURES, ENSEMBLE, OTHER_LOG = EVIDENCE = [  # The best evidence on a size comes first.
    "original data", "site model", "published figures", "ensemble", "other real log",
]  # fmt: skip
COLUMNS = [
    "study", "claim", "statement", "check", "quantity", "published", "lowest", "highest", "ours", "low", "high",
    "evidence", "log", "size", "direction", "members", "support", "stored", "note",
]  # fmt: skip
_NUMBERS = ["lowest", "highest", "ours", "low", "high", "members", "support"]
_TEXTS = [column for column in COLUMNS if column not in _NUMBERS]
# The size and direction that each verdict of format version 1 stands for.
_VERSION_1 = {
    "matches": ("reproduced", "holds"),
    "same direction": ("missed", "holds"),
    "differs": ("missed", "fails"),
    "depends": ("untestable", "depends"),
    "inconclusive": ("untestable", "open"),
    "calibrated": ("given", ""),
    "by construction": ("given", ""),
    "not testable": ("untestable", ""),
    "not run": ("not run", ""),
}


class Scorecard:
    """Collects a study's rows. A check is named as in data/published/STUDY.toml: a number's name, or CLAIM.CHECK."""

    def __init__(self, study: str) -> None:
        self._study, self._published = study, read_published(study)
        self.checks: dict[str, Check] = self._published["checks"]
        self._rows: dict[tuple[str, ...], dict[str, Any]] = {}

    def published_table(self, name: str) -> pd.DataFrame:
        """One of the paper's own tables."""
        return pd.DataFrame(self._published[name])

    def published(self, check: str) -> Any:
        """The paper's value, or its range as a pair."""
        return self._check(check).published

    def add(
        self, check: str, ours: float | Interval, evidence: str, note: str = "", stored: bool = False, log: str = ""
    ) -> None:
        """Judge an exact number, or (value, low, high). The same check, evidence, `log` and note replace the row."""
        test = self._check(check)
        if evidence not in EVIDENCE:
            raise unknown("evidence", evidence, EVIDENCE)
        ours = Interval(*ours) if isinstance(ours, tuple) else Interval(float(ours), float(ours), float(ours))
        size, direction = size_of(test, ours.mean), ""
        if np.isnan(ours.mean) and not (note := test.absent or note or test.if_missing):
            raise InputError(f"{check} has no value, so it needs a note that says what is missing")
        # The paper's own arithmetic can contradict a claim, but it is no replication.
        is_target = evidence == MODEL and check in self._published["calibration_targets"]
        if size == "reproduced" and (is_target or evidence in [FIGURES, *test.by_construction]):
            size = "given"
        if evidence == OTHER_LOG and test.has_direction and size != "untestable":
            signs = {bool(test.has_sign(end)) for end in ours if not np.isnan(end)}
            direction = "open" if len(signs) > 1 else "holds" if signs.pop() else "fails"
        self._rows[check, evidence, log, note] = {
            **dict(zip(["ours", "low", "high"], ours, strict=True)),
            "evidence": evidence,
            "log": log,
            "size": size,
            "direction": direction,
            "stored": "true" if stored else "false",
            "note": note,
        }

    def _add_members(self, check: str, ours: Interval, direction: Direction, note: str) -> None:
        self.add(check, ours, ENSEMBLE, note)
        row = next(row for key, row in reversed(self._rows.items()) if key[:2] == (check, ENSEMBLE))
        row.update(direction=direction.verdict, members=direction.members, support=direction.support, note=note)

    def table(self) -> pd.DataFrame:
        """Every row, under each claim that it bears on. A check that nothing has judged is `not run`."""
        claims = self._published["claims"]
        loose = [name for name in self.checks if not any(name in claim["checks"] for claim in claims.values())]
        rows = []
        for name, claim in (claims | {"": {"statement": "", "checks": loose}}).items():
            for check in claim["checks"]:
                test, judged = self.checks[check], [row for key, row in self._rows.items() if key[0] == check]
                lowest, highest = (round(end, 9) if np.isfinite(end) else np.nan for end in test.bounds)
                about = {"study": self._study, "claim": name, "statement": claim["statement"], "check": check}
                about |= {"quantity": test.quantity, "published": test.as_printed, "lowest": lowest, "highest": highest}
                judged.sort(key=lambda row: EVIDENCE.index(row["evidence"]))
                rows += [about | row for row in judged or [{"size": "not run", "stored": "false"}]]
        return pd.DataFrame(rows, columns=COLUMNS).fillna(dict.fromkeys(_TEXTS, ""))

    def _check(self, check: str) -> Check:
        if check not in self.checks:
            raise unknown("check", check, self.checks)
        return self.checks[check]


def read_scorecard(folder: Path) -> pd.DataFrame:
    """The rows that a study's notebooks left in its folder, or those of all studies in the folder above."""
    tables = [read_csv(path, _TEXTS) for path in scorecard_files(folder)]
    return joined([_from_version_1(table) if "verdict" in table else table for table in tables])


def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """What one notebook hasn't run, another may have."""
    table = pd.concat(tables, ignore_index=True).reindex(columns=COLUMNS)
    table[_TEXTS] = table[_TEXTS].fillna("").astype("str")
    order = table.groupby(["study", "claim", "check"], sort=False).ngroup()
    is_judged = table.evidence != ""
    is_needed = is_judged | ~(is_judged.groupby(order).transform("any") | order.duplicated())
    return table.loc[order[is_needed].sort_values(kind="stable").index].reset_index(drop=True)


def _from_version_1(table: pd.DataFrame) -> pd.DataFrame:
    """It had one `verdict`, the quantity behind the statement, and the log's name before the note."""
    table = table.reindex(columns=table.columns.union(["members"], sort=False)).fillna({"note": ""})
    statement, _, quantity = table.statement.str.rpartition(": ").to_numpy().T
    size, direction = np.array([_VERSION_1[verdict] for verdict in table.verdict]).T
    published = table.published.astype("str")
    is_bound = published.str.contains("above|below|at most")
    is_signed = is_bound | (table.verdict == "same direction")
    ends = published.str.extract(r"^(\S+)(?: to (\S+))?$").astype(float)
    return table.assign(
        statement=statement,
        check=quantity,
        quantity=quantity,
        lowest=ends.min(axis=1) - table.tolerance,
        highest=ends.max(axis=1) + table.tolerance,
        evidence=table.evidence.mask(table.members.notna(), ENSEMBLE),
        log=table.note.str.partition(": ")[0].where(table.evidence == OTHER_LOG, ""),
        size=size,
        direction=np.where(is_signed & (table.members.notna() | (table.evidence == OTHER_LOG)), direction, ""),
        note=(table.note + " (first judged as: " + table.verdict + ")").str.strip(),
    )
