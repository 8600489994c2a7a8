"""Site files: sections of parameters, each marked as published, calibrated, fitted or assumed."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
from msgspec import Struct

from casestudies.base.files import checked, read_toml, study_data
from casestudies.errors import InputError, unknown

_ORIGINS = {"published", "calibrated", "fitted", "assumed"}


class _Parameter(Struct):
    value: Any
    range: tuple[float | list[float], float | list[float]] | None = None
    choices: list[Any] = []
    log: bool = False

    def __post_init__(self) -> None:
        if re.search(r"(?<!\w)'-?[\d.]+'", repr(self.value)):
            raise ValueError("it has a number in quotes")


def read_site_file(study: str) -> dict[str, Any]:
    sections = read_toml(path := study_data(study, "sites", f"{study}.toml"))
    for section, entries in sections.items():
        for name, entry in checked(entries, dict[str, Any], f"{path}, the section {section}").items():
            if name != "name":
                checked(entry, _Parameter, f"{path}, {section}.{name}")
    return sections


def first_machine(study: str, sections: dict[str, Any]) -> str:
    """Which of its site file's sections is the paper's own machine."""
    names = list(sections)
    if len(names) < 2 or names[0] != "common":
        raise InputError(f"data/sites/{study}.toml needs the section [common], and then one for each machine")
    return names[1]


def site_parameters(study: str) -> pd.DataFrame:
    """A row for each parameter of the study's site model: section, parameter, value, origin and detail."""
    rows = []
    for section, entries in read_site_file(study).items():
        for name, entry in entries.items():
            if name == "name":
                continue
            origins = _ORIGINS & set(entry)
            if len(origins) != 1:
                raise InputError(f"{study}.toml: {section}.{name} needs a value and one of {sorted(_ORIGINS)}")
            origin = origins.pop()
            rows.append((section, name, entry["value"], origin, entry[origin]))
    table = pd.DataFrame(rows, columns=["section", "parameter", "value", "origin", "detail"])
    return table.assign(value=pd.Series([row[2] for row in rows], dtype=object))  # Whole numbers stay whole.


@dataclass(frozen=True)
class Site:
    name: str
    parameters: dict[str, Any]

    @classmethod
    def from_file(cls, study: str, machine: str) -> Self:
        """A machine of data/sites/STUDY.toml. Its own section overrides `common`."""
        sections = read_site_file(study)
        common = sections.pop("common", {})
        if machine not in sections:
            raise unknown("machine", machine, sections)
        name = sections[machine].pop("name", machine)
        return cls(name, {key: entry["value"] for key, entry in (common | sections[machine]).items()})

    def changed(self, **changes: Any) -> Self:
        """The same site, but for these parameters."""
        for key in changes:
            if key not in self.parameters:
                raise unknown(f"parameter of the {self.name}:", key, self.parameters)
        return replace(self, parameters=self.parameters | changes)
