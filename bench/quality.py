"""Prints the default config's Dice on each dataset, for two folds and two seeds. SET tries an idea in its place.

Each run takes one core, and is kept in build/quality, so a benchmark that was interrupted continues where it was.
Delete that folder after a change to the code.

Usage: [FOLDS="0 1"] [SEEDS="0 1"] [SET="KEY=VALUE ..."] python -m bench.quality [DATASET...]
"""

import itertools
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import mean

from bench.real_data import DATASETS, SMALL, default_experiment
from tests.rig.processes import ROOT

FOLDS = os.environ.get("FOLDS", "0 1").split()
SEEDS = os.environ.get("SEEDS", "0 1").split()
SETTINGS = shlex.split(os.environ.get("SET", ""))


@dataclass(frozen=True)
class Result:
    dice: float  # of the cases that have each class
    healthy_marked: float
    healthy_cases: int
    seconds: float


def train(dataset: str, fold: str, seed: str) -> Result:
    recipe = ",".join(SETTINGS) or "default"
    experiment = default_experiment(ROOT / "build/quality" / recipe / f"{dataset}-{fold}-{seed}", dataset)
    experiment.run("train.threads=1", f"data.fold={fold}", f"seed={seed}", *SETTINGS)
    classes = experiment.summary()["classes"].values()
    with_healthy = [each["lesions"] for each in classes if each.get("lesions", {}).get("healthy_cases")]
    return Result(
        mean(each.get("lesions", {}).get("dice_where_present", each["dice"]) for each in classes),
        sum(each["healthy_marked"] * each["healthy_cases"] for each in with_healthy),
        sum(each["healthy_cases"] for each in with_healthy),
        sum(line["waiting"] + line["computing"] for line in experiment.lines("timings.jsonl")),
    )


def cells_of(results: list[Result]) -> list[str]:
    healthy = sum(each.healthy_cases for each in results)
    return [
        *(f"{each.dice:.4f}" for each in results),
        f"{mean(each.dice for each in results):.4f}",
        f"{sum(each.healthy_marked for each in results):.0f} of {healthy}" if healthy else "",
        f"{mean(each.seconds for each in results):.0f} s",
    ]


def main(names: list[str]) -> None:
    known = [*DATASETS, *SMALL]
    if unknown := set(names) - set(known):
        sys.exit(f"there is no dataset {', '.join(sorted(unknown))}. Choose from {', '.join(known)}.")
    columns = list(itertools.product(FOLDS, SEEDS))
    runs = [f"Fold {fold}, seed {seed}" for fold, seed in columns]
    header = ["Dataset", *runs, "Mean Dice where present", "Healthy cases marked", "Training time on one core"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        rows = {name: [pool.submit(train, name, *column) for column in columns] for name in names or known}
        for name, results in rows.items():
            print(f"| {name} | {' | '.join(cells_of([each.result() for each in results]))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
