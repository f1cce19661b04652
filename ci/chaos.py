"""Runs the real programs under random faults that keep the arithmetic, and compares the result with a calm run's.

Each fault is aimed at a phase. The trainer is frozen first, so that its phase, and the step that it must resume from,
are read from its files with nothing moving. The seed fixes the choices; the timing is the machine's. Every other
run has its home in a bucket, on a real S3 server.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.rig.processes import Job, children_of, freeze, is_alive, read_or_empty, send, wait_for
from tests.rig.runs import Experiment, flip_bit
from tests.rig.s3 import Remote, new_remote, s3_server
from tests.rig.scans import write_dataset

PHASES = ("starting", "preparing", "training", "staging", "syncing", "pruning", "validating")
ENDING_FAULTS = ("kill", "kill all", "stop", "lose tmpfs", "damage", "replace", "lose disk")
FAULTS = (*ENDING_FAULTS, "pause", "S3 outage")
REMOTE_FAULTS = ("lose disk", "S3 outage")
CASES = 30
SETTINGS = ["train.steps=150", "model.features=[8, 32]", "checkpoint.every_steps=4", "validation.every_steps=16"]
DEADLINE = 5
SETTINGS += [f"guards.{phase}_deadline={DEADLINE}s" for phase in ("step", "load", "decode", "write")]
SETTINGS += ["guards.lease_deadline=600ms"]
CPUS = sorted(os.sched_getaffinity(0))
INIT_FLAGS = ["--restarts", "1000", "--watchdog", "1m"]


def require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


class Round:
    """One run from nothing to its model."""

    def __init__(self, experiment: Experiment, chance: random.Random, remote: Remote | None) -> None:
        self.experiment = experiment
        self.remote = remote
        self.faults = [fault for fault in FAULTS if remote or fault not in REMOTE_FAULTS]
        self.is_fetching = False  # whether the run has yet to arrive from the bucket, which may then have a later step
        self.machines = 0
        self.chance = chance
        self.job: Job | None = None
        self.trainer = 0
        self.log_start = 0  # of this trainer's lines
        self.expected_step = 0
        self.resumes_checked = 0
        self.damaged: set[tuple[int, int]] = set()
        self.validation_at_start = ""

    def start(self) -> Job:
        # On the watcher's CPU, a thread could run through a short phase while the watcher waits for its turn.
        os.sched_setaffinity(0, CPUS[1:] or CPUS)
        experiment = self.experiment
        settings = [
            f"data.workers={self.chance.randrange(4)}",
            f"output={experiment.out}",
            f"checkpoint.staging={experiment.shm}",
        ]
        settings += [f"remote={self.remote.address}"] if self.remote else []
        self.job = Job(experiment.command(*settings, init=INIT_FLAGS), experiment.folder / f"log-{self.machines}")
        os.sched_setaffinity(0, CPUS[:1])
        self.log_start = 0
        self.find_trainer(self.job)
        return self.job

    def find_trainer(self, job: Job) -> None:
        def running() -> list[int]:
            children = [pid for pid in children_of(job.pid) if pid != self.trainer]
            return [
                pid for pid in children if read_or_empty(Path(f"/proc/{pid}/cmdline")).split("\0")[1:2] == ["train"]
            ]

        self.validation_at_start = self.validation_progress()
        self.trainer = job.wait_until(running, "a trainer")[0]

    def validation_progress(self) -> str:
        return read_or_empty(self.experiment.out / "validation/.progress.json")

    def shows(self, phase: str, job: Job) -> bool:
        out = self.experiment.out
        match phase:
            case "staging":
                return any(os.path.exists(f"{run}/.incoming.tmp") for run in self.experiment.shm.iterdir())
            case "syncing":
                return os.path.exists(f"{out}/checkpoints/.incoming.tmp")
            case "pruning":
                return os.path.exists(f"{out}/checkpoints/.outgoing.tmp")
            case "validating":
                progress = self.validation_progress()
                return (
                    progress not in ("", self.validation_at_start) and len(json.loads(progress)["scores"]) < CASES // 5
                )
            case "preparing":
                return not (out / "manifest.json").exists() and bool(children_of(self.trainer))
            case "training":
                return self.experiment.step() > self.expected_step and self.has_resumed(job)
        return True

    def has_resumed(self, job: Job) -> bool:
        return "resumed from" in job.log[self.log_start :] or (
            self.expected_step == 0 and " steps of " in job.log[self.log_start :]
        )

    def phase_now(self, job: Job, aim: str) -> str:
        # Until it has resumed, the marks on disk may be those of the trainer before.
        order = (aim, *reversed(PHASES[2:])) if self.has_resumed(job) else ("preparing",)
        return next((phase for phase in order if phase != "starting" and self.shows(phase, job)), "starting")

    def reach(self, job: Job, aim: str) -> bool:
        """Freezes the trainer in or near that phase. False if the run has finished instead."""
        if aim not in ("starting", "preparing"):
            wait_for(lambda: self.has_resumed(job) or not is_alive(self.trainer), "the resume")
        # A signal stops the thread that it names at once, and the others only when that one has run.
        first = thread_named(self.trainer, "stager") if aim == "staging" else self.trainer
        deadline = time.monotonic() + 3
        while not self.shows(aim, job) and time.monotonic() < deadline and job.process.poll() is None:
            pass  # some phases last under a millisecond
        if aim in ("starting", "preparing", "training"):
            time.sleep(self.chance.uniform(0, 0.4 if aim != "training" else 0.05))
        send(first, signal.SIGSTOP)
        freeze(self.trainer)
        if is_alive(self.trainer) and not (self.experiment.out / "model.safetensors").exists():
            return True
        send(self.trainer, signal.SIGCONT)
        return False

    def whole_checkpoints(self) -> list[tuple[int, Path]]:
        found = [*self.experiment.durable().items(), *self.experiment.staged().items()]
        return sorted((step, path) for step, path in found if identity(path) not in self.damaged)

    def check_resume(self, job: Job) -> None:
        log = job.log[self.log_start :]
        for step in re.findall(r"resumed from step (\d+)", log):
            is_right = int(step) >= self.expected_step if self.is_fetching else int(step) == self.expected_step
            require(is_right, f"resumed from step {step}, not {self.expected_step}:\n{log}")
            self.resumes_checked += 1
        require(self.expected_step == 0 or "starts from step 0" not in log, f"started over:\n{log}")
        self.is_fetching &= not self.has_resumed(job)

    def move_to_new_machine(self) -> None:
        """It has an empty tmpfs and, if the run is in a bucket, an empty disk."""
        experiment = self.experiment
        self.machines += 1
        experiment.shm = experiment.shm.with_name(str(self.machines))
        experiment.shm.mkdir()
        if self.remote:
            experiment.out = experiment.out.with_name(f"out-{self.machines}")
            self.is_fetching = True

    def replace_owner(self, job: Job) -> None:
        """Starts another machine, and lets the frozen one come back once that has taken over."""
        former = self.trainer
        self.move_to_new_machine()
        self.expected_step = self.step_to_resume_from()
        with job:
            successor = self.start()
            successor.wait_for_log(" steps of ")
            time.sleep(self.chance.uniform(0, 0.2))
            send(former, signal.SIGCONT)
            require(job.wait() == 73 and "lost its lease" in job.log, f"the former owner went on:\n{job.log}")

    def step_to_resume_from(self) -> int:
        if self.remote and self.is_fetching:
            return self.remote.step()
        return max((step for step, _ in self.whole_checkpoints()), default=0)

    def cut_off_bucket(self, remote: Remote) -> None:
        fault, end = (
            self.chance.choice(["cut", "throttle", "expired", "lose reply", "slow"]),
            time.monotonic() + self.chance.uniform(0, 1.5),
        )
        remote.proxy.faults = lambda method, path: fault if time.monotonic() < end else None

    def inject(self, job: Job, fault: str) -> str:
        """Acts on the frozen trainer and gets the next one going. Returns the fault that it came to."""
        if fault == "S3 outage" and self.remote:
            self.cut_off_bucket(self.remote)
            send(self.trainer, signal.SIGCONT)
            return fault
        if fault == "replace":
            if not self.has_resumed(job):  # it may not hold the lease yet
                return self.inject(job, "kill all")
            self.check_resume(job)
            self.replace_owner(job)
            return fault
        if fault == "pause":
            time.sleep(DEADLINE + 3 if self.chance.random() < 0.1 else self.chance.expovariate(5))
            send(self.trainer, signal.SIGCONT)
            return fault
        if fault == "stop":
            reached = self.experiment.step() if self.has_resumed(job) else 0
            # While the dynamic linker is still at work, a signal ends any program at once.
            codes = (75, 0) if catches(self.trainer, signal.SIGTERM) else (75, 128 + signal.SIGTERM)
            job.signal(signal.SIGTERM)
            require(job.wait() in codes, f"not 75:\n{job.log}")
            require(max(self.experiment.durable(), default=0) >= reached, f"step {reached} was not saved:\n{job.log}")
            require(not self.remote or self.remote.step() >= reached, f"step {reached} was not uploaded:\n{job.log}")
        elif fault == "lose tmpfs":
            for run in self.experiment.shm.iterdir():
                shutil.rmtree(run)
        elif fault == "damage":
            if self.is_fetching or len(whole := self.whole_checkpoints()) < 2:
                return self.inject(job, "kill")
            path = whole[-1][1]
            flip_bit(path, self.chance.random()) if self.chance.random() < 0.5 else os.truncate(
                path, self.chance.randrange(9999)
            )
            self.damaged.add(identity(path))

        self.check_resume(job)
        if fault == "lose disk":
            self.move_to_new_machine()
        self.expected_step = self.step_to_resume_from()
        if fault in ("kill", "damage"):
            self.log_start = len(job.log)
            send(self.trainer, signal.SIGKILL)
            self.find_trainer(job)
        else:
            job.kill()
            self.start()
        return fault

    def play(self, counts: collections.Counter[tuple[str, str]], total: int) -> None:
        job = self.start()
        try:
            while counts.total() < total:
                started = (self.experiment.out / "manifest.json").exists()
                so_far = {phase: sum(counts[phase, fault] for fault in ENDING_FAULTS) for phase in PHASES}
                aims = [phase for phase in PHASES if phase != "preparing" or not started]
                aim = (
                    "preparing"
                    if not started and so_far["preparing"] <= counts.total() / 7
                    else min(aims, key=lambda phase: so_far[phase] + 3 * self.chance.random())
                )
                if not self.reach(job, aim):
                    break
                phase = self.phase_now(job, aim)
                counts[phase, self.inject(job, self.chance.choice(self.faults))] += 1
                job = self.job or job
            require(job.wait() == 0, f"the run failed:\n{job.log}")
            self.check_resume(job)
        finally:
            (self.job or job).kill()


def thread_named(pid: int, name: str) -> int:
    """Or the main thread, if there is none."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            if read_or_empty(task / "comm").strip() == name:
                return int(task.name)
    return pid


