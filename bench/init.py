"""trainer-init beside tini, dumb-init and catatonit, in turns."""

import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tests.rig.processes import INIT, ROOT, Job, descendants_of, is_alive, send

SCENARIOS = [sys.executable, "-S", str(ROOT / "tests/entrypoint/scenarios.py")]
ROUNDS = 300


def in_turns(inits: dict[str, list[str]], measure: Callable[[list[str]], float]) -> dict[str, float]:
    times = [{name: measure(init) for name, init in inits.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in times) * 1000 for name in inits}


def start_to_exit(init: list[str]) -> float:
    start = time.perf_counter()
    os.waitpid(os.posix_spawn(init[0], [*init, "/bin/true"], os.environ), 0)
    return time.perf_counter() - start


def signal_to_exit(init: list[str]) -> float:
    """From a SIGTERM for the init until it and its child have both gone."""
    with subprocess.Popen(
        [*init, "/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as job:
        assert job.stdin and job.stdout
        os.write(job.stdin.fileno(), b"x")
        job.stdout.read(1)
        start = time.perf_counter()
        job.send_signal(signal.SIGTERM)
        job.stdout.read(1)
        return time.perf_counter() - start


def idle(init: list[str], folder: Path) -> tuple[float, int]:
    """RSS in MB, and wake-ups in ten seconds."""
    with Job([*init, "/bin/sleep", "1000"], folder / "log") as job:

        def field(name: str) -> int:
            return int(re.findall(rf"^{name}:\s+(\d+)", Path(f"/proc/{job.pid}/status").read_text(), re.MULTILINE)[0])

        time.sleep(0.5)
        before = field("voluntary_ctxt_switches")
        resident = field("VmRSS")
        time.sleep(10)
        return resident * 1024 / 1e6, field("voluntary_ctxt_switches") - before


def sixteen_workers(init: list[str], folder: Path) -> tuple[int, int]:
    """Clean exits and survivors, once the main process is killed."""
    with Job([*init, *SCENARIOS, "sixteen_workers", folder], folder / "log") as job:
        job.wait_for_log("ready")
        tree = descendants_of(job.pid)
        (folder / "die").touch()
        job.wait()
        time.sleep(0.5)
        survivors = [pid for pid in tree if is_alive(pid)]
        for pid in survivors:
            send(pid, signal.SIGKILL)
        return len(list(folder.glob("clean-*"))), len(survivors)


def hang_to_restart(folder: Path) -> str:
    command = [str(INIT), "--watchdog", "2s", "--restarts", "1", "--", *SCENARIOS, "hangs_once", str(folder)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def main() -> None:
    inits = {"trainer-init": [str(INIT), "--"]}
    for peer, flags in {"tini": ["-s", "--"], "dumb-init": ["--"], "catatonit": ["--"]}.items():
        if not (path := shutil.which(peer)):
            sys.exit(f"{peer} is missing; ci/install-system-packages installs it")
        inits[peer] = [path, *flags]
    start, latency = in_turns(inits, start_to_exit), in_turns(inits, signal_to_exit)
    print("| | RSS | Start to exit | SIGTERM to exit | Wake-ups in 10 s | Clean exits of 12 | Survivors of 16 |")
    print("|---" * 7 + "|")
    for name, init in inits.items():
        with tempfile.TemporaryDirectory() as folder:
            resident, wakeups = idle(init, Path(folder))
            clean, survivors = sixteen_workers(init, Path(folder))
        timings = (f"{times[name]:.2f} ms ({times[name] / times['tini']:.2f}x)" for times in (start, latency))
        print(f"| {name} | {resident:.1f} MB |", " | ".join(timings), f"| {wakeups} | {clean} | {survivors} |")
    with tempfile.TemporaryDirectory() as folder:
        print(f"\nWith --watchdog 2s, a hung Python script was {hang_to_restart(Path(folder))}.")


if __name__ == "__main__":
    main()
