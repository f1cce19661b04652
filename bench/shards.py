"""What fixed shards cost: a step of the default recipes, beside the same step with `train.shards: ranks`.

Usage: python -m bench.shards [DATASET...]
"""

import signal
import statistics
import sys
import tempfile
from pathlib import Path

from bench.real_data import DATASETS, default_experiment

ROUNDS = 2
STEPS = 12  # of a round, whose first two are not timed


def step_times(folder: Path, dataset: str, ranks: int, shards: str, cache: Path) -> list[float]:
    experiment = default_experiment(folder, dataset)
    with experiment.start(f"train.shards={shards}", f"data.cache={cache}", init=["--procs", str(ranks)]) as job:
        job.wait_until(lambda: experiment.step() > STEPS, "the steps")
        job.signal(signal.SIGTERM)
        job.wait()
    return [line["waiting"] + line["computing"] for line in experiment.lines("timings.jsonl")[2:STEPS]]


def main(names: list[str]) -> None:
    print("| Dataset | Ranks | `ranks` | `auto` | Cost |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for name in names or DATASETS:
            for ranks in (1, 2):
                times: dict[str, list[float]] = {"ranks": [], "auto": []}
                for turn in range(ROUNDS):
                    for shards, measured in times.items():
                        measured += step_times(
                            root / f"{name}-{ranks}-{shards}-{turn}", name, ranks, shards, root / "cache"
                        )
                before, after = (1000 * statistics.median(each) for each in times.values())
                print(
                    f"| {name} | {ranks} | {before:.0f} ms | {after:.0f} ms | {after / before - 1:+.1%} |", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1:])