def catches(pid: int, number: int) -> bool:
    (mask,) = re.findall(r"SigCgt:\s*(\w+)", read_or_empty(Path(f"/proc/{pid}/status")))
    return bool(int(mask, 16) >> (number - 1) & 1)


def results(experiment: Experiment) -> list[bytes]:
    others = ("best.safetensors", "validation/summary.json")
    return [*experiment.result(), *((experiment.out / name).read_bytes() for name in others)]


def identity(path: Path) -> tuple[int, int]:
    """Of a file as it is now, whatever is later written under its name."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def print_table(counts: collections.Counter[tuple[str, str]]) -> None:
    print(" " * 10, *(f"{fault:>10}" for fault in FAULTS))
    for phase in PHASES:
        print(f"{phase:<10}", *(f"{counts[phase, fault]:>10}" for fault in FAULTS))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--faults", type=int, required=True)
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    with contextlib.ExitStack() as folders:
        experiment = Experiment(Path(folders.enter_context(tempfile.TemporaryDirectory())))
        tmpfs = Path(folders.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        server = folders.enter_context(s3_server(Path(folders.enter_context(tempfile.TemporaryDirectory()))))
        experiment.settings = SETTINGS
        write_dataset(experiment.data, CASES, size=24)
        experiment.run()
        calm = results(experiment)

        rounds = resumes = 0
        while counts.total() < arguments.faults:
            for used in (*experiment.folder.glob("out*"), *tmpfs.iterdir()):
                shutil.rmtree(used)
            experiment.out, experiment.shm = experiment.folder / "out", tmpfs / "0"
            experiment.shm.mkdir()
            with new_remote(server) if rounds % 2 else contextlib.nullcontext() as remote:
                game = Round(experiment, chance, remote)
                game.play(counts, arguments.faults if rounds else arguments.faults // 2)
                require(not remote or remote.read("model.safetensors") == calm[0], "the bucket has another model")
            require(results(experiment) == calm, "the models, metrics or scores differ from the calm run's")
            require(not experiment.events("hang"), f"a deadline fired: {experiment.events('hang')}")
            require(not experiment.litter(), f"left behind: {experiment.litter()}")
            rounds, resumes = rounds + 1, resumes + game.resumes_checked
            print(f"run {rounds}: same weights after {counts.total()} faults so far", flush=True)

    print_table(counts)
    missed = [phase for phase in PHASES if not any(counts[phase, fault] for fault in ENDING_FAULTS)]
    require(not missed, f"no fault fell in: {', '.join(missed)}")
    print(f"chaos: passed; {counts.total()} faults in {rounds} runs, {resumes} resumes from the right step")
    return 0


if __name__ == "__main__":
    sys.exit(main())
