"""Slow, literal schedulers on nodes. Everything is worked out afresh from the list of running jobs, every second."""

import math
from dataclasses import dataclass, field

from casestudies.cluster.hostlist import expand_hosts


@dataclass(eq=False)
class Job:
    submit: int
    runtime: int
    requested_time: int
    cores: int
    nodes: int
    memory_mb: int
    gpus: int
    queue: str
    user: str
    constraints: str
    array_id: int
    start: int | None = None
    held: dict = field(default_factory=dict)  # Cores by node.


class Oracle:
    """For jobs whose cores and GPUs divide evenly among their nodes, on nodes that stay up, without pre-emption."""

    def __init__(self, jobs, cluster, most_jobs_of_user=math.inf):
        self.jobs, self.most_jobs_of_user, self.running, self.queue = jobs, most_jobs_of_user, [], []
        self.nodes = {name: cluster.nodes[kind] for name, kind in zip(cluster.names, cluster.kinds, strict=True)}
        self.partitions = {partition.name: partition for partition in cluster.partitions}
        self.now, self.has_changed = min(job.submit for job in jobs), False
        while any(job.start is None for job in jobs):
            ended = [job for job in self.running if job.start + job.runtime == self.now]
            arrived = [job for job in jobs if job.submit == self.now]
            self.running = [job for job in self.running if job not in ended]
            self.queue = sorted(self.queue + arrived, key=lambda job: -self.partitions[job.queue].tier)
            self.has_changed |= bool(ended or arrived)
            self.one_second(bool(ended or arrived))
            self.now += 1

    def in_partition(self, job):
        return set(expand_hosts(self.partitions[job.queue].nodes))

    def suitable(self, job):
        cores, memory = (job.cores // job.nodes, job.memory_mb // job.nodes) if job.nodes else (0, 0)
        large = {name for name, node in self.nodes.items() if node.cores >= cores and node.memory_mb >= memory}
        return {
            name for name in self.in_partition(job) & large if job.constraints in (None, *self.nodes[name].features)
        }

    def is_capped(self, job):
        return sum(other.user == job.user for other in self.running) >= self.most_jobs_of_user

    def free(self, name, running):
        node, here = self.nodes[name], [job for job in running if name in job.held]
        is_taken_whole = any(self.partitions[job.queue].exclusive for job in here)
        return (
            0 if is_taken_whole else node.cores - sum(job.held[name] for job in here),
            node.memory_mb - sum(job.memory_mb * job.held[name] // job.cores for job in here),
            node.gpus - sum(job.gpus // job.nodes for job in here if job.gpus),
        )

    def offer(self, job, name, running):
        cores, memory, gpus = self.free(name, running)
        if self.partitions[job.queue].exclusive and cores < self.nodes[name].cores:
            return 0
        offer = max(n for n in range(cores + 1) if job.memory_mb * n // job.cores <= memory)
        if not job.nodes:
            return offer
        if offer < job.cores // job.nodes or gpus < job.gpus // job.nodes:
            return 0
        return offer if job.nodes == 1 and not job.gpus else job.cores // job.nodes

    def select(self, job, allowed, running):
        """Cores by node, or None."""
        offers = {name: self.offer(job, name, running) if name in allowed else 0 for name in self.nodes}
        if sum(offers.values()) < job.cores:
            return None
        stretches, previous = [], None
        for name, node in self.nodes.items():
            weight = node.weight if offers[name] else None
            if weight and weight != previous:
                stretches.append((weight, []))
            if previous := weight:
                stretches[-1][1].append(name)
        held = {}
        while left := job.cores - sum(held.values()):

            def badness(stretch, left=left):
                cores = sum(offers[name] for name in stretch[1])
                return stretch[0], cores < left, cores if cores >= left else -cores

            stretches.remove(best := min(stretches, key=badness))
            alone = [name for name in best[1] if offers[name] >= left and job.nodes < 2]
            for name in [min(alone, key=offers.get)] if alone else best[1]:
                if taken := min(offers[name], job.cores - sum(held.values())):
                    held[name] = taken
        return held

    def begin(self, job, held):
        job.start, job.held, self.has_changed = self.now, held, True
        self.queue.remove(job)
        self.running.append(job)

    def in_order(self, closes_partitions=True):
        is_open = set(self.nodes)
        for job in list(self.queue):
            if self.is_capped(job):
                continue
            if held := self.select(job, self.suitable(job) & is_open, self.running):
                self.begin(job, held)
            elif closes_partitions:
                is_open -= self.in_partition(job)


class Fcfs(Oracle):
    def one_second(self, is_event):
        if is_event:
            self.in_order()


class FirstFit(Oracle):
    def one_second(self, is_event):
        if is_event:
            self.in_order(closes_partitions=False)


class Slurm(Oracle):
    """After backfill.c and job_test.c of Slurm 22.05, but with a reservation's end rounded up, as later versions do."""

    def __init__(self, loops, *arguments):
        self.loops = loops
        super().__init__(*arguments)

    def one_second(self, is_event):
        if self.now % self.loops.sched_interval == 0 or (is_event and self.loops.default_queue_depth):
            self.in_order()
        if self.now % self.loops.bf_interval == 0 and self.has_changed:
            self.has_changed = False
            self.backfill()

    def backfill(self):
        self.reservations, tested, reserved, rejected = [], [], [], []
        for job in list(self.queue):
            of_user = sum(other.user == job.user for other in tested)
            is_array_done = job.array_id in rejected or reserved.count(job.array_id) >= self.loops.bf_max_job_array_resv
            if len(tested) == self.loops.bf_max_job_test:
                break
            if self.is_capped(job) or (job.array_id and is_array_done) or of_user == (self.loops.bf_max_job_user or -1):
                continue
            tested.append(job)
            has_place = self.plan(job)
            if job.start is None:
                (reserved if has_place else rejected).append(job.array_id)

    def unreserved(self, job, begin, end):
        taken = [nodes for first, last, nodes in self.reservations if first <= end and begin < last]
        return self.in_partition(job).difference(*taken)

    def plan(self, job):
        step, later, seconds = self.loops.bf_resolution, self.now, job.requested_time
        while later <= (last := self.now + 60 * self.loops.bf_window):
            begin, later = later, self.next_chance(job, later)
            time, held = self.will_run(job, self.suitable(job) & self.unreserved(job, begin, begin + seconds))
            time = max(time, begin)
            if time == self.now:
                self.begin(job, held)
                return True
            if time <= min(later, last):
                if set(held) <= self.unreserved(job, time, time + seconds - 1):
                    self.reservations.append(
                        (time // step * step, math.ceil((time + seconds) / step) * step, set(held))
                    )
                    return True
                later = time
        return False

    def next_chance(self, job, begin):
        """The first change of the plan that frees a node, among those in the job's time and the one after it."""
        end = begin + job.requested_time
        changes = sorted({time for first, last, _ in self.reservations for time in (first, last) if time > begin})
        for time in changes[: sum(time <= end for time in changes) + 2]:
            so_far = self.unreserved(job, begin, min(time - 1, end)) & self.unreserved(job, time - 1, time - 1)
            if self.unreserved(job, time, time) - so_far:
                return time
        return math.inf

    def will_run(self, job, allowed):
        if held := self.select(job, allowed, self.running):
            return self.now, held

        def end_of(other):
            return other.start + other.requested_time

        ahead = sorted(self.running, key=lambda other: (end_of(other), self.jobs.index(other)))
        left, window, base = list(self.running), 30, None
        while ahead:
            last = None
            while ahead:
                other = ahead.pop(0)
                if allowed.isdisjoint(other.held):
                    continue
                base = base or end_of(other) + window - end_of(other) % window
                left.remove(last := other)
                if ahead and end_of(ahead[0]) > base + window:
                    break
            window *= 2
            while ahead and end_of(ahead[0]) > base + window:
                window *= 2
            if last and (held := self.select(job, allowed, left)):
                return end_of(last), held
        return math.inf, None
