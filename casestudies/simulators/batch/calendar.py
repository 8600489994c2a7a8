"""Whatever changes with the clock and not with the jobs: day and night, outages, resizes, reservations.

The compiled loop knows no calendar. It is stopped at each change, and the new conditions are written into its state.
"""

from bisect import bisect_right
from typing import Any

import numpy as np

from casestudies.base.clock import WEEK, DayHours
from casestudies.simulators.batch.machine import DayNightPartitions, Machine
from casestudies.simulators.batch.nodes.capacity import set_down
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER
from casestudies.simulators.sorted_list import length


class Calendar:
    def __init__(self, machine: Machine, timezone: str | None, office_hours: DayHours | None, now: int) -> None:
        self._machine, self._timezone, self._office_hours = machine, timezone, office_hours
        self._downtimes = machine.cluster.down if machine.cluster else ()
        spans: list[Any] = [*machine.outages, *machine.reservations, *self._downtimes]
        times = [time for span in spans for time in (span.start, span.end)] + [time for time, _ in machine.resizes]
        if isinstance(machine.placement, DayNightPartitions) and machine.placement.timesharing_from is not None:
            times.append(machine.placement.timesharing_from)
        self._dated_changes = sorted(times)
        self._crashes = {outage.start for outage in machine.outages if not outage.announced}
        self._announced_starts = [outage.start for outage in machine.outages if outage.announced]
        self._last_progress = (0, now)  # So many jobs had started by then.
        self.begin(now, None)

    def begin(self, now: int, priority_hours: DayHours | None) -> None:
        """For a new policy, to which all conditions are new."""
        self.next_change, self._priority_hours = now, priority_hours
        self.conditions: list[Any] = []

    def turn(self, s: BatchState, capacity: Any) -> None:
        """Go on to the next change. If the scheduler faces anything new, it looks at held jobs again, and replans."""
        now, machine, placement = self.next_change, self._machine, self._machine.placement
        is_day, day_changes = self._phase(self._priority_hours, now)
        are_users_in, users_change = self._phase(self._office_hours, now)
        partitions, shared_width, reboot = [], 0, NEVER
        if isinstance(placement, DayNightPartitions):
            by_day, reboot = self._phase(placement.hours, now)
            partitions = sorted(placement.day if by_day else placement.night)
            if placement.timesharing_from is not None and now >= placement.timesharing_from:
                shared_width = placement.timeshare_cores
        self.next_change = min(day_changes, users_change, reboot, _first_after(self._dated_changes, now))
        s.clock["users_back"] = 0 if are_users_in or self._office_hours is None else users_change
        s.clock["crashed"] = now in self._crashes

        begun = bisect_right(machine.outages, now, key=lambda outage: outage.start)
        size = next((cores for time, cores in reversed(machine.resizes) if time <= now), machine.cores)
        on_clock = {
            "is_day": is_day,
            "is_down": begun > 0 and now < machine.outages[begun - 1].end,
            "capacity": size - machine.standing_cores,
            "widest": max(partitions, default=size - machine.standing_cores),
            "deadline": min(reboot, _first_after(self._announced_starts, now)),
        }
        booked = [booking for booking in machine.reservations if booking.start <= now < booking.end]
        down = [span for span in self._downtimes if span.start <= now < span.end]
        conditions = [on_clock, partitions, shared_width, booked, down]
        if conditions == self.conditions and not s.clock["crashed"]:
            return
        self.conditions = conditions
        s.clock["free"] += on_clock["capacity"] - s.clock["capacity"]
        for name, value in on_clock.items():
            s.clock[name] = value
        if partitions:
            capacity.sizes[:] = np.pad(partitions, (0, len(capacity.sizes) - len(partitions)))
            capacity.now["shared_width"] = shared_width
        if machine.cluster:
            set_down(capacity, machine.cluster, down)
        s.clock["calendar_changed"], s.clock["wake"] = True, now

    def is_over(self, s: BatchState) -> bool:
        """Whether no job will ever start or end again. Day and night alone would go on for ever."""
        started = int(s.clock["started"])
        is_busy = length(s.ends) or length(s.released) or s.clock["next_arrival"] < len(s.arrivals)
        if is_busy or started != self._last_progress[0]:
            self._last_progress = (started, self.next_change)
        last_change = max([self._last_progress[1], *self._dated_changes[-1:]])
        return not is_busy and (s.clock["arrived"] == started or self.next_change > last_change + 3 * WEEK)

    def _phase(self, hours: DayHours | None, now: int) -> tuple[bool, int]:
        return (False, NEVER) if hours is None else hours.phase(now, self._timezone)


def _first_after(times: list[int], now: int) -> int:
    position = bisect_right(times, now)
    return times[position] if position < len(times) else NEVER
