"""Write docs/reference.md from the signatures and docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from casestudies.sites.parameters import Site

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
MODULES = [
    "", ".logs", ".estimators", ".workloads", ".advice", ".simulators", ".simulators.buy_in", ".simulators.desktop",
    ".sites", ".presentation",
]  # fmt: skip
# Of these modules, only what a lecture uses is public. Each name is a promise, so prefer a line in the lecture.
FOR_LECTURES = {
    ".base.clock": "MINUTE HOUR DAY WEEK local_times",
    ".logs.sources": "archive_entry",
    ".simulators.trials": "Trials",
    ".presentation.plots": "forest gantt knee_scatter legend log_axis panels percent_axis points style_of time_axis "
    "use_style week_axis",
    ".presentation.fit_plots": "diagnostics skewness_kurtosis",
    ".sites.nas.eras": "crowded era_levels era_schedules fullest_overnight history_numbers narrowing_gain percent_busy "
    "timesharing_gain with_users_for",
    ".sites.trestles.year": "harm_of_flood knee_of measure_year system_numbers table_2 whole_days with_shares "
    "year_at_80",
    ".sites.scc.measures": "claim_numbers fit_laws law_numbers three_ways",
    ".sites.newcastle.year": "below combinations conclusions descriptions hourly_choices run_named savings",
    ".sites.wrapping.poster": "POSTER_MOMENTS congested cost_of_worst_share differences extremes machine_states "
    "poster_of poster_trials probe_waits room_needed",
}
INTRODUCTION = """# Reference

These are the package's public names, with their docstrings. A name that two modules offer is listed under the first.
The modules from [`casestudies.base.clock`](#casestudiesbaseclock) on are there for the lectures.
Only their names that are listed here are public.
`python tools/write_reference.py` writes this page.
"""


def reference() -> str:
    parts, seen = [INTRODUCTION], []
    for name in MODULES:
        module = import_module(f"casestudies{name}")
        parts.append(f"## {module.__name__}\n\n{_prose(module)}\n")
        for public in sorted(module.__all__, key=str.lower):
            if (thing := getattr(module, public)) not in seen:
                seen.append(thing)
                parts.append(f"### {public}\n\n`{_call(public, thing)}`\n\n{_prose(thing)}\n")
                if inspect.isclass(thing) and (members := "".join(_members(thing))):
                    parts.append(members)
    for name, publics in FOR_LECTURES.items():
        module = import_module(f"casestudies{name}")
        lines = "".join(_briefly(public, getattr(module, public), seen) for public in publics.split())
        parts.append(f"## {module.__name__}\n\n{lines}")
    return "\n".join(parts)


def _briefly(name: str, thing: Any, seen: list[Any]) -> str:
    if not callable(thing):
        return f"- `{name} = {thing!r}`\n"
    if thing in seen:
        return f"- `{name}`: see [above](#{name.lower()}).\n"
    return f"- `{_call(name, thing)}`: {_prose(thing).splitlines()[0]}\n"


def _members(cls: type) -> Iterator[str]:
    inherited = {"changed": Site.changed} if issubclass(cls, Site) else {}
    for name, member in (inherited | dict(vars(cls))).items():
        function = next((getattr(member, a) for a in ("fget", "func", "__func__") if hasattr(member, a)), member)
        if not name.startswith("_") and inspect.isfunction(function) and function.__doc__:
            is_called = function is member or hasattr(member, "__func__")
            yield f"- `{_call(name, function) if is_called else name}`: {' '.join(_prose(function).split())}\n"


def _call(name: str, thing: Any) -> str:
    """Without annotations, which each version of Python prints in its own way."""
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return name
    signature = inspect.signature(thing)
    shown = [p for p in signature.parameters.values() if p.name not in ("self", "cls") and not p.name.startswith("_")]
    bare = [parameter.replace(annotation=parameter.empty) for parameter in shown]
    return name + re.sub(r"<[^<>]*>", "...", str(inspect.Signature(bare)))


def _prose(thing: Any) -> str:
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", inspect.getdoc(thing) or "")


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
