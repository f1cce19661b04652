"""Times us and our peers in turns, and prints the table of docs/performance.md.

Usage: [LONG_ROUNDS=N] [PEER_PRECISION=bf16] python -m bench.table [ROW...]
"""

import os
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from bench.rows import ALL, Row
from bench.turns import MIB, Figures
from tests.rig.processes import ROOT


def show(figures: Figures, with_memory: bool) -> str:
    time = f"{figures.seconds:.3g} s" if figures.seconds >= 1 else f"{figures.seconds * 1e3:.3g} ms"
    return f"{time}, {figures.memory / MIB:,.0f} MiB" if with_memory else time


def line_for(row: Row) -> str:
    ratio = f"{row.theirs.seconds / row.ours.seconds:.3g}"
    if row.with_memory:
        ratio += f", in {row.ours.memory / row.theirs.memory:.0%} of the memory"
    cells = row.work, row.peer, show(row.ours, row.with_memory), show(row.theirs, row.with_memory), ratio
    return f"| {' | '.join(cells)} |"


def main(names: list[str]) -> None:
    works = {work.__name__: work for work in ALL}
    if unknown := set(names) - set(works):
        sys.exit(f"there is no row {', '.join(sorted(unknown))}. Choose from {', '.join(works)}.")
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    peers = ", ".join(f"{name} {version(name)}" for name in ("torch", "monai", "nnunetv2", "timm"))
    print(f"{len(os.sched_getaffinity(0))} cores of {cpu}; {peers}\n")
    print("| Work | Peer | Ours | Theirs | Times as fast |\n|---|---|---|---|---|", flush=True)
    remarks = []
    with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as folder:  # on a disk, which /tmp may not be
        for name in names or works:
            for result in works[name](Path(folder)):
                if isinstance(result, Row):
                    print(line_for(result), flush=True)
                else:
                    remarks.append(result)
    print("", *remarks, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
