"""Workflows as graphs of tasks, and the wrappers that bundle their tasks into fewer jobs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import pandas as pd

from casestudies.errors import InputError, require_whole, unknown
from casestudies.jobs.table import job_table

WRAPPERS = ["vertical", "horizontal", "vertical-horizontal", "horizontal-vertical"]


@dataclass(frozen=True)
class Task:
    """What is submitted as one job. It may start once the tasks named in `after` have ended.

    A wrapper is a task too. Its `parts` are the plain tasks inside, as (task, seconds from the start, first core).
    """

    name: str
    cores: int
    runtime: int
    requested_time: int
    after: Sequence[str] = ()
    parts: tuple[tuple["Task", int, int], ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or any(c in ":," or c.isspace() for c in self.name):
            raise InputError(f"a task's name must be text without spaces, commas or colons, not {self.name!r}")
        for name in ("cores", "runtime", "requested_time"):
            require_whole(f"{name} of task {self.name}", getattr(self, name))
        if self.requested_time < self.runtime:
            raise InputError(f"task {self.name} runs for {self.runtime} seconds but asks for {self.requested_time}")
        after = [self.after] if isinstance(self.after, str) else self.after
        object.__setattr__(self, "after", tuple(dict.fromkeys(after)))

    @property
    def layout(self) -> tuple[tuple["Task", int, int], ...]:
        """The `parts`, or the task itself."""
        return self.parts or ((self, 0, 0),)

    @property
    def idle_core_seconds(self) -> int:
        return self.cores * self.runtime - sum(task.cores * task.runtime for task, _, _ in self.layout)


@dataclass(frozen=True)
class Workflow:
    """Tasks and their dependencies. They are kept by depth, so each comes after those that it waits for."""

    tasks: Sequence[Task]
    _original: "Workflow | None" = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        tasks = tuple(self.tasks)
        if not tasks or not all(isinstance(task, Task) for task in tasks):
            raise InputError("a workflow needs a list of one or more Task(...)")
        names = Counter(task.name for task in tasks)
        for task in tasks:
            if names[task.name] > 1:
                raise InputError(f"two tasks are named {task.name!r}")
            if absent := [name for name in task.after if name not in names]:
                raise InputError(f"task {task.name} waits for {absent[0]!r}, which is not in the workflow")
        depths = _depths(tasks)
        object.__setattr__(self, "tasks", tuple(sorted(tasks, key=lambda task: depths[task.name])))

    @classmethod
    def grid(cls, chains: int, length: int, cores: int, runtime: int, requested_time: int) -> "Workflow":
        """Independent `chains` of `length` equal tasks. One chain is a vertical workflow; length 1, a horizontal."""
        return cls(
            [
                Task(f"{chain}.{step}", cores, runtime, requested_time, [f"{chain}.{step - 1}"] if step > 1 else [])
                for chain in range(1, require_whole("chains", chains) + 1)
                for step in range(1, require_whole("length", length) + 1)
            ]
        )

    @cached_property
    def critical_path_seconds(self) -> int:
        """How long it takes if nothing waits for the machine."""
        ends: dict[str, int] = {}
        for task in self.tasks:
            ends[task.name] = task.runtime + max((ends[name] for name in task.after), default=0)
        return max(ends.values())

    @property
    def unwrapped_seconds(self) -> int:
        """The critical path before any wrapping, which can lengthen it by making tasks wait for each other."""
        return (self._original or self).critical_path_seconds

    @property
    def idle_core_seconds(self) -> int:
        """What its wrappers hold and don't use."""
        return sum(task.idle_core_seconds for task in self.tasks)

    def wrap(self, kind: str) -> "Workflow":
        """The same work in fewer jobs.

        `vertical` makes one job of each unbranched chain, and `horizontal` one of all tasks at the same depth.
        `vertical-horizontal` and `horizontal-vertical` do one and then the other.
        """
        if kind not in WRAPPERS:
            raise unknown("wrapper", kind, WRAPPERS)
        workflow = self
        for step in kind.split("-"):
            in_series = step == "vertical"
            groups = workflow._chains() if in_series else workflow._levels()
            home = {task.name: group[0].name for group in groups for task in group}
            workflow = Workflow([_bundle(group, in_series, home) for group in groups], self._original or self)
        return workflow

    def jobs(self, submit: int = 0, user: str = "workflow", prefix: str = "") -> pd.DataFrame:
        """A job table with every task submitted at once, held by its `dependency`. Ids are `prefix` and the name."""
        rows = [
            {
                "job_id": prefix + task.name,
                "submit": submit,
                "runtime": task.runtime,
                "cores": task.cores,
                "requested_time": task.requested_time,
                "user": user,
                "dependency": ":".join(prefix + name for name in task.after) or None,
            }
            for task in self.tasks
        ]
        return job_table(pd.DataFrame(rows).astype({"dependency": "str"}), source="generated: workflow")

    def _chains(self) -> list[list[Task]]:
        followers = Counter(name for task in self.tasks for name in task.after)
        by_last: dict[str, list[Task]] = {}
        for task in self.tasks:
            continues = len(task.after) == 1 and followers[task.after[0]] == 1
            by_last[task.name] = [*(by_last.pop(task.after[0]) if continues else []), task]
        return list(by_last.values())

    def _levels(self) -> list[list[Task]]:
        depths, levels = _depths(self.tasks), defaultdict(list)
        for task in self.tasks:
            levels[depths[task.name]].append(task)
        return list(levels.values())


def _depths(tasks: Sequence[Task]) -> dict[str, int]:
    graph = {task.name: task.after for task in tasks}
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(graph).static_order():
            depths[name] = 1 + max((depths[earlier] for earlier in graph[name]), default=0)
    except CycleError as error:
        raise InputError(f"tasks wait for each other in a circle: {', '.join(error.args[1])}") from error
    return depths


def _bundle(group: list[Task], in_series: bool, home: dict[str, str]) -> Task:
    """One job for the group, named after its first task. `home` names the job that each task went into."""
    name = group[0].name
    after = [home[earlier] for task in group for earlier in task.after if home[earlier] != name]
    if len(group) == 1:
        return replace(group[0], after=after)
    parts, seconds, core = [], 0, 0
    for task in group:
        parts += [(part, seconds + offset, core + first) for part, offset, first in task.layout]
        seconds, core = (seconds + task.runtime, 0) if in_series else (0, core + task.cores)
    cores, runtimes, requests = zip(*((task.cores, task.runtime, task.requested_time) for task in group), strict=True)
    if in_series:
        return Task(name, max(cores), sum(runtimes), sum(requests), after, tuple(parts))
    return Task(name, sum(cores), max(runtimes), max(requests), after, tuple(parts))
