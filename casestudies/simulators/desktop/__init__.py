"""A pool of desktop computers that people and HTCondor jobs share. See docs/newcastle.md."""

from casestudies.simulators.desktop.completion import completion_probability
from casestudies.simulators.desktop.files import read_pool, write_pool
from casestudies.simulators.desktop.policies import (
    P1,
    P2,
    P3,
    P4,
    RB1,
    RB2,
    RB3,
    RB4,
    U1,
    U2,
    U3,
    U4,
    Arrival,
    Idle,
    PowerPolicy,
    RebootPolicy,
    SeatPolicy,
)
from casestudies.simulators.desktop.pool import DesktopPool, Nights
from casestudies.simulators.desktop.simulation import PoolRun, simulate_pool

__all__ = [
    "P1",
    "P2",
    "P3",
    "P4",
    "RB1",
    "RB2",
    "RB3",
    "RB4",
    "U1",
    "U2",
    "U3",
    "U4",
    "Arrival",
    "DesktopPool",
    "Idle",
    "Nights",
    "PoolRun",
    "PowerPolicy",
    "RebootPolicy",
    "SeatPolicy",
    "completion_probability",
    "read_pool",
    "simulate_pool",
    "write_pool",
]
