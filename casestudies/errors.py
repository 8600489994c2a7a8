"""The errors that commands report in one line, and the checks of a user's values."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from linecache import getline
from numbers import Integral, Real
from traceback import walk_tb
from typing import Any

# The largest size that an option, a notebook's parameter or an argument of each name may have. See docs/commands.md.
LIMITS = {
    "blocks": 1000,
    "chains": 1000,
    "count": 100_000_000,
    "days": 3660,
    "generated_moments": 10_000,
    "jobs_in_flight": 10_000,
    "length": 1000,
    "load": 100,
    "longest_hours": 10_000,
    "members": 10_000,
    "moments": 10_000,
    "most_tasks": 5000,
    "posters": 10_000,
    "queues": 10_000,
    "replications": 10_000,
    "resamples": 10_000,
    "task_minutes": 525_600,
    "weeks": 520,
    "workers": 1024,
}


class InputError(ValueError):
    """Bad input. The message names the cause, and commands show it without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows: the last line of its own that ran, and the message. None of the package's frames."""
        frames = [*walk_tb(self.__traceback__), *walk_tb(getattr(self.__cause__, "__traceback__", None))]
        own = [(frame.f_code, line) for frame, line in frames if frame.f_globals.get("__name__") == "__main__"]
        places = [
            f"In {'the cell' if code.co_name == '<module>' else code.co_qualname}, line {line}: "
            + getline(code.co_filename, line).strip()
            for code, line in own[-1:]
        ]
        return [*places, f"{type(self).__name__}: {self}"]


class Withheld(InputError):
    """A question that the log and its site can't answer. The `reason` is a note, which follows "because"."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"the answer is withheld, because {self.reason.rstrip('.')}"


class NotebookFailed(RuntimeError):
    """A notebook stopped for another reason than bad input."""


def require_whole(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int, if it is a whole number from `minimum` up that fits the engine's arithmetic."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    if int(value) > 10**15:
        raise InputError(f"{name} is too large: {value}")
    require_within_limit(name, value)
    return int(value)


def require_within_limit(name: str, value: Any) -> None:
    if isinstance(value, Real) and name in LIMITS and not value <= LIMITS[name]:
        raise InputError(f"{name} can be at most {LIMITS[name]:,}, not {value}")


def require_positive(name: str, value: Any, at_most: float = math.inf) -> float:
    """Return `value` as a float, if it is finite, above zero and no more than `at_most`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and 0 < number <= at_most):
        limit = f" and at most {at_most:g}" if math.isfinite(at_most) else ""
        raise InputError(f"{name} must be a number above 0{limit}, not {value!r}")
    require_within_limit(name, value)
    return number


def require_share(name: str, value: Any) -> float:
    """Return `value` as a float, if it lies from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def printable(text: object) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(char if char.isprintable() else " " for char in str(text))


def some(names: Iterable[Any]) -> str:
    """The first few that differ, for a message."""
    different = list(map(str, dict.fromkeys(names)))
    shown = ", ".join(different[:3])
    return f"{shown} and {len(different) - 3:,} more" if len(different) > 3 else shown


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that isn't one of `known`, with the nearest one."""
    known = list(known)
    nearest = get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}")
