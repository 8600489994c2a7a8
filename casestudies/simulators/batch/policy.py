"""A scheduling policy is a backfilling rule, a priority, limits and perhaps a predictor."""

import warnings
from dataclasses import dataclass, field
from inspect import isfunction

from casestudies.errors import InputError, unknown
from casestudies.simulators.batch.backfilling import (
    Backfilling,
    Conservative,
    Dynamic,
    Easy,
    FirstFit,
    Replanning,
    Strict,
)
from casestudies.simulators.batch.catalina import Catalina
from casestudies.simulators.batch.limits import Limits
from casestudies.simulators.batch.multifactor import Multifactor
from casestudies.simulators.batch.own_rules import OwnRules, Predictor, Rule, Scheduler, require_rule
from casestudies.simulators.batch.priority import Priority, SubmitOrder
from casestudies.simulators.batch.slurm_loops import SlurmLoops


@dataclass(frozen=True)
class Policy:
    """`priority` may also be a plain function of (job, now); the job with the highest value goes first.

    `predictor` is a `Predictor`, or a function of (job, now) that gives the seconds for which the job may run.
    """

    backfilling: Backfilling | Scheduler = field(default_factory=Easy)
    priority: Priority | Rule = field(default_factory=SubmitOrder)
    limits: Limits = field(default_factory=Limits)
    predictor: Predictor | Rule | None = None

    def __post_init__(self) -> None:
        for part in (self.backfilling, self.predictor):
            if isinstance(part, type):
                raise InputError(f"{part.__name__} is a class; write {part.__name__}()")
        if not isinstance(self.backfilling, Backfilling | Scheduler):
            hint = "; a priority comes second, as in Policy(Easy(), rule)" if isfunction(self.backfilling) else ""
            raise InputError(
                f"backfilling must be a rule such as Easy(), or a Scheduler, not {self.backfilling!r}{hint}"
            )
        if isinstance(self.priority, type) or not (isinstance(self.priority, Priority) or callable(self.priority)):
            raise InputError(f"priority must be a rule such as BigFirst() or a function, not {self.priority!r}")
        if isinstance(self.priority, Priority):
            _warn_of_unused_methods(self.priority)
        else:
            require_rule(self.priority)
        if not isinstance(self.limits, Limits):
            raise InputError(f"limits must be Limits(...), not {self.limits!r}")
        if isinstance(self.backfilling, Conservative) and self.limits._caps_running_work:
            raise InputError("a cap on running work would break conservative backfilling's reservations")
        if callable(self.predictor):
            require_rule(self.predictor, "predictor")
        elif not isinstance(self.predictor, Predictor | None):
            raise InputError(f"predictor must be a Predictor or a function of (job, now), not {self.predictor!r}")
        elif isinstance(self.predictor, Predictor) and type(self.predictor).estimate is Predictor.estimate:
            raise InputError(f"the predictor {type(self.predictor).__name__} needs a method estimate(self, job, now)")
        if not isinstance(self.backfilling, Scheduler):
            _warn_of_unused_methods(self.backfilling)
        elif type(self.backfilling).schedule is Scheduler.schedule:
            raise InputError(f"the scheduler {type(self.backfilling).__name__} needs a method schedule(self, moment)")
        else:
            require_rule(self.backfilling.schedule, "method", "moment")

    @property
    def _own_rules(self) -> OwnRules | None:
        order = getattr(self.backfilling, "order", None)
        rules = OwnRules(
            scheduler=self.backfilling if isinstance(self.backfilling, Scheduler) else None,
            priority=None if isinstance(self.priority, Priority) else self.priority,
            backfill_order=order if callable(order) else None,
            predictor=self.predictor,
        )
        return rules if any(rule is not None for rule in rules) else None


def _warn_of_unused_methods(rule: object) -> None:
    """The built-in rules are compiled, so a subclass can't change what they do."""
    own = [kind for kind in type(rule).__mro__[:-1] if not kind.__module__.startswith("casestudies.")]
    methods = [name for kind in own for name, value in vars(kind).items() if isfunction(value)]
    if names := [name for name in methods if name[:2] != "__" or name == "__call__"]:
        built_in = type(rule).__mro__[len(own)].__name__
        warnings.warn(
            f"{type(rule).__name__} runs as plain {built_in}, which is compiled and never calls {', '.join(names)}. "
            "Write a Scheduler with a method schedule(self, moment), or a priority as a function of (job, now).",
            stacklevel=4,
        )


NAMED_POLICIES = {
    "fcfs": Policy(Strict()),
    "first-fit": Policy(FirstFit()),
    "easy": Policy(Easy()),
    "conservative": Policy(Conservative()),
    "dynamic": Policy(Dynamic()),
    # Without Trestles' limits on cores and time, which would refuse other machines' jobs.
    "catalina": Policy(Replanning(), Catalina(), Limits(jobs_per_user=2)),
    "slurm": Policy(SlurmLoops(), Multifactor()),
}
AnyPolicy = str | Policy | Backfilling | Scheduler


def as_policy(policy: AnyPolicy) -> Policy:
    if isinstance(policy, Policy):
        return policy
    if isfunction(policy):
        raise InputError(f"a priority rule is only part of a policy; write Policy(Easy(), {policy.__name__})")
    if isinstance(policy, Backfilling | Scheduler | type):
        return Policy(policy)
    if not isinstance(policy, str) or policy.lower() not in NAMED_POLICIES:
        raise unknown("policy", policy, NAMED_POLICIES)
    return NAMED_POLICIES[policy.lower()]
