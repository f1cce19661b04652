"""Programs that take turns on the same cores. Only the one whose turn it is runs."""

import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.rig.processes import ROOT, Command, Job, freeze, read_or_empty, send

MIB = 1 << 20


@dataclass(frozen=True)
class Figures:
    seconds: float
    memory: float = 0  # the peak, in bytes


type Turn = Callable[[], Figures]


def in_turns(turns: Sequence[Turn], rounds: int, warm_up: bool = True) -> list[Figures]:
    """The medians of each. The order is reversed every round, so that a drifting machine favours none."""
    if warm_up:
        for turn in turns:
            turn()
    results: list[list[Figures]] = [[] for _ in turns]
    for number in range(rounds):
        for index in range(len(turns))[:: -1 if number % 2 else 1]:
            results[index].append(turns[index]())
    return [
        Figures(statistics.median(each.seconds for each in own), statistics.median(each.memory for each in own))
        for own in results
    ]


def memory_of(pid: int, field: str) -> int:
    return 1024 * sum(map(int, re.findall(rf"^{field}:\s+(\d+)", read_or_empty(Path(f"/proc/{pid}/status")), re.M)))


def python(module: str, *words: object) -> Command:
    return [sys.executable, "-m", f"bench.{module}", *map(str, words)]


@contextlib.contextmanager
def worker(command: Command) -> Iterator[Turn]:
    """A program that answers each line with the seconds of a round, as serve() does."""
    with (
        tempfile.NamedTemporaryFile() as errors,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, cwd=ROOT) as process,
    ):

        def wake() -> None:
            for pid in tree_of(process.pid):
                send(pid, signal.SIGCONT)

        def turn() -> Figures:
            assert process.stdin and process.stdout
            wake()
            with contextlib.suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), b"\n")
            answer = process.stdout.readline()
            if not answer:
                process.wait()
                sys.exit(f"{' '.join(map(str, command))} failed:\n{read_or_empty(Path(errors.name))}")
            for pid in tree_of(process.pid):
                freeze(pid)
            return Figures(json.loads(answer), memory_of(process.pid, "VmHWM"))

        try:
            yield turn
        finally:
            wake()  # it ends with its input


def race(commands: Sequence[Command], rounds: int = 5) -> list[Figures]:
    with contextlib.ExitStack() as stack:
        return in_turns([stack.enter_context(worker(command)) for command in commands], rounds)


def serve(set_up: Callable[[], Callable[[], float]]) -> None:
    """A worker's main function. What its libraries print goes to standard error."""
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        one_round = set_up()
        for _ in sys.stdin:
            print(json.dumps(one_round()), file=answers, flush=True)


def timed(work: Callable[[], Any], count: int = 1, clock: Callable[[], float] = time.perf_counter) -> float:
    """The mean seconds of `count` calls."""
    start = clock()
    for _ in range(count):
        work()
    return (clock() - start) / count


def tree_of(pid: int) -> list[int]:
    children = [word for path in Path(f"/proc/{pid}/task").glob("*/children") for word in read_or_empty(path).split()]
    return [pid, *(each for child in children for each in tree_of(int(child)))]


def whole_command(command: Command, log: Path) -> Figures:
    """From start to exit. The memory is that of all its processes together, read five times a second,
    with any peak that one of them had in between."""
    start, peak = time.perf_counter(), 0
    highs: dict[int, int] = {}
    with Job(command, log, cwd=ROOT) as job:
        while job.process.poll() is None:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                now = {pid: memory_of(pid, "VmRSS") for pid in tree_of(job.pid)}
                for pid in now:
                    if (highest := memory_of(pid, "VmHWM")) > highs.get(pid, 0):
                        highs[pid] = highest
                        peak = max(peak, sum({**now, pid: highest}.values()))
                peak = max(peak, sum(now.values()))
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.process.wait(0.2)
        if job.process.returncode != 0:
            sys.exit(job.log)
    return Figures(time.perf_counter() - start, peak)
