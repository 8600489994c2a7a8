"""Policies are given in minutes and hours, and the simulator counts whole seconds."""

from numbers import Real
from typing import Any

from casestudies.base.clock import MINUTE
from casestudies.errors import InputError
from casestudies.simulators.desktop.state import LONGEST_SECONDS


def seconds_of(name: str, value: Any, unit_seconds: int = MINUTE) -> int:
    """`value` units in seconds. Anything longer than the longest period, infinity too, is as good as that."""
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a number of at least 0, not {value!r}")
    return round(min(float(value) * unit_seconds, LONGEST_SECONDS))
