"""Each part of Catalina on a case small enough to check on paper."""

from dataclasses import fields

import pytest
from helpers import HOUR, jobs_of

from casestudies import InputError, simulate
from casestudies.simulators import (
    Catalina,
    Conservative,
    Limits,
    Machine,
    Policy,
    Qos,
    Replanning,
    Reservation,
    Simulation,
    StandingReservation,
)

NO_WEIGHTS = {field.name: 0 for field in fields(Catalina) if field.name.endswith("_weight")}
REPLANNING = Policy(Replanning())


def starts(*arguments, **keywords):
    return simulate(*arguments, **keywords).start.tolist()


def winner(weights, first=(10, 50, 3), second=(60, 50, 3), settings=None, **columns):
    """Which of two jobs gets the four-core machine when it falls free at 100. A tie goes to the first."""
    jobs = jobs_of((0, 100, 4), first, second, cores=4, **columns)
    priority = Catalina(**NO_WEIGHTS | weights, cores_per_node=1, **settings or {})
    return ["first", "second"][starts(jobs, Policy(Replanning(), priority))[1:].index(100)]


def test_there_are_ten_weights_and_without_them_the_oldest_job_wins():
    assert len(NO_WEIGHTS) == 10
    assert winner({}) == "first"


# The first job has waited 50 s longer, which is worth 50 points. Each term is weighed just under and over that.
@pytest.mark.parametrize(
    ("weight", "balance", "case"),
    [
        ("resource_weight", 50, {"second": (60, 50, 4)}),  # One node more.
        ("admin_weight", 10, {"admin_priority": [0, 0, 5]}),
        ("user_weight", 25, {"user_priority": [0, -2, None]}),
        ("expansion_weight", 50 / 2.2, {"second": (60, 10, 3)}),  # (10 + 40) / 10 against (50 + 90) / 50.
        ("wall_time_weight", 5, {"second": (60, 60, 3)}),
        ("qos_weight", 12.5, {"qos": [None, "other", "gold"], "settings": {"qos": {"gold": Qos(priority=4)}}}),
        # Their factors are 2.8 and 5, and the target is 6.
        (
            "target_expansion_weight",
            50 / (1 / 1 - 1 / 3.2),
            {"second": (60, 10, 3), "settings": {"default_qos": Qos(target_expansion=6)}},
        ),
        (
            "target_wait_weight",
            50 / 1e8,  # The second has reached its 40 s, and so the top; the first has no target.
            {"qos": [None, "slow", "fast"], "settings": {"qos": {"fast": Qos(target_wait_seconds=40)}}},
        ),
    ],
)
@pytest.mark.parametrize("age", ["queue_time_weight", "submit_time_weight"])
def test_each_term_against_the_two_ages(weight, balance, case, age):
    assert winner({age: 1, weight: 0.99 * balance}, **case) == "first"
    assert winner({age: 1, weight: 1.01 * balance}, **case) == "second"


def test_queue_time_counts_only_from_eligibility():
    jobs = jobs_of((0, 100, 1), (1, 100, 1), (2, 100, 1), (50, 100, 1), cores=1, user=list("xaab"))
    for weight, expected in [("submit_time_weight", [0, 100, 200, 300]), ("queue_time_weight", [0, 100, 300, 200])]:
        assert (
            starts(jobs, Policy(Replanning(), Catalina(**NO_WEIGHTS | {weight: 1}), Limits(jobs_per_user=1)))
            == expected
        )


def test_every_job_gets_a_reservation_and_none_is_kept():
    jobs = jobs_of((0, 10, 6), (0, 10, 8), (0, 10, 10), (0, 40, 2), (0, 10, 2), cores=10)
    assert starts(jobs, REPLANNING) == [0, 10, 20, 30, 0]
    # The first job ends early. Replanning gives the machine to the oldest job; conservative keeps the third's slot.
    early = jobs_of((0, 10, 1, 100), (0, 30, 1, 30), (0, 50, 2, 50), (0, 60, 1, 60), cores=2)
    assert starts(early, REPLANNING) == [0, 0, 30, 80]
    assert starts(early, Policy(Conservative())) == [0, 0, 70, 10]


def test_two_jobs_a_user_are_considered_but_any_number_may_run():
    flood = jobs_of(*[(0, 1000, 1)] * 5, (1, 1000, 1), user=list("aaaaab"))
    assert starts(flood, "catalina", 10) == [0, 0, 1, 1, 31, 1]
    assert starts(flood, Policy(Replanning(), limits=Limits(jobs_per_user=2)), 1) == [0, 1000, 2000, 3000, 4000, 5000]
    assert starts(flood, "catalina", 1)[5] == 3000  # It passes the two that became eligible after it.


