"""The priority of SDSC's Catalina scheduler: ten weighted terms, recomputed at every pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from casestudies.errors import InputError
from casestudies.jobs.table import real_numbers
from casestudies.simulators.batch.checked import Checked, Finite, FromOne, Positive
from casestudies.simulators.batch.machine import Setting
from casestudies.simulators.batch.priority import Priority
from casestudies.simulators.batch.queue import note_new_scores
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NONE, inlined, record

_TERMS = record("", "constant per_queue_second request target_expansion target_wait")
_TOP = 1e8  # A target term, once the target is reached.


@dataclass(frozen=True)
class Qos(Checked):
    """A quality of service: its base priority, and any targets at which its jobs jump to the head of the queue."""

    priority: Finite = 0
    target_expansion: Positive | None = None
    target_wait_seconds: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target_expansion is not None and self.target_expansion <= 1:
            raise InputError(f"target_expansion must be above 1, not {self.target_expansion}")


@dataclass(frozen=True)
class Catalina(Priority):
    """The terms are those of Moore et al., and the weights those that Catalina's source shipped with in 2012.

    A target term is 1 / (target - present value), and 1e8 once the target is reached. In effect it is a step.
    `qos` maps values of the column `qos` to their `Qos`; other jobs have `default_qos`.
    """

    resource_weight: Finite = 250  # For each node.
    admin_weight: Finite = 1  # Times the column admin_priority.
    user_weight: Finite = 1  # Times the column user_priority, which can't be positive.
    expansion_weight: Finite = 1
    queue_time_weight: Finite = 0.03  # For each second since the job became eligible.
    submit_time_weight: Finite = 1e-7
    wall_time_weight: Finite = 0  # For each second requested.
    qos_weight: Finite = 425
    target_expansion_weight: Finite = 1
    target_wait_weight: Finite = 1
    cores_per_node: FromOne = 32
    default_qos: Qos = field(default_factory=Qos)
    qos: Mapping[str, Qos] = field(default_factory=dict, hash=False)

    def _part(self, setting: Setting) -> "_Terms":
        return _Terms(self, setting)


class _Terms:
    def __init__(self, catalina: Catalina, setting: Setting) -> None:
        self.per_submit_second = float(catalina.submit_time_weight)
        self.target_expansion_weight = float(catalina.target_expansion_weight)
        self.target_wait_weight = float(catalina.target_wait_weight)
        jobs, records = setting.jobs, setting.state.jobs
        self.terms = terms = np.zeros(len(jobs), _TERMS)
        classes = [*catalina.qos.values(), catalina.default_qos]
        names = jobs["qos"].astype("str") if "qos" in jobs else [""] * len(jobs)
        table = np.array([[q.priority, q.target_expansion or np.inf, q.target_wait_seconds or np.inf] for q in classes])
        rows = pd.Index(list(catalina.qos), dtype="str").get_indexer(names)
        priority, terms["target_expansion"], terms["target_wait"] = table[rows].T
        terms["request"] = np.maximum(records["request"], 1)
        own = real_numbers(jobs, "user_priority")
        if (own > 0).any():
            raise InputError("user_priority can only lower a job's priority, so it can't be positive")
        terms["constant"] = (
            catalina.resource_weight * np.ceil(records["cores"] / catalina.cores_per_node)
            + catalina.admin_weight * real_numbers(jobs, "admin_priority")
            + catalina.user_weight * own
            + catalina.expansion_weight
            + catalina.wall_time_weight * records["request"]
            + catalina.qos_weight * priority
        )
        terms["per_queue_second"] = catalina.expansion_weight / terms["request"] + catalina.queue_time_weight

    def score_queue(self, s: BatchState) -> None:
        now = s.clock["now"]
        for position in range(s.queue.counts["listed"]):
            job = s.queue.listed[position]
            if job != NONE:
                terms, queued = self.terms[job], float(now - s.jobs[job]["eligible"])
                s.jobs[job]["score"] = (
                    terms["constant"]
                    + self.per_submit_second * (now - s.jobs[job]["submit"])
                    + terms["per_queue_second"] * queued
                    + self.target_expansion_weight * _urgency(terms["target_expansion"] - 1 - queued / terms["request"])
                    + self.target_wait_weight * _urgency(terms["target_wait"] - queued)
                )
        note_new_scores(s)


@inlined
def _urgency(gap: float) -> float:
    return 1 / max(gap, 1 / _TOP)
