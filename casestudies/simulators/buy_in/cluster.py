"""The nodes, and the rules of the queues on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from casestudies.base.clock import HOUR, DayHours
from casestudies.errors import InputError, require_share, require_whole, unknown
from casestudies.jobs.schema import ENVIRONMENTS, MAX_CORES

CLOSING_RULES = ["running or waiting", "running", "waiting", "active anywhere"]


@dataclass(frozen=True)
class Node:
    """A shared node, or one that the project `owner` has bought. It takes jobs from the time `since` on.

    A bought node has a public queue if it `lends`.
    """

    slots: int
    owner: str | None = None
    since: int = 0
    environments: Sequence[str] = tuple(ENVIRONMENTS)
    lends: bool = True

    def __post_init__(self) -> None:
        if require_whole("a node's slots", self.slots) > MAX_CORES:
            raise InputError(f"a node can't have {self.slots} slots")
        require_whole("a node's since", self.since, minimum=0)
        object.__setattr__(self, "environments", _environments(self.environments))
        object.__setattr__(self, "owner", None if self.owner is None else str(self.owner))


@dataclass(frozen=True)
class Queues:
    """Who may use which node. The defaults are the SCC's, and docs/scc.md explains each."""

    public_limit_seconds: int | None = 12 * HOUR  # None turns public queues off.
    closed_while: str = "running or waiting"
    user_slots: int | None = 512  # On shared nodes. None for no limit.
    user_slots_cover_public: bool = False
    shared_sequence: int = 1  # A buy-in queue's is 0, and the lowest is preferred.
    public_sequence: int = 2
    round_seconds: int = 15
    peak_hours: DayHours = field(default_factory=lambda: DayHours(9, 18))
    off_peak_user_slots: int | None = None  # None for the same as at the peak.
    off_peak_charge: float = 1  # The part of off-peak usage that counts against priority.
    public_environments: Sequence[str] = tuple(ENVIRONMENTS)

    def __post_init__(self) -> None:
        object.__setattr__(self, "public_environments", _environments(self.public_environments))
        for name in ("public_limit_seconds", "user_slots", "off_peak_user_slots"):
            if getattr(self, name) is not None:
                require_whole(name, getattr(self, name))
        for name in ("shared_sequence", "public_sequence", "round_seconds"):
            require_whole(name, getattr(self, name))
        require_share("off_peak_charge", self.off_peak_charge)
        if self.closed_while not in CLOSING_RULES:
            raise unknown("rule for closing public queues", self.closed_while, CLOSING_RULES)
        if self.off_peak_user_slots is not None and self.off_peak_user_slots < (self.user_slots or float("inf")):
            raise InputError("off_peak_user_slots relaxes user_slots, so it can't be lower")


def _environments(given: Sequence[str]) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(given)
    for name in names:
        if name not in ENVIRONMENTS:
            raise unknown("parallel environment", name, ENVIRONMENTS)
    return names
