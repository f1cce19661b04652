"""Ranks that each have an init of their own, as on several nodes."""

import os
import socket
from pathlib import Path

import numpy as np

from tests.rig.processes import Job
from tests.rig.runs import Experiment, run
from tests.rig.scans import read_tensors


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run_ranks(experiment: Experiment, *settings: str, count: int = 2, code: int = 0) -> str:
    return run(experiment.command(*settings, init=["--procs", str(count)]), code)


class Nodes:
    def __init__(self, experiment: Experiment, count: int = 2) -> None:
        self.experiment = experiment
        self.variables = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}

    def start(self, rank: int, *settings: str, restarts: int = 0, variables: dict[str, str] | None = None) -> Job:
        command = self.experiment.command(*settings, init=["--restarts", str(restarts)])
        environment = {**os.environ, **self.variables, **(variables or {}), "JOB_COMPLETION_INDEX": str(rank)}
        return Job(command, self.experiment.folder / f"log-{rank}", env=environment)


def distance(first: Path, second: Path) -> float:
    """Between two models' weights, relative to their size."""
    a, b = (
        np.concatenate([np.frombuffer(data, np.float32) for _, (_, data) in sorted(read_tensors(path).items())])
        for path in (first, second)
    )
    return float(np.linalg.norm(a - b) / np.linalg.norm(a))
