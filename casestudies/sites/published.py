"""A paper's claims, the check that decides each, and its descriptions: data/published/STUDY.toml."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.files import read_toml, study_data
from casestudies.errors import InputError, unknown

_CHECK_KEYS = {
    "quantity", "test", "published", "tolerance", "by_construction", "follows", "elsewhere",
    "note", "if_missed", "if_missing", "absent", "added", "retired",
}  # fmt: skip


def claims_path(study: str) -> Path:
    return study_data(study, "published", f"{study}.toml")


def read_published(study: str) -> dict[str, Any]:
    path = claims_path(study)
    published: dict[str, Any] = {"calibration_targets": []} | read_toml(path)
    _require(path, "the file", published, "paper", "claims")
    for claim, entry in published["claims"].items():
        _require(path, f"claims.{claim}", entry, "statement", "checks")
        for name, check in entry["checks"].items():
            _require(path, place := f"claims.{claim}.checks.{name}", check, "quantity", "test")
            if strangers := sorted(check.keys() - _CHECK_KEYS):
                raise InputError(f"{path}: {place} has an {unknown('key', strangers[0], sorted(_CHECK_KEYS))}")
            _require_numbers(path, place, check if check["test"] != "positive" else {"published": 0} | check)
    for name, entry in published.get("descriptions", {}).items():
        _require(path, place := f"descriptions.{name}", entry, "label")
        claim, _, check = name.partition(".")
        entry = published["claims"].get(claim, {}).get("checks", {}).get(check, {}) | entry
        _require(path, place, entry, "tolerance")
        _require_numbers(path, place, entry | {"test": "value"})
    return published


def _require_numbers(path: Path, place: str, entry: dict[str, Any]) -> None:
    """A missing or mistyped number would otherwise become a verdict."""
    value, tolerance = entry.get("published"), entry.get("tolerance", 0)
    is_pair = isinstance(value, list) and len(value) == 2 and all(map(_is_number, value))
    if entry.get("test") == "range" and not is_pair:
        raise InputError(f"{path}: {place} needs `published` as a pair of numbers, such as [40, 60]")
    if not (is_pair or _is_number(value)):
        raise InputError(f"{path}: {place} needs `published` as a number or a pair of numbers, without quotes")
    if not _is_number(tolerance) or tolerance < 0:
        raise InputError(f"{path}: {place} needs `tolerance` as a number of 0 or more, without quotes")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _require(path: Path, place: str, entry: Any, *keys: str) -> None:
    for key in keys:
        if not isinstance(entry, dict) or entry.get(key) in (None, "", {}):
            raise InputError(f"{path}: {place} needs `{key}`")
        if key in ("claims", "checks") and not isinstance(entry[key], dict):
            raise InputError(f"{path}: in {place}, `{key}` must be a table")


def published_checks(study: str) -> dict[str, dict[str, Any]]:
    """Each check by its name, CLAIM.CHECK."""
    return {
        f"{claim}.{name}": {**check, "statement": f"{entry['statement']}: {check['quantity']}"}
        for claim, entry in read_published(study)["claims"].items()
        for name, check in entry["checks"].items()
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
