"""Published studies of HPC scheduling: the simulators and estimators behind the notebooks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from casestudies.base.clock import DayHours
    from casestudies.base.sweeps import sweep
    from casestudies.errors import InputError
    from casestudies.jobs.table import job_table
    from casestudies.logs import read_log
    from casestudies.simulators import simulate

__version__ = "0.1.0"
__all__ = ["DayHours", "InputError", "job_table", "read_log", "simulate", "sweep"]

_HOMES = {
    "DayHours": "base.clock",
    "InputError": "errors",
    "job_table": "jobs.table",
    "read_log": "logs",
    "simulate": "simulators",
    "sweep": "base.sweeps",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `casestudies --help` doesn't wait for pandas and numba.
    if name not in _HOMES:
        raise AttributeError(f"module 'casestudies' has no attribute {name!r}")
    return getattr(import_module(f"casestudies.{_HOMES[name]}"), name)
