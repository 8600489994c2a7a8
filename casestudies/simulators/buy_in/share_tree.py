"""The priority of Liao et al., equations 1 to 3: share-tree tickets over decayed usage, urgency and user priority.

Usage decays, but updating every account at every round would be slow. So it is kept in units that inflate with time:
an account's true usage is (usage + running * accrued) / inflation, where only the last two move.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from casestudies.base.clock import HOUR, WEEK
from casestudies.errors import require_positive, require_share, unknown
from casestudies.simulators.buy_in.state import DispatchState
from casestudies.simulators.compiling import inlined, kernel

TICKET_RULES = ["paper", "grid engine"]
_TICKETS = 1e4
_MOST_MEAN_LIVES = 10  # Of inflation, before the units are reset.


@dataclass(frozen=True)
class ShareTree:
    """`shares` maps projects to their shares; the others have 1. The three weights are equation 3's.

    `tickets` follow the "paper", or the source of "grid engine".
    """

    half_life_seconds: float = WEEK
    shares: Mapping[str, float] = field(default_factory=dict, hash=False)
    user_weight: float = 0.2
    urgency_weight: float = 0.02
    ticket_weight: float = 1
    tickets: str = "paper"

    def __post_init__(self) -> None:
        if self.tickets not in TICKET_RULES:
            raise unknown("rule for tickets", self.tickets, TICKET_RULES)
        require_positive("half_life_seconds", self.half_life_seconds)
        for project, shares in self.shares.items():
            require_positive(f"the shares of {project}", shares)
        for name in ("user_weight", "urgency_weight", "ticket_weight"):
            require_share(name, getattr(self, name))


@kernel
def advance_usage(s: DispatchState) -> None:
    v = s.variables
    life = v["mean_life"]
    if v["now"] - v["usage_epoch"] < _MOST_MEAN_LIVES * life:
        inflation = math.exp((v["now"] - v["usage_epoch"]) / life)
        v["accrued"] += v["charge"] * life * (inflation - v["inflation"])
        v["inflation"] = inflation
    else:
        lost = -math.expm1((v["usage_time"] - v["now"]) / life)
        for row in range(len(s.accounts)):
            account = s.accounts[row]
            earlier = (account["usage"] + account["running"] * v["accrued"]) / v["inflation"]
            account["usage"] = earlier * (1 - lost) + account["running"] * v["charge"] * life * lost
        v["usage_epoch"], v["inflation"], v["accrued"] = v["now"], 1.0, 0.0
    v["usage_time"] = v["now"]


@inlined
def change_running(s: DispatchState, member: int, slots: int) -> None:
    for row in (member, s.accounts[member]["project"]):
        s.accounts[row]["running"] += slots
        s.accounts[row]["running_jobs"] += 1 if slots > 0 else -1
        s.accounts[row]["usage"] -= slots * s.variables["accrued"]


@inlined
def change_waiting(s: DispatchState, member: int, jobs: int) -> None:
    account = s.accounts[member]
    had_any = account["waiting"] > 0
    account["waiting"] += jobs
    s.accounts[account["project"]]["waiting"] += int(account["waiting"] > 0) - int(had_any)


@kernel
def prioritize(s: DispatchState, candidates: int) -> None:
    """Give a priority to the first `candidates` of `DispatchState.candidates`, on the scale of all that wait.

    The tickets aren't divided by the waiting projects' total shares, since equation 2 removes any common factor.
    """
    v = s.variables
    if v["is_grid_engine"]:
        _find_best_members(s)
    fewest_tickets = fewest_slots = lowest_own = math.inf
    most_tickets = most_slots = highest_own = -math.inf
    for position in range(v["active_lines"]):
        line = s.lines[s.active[position]]
        member, project = s.accounts[line["member"]], s.accounts[line["project"]]
        if v["is_grid_engine"]:
            within_project = _claim(s, line["member"]) / project["tickets"]
            tickets = project["shares"] ** 2 * _claim(s, line["project"]) * within_project
        else:
            usage = _slot_hours(s, line["member"]) + _slot_hours(s, line["project"])
            tickets = _TICKETS * project["shares"] / (project["waiting"] * member["waiting"] * (1 + usage))
        member["tickets"] = tickets
        fewest_tickets, most_tickets = min(fewest_tickets, tickets), max(most_tickets, tickets)
        fewest_slots, most_slots = min(fewest_slots, line["slots"]), max(most_slots, line["slots"])
        lowest_own, highest_own = min(lowest_own, line["user_priority"]), max(highest_own, line["user_priority"])
    for position in range(candidates):
        line = s.lines[s.candidates[position]]
        line["priority"] = (
            v["user_weight"] * _normalized(line["user_priority"], lowest_own, highest_own)
            + v["urgency_weight"] * _normalized(line["slots"], fewest_slots, most_slots)
            + v["ticket_weight"] * _normalized(s.accounts[line["member"]]["tickets"], fewest_tickets, most_tickets)
        )


@inlined
def _slot_hours(s: DispatchState, row: int) -> float:
    v, account = s.variables, s.accounts[row]
    return (account["usage"] + account["running"] * v["accrued"]) * (1 / (v["inflation"] * HOUR))


@inlined
def _claim(s: DispatchState, row: int) -> float:
    """Grid Engine gives an account's k-th waiting job its entitlement over (its running jobs + k). Here k is 1."""
    return 1 / ((1 + _slot_hours(s, row)) * (1 + s.accounts[row]["running_jobs"]))


@inlined
def _find_best_members(s: DispatchState) -> None:
    """Keep the highest claim among a project's waiting members as its `tickets`."""
    for position in range(s.variables["active_lines"]):
        s.accounts[s.lines[s.active[position]]["project"]]["tickets"] = 0
    for position in range(s.variables["active_lines"]):
        line = s.lines[s.active[position]]
        project = s.accounts[line["project"]]
        project["tickets"] = max(project["tickets"], _claim(s, line["member"]))


@inlined
def _normalized(value: float, lowest: float, highest: float) -> float:
    """Equation 2 as the prose has it. As printed, it would give the largest value 0."""
    # A spread that is only rounding must not be blown up to the whole scale.
    return (value - lowest) / (highest - lowest) if highest - lowest > 1e-9 * abs(highest) else 0.0
