"""Runs the packaged programs within a deadline, and reads what they leave."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def require(condition: object, failure: str) -> None:
    if not condition:
        raise Failed(failure)


@dataclass
class Run:
    """A run's output folder."""

    folder: Path

    def lines(self, name: str) -> list[dict[str, Any]]:
        path = self.folder / name
        return [json.loads(line) for line in (path.read_text() if path.exists() else "").split("\n")[:-1]]

    def events(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in self.lines("events.jsonl") if event["event"] == kind]

    def document(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text())

    def weights(self) -> bytes:
        return (self.folder / "model.safetensors").read_bytes()

    def difference_from(self, other: "Run") -> float:
        """The largest relative one, of the loss and the gradient's norm over all steps."""
        pairs = list(zip(self.lines("metrics.jsonl"), other.lines("metrics.jsonl"), strict=True))
        return float(max(abs(a[key] / b[key] - 1) for a, b in pairs for key in ("loss", "gradient_norm")))


@dataclass
class Machine:
    programs: Path
    scratch: Path
    output: Path
    deadline: float
    is_emulated: bool  # and so too slow for full sizes
    shared_runs: dict[str, Run] = field(default_factory=dict)  # which several checks read

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise subprocess.TimeoutExpired("ci/gpu-check", 0)
        return left

    def log_of(self, name: str) -> Path:
        return self.scratch / f"{name}.log"

    @contextlib.contextmanager
    def started(self, name: str, command: Sequence[str | Path], **variables: str) -> Iterator["subprocess.Popen[str]"]:
        environment = os.environ | variables
        with self.log_of(name).open("w") as log:
            process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment, start_new_session=True
            )
        with process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    process.terminate()  # an init's child has a process group of its own
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(5)
                    process.kill()
                with (self.output / "programs.log").open("a") as all_logs:
                    all_logs.write(f"== {name}\n{self.log_of(name).read_text(errors='replace')}")

    def finish(self, name: str, process: "subprocess.Popen[str]") -> str:
        printed = process.communicate(timeout=self.seconds_left())[0]
        log = self.log_of(name).read_text(errors="replace")
        require(process.returncode == 0, f"{name} exited {process.returncode}:\n{printed}{log[-3000:]}")
        return printed

    def call(self, name: str, command: Sequence[str | Path], **variables: str) -> str:
        """Returns the standard output."""
        with self.started(name, command, **variables) as process:
            return self.finish(name, process)

    def under_init(self, *flags: str) -> list[str | Path]:
        """The init also sets the allocator's options, as it does in the image."""
        return [self.programs / "trainer-init", "--grace", "2s", *flags, "--", self.programs / "trainer"]

    def training_command(self, name: str, settings: dict[str, Any], *init_flags: str) -> list[str | Path]:
        config = self.scratch / f"{name}.yaml"
        config.write_text(f"output: {name}\n")
        shared = {"data.cache": "cache", "checkpoint.staging": "off", "device": "cuda:0"}
        words = [("--set", f"{key}={json.dumps(value)}") for key, value in (shared | settings).items()]
        return [*self.under_init(*init_flags), "--config", config, *(word for pair in words for word in pair)]

    def train(self, name: str, settings: dict[str, Any], **variables: str) -> Run:
        self.call(name, self.training_command(name, settings), **variables)
        return Run(self.scratch / name)
