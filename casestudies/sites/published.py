"""A paper's claims, the check that decides each, and its descriptions: data/published/STUDY.toml."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from msgspec import UNSET, Meta, Struct, UnsetType

from casestudies.base.files import checked, read_toml, study_data

_Number = Annotated[float, Meta(ge=-1e300, le=1e300)]  # Neither infinite nor NaN.
# Not a tuple: msgspec 0.22 corrupts memory on a union of one with a constrained number.
_Published = _Number | Annotated[list[_Number], Meta(min_length=2, max_length=2)]
_Tolerance = Annotated[float, Meta(ge=0, le=1e300)]
_Text = Annotated[str, Meta(min_length=1)]


class _Check(Struct, forbid_unknown_fields=True):
    quantity: _Text
    test: Literal["value", "range", "effect", "positive", "at most", "above", "below"]
    published: _Published | UnsetType = UNSET
    tolerance: _Tolerance | UnsetType = UNSET
    by_construction: list[str] | UnsetType = UNSET
    elsewhere: bool | UnsetType = UNSET
    follows: str | UnsetType = UNSET
    note: str | UnsetType = UNSET
    if_missed: str | UnsetType = UNSET
    if_missing: str | UnsetType = UNSET
    absent: str | UnsetType = UNSET
    # A stored file may have these two. A retired check isn't scored.
    retired: Any = UNSET
    added: Any = UNSET

    def __post_init__(self) -> None:
        if self.test == "range" and not isinstance(self.published, list):
            raise ValueError("a range needs `published` as a pair of numbers, such as [40, 60]")
        if self.test != "positive" and self.published is UNSET:
            raise ValueError("this test needs `published`")


class _Claim(Struct):
    statement: _Text
    checks: Annotated[dict[str, Any], Meta(min_length=1)]


class _Description(Struct):
    label: _Text
    published: _Published
    tolerance: _Tolerance


class _Paper(Struct):
    """The file may also hold the paper's tables, under any names."""

    paper: _Text
    claims: Annotated[dict[str, Any], Meta(min_length=1)]
    descriptions: dict[str, dict[str, Any]] = {}
    calibration_targets: list[str] = []


def claims_path(study: str) -> Path:
    return study_data(study, "published", f"{study}.toml")


def read_published(study: str) -> dict[str, Any]:
    """A missing or mistyped number is refused, since it would become a verdict."""
    published = read_toml(path := claims_path(study))
    published |= checked(published, _Paper, path)
    for name, claim in published["claims"].items():
        checked(claim, _Claim, f"{path}, claims.{name}")
        for key, check in claim["checks"].items():
            checked(check, _Check, f"{path}, claims.{name}.checks.{key}")
    for name, entry in published["descriptions"].items():
        claim, _, key = name.partition(".")
        check = published["claims"].get(claim, {}).get("checks", {}).get(key, {})
        checked(check | entry, _Description, f"{path}, descriptions.{name}")
    return published


def published_checks(study: str) -> dict[str, dict[str, Any]]:
    """Each check by its name, CLAIM.CHECK."""
    return {
        f"{claim}.{name}": {**check, "statement": f"{entry['statement']}: {check['quantity']}"}
        for claim, entry in read_published(study)["claims"].items()
        for name, check in entry["checks"].items()
        if "retired" not in check
    }


def published_descriptions(study: str) -> pd.DataFrame:
    """The `label`, `published` value and `tolerance` of each number that an ensemble may be fitted to, by its name.

    A published range becomes its middle, with a tolerance that is wider by half the range.
    """
    checks, rows = published_checks(study), {}
    for name, entry in read_published(study).get("descriptions", {}).items():
        entry = checks.get(name, {}) | entry
        rows[name] = entry["label"], np.mean(entry["published"]), entry["tolerance"] + np.ptp(entry["published"]) / 2
    return pd.DataFrame.from_dict(rows, orient="index", columns=["label", "published", "tolerance"])
