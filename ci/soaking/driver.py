"""Carries a schedule out, and notes what it sees."""

import contextlib
import json
import signal
import subprocess
import time
from collections.abc import Callable

from ci.soaking.engines import Process, Processes, survivors
from ci.soaking.evidence import Evidence, Recovery, read_records
from ci.soaking.schedule import Act
from ci.soaking.volume import filled


class Stuck(Exception):
    """The soak cannot go on. The evidence says why."""


class Driver:
    def __init__(self, engine: Processes, hang_limit: float) -> None:
        self.engine = engine
        self.hang_limit = hang_limit
        self.evidence = Evidence()
        self.run = ""
        self.owed: dict[str, int] = {}
        self.position = (0.0, 0)  # the process's start, and its step
        self.moved = time.monotonic()

    def soak(self, acts: list[Act], duration: float) -> None:
        self.evidence.began = time.time()
        try:
            for act in acts:
                self.wait_until(self.evidence.began + act.time)
                print(f"{time.time() - self.evidence.began:8.0f} s  {act.kind} {act.run}", flush=True)
                self.carry_out(act)
            self.wait_until(self.evidence.began + duration)
            self.end(self.engine.stop, 75)
        except Stuck:
            pass
        except (OSError, subprocess.SubprocessError) as error:
            self.evidence.mishaps.append(f"{error} {getattr(error, 'stderr', None) or ''}".strip())
        finally:
            self.evidence.ended = time.time()
            if self.run and self.engine.exit_code() is None:
                with contextlib.suppress(subprocess.SubprocessError):
                    self.engine.lose()

    def carry_out(self, act: Act) -> None:
        began = time.time()
        if act.kind != "turn":
            self.evidence.faults.append(act.kind)
        if act.kind in ("turn", "stop", "lose"):
            if self.run:
                self.end(*((self.engine.lose, None) if act.kind == "lose" else (self.engine.stop, 75)))
            self.run = act.run or self.run
            self.engine.start("--config", f"{self.run}.yaml")
            self.recover(act.kind, began)
        elif act.kind == "kill":
            self.census()
            self.engine.strand_process()
            doomed = self.engine.tree()[1:]
            self.owed[self.run] = self.durable_step()
            self.engine.signal(doomed[0], signal.SIGKILL)
            self.recover(act.kind, began)
            self.evidence.orphans += survivors(doomed)
        elif act.kind == "fill":
            self.fill_disk(act)
        else:
            self.hold_still(act)

    def fill_disk(self, act: Act) -> None:
        """For its time, and then until a write has failed."""
        logged = self.engine.log.stat().st_size
        with filled(self.engine.volume), self.engine.log.open("rb") as log:
            log.seek(logged)
            self.wait_until(time.time() + act.seconds)
            said, patience = log.read(), time.time() + self.hang_limit
            while b"No space left" not in said:
                if time.time() > patience:
                    self.give_up(self.evidence.mishaps, "no write failed on the full disk")
                self.wait_until(time.time() + 0.2)
                said += log.read()

    def hold_still(self, act: Act) -> None:
        trainer = self.census()[1]
        began = time.time()
        if act.kind == "pause":
            self.engine.pause(act.seconds)
        else:
            self.engine.signal(trainer, signal.SIGSTOP)
            time.sleep(act.seconds)
            self.engine.signal(trainer, signal.SIGCONT)
        self.evidence.pauses.append((began, time.time()))
        self.moved = time.monotonic()

    def census(self) -> list[Process]:
        """The init, the trainer, and their descendants. Any other child of the init was left behind."""
        tree = self.engine.tree()
        children = [each for each in tree if each.parent == tree[0].pid]
        if not children:
            self.give_up(self.evidence.surprises, "its process has gone")
        self.evidence.orphans += survivors(children[1:])
        return tree

    def end(self, how: Callable[[], None], code: int | None) -> None:
        tree = self.census()
        self.owed[self.run] = self.durable_step()
        how()
        ended = self.engine.exit_code(60)
        if ended is None:
            self.give_up(self.evidence.stalls, "it did not end within a minute of being told to")
        if code is not None and ended != code:
            self.evidence.surprises.append(f"{self.run}: a stop gave exit {ended}")
        if code is not None:
            self.owed[self.run] = max(
                self.owed[self.run], len(read_records(self.engine.volume / self.run / "metrics.jsonl"))
            )
        patience = time.monotonic() + 5
        while survivors(tree) and time.monotonic() < patience:
            time.sleep(0.1)
        self.evidence.orphans += survivors(tree)

    def durable_step(self) -> int:
        return max(
            (int(path.name[5:]) for path in (self.engine.volume / self.run).glob("checkpoints/step-*")), default=0
        )

    def read_position(self) -> tuple[float, int] | None:
        """From status.json, which a full disk does not stop. None before a process's first step."""
        try:
            status = json.loads((self.engine.volume / self.run / "status.json").read_text())
        except (OSError, ValueError):
            return None
        return (status["started"], status["step"]) if status["step_seconds"] else None

    def recover(self, fault: str, began: float) -> None:
        self.moved = time.monotonic()
        while not (position := self.read_position()) or position[0] < began:
            self.look()
        self.position = position
        events = read_records(self.engine.volume / self.run / "events.jsonl")
        resumed = next(event["step"] for event in reversed(events) if event["event"] in ("started", "resumed"))
        self.evidence.recoveries.append(
            Recovery(self.run, fault, self.owed.get(self.run, 0), resumed, time.time() - began)
        )

    def wait_until(self, moment: float) -> None:
        while self.run and time.time() < moment:
            position = self.read_position() or self.position
            if position[0] != self.position[0]:
                self.evidence.surprises.append(f"{self.run}: restarted by itself after step {self.position[1]}")
            if position != self.position:
                self.position, self.moved = position, time.monotonic()
            self.look()

    def look(self) -> None:
        if (code := self.engine.exit_code(0.2)) is not None:
            self.give_up(self.evidence.surprises, f"exit {code}")
        if time.monotonic() - self.moved > self.hang_limit:
            self.give_up(self.evidence.stalls, f"no step for {self.hang_limit:.0f} s")

    def give_up(self, findings: list[str], why: str) -> None:
        findings.append(f"{self.run}, at {time.time() - self.evidence.began:.0f} s: {why}")
        raise Stuck
