"""A site model's assumed inputs: their ranges, and the guess that each point of the unit cube stands for."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from casestudies.errors import InputError
from casestudies.sites.parameters import first_machine, read_site_file

Guess = dict[str, Any]  # A value for each input, by its name.


@dataclass(frozen=True)
class Input:
    """A number from `low` to `high`, whole if those are, or else one of the `choices`: the readings of a text."""

    name: str  # PARAMETER, PARAMETER[POSITION] in a list, and either behind "MACHINE." for a further machine.
    reason: str = ""
    low: float = 0.0
    high: float = 1.0
    is_log: bool = False
    choices: tuple[Any, ...] = ()
    label: str = ""  # What it is, in words.
    start: Any = None  # Where the fit begins.

    def __post_init__(self) -> None:
        if self.low > self.high or (self.is_log and self.low <= 0):
            raise InputError(f"the range of {self.name} must rise, and with log start above 0: {self.low}, {self.high}")

    def __str__(self) -> str:
        return ", ".join(map(str, self.choices)) or f"{self.low:g} to {self.high:g}"

    @property
    def varies(self) -> bool:
        return len(self.choices) > 1 if self.choices else self.low < self.high

    def value_at(self, share: float) -> Any:
        """The value that lies this share of the way through the range."""
        if self.choices:
            return self.choices[min(int(share * len(self.choices)), len(self.choices) - 1)]
        is_whole = isinstance(self.low, int) and isinstance(self.high, int)
        low, high = self.low, self.high + is_whole  # So that the highest whole number is as likely as the others.
        value = low * (high / low) ** share if self.is_log else low + (high - low) * share
        return min(math.floor(value), self.high) if is_whole else float(f"{value:.4g}")

    def share_of(self, value: Any) -> float:
        """How far through the range a value lies. One outside the range counts as its nearer end."""
        if self.choices:
            return (self.choices.index(value) + 0.5) / len(self.choices) if value in self.choices else 0.5
        scale = math.log if self.is_log else float
        return (scale(min(max(value, self.low), self.high)) - scale(self.low)) / (scale(self.high) - scale(self.low))


def assumed_inputs(study: str) -> list[Input]:
    """The parameters of data/sites/STUDY.toml that have a `range` or `choices`. Its first machine is the paper's."""
    inputs = []
    for position, (section, entries) in enumerate(read_site_file(study).items()):
        for parameter, entry in entries.items():
            if isinstance(entry, dict) and {"range", "choices"} & set(entry):
                inputs += _inputs_of(parameter if position < 2 else f"{section}.{parameter}", entry)
    return inputs


def _inputs_of(name: str, entry: Mapping[str, Any]) -> list[Input]:
    if not (reason := entry.get("fitted", entry.get("assumed"))):
        raise InputError(f"{name} has a range, so it must be marked fitted or assumed, with the reason")
    label, start = entry.get("label", name.replace("_", " ")), entry.get("start", entry["value"])
    if "choices" in entry:
        return [Input(name, reason, choices=tuple(entry["choices"]), label=label, start=start)]
    (low, high), is_log = entry["range"], entry.get("log", False)
    if not isinstance(low, list):
        return [Input(name, reason, low, high, is_log, label=label, start=start)]
    labels = label if isinstance(label, list) else [f"{label}, item {place + 1}" for place in range(len(low))]
    return [
        Input(f"{name}[{place}]", reason, *ends, is_log, label=labels[place], start=start[place])
        for place, ends in enumerate(zip(low, high, strict=True))
    ]


def guess_at(inputs: Sequence[Input], point: Sequence[float]) -> Guess:
    """`point` has a share for each input that varies."""
    shares = iter(point)
    return {entry.name: entry.value_at(next(shares) if entry.varies else 0) for entry in inputs}


def parameter_of(input_name: str) -> str:
    return re.sub(r"^.*\.|\[\d+\]$", "", input_name)


def changes_for(study: str, guess: Guess, machine: str | None = None) -> dict[str, Any]:
    """A guess as keywords for one machine's site. The others share its `common` inputs, unless they have their own."""
    sections = read_site_file(study)
    own_machine = first_machine(study, sections)
    machine = machine or own_machine
    changes: dict[str, Any] = {}
    for name, value in guess.items():
        owner, _, item = name.rpartition(".")
        parameter = parameter_of(name)
        is_common = parameter not in sections[own_machine] and parameter not in sections.get(machine, {})
        if (owner or own_machine) == machine or (not owner and is_common):
            changes[parameter] = value if parameter == item else [*changes.get(parameter, []), value]
    return changes
