"""What happened in a run, and the paper's metrics."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, MINUTE
from casestudies.errors import InputError
from casestudies.jobs.table import Integers
from casestudies.simulators.compiling import NONE
from casestudies.simulators.desktop import state
from casestudies.simulators.desktop.pool import DesktopPool

_JOULES_PER_KWH = 1000 * HOUR
_WATTS_OF_STATE = ["sleep_watts", "idle_watts", "active_watts", "active_watts", "active_watts"]


class PoolRun:
    """The result of `simulate_pool`. Its tables are made when they are first asked for."""

    def __init__(self, pool: DesktopPool, final: state.State, history: Integers | None) -> None:
        self._pool, self._final, self._history = pool, final, history

    def summary(self) -> dict[str, Any]:
        """The four metrics of section 5 and their parts, as docs/newcastle.md defines them."""
        s, computers = self._final, self._pool.computers
        outcomes, overhead = s.jobs["outcome"].copy(), self._overhead_seconds()
        watts = np.column_stack([computers[column].to_numpy() for column in _WATTS_OF_STATE])
        by_state = (s.state_seconds * watts).sum(axis=0) / _JOULES_PER_KWH
        by_ending = (s.job_seconds * watts[:, [state.JOB]]).sum(axis=0) / _JOULES_PER_KWH
        counts = np.bincount(outcomes, minlength=len(state.OUTCOMES))
        values = {
            "overhead_minutes": _mean(overhead[outcomes != state.TERMINATED]) / MINUTE,
            "htc_kwh": by_state[state.JOB],
            "moved_percent": 100 * _mean(s.seats != s.wanted),
            "evictions": s.endings[state.BY_LOGIN] + s.endings[state.BY_REBOOT],
            "completed_overhead_minutes": _mean(overhead[outcomes == state.COMPLETED]) / MINUTE,
            "bad_choice_percent": 100 * _mean(s.is_bad_choice),
            "login_evictions": s.endings[state.BY_LOGIN],
            "reboot_evictions": s.endings[state.BY_REBOOT],
            "reboots": s.variables[0]["reboots"],
            **{f"{outcome}_jobs": count for outcome, count in zip(state.OUTCOMES, counts, strict=True)},
            "useful_kwh": by_ending[state.FINISHED],
            "wasted_kwh": by_ending[1:].sum(),
            **{f"wasted_{cause}_kwh": kwh for cause, kwh in zip(state.ENDINGS[1:], by_ending[1:], strict=True)},
            **{f"{name}_kwh": kwh for name, kwh in zip(state.STATES[: state.JOB], by_state, strict=False)},
            "estate_kwh": by_state.sum(),
        }
        return {name: np.asarray(value).item() for name, value in values.items()}

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """The pool's jobs, with `outcome`, `attempts`, the time `left` and `overhead_seconds`."""
        progress = self._final.jobs
        outcomes = progress["outcome"]
        return self._pool.jobs.assign(
            outcome=pd.Categorical.from_codes(outcomes, state.OUTCOMES),
            attempts=progress["attempts"],
            left=np.where(outcomes == state.UNFINISHED, np.nan, progress["left"] + self._pool.start),
            overhead_seconds=np.where(outcomes == state.TERMINATED, np.nan, self._overhead_seconds()),
        )

    @cached_property
    def logins(self) -> pd.DataFrame:
        """The pool's logins, with the `seat` that each got, `is_moved` and `is_bad_choice`."""
        s = self._final
        return self._pool.logins.assign(
            seat=self._names(s.seats), is_moved=s.seats != s.wanted, is_bad_choice=s.is_bad_choice
        )

    @cached_property
    def computers(self) -> pd.DataFrame:
        """The pool's computers, with the seconds that each spent in each state."""
        seconds = zip(state.STATES, self._final.state_seconds.T, strict=True)
        return self._pool.computers.assign(**{f"{name}_seconds": column for name, column in seconds})

    @cached_property
    def history(self) -> pd.DataFrame:
        """Each stretch that a computer spent in one state. `job` is a row number of `jobs`."""
        if self._history is None:
            raise InputError("the history wasn't kept; call simulate_pool with history=True")
        computer, states, start, end, job = self._history[np.argsort(self._history[:, 0], kind="stable")].T
        return pd.DataFrame(
            {
                "computer": self._names(computer),
                "state": pd.Categorical.from_codes(states, state.STATES),
                "start": start + self._pool.start,
                "end": end + self._pool.start,
                "job": pd.arrays.IntegerArray(job.copy(), job == NONE),
            }
        )

    def _names(self, numbers: Any) -> pd.Categorical:
        return pd.Categorical.from_codes(numbers, self._pool.computers.computer)

    def _overhead_seconds(self) -> Any:
        """Time in the system less the runtime. A job that isn't done counts all the time that it has lost so far."""
        s = self._final
        outcomes, until = s.jobs["outcome"].copy(), s.jobs["left"].copy()
        # `left` of a job that is running at the end is when that attempt began.
        unfinished = np.flatnonzero(outcomes == state.UNFINISHED)
        is_waiting = (s.jobs["attempts"][unfinished] == 0) | (s.jobs["computer"][unfinished] == NONE)
        until[unfinished[is_waiting]] = self._pool.end - self._pool.start
        return until - s.submit - np.where(outcomes == state.COMPLETED, self._pool.jobs.runtime.to_numpy(), 0)


def _mean(values: Any) -> float:
    return float(values.mean()) if len(values) else np.nan
