"""Turns of a real run under the init, with the image's guards. It is stopped between them."""

import contextlib
import signal
import time
from collections.abc import Iterator

from bench.turns import Figures
from tests.rig.processes import Job, freeze, send, wait_for
from tests.rig.runs import Experiment


class LiveRun:
    def __init__(self, experiment: Experiment, job: Job) -> None:
        self.experiment = experiment
        self.losses: list[float] = []
        job.wait_until(lambda: experiment.step() > 2, "the first steps")
        self.pid = job.child()
        freeze(self.pid)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        send(self.pid, signal.SIGCONT)
        yield
        freeze(self.pid)

    def steps_since(self, start: float) -> tuple[int, float]:
        """How many whole steps followed the first that ended after `start`, and their seconds."""
        ends = [line["ended"] for line in self.experiment.lines("timings.jsonl") if line["ended"] > start]
        return len(ends) - 1, ends[-1] - ends[0]

    def step_time(self, seconds: float) -> Figures:
        start = time.time()
        with self.running():
            time.sleep(seconds)
        count, together = self.steps_since(start)
        return Figures(together / count)

    def checkpoint_stall(self) -> Figures:
        """How long the training thread waits. What the steps lose until the checkpoint is durable goes to `losses`."""

        def stalls() -> list[float]:
            return [line["saving"] for line in self.experiment.lines("timings.jsonl") if line["saving"] > 0]

        usual, number, start = self.step_time(1).seconds, len(stalls()) + 1, time.time()
        with self.running():
            time.sleep(3 * usual)
            send(self.pid, signal.SIGUSR1)
            wait_for(lambda: len(stalls()) == len(self.experiment.events("checkpoint")) == number, "a save", pause=0.5)
            time.sleep(3 * usual)
        count, together = self.steps_since(start)
        self.losses.append(together - count * usual)
        return Figures(stalls()[-1])


@contextlib.contextmanager
def live_run(experiment: Experiment, *settings: str) -> Iterator[LiveRun]:
    endless = ["train.steps=10000000", "checkpoint.every_steps=10000000"]
    with experiment.start(*endless, *settings, init=["--watchdog=10m", "--memory-guard=90", "--restarts=3"]) as job:
        run = LiveRun(experiment, job)
        yield run
        job.signal(signal.SIGTERM)  # which clears its staging
        job.wait()
