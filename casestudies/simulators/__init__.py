"""Simulators: what happens to the jobs that arrive."""

from casestudies.cluster import Cluster, Down, Nodes, Partition, PreemptibleQos
from casestudies.simulators.batch.backfilling import Conservative, Dynamic, Easy, FirstFit, Replanning, Strict
from casestudies.simulators.batch.catalina import Catalina, Qos
from casestudies.simulators.batch.fair_tree import Account, User, fair_tree
from casestudies.simulators.batch.limits import Cap, Limits
from casestudies.simulators.batch.machine import (
    DayNightPartitions,
    Machine,
    Outage,
    Pool,
    PowerOfTwo,
    Reservation,
    StandingReservation,
)
from casestudies.simulators.batch.multifactor import Multifactor
from casestudies.simulators.batch.own_rules import Manual, Predictor, RecentRuntimes, Scheduler
from casestudies.simulators.batch.policy import Policy
from casestudies.simulators.batch.priority import BigFirst, DayNight, SubmitOrder
from casestudies.simulators.batch.simulation import Simulation
from casestudies.simulators.batch.slurm_loops import SlurmLoops
from casestudies.simulators.comparison import compare_policies
from casestudies.simulators.replay import simulate
from casestudies.simulators.slurm.settings import read_slurm_settings

__all__ = [
    "Account",
    "BigFirst",
    "Cap",
    "Catalina",
    "Cluster",
    "Conservative",
    "DayNight",
    "DayNightPartitions",
    "Down",
    "Dynamic",
    "Easy",
    "FirstFit",
    "Limits",
    "Machine",
    "Manual",
    "Multifactor",
    "Nodes",
    "Outage",
    "Partition",
    "Policy",
    "Pool",
    "PowerOfTwo",
    "Predictor",
    "PreemptibleQos",
    "Qos",
    "RecentRuntimes",
    "Replanning",
    "Reservation",
    "Scheduler",
    "Simulation",
    "SlurmLoops",
    "StandingReservation",
    "Strict",
    "SubmitOrder",
    "User",
    "compare_policies",
    "fair_tree",
    "read_slurm_settings",
    "simulate",
]
