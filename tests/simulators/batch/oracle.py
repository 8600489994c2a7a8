"""A slow, obvious scheduler. It keeps no index and no plan: every question is answered by looking at every job.

It works in UTC, and its calendar may change only on whole hours.
"""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from casestudies.simulators import (
    BigFirst,
    Catalina,
    Conservative,
    DayNight,
    DayNightPartitions,
    Dynamic,
    FirstFit,
    PowerOfTwo,
    Strict,
    SubmitOrder,
)

HOUR = 3600


@dataclass(eq=False)
class Job:
    submit: int
    runtime: int
    requested_time: int
    cores: int
    after: "Job | None" = None
    think_time: int = 0
    user: str = ""
    account: str = ""
    on_demand: bool = False
    eligible: int | None = None
    booking: object = None
    start: int | None = None
    end: int | None = None
    limit: int | None = None
    place: int | None = None
    promise: int | None = None


def is_day(hours, time):
    moment = datetime.fromtimestamp(time, UTC)
    return moment.weekday() < hours.days_per_week and hours.start_hour <= moment.hour < hours.end_hour


def next_hour_when(condition, time):
    time = (time // HOUR + 1) * HOUR
    while not condition(time):
        time += HOUR
    return time


def urgency(target, value):
    if target is None:
        return 0
    return min(1 / (target - value), 1e8) if value < target else 1e8


def catalina_priority(weights, job, now):
    """The paper's formula, term by term, for a job with no administrator's or user's value."""
    qos, queued, request = weights.default_qos, now - job.eligible, max(job.requested_time, 1)
    expansion = (request + queued) / request
    return (
        math.ceil(job.cores / weights.cores_per_node) * weights.resource_weight
        + expansion * weights.expansion_weight
        + queued * weights.queue_time_weight
        + (now - job.submit) * weights.submit_time_weight
        + job.requested_time * weights.wall_time_weight
        + qos.priority * weights.qos_weight
        + urgency(qos.target_expansion, expansion) * weights.target_expansion_weight
        + urgency(qos.target_wait_seconds, queued) * weights.target_wait_weight
    )


class Oracle:
    def __init__(self, jobs, policy, machine, office_hours=None):
        self.policy, self.machine, self.placement = policy, machine, machine.placement
        self.fixed = isinstance(self.placement, DayNightPartitions)
        self.jobs, self.arrived, self.running, self.lost_runs = jobs, [], [], []
        self.next_iteration, cycle = None, getattr(policy.backfilling, "cycle_seconds", 0)
        known = [job for job in jobs if job.after is None]
        self.now, conditions, unfinished = min(job.submit for job in known), None, len(jobs)
        while unfinished:
            ended = sorted((job for job in self.running if job.end == self.now), key=jobs.index)
            for job in ended:
                self.stop(job)
                unfinished -= 1
                seen = self.now
                if office_hours and not is_day(office_hours, seen):
                    seen = next_hour_when(lambda time: is_day(office_hours, time), seen)
                for follower in (other for other in jobs if other.after is job):
                    follower.submit = max(follower.submit, seen + follower.think_time)
                    known.append(follower)
            if any(outage.start == self.now and not outage.announced for outage in machine.outages):
                self.consider_more_jobs()
                for job in list(self.running):
                    self.kill(job)
            arrivals = sorted((job for job in known if job.submit == self.now), key=jobs.index)
            known = [job for job in known if job not in arrivals]
            self.arrived += arrivals

            before, conditions = conditions, self.look_at_calendar()
            due = [job.promise for job in self.waiting() if job.promise is not None and self.plans_ahead]
            if self.plans_ahead and before != conditions:
                for job in self.waiting():
                    job.promise = None
            if ended or arrivals or before != conditions or self.now in [*due, self.next_iteration]:
                self.next_iteration = None
                self.consider_more_jobs()
                if not self.down and cycle and self.now % cycle:
                    self.next_iteration = math.ceil(self.now / cycle) * cycle
                elif not self.down:
                    self.scheduling_pass(bool(ended))
            due = [job.promise for job in self.waiting() if job.promise is not None and self.plans_ahead]
            times = [job.end for job in self.running] + [job.submit for job in known] + due
            times += [] if self.next_iteration is None else [self.next_iteration]
            self.now = min([*times, (self.now // HOUR + 1) * HOUR])

    def scheduling_pass(self, after_completion):
        self.conservative_pass(after_completion) if self.plans_ahead else self.ordinary_pass()

    def kill(self, job):
        self.lost_runs.append((self.jobs.index(job), job.start, self.now))
        self.stop(job)
        job.start = job.promise = job.booking = None

    def consider_more_jobs(self):
        for job in self.waiting():
            if job.eligible is None and (job.on_demand or self.has_a_turn_free(job.user)):
                job.eligible = self.now

    def has_a_turn_free(self, user):
        considered = [job for job in self.waiting() if job.user == user and job.eligible is not None]
        return sum(not job.on_demand for job in considered) < (self.policy.limits.jobs_per_user or math.inf)

    def is_over_cap(self, job):
        limits = self.policy.limits
        for owner, cap in [("user", limits.user_node_seconds), ("account", limits.account_node_seconds)]:
            same = [other for other in self.running if getattr(other, owner) == getattr(job, owner)]
            running = sum(other.cores * other.requested_time for other in same)
            if cap and running and (running + job.cores * job.requested_time) / limits.cores_per_node > cap:
                return not job.on_demand
        own = [other.cores for other in self.running if other.user == job.user]
        is_full = len(own) >= (limits.user_running_jobs or math.inf)
        is_full |= sum(own) + job.cores > (limits.user_running_cores or math.inf)
        return bool(own) and is_full and not job.on_demand

    @property
    def plans_ahead(self):
        return isinstance(self.policy.backfilling, Conservative)

    def look_at_calendar(self):
        now, machine, priority = self.now, self.machine, self.policy.priority
        self.down = any(outage.start <= now < outage.end for outage in machine.outages)
        self.deadline = min([o.start for o in machine.outages if o.announced and o.start > now], default=math.inf)
        self.capacity = self.widest = ([machine.cores] + [n for time, n in machine.resizes if time <= now])[-1]
        self.day = isinstance(priority, DayNight) and is_day(priority.hours, now)
        self.partitions, self.sharing = (), False
        if self.fixed:
            hours, since = self.placement.hours, self.placement.timesharing_from
            self.partitions = sorted(self.placement.day if is_day(hours, now) else self.placement.night)
            self.widest, self.sharing = max(self.partitions), since is not None and now >= since
            self.deadline = min(self.deadline, next_hour_when(lambda t: is_day(hours, t) != is_day(hours, now), now))
        self.bookings = [booking for booking in machine.reservations if booking.start <= now < booking.end]
        return self.bookings, self.down, self.deadline, self.capacity, self.day, self.partitions, self.sharing

    def waiting(self):
        return [job for job in self.arrived if job.start is None]

    def queue(self):
        """The jobs that may start, best first."""
        priority = self.policy.priority
        jobs = [j for j in self.waiting() if j.cores <= self.widest and self.now + j.requested_time <= self.deadline]
        jobs = [job for job in jobs if job.eligible is not None]
        if isinstance(priority, Catalina):
            return sorted(jobs, key=lambda job: -catalina_priority(priority, job, self.now))
        if isinstance(priority, SubmitOrder):
            return jobs
        if not isinstance(priority, BigFirst | DayNight):
            return sorted(jobs, key=lambda job: -priority(job, self.now))
        big = [job for job in jobs if job.cores >= priority.big_share * self.machine.cores]
        small = [job for job in jobs if job not in big]
        if not self.day:
            return big + small
        limit = priority.day_limit_seconds
        return small + [job for job in big if limit is None or job.requested_time <= limit]

    def width(self, job):
        if not isinstance(self.placement, PowerOfTwo):
            return job.cores
        return min(next(2**n for n in range(30) if 2**n >= job.cores), self.capacity)

    def places(self, job, running):
        """Every place where the job could have cores to itself beside these jobs, best first."""
        if self.fixed:
            taken = {other.place for other in running}
            return [at for at, size in enumerate(self.partitions) if size >= job.cores and at not in taken]
        if not isinstance(self.placement, PowerOfTwo):
            return [0] if sum(other.cores for other in running) + job.cores <= self.capacity else []
        if len(running) >= (self.placement.max_partitions or math.inf):
            return []
        taken = {core for other in running for core in range(other.place, other.place + self.width(other))}
        width = self.width(job)
        return [at for at in range(0, self.capacity - width + 1, width) if taken.isdisjoint(range(at, at + width))]

    def places_now(self, job, never_share=None):
        places = self.places(job, self.running)
        for at, size in enumerate(self.partitions if self.sharing else ()):
            tenants = [other for other in self.running if other.place == at]
            if job.cores <= size <= self.placement.timeshare_cores and len(tenants) == 1 and at != never_share:
                last = max(tenants[0].limit, self.now + job.requested_time)
                if self.rescaled(last, round(100 * self.placement.slowdown), 100) <= self.deadline:
                    places.append(at)
        return places

    def rescaled(self, time, numerator, denominator):
        return self.now - (-(time - self.now) * numerator // denominator)

    def change_speed(self, jobs, numerator, denominator):
        for job in jobs:
            job.end, job.limit = (self.rescaled(time, numerator, denominator) for time in (job.end, job.limit))

    def begin(self, job, place):
        job.start, job.end, job.limit, job.place = (
            self.now,
            self.now + job.runtime,
            self.now + job.requested_time,
            place,
        )
        self.running.append(job)
        in_line = [other for other in self.waiting() if other.user == job.user and other.eligible is None]
        if in_line and not job.on_demand and self.has_a_turn_free(job.user):
            self.next_iteration = self.now + self.policy.limits.iteration_seconds
        tenants = [other for other in self.running if other.place == place]
        if self.fixed and len(tenants) == 2:
            self.change_speed(tenants, round(100 * self.placement.slowdown), 100)

    def stop(self, job):
        self.running.remove(job)
        if self.fixed:
            partners = [other for other in self.running if other.place == job.place]
            self.change_speed(partners, 100, round(100 * self.placement.slowdown))

    def running_at(self, time):
        return [job for job in self.running if job.limit > time]

    def ordinary_pass(self):
        rule, queue = self.policy.backfilling, self.queue()
        while queue and (self.is_over_cap(queue[0]) or self.places_now(queue[0])):
            job = queue.pop(0)
            if not self.is_over_cap(job):
                self.begin(job, self.places_now(job)[0])
        if not queue or isinstance(rule, Strict):
            return
        head, *rest = queue
        if isinstance(rule, FirstFit) and self.now - head.submit < (rule.reserve_after_seconds or math.inf):
            if rule.drain_share is None or head.cores < rule.drain_share * self.machine.cores:
                for job in rest:
                    if self.places_now(job) and not self.is_over_cap(job):
                        self.begin(job, self.places_now(job)[0])
            return
        if isinstance(rule, Dynamic) and head.promise is None:
            head.promise = self.reservation(head)[0] + rule.window_seconds
        for job in rest:
            if not self.places_now(job) or self.is_over_cap(job):
                continue
            shadow, reserved = self.reservation(head)
            places, end = self.places_now(job, never_share=reserved), self.now + job.requested_time
            harmless = [at for at in places if self.leaves_room(job, at, head, shadow, reserved)]
            if harmless:
                self.begin(job, harmless[0])
            elif places and isinstance(rule, Dynamic) and end <= head.promise:  # noqa: SIM102
                if job.cores * (shadow - self.now) > head.cores * (end - shadow):
                    self.begin(job, places[0])

    def reservation(self, job):
        time = min(other.limit for other in self.running if self.places(job, self.running_at(other.limit)))
        return time, self.places(job, self.running_at(time))[0]

    def leaves_room(self, job, place, head, shadow, reserved):
        job.place = place
        stays = [job] if self.now + job.requested_time > shadow else []
        return reserved in self.places(head, self.running_at(shadow) + stays)

    def conservative_pass(self, compress):
        queue = self.queue()
        for job in queue:
            if job.promise is None or compress:
                booked = [(other.promise, other) for other in queue if other is not job and other.promise is not None]
                booked += [(other.start, other) for other in self.running if other not in queue]
                spans = [(begin, begin + max(other.requested_time, 1), other.cores) for begin, other in booked]
                time = min(
                    begin
                    for begin in {self.now} | {end for _, end, _ in spans if end > self.now}
                    if self.fits_among(job, begin, spans)
                )
                if time + job.requested_time <= self.deadline:
                    job.promise = time
            if job.promise == self.now:
                self.begin(job, 0)

    def fits_among(self, job, begin, spans):
        moments = [begin] + [start for start, _, _ in spans if begin < start < begin + max(job.requested_time, 1)]
        return all(
            job.cores + sum(cores for start, end, cores in spans if start <= moment < end) <= self.capacity
            for moment in moments
        )


class ReplanningOracle(Oracle):
    def scheduling_pass(self, after_completion):
        for booking in self.bookings:
            for job in self.queue():
                used = sum(other.cores for other in self.running if other.booking is booking)
                fits = used + job.cores <= booking.cores and self.now + job.requested_time <= booking.end
                if job.user == booking.user and fits and not self.is_over_cap(job):
                    job.booking = booking
                    self.begin(job, 0)
        for job in self.queue() if (standing := self.machine.standing) else []:
            used = sum(other.cores for other in self.running if other.booking is standing)
            is_small = job.cores <= standing.max_job_cores and job.requested_time <= standing.max_request_seconds
            fits = used + job.cores <= standing.cores and self.now + job.requested_time <= self.deadline
            if is_small and fits and not self.is_over_cap(job):
                job.booking = standing
                self.begin(job, 0)
        while any(self.preempt_for(job) for job in self.queue() if job.on_demand):
            pass
        spans = self.spans(self.running)
        for job in self.queue():
            if self.is_over_cap(job):
                continue
            times = {self.now} | {end for _, end, _ in spans if end > self.now}
            time = min(begin for begin in times if self.fits_among(job, begin, spans))
            if time + job.requested_time <= self.deadline:
                spans.append((time, time + max(job.requested_time, 1), job.cores))
                if time == self.now:
                    self.begin(job, 0)

    def spans(self, jobs):
        running = [(job.start, job.start + max(job.requested_time, 1), job.cores) for job in jobs if not job.booking]
        running += [(0, math.inf, self.machine.standing.cores)] if self.machine.standing else []
        return running + [(booking.start, booking.end, booking.cores) for booking in self.machine.reservations]

    def preempt_for(self, job):
        victims = [other for other in self.running if not other.on_demand and not other.booking]
        victims.sort(key=lambda other: (other.start, self.jobs.index(other)), reverse=True)
        for count in range(len(victims) + 1):
            if self.fits_among(job, self.now, self.spans(j for j in self.running if j not in victims[:count])):
                self.begin(job, 0)
                for victim in victims[:count]:
                    self.kill(victim)
                return True
        return False
