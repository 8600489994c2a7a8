"""All that the loop and the parts may ask of each other.

A part is a state: see compiling.py. A method of it with one of the names below, such as
`def take(self, s, job, place)`, is compiled by itself when a run first uses that part, and kernels reach it as
`hooks.take(s, job, place)`. Where no part has the method, the call does nothing and gives the number stated here.
Any other public method is refused, since nothing would call it.
"""

from collections.abc import Callable, Iterable
from functools import partial
from inspect import getmembers, isfunction
from typing import Any

import numpy as np

from casestudies.errors import InputError, unknown
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, Bound, address_of, callable_on
from casestudies.simulators.lowering import IS_COMPILED, call_through

NAMES: list[str] = []


def _hook(name: str, otherwise: int | None = None) -> Callable[..., Any]:
    NAMES.append(name)
    return call_through(len(NAMES) - 1, otherwise)


# The capacity.
find_place = _hook("find_place", NONE)  # (job, may_use_reserved): where it can start now, or NONE.
take = _hook("take")  # (job, place)
release = _hook("release")  # (job)
reserve = _hook("reserve", NEVER)  # (job): keep its place at the earliest time that it could fit, and return that time.
drop_reservation = _hook("drop_reservation")
room = _hook("room", 0)  # (may_use_reserved): no wider job can start now.
evacuate = _hook("evacuate")  # The calendar has changed, and may have taken nodes away.

# The priority.
catch_up = _hook("catch_up")  # The clock has moved on, and nothing has happened at the new time yet.
score = _hook("score")  # (job): set the score of one that joins the queue.
score_queue = _hook("score_queue")  # A pass is about to be made.
tier_of = _hook("tier_of", 0)  # (job): 0 to go first, 1 to go after those, NONE to be held back.
charge = _hook("charge")  # (job): it has stopped.

# The backfilling rule.
may_start = _hook("may_start", 1)  # False if no job could start in any order, which saves scoring them.
schedule = _hook("schedule")  # Make a pass.
note_queued = _hook("note_queued")  # (job)
note_start = _hook("note_start")  # (job)
note_stop = _hook("note_stop")  # (job)
forget_plan = _hook("forget_plan")  # The calendar or an expected end has changed.

# What Slurm's loops plan with: a count of cores, or named nodes.
open_partitions = _hook("open_partitions")
close_partition = _hook("close_partition", 0)  # (job): it is blocked. Returns whether other nodes are still open.
begin_plan = _hook("begin_plan")
fits_plan = _hook("fits_plan", 0)  # (job): whether it could start now without delaying what is planned.
add_to_plan = _hook("add_to_plan", NEVER)  # (job): start it or reserve for it, and return its start, or NEVER.
may_hinder = _hook("may_hinder", 1)  # (job): whether its reservation might take nodes from the last job that fitted.
start_early = _hook("start_early")  # (job): start it, though some jobs ahead of it aren't planned yet.

# The limits.
take_turn = _hook("take_turn", 1)  # (job): whether one that arrives joins the queue at once.
promote = _hook("promote", 0)  # Queue the jobs whose turn has come, and count them.
is_over_cap = _hook("is_over_cap", 0)  # (job)
count_start = _hook("count_start")  # (job)
count_stop = _hook("count_stop")  # (job)
count_requeue = _hook("count_requeue")  # (job)


class Engine:
    """The loop's state with its parts' code plugged in. It holds addresses, so it can't be copied or saved."""

    def __init__(self, state: BatchState, parts: Iterable[Any]) -> None:
        state.hooks = np.zeros((len(NAMES), 2), np.int64)
        self._state, self._parts = Bound(state), {type(part): Bound(part) for part in parts}
        self._functions: dict[Callable[..., Any], Callable[..., Any]] = {}
        if not IS_COMPILED:
            self._state.argument.hooks = [None] * len(NAMES)
        owners: dict[str, str] = {}
        for kind, part in self._parts.items():
            for name, method in getmembers(kind, isfunction):
                if name.startswith("_"):
                    continue
                if name not in NAMES:
                    raise unknown(f"hook of {kind.__name__}", name, NAMES)
                if name in owners:  # Or the last would silently replace the other.
                    raise InputError(
                        f"only one part can have the hook {name}, but {owners[name]} and {kind.__name__} do"
                    )
                owners[name] = kind.__name__
                if IS_COMPILED:
                    state.hooks[NAMES.index(name)] = address_of(method, part, self._state), part.argument
                else:
                    self._state.argument.hooks[NAMES.index(name)] = partial(method, part.argument)

    def call(self, function: Callable[..., Any], *numbers: int, part: Any = None) -> Any:
        """Run `function(s, *numbers)`, or `function(part, s, *numbers)`, compiled."""
        return self.compiled(function, part)(*numbers)

    def compiled(self, function: Callable[..., Any], part: Any = None) -> Callable[..., Any]:
        if function not in self._functions:
            own = [] if part is None else [self._parts[type(part)]]
            self._functions[function] = callable_on(function, *own, self._state)
        return self._functions[function]
