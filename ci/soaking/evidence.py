"""What a soak saw, and what its runs wrote down. Times are seconds since 1970."""

import contextlib
import json
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

Record = dict[str, Any]


@dataclass
class Recovery:
    run: str
    fault: str
    owed: int  # the step that must not be lost: the newest durable checkpoint's, or after a stop the last one taken
    resumed: int
    seconds: float  # from the fault to the next step


@dataclass
class Evidence:
    began: float = 0
    ended: float = 0
    faults: list[str] = field(default_factory=list)
    pauses: list[tuple[float, float]] = field(default_factory=list)
    recoveries: list[Recovery] = field(default_factory=list)
    stalls: list[str] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)  # exits that no fault explains
    mishaps: list[str] = field(default_factory=list)  # what the soak itself could not do
    orphans: list[str] = field(default_factory=list)
    # By run:
    events: dict[str, list[Record]] = field(default_factory=dict)
    timings: dict[str, list[Record]] = field(default_factory=dict)
    samples: dict[str, list[Record]] = field(default_factory=dict)

    def read_run(self, folder: Path) -> None:
        self.events[folder.name] = read_records(folder / "events.jsonl")
        self.timings[folder.name] = read_records(folder / "timings.jsonl")
        self.samples[folder.name] = read_records(folder / "monitor.1.jsonl") + read_records(folder / "monitor.jsonl")


def read_records(path: Path) -> list[Record]:
    records = []
    for line in path.read_text(errors="replace").splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):  # a full disk cuts lines short
            records.append(json.loads(line))
    return records


def time_of(record: Record) -> float:
    return datetime.fromisoformat(record["time"].replace("Z", "+00:00")).timestamp()
