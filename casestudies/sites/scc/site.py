"""Boston University's Shared Computing Cluster: its nodes, who owns them, its users and its rules."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, unix_seconds
from casestudies.errors import InputError, require_positive, require_share, require_whole, unknown
from casestudies.jobs.schema import ENVIRONMENTS
from casestudies.jobs.table import Integers
from casestudies.simulators.buy_in import Node, Queues, ShareTree, simulate_nodes
from casestudies.sites.parameters import machine_parameters, with_changes
from casestudies.sites.scc.submissions import Submissions

_PUBLIC_SEQUENCE = {"public": 1, "less loaded": 2, "shared": 3}  # Against the shared queues' 2.


def scc_site(**changes: Any) -> "SccSite":
    """Keywords replace parameters of data/sites/scc.toml."""
    return SccSite(*machine_parameters("scc", "scc", changes))


@dataclass(frozen=True)
class SccSite:
    """Boston University's shared and buy-in nodes, and their users. Make it with `scc_site`."""

    name: str
    parameters: dict[str, Any]

    @property
    def start(self) -> int:
        return unix_seconds(self.parameters["first_day"], self.parameters["timezone"])

    @property
    def end(self) -> int:
        p = self.parameters
        return unix_seconds(p["first_day"] + timedelta(days=require_whole("days", p["days"])), p["timezone"])

    def changed(self, **changes: Any) -> "SccSite":
        return replace(self, parameters=with_changes(self.name, self.parameters, changes))

    def steady(self, weeks: int) -> "SccSite":
        """A shorter period, with the buy-in side at its mean size throughout."""
        return replace(self, parameters=self.parameters | {"days": 7 * require_whole("weeks", weeks), "grows": False})

    def draw(self, rng: np.random.Generator, *, surrounded: bool = False) -> tuple[pd.DataFrame, list[Node]]:
        """What is submitted, and the nodes. They come together, because busier projects buy more.

        If `surrounded`, the period's heavy arrays also come before and after it, so that a short run neither starts
        empty nor drains. Those copies lie outside the table's `period`, and shouldn't be counted.
        """
        people_rng, nodes_rng, jobs_rng = rng.spawn(3)
        people = self._people(people_rng)
        bought = self._buy_in_nodes(people, nodes_rng)
        jobs = Submissions(self.parameters, self.start, self.end).jobs(people, bought, jobs_rng, surrounded)
        nodes = self._shared_nodes() + bought
        return jobs, [replace(node, since=0) if surrounded and node.since == self.start else node for node in nodes]

    def queues(self, **changes: Any) -> Queues:
        """The rules as this site reads the paper. Keywords are those of `Queues`, and replace them."""
        p = self.parameters
        if p["first_choice"] not in _PUBLIC_SEQUENCE:
            raise unknown("first_choice", p["first_choice"], _PUBLIC_SEQUENCE)
        rules = Queues(
            closed_while=p["closed_while"],
            user_slots_cover_public=p["slot_limit_covers_public"],
            shared_sequence=2,
            public_sequence=_PUBLIC_SEQUENCE[p["first_choice"]],
            public_environments=[name for name in ENVIRONMENTS if name != "MPI" or p["public_takes_mpi"]],
        )
        return replace(rules, **changes)

    def schedule(self, jobs: pd.DataFrame, nodes: list[Node], **changes: Any) -> pd.DataFrame:
        """Simulate under this site's rules. Keywords are as for `queues`."""
        p = self.parameters
        tree = ShareTree(
            require_positive("half_life_days", p["half_life_days"]) * DAY, ticket_weight=p["ticket_weight"]
        )
        return simulate_nodes(jobs, nodes, self.queues(**changes), tree)

    def _people(self, rng: np.random.Generator) -> pd.DataFrame:
        """Each user's project, and their share of the submissions in each environment."""
        from scipy.special import ndtri

        p, sides = self.parameters, []
        owners, share = require_whole("owner_users", p["owner_users"]), require_share("owner_share", p["owner_share"])
        for name, count, weight in [("owner", owners, share), ("other", p["users"] - owners, 1 - share)]:
            projects = require_whole(f"{name}_projects", p[f"{name}_projects"])
            if count < projects:
                raise InputError(f"{count} users can't fill {projects} {name} projects")
            joined = rng.choice(projects, count - projects, p=rng.dirichlet(np.ones(projects)))
            activity = rng.permutation(np.exp(p["activity_spread"] * ndtri((np.arange(count) + 0.5) / count)))
            habits = rng.dirichlet([require_positive("habit_shape", p["habit_shape"])] * len(ENVIRONMENTS), count)
            shares = pd.DataFrame(activity[:, None] * habits, columns=ENVIRONMENTS)
            project = [f"{name}{number + 1}" for number in [*range(projects), *joined]]
            sides.append((weight * shares / shares.sum()).assign(project=project, is_owner=name == "owner"))
        return pd.concat(sides, ignore_index=True)

    def _node_slots(self, side: str) -> Integers:
        """The two sizes in the numbers that give the side's cores, large first."""
        p = self.parameters
        (small, large), count = p["node_slots"], p[f"{side}_nodes"]
        larger, rest = divmod(p[f"{side}_cores"] - small * count, large - small)
        if rest or not 0 <= larger <= count:
            raise InputError(f"no {count} nodes of {small} and {large} slots have {p[f'{side}_cores']} cores")
        return np.repeat([large, small], [larger, count - larger])

    def _shared_nodes(self) -> list[Node]:
        p, slots = self.parameters, self._node_slots("shared")
        kept = [["MPI"]] * p["mpi_nodes"] + [["OMP"]] * p["omp_nodes"]
        takes = kept + [["single-slot", "OMP"]] * (len(slots) - len(kept))
        return [
            Node(int(size), since=self.start, environments=names) for size, names in zip(slots, takes, strict=False)
        ]

    def _buy_in_nodes(self, people: pd.DataFrame, rng: np.random.Generator) -> list[Node]:
        p, slots = self.parameters, self._node_slots("buy_in")
        owners = people[people.is_owner]
        demand = (owners[ENVIRONMENTS] @ p["work_shares"]).groupby(owners.project, sort=False).sum()
        shares = demand / demand.sum() if demand.sum() else np.full(len(demand), 1 / len(demand))
        owner = np.repeat(demand.index, 1 + rng.multinomial(len(slots) - len(demand), shares))
        order = rng.permutation(len(slots))
        cores = slots[order].cumsum()
        if p["grows"]:
            first_cores = 2 * p["mean_buy_in_cores"] - cores[-1]
            progress = ((cores - slots[order] / 2 - first_cores) / (cores[-1] - first_cores)).clip(0)
        else:
            order = order[cores <= p["mean_buy_in_cores"]]
            progress = np.zeros(len(order))
        since = self.start + (progress * (self.end - self.start)).astype(np.int64)
        return [Node(int(slots[node]), owner[node], int(time)) for node, time in zip(order, since, strict=True)]
