"""A batch queue as a Gymnasium environment. Run it to compare a random agent with one that takes the oldest job."""

import gymnasium
import numpy as np

from casestudies.simulators import Manual, Simulation
from casestudies.workloads import lublin_jobs

HOUR = 3600


class BatchQueue(gymnasium.Env):
    """The agent starts one of the first `window` waiting jobs, if that fits. Any other action lets time pass.

    It sees a row for each of those jobs: its share of the machine, its estimate, its wait so far, and whether it fits.
    An episode's rewards add up to minus the hours for which its jobs waited.
    """

    def __init__(self, jobs=200, cores=128, load=0.9, window=8):
        self.jobs, self.cores, self.load, self.window = jobs, cores, load, window
        self.observation_space = gymnasium.spaces.Box(0, 1, (window, 4), np.float32)
        self.action_space = gymnasium.spaces.Discrete(window + 1)
        self.moment = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.workload = lublin_jobs(self.jobs, self.cores, self.np_random, self.load)
        self.simulation = Simulation(self.workload, Manual())
        self.moment = self.simulation.step()
        return self._observation(), {}

    def step(self, action):
        if self.moment is None:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset")
        moment, shown = self.moment, self.moment.waiting[: self.window]
        chosen = shown[action] if 0 <= action < len(shown) and moment.fits(shown[action]) else None
        if chosen is None and not moment.running:  # On an idle machine, there may be nothing left to wait for.
            chosen = shown[0]
        if chosen is not None:
            moment.start(chosen)
        reward = 0.0
        if chosen is None or not moment.waiting:
            left_waiting, self.moment = len(moment.waiting), self.simulation.step()
            if left_waiting:
                reward = -left_waiting * (self.moment.now - moment.now) / HOUR
        return self._observation(), reward, self.moment is None, False, {}

    def _observation(self):
        rows = np.zeros(self.observation_space.shape, np.float32)
        for row, job in enumerate(self.moment.waiting[: self.window] if self.moment else []):
            seconds = np.array([job.estimate, self.moment.now - job.submit])
            rows[row] = job.cores / self.cores, *(seconds / (seconds + HOUR)), self.moment.fits(job)
        return rows


def play(environment, agent, seed):
    """The sum of one episode's rewards."""
    (observation, _), total, is_over = environment.reset(seed=seed), 0.0, False
    while not is_over:
        observation, reward, is_over, _, _ = environment.step(agent(observation))
        total += reward
    return total


if __name__ == "__main__":
    queue = BatchQueue()
    for name, agent in {"oldest": lambda observation: 0, "random": lambda _: queue.action_space.sample()}.items():
        print(f"{name}: {-play(queue, agent, seed=0) / queue.jobs:.2f} hours of waiting for each job")
