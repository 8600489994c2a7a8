"""Run the batch engine: in one go, or in stages that can be copied and given another policy."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DayHours
from casestudies.cluster import Cluster, describe_cluster
from casestudies.errors import InputError, require_whole
from casestudies.jobs.table import Integers, checked_jobs, machine_cores
from casestudies.metadata import Metadata
from casestudies.simulators.batch.backfilling import Replanning
from casestudies.simulators.batch.calendar import Calendar
from casestudies.simulators.batch.fair_tree import AccountTree
from casestudies.simulators.batch.hooks import Engine
from casestudies.simulators.batch.job_tables import runs_so_far, schedule_table, take_in
from casestudies.simulators.batch.loop import ASKS_PYTHON, REACHED, advance
from casestudies.simulators.batch.machine import DayNightPartitions, Machine, Pool, Setting, as_machine
from casestudies.simulators.batch.multifactor import Multifactor, MultifactorState, refresh
from casestudies.simulators.batch.nodes.capacity import NodeCapacity, grow_if_full
from casestudies.simulators.batch.nodes.tables import placement_table
from casestudies.simulators.batch.own_rules import Moment, PythonParts, Scheduler
from casestudies.simulators.batch.policy import AnyPolicy, Policy, as_policy
from casestudies.simulators.batch.priority import DayNight, Priority
from casestudies.simulators.batch.queue import Queue, enqueue
from casestudies.simulators.compiling import NEVER, NONE
from casestudies.simulators.replay_rules import distinct_rows, jobs_to_replay, progress_bar
from casestudies.simulators.site_rules import sites_jobs, sites_nodes, sites_policy

# Compiled code hears no Ctrl-C, so it comes back this often.
_PASSES_PER_CALL = 1000


class Simulation:
    """A replay that can stop, be copied, change its policy and go on.

    Without a `machine`, it follows the site file with which the log was read, as `simulate` does.

    A job with a `preceding_job` is submitted `think_time` after that job ends, and no earlier than its own `submit`.
    With `office_hours`, its user only sees that end within those hours.
    A job with a `dependency` is submitted as usual, but no rule sees it until the jobs named there have ended.
    Nor does any see a job before its `eligible` time.

    A `Scheduler` or `Predictor` learns as it goes, so each simulation works on its own copy, which is in `policy`.
    """

    def __init__(
        self,
        jobs: pd.DataFrame,
        policy: AnyPolicy = "easy",
        machine: Machine | Cluster | None = None,
        *,
        office_hours: DayHours | None = None,
    ) -> None:
        self.policy = as_policy(policy)
        if machine is None:
            jobs = checked_jobs(jobs)
            cluster, notes = sites_nodes(jobs, self.policy)
            self.policy, unmodelled = sites_policy(jobs, self.policy, on_nodes=cluster is not None)
            jobs = sites_jobs(jobs, self.policy, cluster)
            Metadata(jobs).add_notes(*notes, *unmodelled)
            machine = cluster or Machine(machine_cores(jobs))
        jobs = jobs_to_replay(jobs)
        self._machine = machine = as_machine(machine)
        if cluster := machine.cluster:
            describe_cluster(jobs, cluster)
        self._jobs, self._state = jobs, state = take_in(jobs, machine, self.policy.limits)
        self._capacity: Any = NodeCapacity(jobs, state, cluster) if cluster else machine.placement._part(state)
        self._limits = self.policy.limits._part(self._jobs)
        self._priority: Any = None
        self._tree: AccountTree | None = None
        self._joined: Engine | None = None
        self._python: PythonParts | None = None
        self._lost_runs: list[Integers] = []  # Rows of job, start, place and end.
        self._reached = int(state.jobs["submit"][state.arrivals[0]]) if len(state.arrivals) else 0
        self._until: int | None = self._reached
        self._calendar = Calendar(machine, Metadata(jobs).timezone, office_hours, self._reached)
        self.switch(self.policy)

    def switch(self, policy: AnyPolicy) -> "Simulation":
        """Schedule by another policy from now on. Running jobs go on; waiting jobs lose their reservations."""
        policy = as_policy(policy)
        self._check(policy)
        self._close_pass()
        state, setting = self._state, Setting(self._jobs, self._state, self._machine, self._capacity)
        self._set_priority(policy.priority, setting)
        self._rules = [] if isinstance(policy.backfilling, Scheduler) else policy.backfilling._parts(setting)
        self.policy, self._joined, self._python = _with_own_learners(policy), None, None
        if own_rules := self.policy._own_rules:
            self._python = PythonParts(setting, own_rules, bool(self._limits))
        state.queue = Queue(len(self._jobs), self._lines(policy, setting))
        state.news = np.zeros((2 * len(self._jobs) if own_rules else 0, 2), np.int64)
        state.clock["asks_python"], state.clock["news"] = bool(own_rules), 0
        if state.clock["arrived"]:
            is_idle = state.jobs["start"] == NONE
            state.jobs["score"], state.jobs["estimate"][is_idle] = 0, state.jobs["request"][is_idle]
            for row in self._waiting_rows().tolist():
                self._engine.call(enqueue, row)
        self._calendar.begin(self._reached, policy.priority.hours if isinstance(policy.priority, DayNight) else None)
        return self

    def run(self, until: int | None = None, *, progress: bool = False) -> "Simulation":
        """Handle every event before the time `until`, or all of them."""
        stop, clock = NEVER if until is None else require_whole("until", until, minimum=0), self._state.clock
        self._engine.compiled(advance)  # Or the bar would show, and stand still.
        with progress_bar(len(self._jobs), progress) as bar:
            while self._go_on(stop, _PASSES_PER_CALL):
                if progress:
                    bar.update(min(int(clock["started"]), len(self._jobs)) - bar.n)
        if until is None and self._python:
            self._python.check_none_is_left(self._engine)
        self._reached = max(self._reached, int(clock["now"]) if until is None else stop)
        self._until = None if until is None or self._until is None else self._reached
        return self

    def step(self) -> Moment | None:
        """Go on to the next moment at which a job waits, for the caller to decide. None once every job has ended.

        The policy needs a `Scheduler`, which decides first. `Manual()` leaves everything to the caller.
        """
        if not isinstance(self.policy.backfilling, Scheduler):
            raise InputError("step needs a Scheduler in Python, such as Manual(); other rules stop with run(until)")
        while self._go_on(NEVER, _PASSES_PER_CALL):
            if (moment := self.moment) and moment.waiting:
                self._until = self._reached = moment.now + 1
                return moment
        self.run()
        return None

    @property
    def moment(self) -> Moment | None:
        """The one at which `step` stopped. A copy of the simulation can take another decision there."""
        return Moment(self._python, self._engine) if self._python and self._python.open_pass else None

    def copy(self) -> "Simulation":
        """An independent simulation in the same state."""
        fixed = [self._jobs, self._machine, self._machine.cluster, self._tree, self.policy.priority]
        if self._python:
            fixed.append(self._python.columns)
        return copy.deepcopy(self, {id(thing): thing for thing in fixed})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_joined": None}

    def schedule(self) -> pd.DataFrame:
        """The job table so far. A running job has the end that it is heading for; a waiting job has no start."""
        lost_runs = self._collect_lost_runs()
        return schedule_table(self._jobs, self._state.jobs, lost_runs, self._machine, self._capacity, self._until)

    def placements(self) -> pd.DataFrame:
        """A row for each node of each run so far: `job_id`, `node`, `start`, `end`, and the `cores`, `memory_mb` and
        `gpus` that it held there."""
        if not self._machine.cluster:
            raise InputError("placements are on nodes, so they need a Cluster as the machine")
        rows, runs, _ = runs_so_far(self._state.jobs, self._collect_lost_runs())
        return placement_table(self._capacity, self._machine.cluster, self._jobs.job_id.array[rows], runs)

    def fair_shares(self) -> pd.DataFrame:
        """What `sshare` would show, as of the last period's end: the table of `fair_tree`."""
        return self._refreshed_tree().table(self._priority.tree)

    def priorities(self) -> pd.DataFrame:
        """What `sprio` would show: the `priority` of each `job_id` that waits and isn't held."""
        self._refreshed_tree()
        waiting = np.sort(self._waiting_rows())
        for row in waiting.tolist():
            self._engine.call(MultifactorState.score, row, part=self._priority)
        priority = self._state.jobs["score"][waiting].astype(np.int64)
        return pd.DataFrame({"job_id": self._jobs.job_id.to_numpy()[waiting], "priority": priority})

    @property
    def _parts(self) -> list[Any]:
        return [part for part in (self._capacity, self._priority, self._limits, *self._rules) if part is not None]

    @property
    def _engine(self) -> Engine:
        self._joined = self._joined or Engine(self._state, self._parts)
        return self._joined

    def _go_on(self, stop: int, passes: int) -> bool:
        """Make up to so many passes, and say whether more may be due before `stop`."""
        clock = self._state.clock
        self._close_pass()
        if self._machine.cluster and grow_if_full(self._capacity):
            self._joined = None
        clock["passes_left"] = passes
        outcome = self._engine.call(advance, min(stop, self._calendar.next_change))
        if outcome == ASKS_PYTHON and self._python:
            self._python.before_pass(self._engine)
        self._collect_lost_runs()
        if outcome == REACHED:
            if self._calendar.next_change >= stop or self._calendar.is_over(self._state):
                return False
            self._calendar.turn(self._state, self._capacity)
        return True

    def _close_pass(self) -> None:
        if self._python:
            self._python.open_pass = None

    def _collect_lost_runs(self) -> list[Integers]:
        clock = self._state.clock
        if count := int(clock["lost_runs"]):
            self._lost_runs.append(np.insert(self._state.lost_runs[:count], 3, clock["now"], axis=1))
            clock["lost_runs"] = 0
        return self._lost_runs

    def _check(self, policy: Policy) -> None:
        rule, machine = policy.backfilling, self._machine
        if not isinstance(rule, Scheduler):
            if machine.cluster and not rule._runs_on_nodes:
                raise InputError(f"{type(rule).__name__} counts cores, so it needs a pool, not nodes")
            if rule._plans and not (machine.cluster or isinstance(machine.placement, Pool)):
                raise InputError("this backfilling plans by counting cores, so it needs a pool, not partitions")
        if (machine.reservations or machine.standing) and not isinstance(rule, Replanning):
            raise InputError("standing and users' reservations need the backfilling rule Replanning()")
        if policy.predictor is not None and isinstance(machine.placement, DayNightPartitions):
            raise InputError("fixed partitions can slow a job down, so they take no predictor")
        if policy.limits != self.policy.limits:
            raise InputError("a simulation keeps the limits that it began with")

    def _set_priority(self, priority: Any, setting: Setting) -> None:
        """Usage carries over from a multifactor priority with the same tree; otherwise it is counted from now."""
        if not isinstance(priority, Multifactor):
            self._priority, self._tree = priority._part(setting) if isinstance(priority, Priority) else None, None
            return
        if self._tree and getattr(self.policy.priority, "associations", None) == priority.associations:
            tree, records, association = self._refreshed_tree(), self._priority.tree, self._priority.association
        else:
            tree, association = priority._tree_for(self._jobs)
            records = tree.records()
        self._priority, self._tree = MultifactorState(priority, setting, records, association, self._last_second), tree

    def _lines(self, policy: Policy, setting: Setting) -> Integers:
        """Each job's line in the queue, if the rule and the priority both allow lines."""
        by_rule = None if isinstance(policy.backfilling, Scheduler) else policy.backfilling._line_traits(setting)
        by_priority = policy.priority._line_traits(self._priority) if isinstance(policy.priority, Priority) else None
        if by_rule is None or by_priority is None:
            return np.zeros(0, np.int64)
        records, limits = self._state.jobs, policy.limits
        traits = [*by_rule, *by_priority, records["cores"]]
        if self._machine.cluster:
            traits.append(self._capacity.shape_of)
        if self._limits:
            traits += [self._limits.kind, *self._limits.held.T, self._limits.is_exempt]
        if self._machine.has_announced_outages or limits.user_node_seconds or limits.account_node_seconds:
            traits.append(records["request"])
        return distinct_rows(len(records), traits)[0]

    def _refreshed_tree(self) -> AccountTree:
        if self._tree is None:
            raise InputError("fair shares and priorities need the priority Multifactor()")
        self._engine.call(refresh, self._last_second, part=self._priority)
        return self._tree

    @property
    def _last_second(self) -> int:
        """The last second whose events have been handled, or else the first of all."""
        clock = self._state.clock
        return max(self._reached - 1, int(clock["now"])) if clock["arrived"] else self._reached

    def _waiting_rows(self) -> Integers:
        """In order of arrival."""
        rows = np.flatnonzero(self._state.jobs["slot"] != NONE)
        return rows[np.argsort(self._state.jobs["arrival"][rows])]


def _with_own_learners(policy: Policy) -> Policy:
    if not (isinstance(policy.backfilling, Scheduler) or policy.predictor):
        return policy
    try:
        return copy.deepcopy(policy, {id(policy.priority): policy.priority})
    except TypeError as error:
        raise InputError(f"each simulation copies its scheduler and predictor, and that failed: {error}") from error