def test_limits_on_cores_and_time_with_exceptions():
    rows = [
        (0, 1, 1024, 48 * HOUR),
        (0, 1, 1025, 1),
        (0, 1, 1, 49 * HOUR),
        (0, 1, 1, 336 * HOUR),
        (0, 1, 1, 337 * HOUR),
    ]
    jobs = jobs_of(*rows, cores=10368, time_exception=[False, False, None, True, True])
    result = simulate(jobs, Policy(Replanning(), limits=Limits(1024, 48 * HOUR, 336 * HOUR)))
    assert result.job_id.tolist() == ["1", "4"]
    assert result.attrs["skipped"] == {"over the limit on cores": 1, "over the time limit": 2}
    assert len(simulate(jobs, "catalina")) == 5


def test_a_users_reservation():
    machine = Machine(4, reservations=[Reservation("a", 100, 200, 3)])
    jobs = jobs_of((0, 101, 2), (0, 100, 2), (0, 500, 1), (120, 80, 3), (120, 10, 1), user=list("bbbab"))
    # The first job would run into it, and the last can't use its idle cores.
    assert starts(jobs, REPLANNING, machine=machine) == [200, 0, 0, 120, 200]


def test_an_on_demand_job_preempts_the_latest_started():
    jobs = jobs_of((0, 100, 2), (5, 100, 2), (20, 10, 2), cores=4, on_demand=[False, False, True])
    result = simulate(jobs, "catalina")
    assert result[["job_id", "start", "end"]].to_numpy().tolist() == [
        ["1", 0, 100],
        ["2", 30, 130],
        ["3", 20, 30],
        ["2", 5, 20],
    ]
    assert result.status[3] == "interrupted"
    assert starts(jobs.assign(preemptible=[True, False, True]), "catalina") == [30, 5, 20, 0]
    assert starts(jobs.assign(preemptible=[True, False, True], cores=[2, 2, 4]), "catalina") == [0, 5, 105]


def test_caps_on_running_node_seconds():
    jobs = jobs_of(*[(0, 100, 32)] * 4, (0, 900, 32), cores=320, user=list("aaabc"), account=list("ppppq"))
    assert starts(jobs, Policy(Replanning(), limits=Limits(user_node_seconds=200))) == [0, 0, 100, 0, 0]
    assert starts(jobs, Policy(Replanning(), limits=Limits(account_node_seconds=200))) == [0, 0, 100, 100, 0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda jobs: simulate(jobs.assign(user_priority=1), "catalina"), "can't be positive"),
        (lambda jobs: simulate(jobs.assign(admin_priority="high"), "catalina"), "must hold numbers"),
        (lambda jobs: simulate(jobs.assign(on_demand="yes"), "catalina"), "true or false"),
        (lambda jobs: simulate(jobs, machine=Machine(2, reservations=[Reservation("a", 0, 5, 1)])), "need the backf"),
        (lambda jobs: Machine(2, reservations=[Reservation("a", 0, 5, 2), Reservation("b", 4, 9, 1)]), "take 3 cores"),
        (lambda jobs: Simulation(jobs).switch("catalina"), "keeps the limits"),
        (lambda jobs: Qos(target_expansion=1), "above 1"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call(jobs_of((0, 5, 1), cores=2))


def test_on_a_cycle_jobs_start_only_at_its_multiples():
    jobs = jobs_of((10, 50, 4), (120, 500, 4), (130, 5, 4), cores=4)
    assert starts(jobs, Policy(Replanning(cycle_seconds=120))) == [120, 240, 840]


def test_a_standing_reservation_takes_only_small_short_jobs():
    machine = Machine(6, standing=StandingReservation(2, max_job_cores=1, max_request_seconds=10))
    jobs = jobs_of((0, 100, 4), (1, 11, 1), (2, 10, 2), (3, 10, 1), (3, 10, 1), (3, 10, 1), (4, 10, 5))
    schedule = simulate(jobs, REPLANNING, machine=machine)
    assert schedule.start.tolist() == [0, 100, 100, 3, 3, 13]
    assert schedule.attrs["skipped"] == {"wider than the machine": 1}
    with pytest.raises(InputError, match="Replanning"):
        simulate(jobs, "easy", machine=machine)
    with pytest.raises(InputError, match="leaving none"):
        Machine(2, standing=machine.standing)
