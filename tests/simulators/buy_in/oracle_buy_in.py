"""The shared/buy-in policy, literally: a round at every event and every tick, each sorting all the waiting jobs."""

import math
from collections import Counter
from types import SimpleNamespace


def normalized(values):
    low, high = min(values), max(values)
    return [(value - low) / (high - low) if high - low > 1e-9 * abs(high) else 0 for value in values]


class LiteralCluster:
    def __init__(self, table, nodes, queues, tree):
        self.nodes, self.queues, self.tree = nodes, queues, tree
        self.jobs = [SimpleNamespace(**row, start=None) for row in table.to_dict("records")]
        self.waiting, self.running, self.usage = [], [], Counter()

    def run(self):
        """(start, class of queue, first node) of each job."""
        coming, self.now = sorted(self.jobs, key=lambda job: job.eligible), min(job.eligible for job in self.jobs)
        while coming or self.waiting:
            self.running = [job for job in self.running if job.start + job.runtime > self.now]
            while coming and coming[0].eligible == self.now:
                self.waiting.append(coming.pop(0))
            self.is_peak, phase_ends = self.queues.peak_hours.phase(self.now, None)
            if self.waiting:
                self.round()
            tick = (self.now // self.queues.round_seconds + 1) * self.queues.round_seconds
            events = [job.start + job.runtime for job in self.running] + [job.eligible for job in coming[:1]]
            events += [node.since for node in self.nodes if node.since > self.now]
            if self.queues.off_peak_user_slots or self.queues.off_peak_charge != 1:
                events.append(phase_ends)
            self.pass_time(min([tick, *events]))
        return [(job.start, job.queue_class, next(iter(job.slots))) for job in self.jobs]

    def pass_time(self, until):
        life = self.tree.half_life_seconds / math.log(2)
        kept, charge = math.exp((self.now - until) / life), 1 if self.is_peak else self.queues.off_peak_charge
        for key in self.usage:
            self.usage[key] *= kept
        for job in self.running:
            for key in (job.group, (job.group, job.user)):
                self.usage[key] += charge * job.cores * life * (1 - kept) / 3600
        self.now = until

    def paper_tickets(self, job):
        projects = {other.group for other in self.waiting}
        share = self.tree.shares.get(job.group, 1) / sum(self.tree.shares.get(name, 1) for name in projects)
        users = Counter(other.user for other in self.waiting if other.group == job.group)
        given = 10**4 * share / len(users) / users[job.user]
        return given / (1 + self.usage[job.group] + self.usage[job.group, job.user])

    def grid_engine_tickets(self, job):
        running = Counter(other.user for other in self.running if other.group == job.group)
        users = {other.user for other in self.waiting if other.group == job.group}
        claims = {user: 1 / (1 + self.usage[job.group, user]) / (1 + running[user]) for user in users}
        project = self.tree.shares.get(job.group, 1) ** 2 / (1 + self.usage[job.group]) / (1 + running.total())
        return project * claims[job.user] / max(claims.values())

    def priorities(self):
        rule = self.paper_tickets if self.tree.tickets == "paper" else self.grid_engine_tickets
        tickets = [rule(job) for job in self.waiting]
        own = normalized([job.user_priority for job in self.waiting])
        urgency = normalized([job.cores for job in self.waiting])
        tree = self.tree
        return [
            tree.user_weight * p + tree.urgency_weight * u + tree.ticket_weight * t
            for p, u, t in zip(own, urgency, normalized(tickets), strict=True)
        ]

    def ranked(self):
        pairs = sorted(zip(self.priorities(), self.waiting, strict=True), key=lambda pair: -pair[0])
        return [job for _, job in pairs]

    def round(self):
        closed, untried = self.closed_nodes(), self.ranked()
        while untried:
            job = untried.pop(0)
            offers = [offer for name in ("buy-in", "shared", "public") if (offer := self.offer(job, name, closed))]
            if offers:
                *_, job.queue_class, job.slots = min(offers, key=lambda offer: offer[0])
                job.start = self.now
                self.waiting = [other for other in self.waiting if other is not job]
                self.running.append(job)
                closed |= self.closed_nodes()
                if self.tree.tickets == "grid engine" and self.waiting:
                    untried = self.ranked()

    def closed_nodes(self):
        rule, closed = self.queues.closed_while, set()
        for index, node in enumerate(self.nodes):
            runs = any(job.queue_class == "buy-in" and index in job.slots for job in self.running)
            waits = any(job.group == node.owner and self.could_use_own_nodes(job) for job in self.waiting)
            is_active = any(job.group == node.owner for job in self.waiting + self.running)
            if {"running or waiting": runs or waits, "running": runs, "waiting": waits}.get(rule, is_active):
                closed.add(index)
        return closed

    def could_use_own_nodes(self, job):
        own = [node.slots for node in self.nodes if node.owner == job.group and job.environment in node.environments]
        return job.cores <= (sum(own) if job.environment == "MPI" else max(own, default=0))

    def offer(self, job, name, closed):
        """(its rank, the class, slots by node) of the best place for the job in this class of queue."""
        q = self.queues
        limited = {"shared", "public"} if q.user_slots_cover_public else {"shared"}
        limit = (None if self.is_peak else q.off_peak_user_slots) or q.user_slots or math.inf
        held = sum(other.cores for other in self.running if other.user == job.user and other.queue_class in limited)
        if name in limited and held + job.cores > limit:
            return None
        if name != "buy-in" and job.own_nodes_only:
            return None
        if name == "public" and job.environment not in q.public_environments:
            return None
        if name == "public" and job.requested_time > (q.public_limit_seconds or -1):
            return None
        used = sum((Counter(other.slots) for other in self.running), Counter())
        fitting = []
        for index, node in enumerate(self.nodes):
            is_public = node.owner is not None and node.lends and index not in closed
            has_queue = {"shared": node.owner is None, "buy-in": node.owner == job.group, "public": is_public}[name]
            has_room = used[index] == 0 if job.environment == "MPI" else used[index] + job.cores <= node.slots
            if has_queue and has_room and node.since <= self.now and job.environment in node.environments:
                fitting.append((used[index] / node.slots, index))
        slots = {}
        for _, index in sorted(fitting):
            if needed := job.cores - sum(slots.values()):
                slots[index] = min(needed, self.nodes[index].slots)
        if sum(slots.values()) < job.cores:
            return None
        sequence = {"buy-in": 0, "shared": q.shared_sequence, "public": q.public_sequence}[name]
        return (sequence, min(fitting)), name, slots
