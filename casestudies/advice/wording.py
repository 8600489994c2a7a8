"""Numbers as an operator would say them."""

from collections.abc import Mapping
from math import isnan
from typing import Any

from casestudies.base.clock import DAY, HOUR, MINUTE

RESOURCE_WORDS = {"cores": "cores", "memory": "memory", "gpus": "GPUs"}
_LEAST_WAIT_SECONDS = 10  # A share of less says nothing.
_LARGEST_SHARE = 10


def duration(seconds: float, beside: float = 0) -> str:
    """Two or three digits, in the unit that a person would use. Beside a slightly longer time, in that one's unit."""
    if isnan(seconds):
        return "unknown"
    longest = beside if seconds < beside < 2 * seconds else seconds
    for unit, size, limit in [("s", 1, 100), ("min", MINUTE, 100), ("h", HOUR, 72), ("days", DAY, float("inf"))]:
        if round(longest / size, 0) < limit:
            value = seconds / size
            return f"{value:,.{int(value < 10 and unit != 's')}f} {unit}"
    return "for ever"


def from_to(before: float, after: float) -> str:
    return f"{duration(before, after)} to {duration(after, before)}"


def memory(megabytes: float) -> str:
    return f"{megabytes / 1000:,.0f} GB of memory" if megabytes >= 2000 else f"{megabytes:,.0f} MB of memory"


def counted(number: float, noun: str) -> str:
    """ "1 job", "2 jobs"."""
    return f"1 {noun}" if round(number) == 1 else f"{number:,.0f} {noun}s"


def called(kind: str, name: object) -> str:
    """ "user ada", but not "user user-12"."""
    return str(name) if str(name).lower().startswith(kind) else f"{kind} {name}"


def change(row: Any) -> str:
    """A row of a what-if's table: the share with its interval, unless next to nobody waited before."""
    if row["before_seconds"] < _LEAST_WAIT_SECONDS:
        is_slight = row["after_seconds"] < _LEAST_WAIT_SECONDS
        return "hardly any wait either way" if is_slight else "up from hardly any wait"
    if row["mean"] > _LARGEST_SHARE:
        return f"{1 + row['mean']:,.0f} times as long"
    mean, low, high = (_share(row[name]) for name in ("mean", "low", "high"))
    return f"{mean} [{low}, {high}]"


def side_effects(totals: Mapping[str, float], days: float) -> str:
    """A what-if's totals, or nothing."""
    parts = []
    if (cancelled := totals.get("cancelled_jobs", 0)) >= 1:
        parts.append(f"{counted(cancelled, 'job')} would be killed and never finish, which the waits don't show")
    if (longer := totals.get("added_runtime_seconds", 0)) >= 1:
        parts.append(f"narrowing would make the mean job run {duration(longer)} longer, which the waits don't show")
    if (borrowed := totals.get("borrowed_core_hours", 0)) >= 1:
        parts.append(f"borrowers would get {borrowed:,.0f} core-hours")
    if abs(lost := totals.get("lost_core_hours", 0)) >= 1:
        parts.append(f"pre-emption would waste {abs(lost):,.0f} {'more' if lost > 0 else 'fewer'} core-hours")
    if abs(hours := totals.get("node_hours_off", 0)) >= 1:
        units = {"kwh_saved": "kWh", "cost_saved": "in your currency", "kg_co2_saved": "kg of CO2"}
        saved = ", ".join(f"{abs(totals[key]):,.0f} {unit}" for key, unit in units.items() if key in totals)
        parts.append(f"nodes would be off for {abs(hours):,.0f} {'more' if hours > 0 else 'fewer'} node-hours")
        if saved:
            parts[-1] += f", which {'saves' if hours > 0 else 'costs'} {saved}"
    return f"Over {duration(days * DAY)}, {'; '.join(parts)}." if parts else ""


def _share(share: float) -> str:
    return (
        f"over +{_LARGEST_SHARE:,.0%}" if share > _LARGEST_SHARE else f"{round(share, 2) + 0:+.0%}".replace("+0%", "0%")
    )
