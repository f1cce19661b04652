"""What a kill and a stop cost on Hippocampus, under the init."""

import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.rig.processes import HIPPOCAMPUS, ROOT, Job
from tests.rig.runs import Experiment

ROUNDS = 7


def wait_past(experiment: Experiment, job: Job, step: int) -> None:
    job.wait_until(lambda: experiment.step() > step, f"a step after {step}")


def kill_to_next_step(experiment: Experiment, job: Job, count: int) -> float:
    """Until the new process has finished a step and logged it."""
    wait_past(experiment, job, experiment.step() + 6)
    trainer = job.child()
    start = time.perf_counter()
    os.kill(trainer, signal.SIGKILL)
    resumed = int(job.wait_for_log(r"resumed from step (\d+)", count))
    job.wait_until(lambda: experiment.step() <= resumed, "the metrics to be rewound")
    wait_past(experiment, job, resumed)
    return time.perf_counter() - start


def stop_to_exit(experiment: Experiment) -> float:
    step = experiment.step()
    with experiment.start(init=[]) as job:
        wait_past(experiment, job, step + 1)
        start = time.perf_counter()
        job.signal(signal.SIGTERM)
        if job.process.wait() != 75:
            sys.exit(job.log)
        return time.perf_counter() - start


def main() -> None:
    if not HIPPOCAMPUS.exists():
        sys.exit(f"this benchmark needs {HIPPOCAMPUS}")
    with tempfile.TemporaryDirectory() as folder:
        experiment = Experiment(Path(folder))
        experiment.config = ROOT / "config/hippocampus.yaml"
        experiment.settings = [f"output={experiment.out}", "checkpoint.every_steps=5"]
        with experiment.start(init=["--restarts", "3"]) as job:
            kills = [kill_to_next_step(experiment, job, count + 1) for count in range(ROUNDS)]
            job.signal(signal.SIGTERM)
            job.wait()
        stops = [stop_to_exit(experiment) for _ in range(ROUNDS)]
    for name, times, target in (("SIGKILL to the next finished step", kills, 2), ("SIGTERM to exit 75", stops, 5)):
        verdict = "met" if max(times) <= target else "MISSED"
        print(f"{name}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s of {ROUNDS}", end="; ")
        print(f"target {target} s {verdict}")


if __name__ == "__main__":
    main()
