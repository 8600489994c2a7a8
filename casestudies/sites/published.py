"""A paper's numbers, its claims and its descriptions: data/published/STUDY.toml. See docs/evidence.md."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from msgspec import Meta, Struct

from casestudies.base.files import checked, read_toml, study_data
from casestudies.errors import unknown

_Number = Annotated[float, Meta(ge=-1e300, le=1e300)]  # Neither infinite nor NaN.
# Not a tuple: msgspec 0.22 corrupts memory on a union of one with a constrained number.
_Published = _Number | Annotated[list[_Number], Meta(min_length=2, max_length=2)]
_Tolerance = Annotated[float, Meta(ge=0, le=1e300)]
_Text = Annotated[str, Meta(min_length=1)]


class Check(Struct, forbid_unknown_fields=True):
    """One number of a paper, and the values of ours that count as reproducing it."""

    quantity: _Text
    test: Literal["value", "range", "effect", "positive", "at most", "above", "below"]
    published: _Published | None = None
    tolerance: _Tolerance | Annotated[list[_Tolerance], Meta(min_length=2, max_length=2)] = 0  # Or below, and above.
    no_effect: _Number = 0  # For an effect: 1 if it is a ratio.
    margin: Annotated[float, Meta(gt=0)] = 1  # For a bound: how far past it the fit aims.
    by_construction: list[str] = []
    elsewhere: bool = True
    note: str = ""
    if_missed: str = ""
    if_missing: str = ""
    absent: str = ""
    follows: str = ""
    # A stored file may have these two. A retired check isn't scored.
    retired: Any = None
    added: Any = None

    def __post_init__(self) -> None:
        if self.test == "range" and not isinstance(self.published, list):
            raise ValueError("a range needs `published` as a pair of numbers, such as [40, 60]")
        if self.test != "positive" and self.published is None:
            raise ValueError("this test needs `published`")

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value in range."""
        published, (below, above) = np.atleast_1d(self.published or 0), np.broadcast_to(self.tolerance, 2)
        low, high = np.round([published.min() - below, published.max() + above], 9).tolist()
        one_sided = {
            "above": (np.nextafter(high, np.inf), np.inf),
            "at most": (-np.inf, high),
            "below": (-np.inf, np.nextafter(low, -np.inf)),
            "positive": (np.nextafter(0, 1), np.inf),
        }
        return one_sided.get(self.test, (low, high))

    @property
    def as_printed(self) -> str:
        values = " to ".join(f"{value:g}" for value in np.atleast_1d(self.published or 0))
        if self.test in ("value", "range", "effect"):
            return values
        return f"{self.test.replace('positive', 'above')} {values}"

    @property
    def has_direction(self) -> bool:
        return self.test not in ("value", "range")

    def is_within(self, values: Any) -> Any:
        return (values >= self.bounds[0]) & (values <= self.bounds[1])

    def has_sign(self, values: Any) -> Any:
        """Whether they lie on the paper's side of no effect, or of its bound."""
        if self.test in ("value", "range", "effect"):
            return (values - self.no_effect) * (np.mean(self.published or 0) - self.no_effect) > 0
        return self.is_within(values)

    def miss(self, values: Any) -> Any:
        """0 in the middle of the range or a `margin` past the bound, and 1 at the edge."""
        low, high = self.bounds
        if np.isinf(high - low):
            return np.maximum(0, 1 - np.minimum(values - low, high - values) / self.margin)
        return np.abs(values - (low + high) / 2) / max((high - low) / 2, 1e-9)


class _Claim(Struct):
    statement: _Text
    checks: dict[str, Any] = {}
    numbers: list[str] = []
    given: bool = False
    why: str = ""
    written_for: list[str] = []

    def __post_init__(self) -> None:
        if not (self.checks or self.numbers):
            raise ValueError("a claim needs `checks` or `numbers`")


class _Description(Struct):
    label: _Text
    published: _Published
    tolerance: _Tolerance


class _Paper(Struct):
    """The file may also hold the paper's tables, under any names."""

    paper: _Text
    claims: Annotated[dict[str, Any], Meta(min_length=1)]
    numbers: dict[str, Any] = {}
    descriptions: dict[str, dict[str, Any]] = {}
    calibration_targets: list[str] = []  # Checks that the site model was given.
    own_logs: list[str] = []
    caution: str = ""  # For the page of claims, under the paper's name.


def claims_path(study: str) -> Path:
    return study_data(study, "published", f"{study}.toml")


def read_published(study: str) -> dict[str, Any]:
    """A missing or mistyped number is refused, since it would become a verdict.

    `checks` has every check by its name: that of a number, or CLAIM.CHECK. A claim's `checks` become a list of names.
    """
    published = read_toml(path := claims_path(study))
    published |= checked(published, _Paper, path)
    checks = {
        name: Check(**checked(entry, Check, f"{path}, numbers.{name}")) for name, entry in published["numbers"].items()
    }
    for name, claim in published["claims"].items():
        claim |= checked(claim, _Claim, f"{path}, claims.{name}")
        for number in set(claim["numbers"]) - set(published["numbers"]):
            raise unknown(f"number in {path}, claims.{name}:", number, published["numbers"])
        own = {
            f"{name}.{key}": Check(**checked(entry, Check, f"{path}, claims.{name}.checks.{key}"))
            for key, entry in claim["checks"].items()
            if "retired" not in checked(entry, dict[str, Any], f"{path}, claims.{name}.checks.{key}")
        }
        checks |= own
        claim["checks"] = [*claim["numbers"], *own]
    for name, entry in published["descriptions"].items():
        if check := checks.get(name):
            entry = {"label": check.quantity, "published": check.published, "tolerance": check.tolerance} | entry
        published["descriptions"][name] = checked(entry, _Description, f"{path}, descriptions.{name}")
    return published | {"checks": checks}


def published_descriptions(study: str) -> pd.DataFrame:
    """The `label`, `published` value and `tolerance` of each number that an ensemble may be fitted to, by its name.

    A published range becomes its middle, with a tolerance that is wider by half the range.
    """
    rows = {
        name: (entry["label"], np.mean(entry["published"]), entry["tolerance"] + np.ptp(entry["published"]) / 2)
        for name, entry in read_published(study)["descriptions"].items()
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["label", "published", "tolerance"])
