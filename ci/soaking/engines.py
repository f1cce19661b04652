"""Where the init and the trainer run: in containers of the image, or, inside a pod, as plain processes."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    born: int  # with the pid, this tells it from any other
    parent: int
    name: str


def read_process(pid: int) -> Process | None:
    try:
        name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(")")
    except OSError:
        return None
    fields = rest.split()
    return None if fields[0] == "Z" else Process(pid, int(fields[19]), int(fields[1]), name)


def tree_of(root: int) -> list[Process]:
    """It and its descendants, parents first."""
    everyone = [each for name in os.listdir("/proc") if name.isdigit() and (each := read_process(int(name)))]
    tree = [each for each in everyone if each.pid == root]
    for parent in tree:
        tree += sorted((each for each in everyone if each.parent == parent.pid), key=lambda each: each.born)
    return tree


def survivors(processes: list[Process]) -> list[str]:
    return [
        f"{each.name} ({each.pid})" for each in processes if (now := read_process(each.pid)) and now.born == each.born
    ]


class Processes:
    """The programs on the PATH, with the settings that the image has in its environment."""

    def __init__(self, volume: Path, log: Path) -> None:
        self.volume = volume
        self.log = log
        self.child: subprocess.Popen[bytes] | None = None

    def command(self, *arguments: str) -> list[str]:
        return ["trainer-init", "--", "trainer", *arguments]

    def start(self, *arguments: str) -> None:
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                self.command(*arguments), cwd=self.volume, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def exit_code(self, patience: float = 0) -> int | None:
        assert self.child
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(patience)
        return self.child.returncode

    def tree(self) -> list[Process]:
        assert self.child
        return tree_of(self.child.pid)

    def signal(self, process: Process, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, number)

    def strand_process(self) -> None:
        """Leaves the init another child, as a dead trainer's helper could. It takes a container."""

    def stop(self) -> None:
        self.signal(self.tree()[0], signal.SIGTERM)

    def pause(self, seconds: float) -> None:
        tree = self.tree()
        for number, after in ((signal.SIGSTOP, seconds), (signal.SIGCONT, 0)):
            for process in tree:
                self.signal(process, number)
            time.sleep(after)

    def lose(self) -> None:
        """With all that it had in memory."""
        for process in self.tree():
            self.signal(process, signal.SIGKILL)
        self.exit_code(60)
        for owner in Path("/dev/shm").glob("trainer-staging-*/owner"):
            if owner.is_file() and os.access(owner, os.R_OK) and Path(owner.read_text()).parent == self.volume:
                shutil.rmtree(owner.parent)


class Containers(Processes):
    def __init__(self, volume: Path, log: Path, image: str, options: list[str]) -> None:
        super().__init__(volume, log)
        self.image = image
        self.options = options
        self.starts = 0

    @property
    def name(self) -> str:
        return f"trainer-soak-{os.getpid()}-{self.starts}"

    def command(self, *arguments: str) -> list[str]:
        self.starts += 1
        place = [f"--volume={self.volume}:/workspace", f"--user={os.getuid()}:{os.getgid()}", "--network=none"]
        return ["docker", "run", "--rm", f"--name={self.name}", *place, *self.options, self.image, *arguments]

    def docker(self, *words: str) -> str:
        return subprocess.run(["docker", *words], capture_output=True, text=True, check=True, timeout=120).stdout

    def tree(self) -> list[Process]:
        return tree_of(int(self.docker("inspect", "--format={{.State.Pid}}", self.name)))

    def signal(self, process: Process, number: int) -> None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        inside = next(line for line in status.splitlines() if line.startswith("NSpid:")).split()[-1]
        self.docker("exec", self.name, "bash", "-c", f"kill -{int(number)} {inside}")

    def strand_process(self) -> None:
        self.docker("exec", self.name, "bash", "-c", "sleep infinity &>/dev/null &")

    def stop(self) -> None:
        self.docker("stop", "--time=30", self.name)

    def pause(self, seconds: float) -> None:
        self.docker("pause", self.name)
        time.sleep(seconds)
        self.docker("unpause", self.name)

    def lose(self) -> None:
        self.docker("rm", "--force", self.name)
