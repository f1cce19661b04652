"""Trains our default config and nnU-Net on each dataset, and plots validation Dice against training time.

Each finished run is kept in build/curves, so a benchmark that was interrupted continues with the next. Delete a run's
folder to repeat it.

Usage: [NNUNET_TIMES=5] python -m bench.learning_curves [DATASET...]
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

from bench.real_data import DATASETS, default_experiment
from bench.turns import python
from tests.rig.processes import ROOT

FOLDER = ROOT / "build/curves"
NNUNET_TIMES = float(os.environ.get("NNUNET_TIMES", "5"))  # how many times our training time it gets

type Curve = list[dict[str, float]]


def our_curve(name: str) -> Curve:
    """Validating along the way changes no weight. As for nnU-Net, the time is that of loading and training."""
    experiment = default_experiment(FOLDER / name / "trainer", name)
    experiment.run("validation.every_steps=400")
    timings = experiment.lines("timings.jsonl")
    return [
        {
            "step": step,
            "seconds": sum(line["waiting"] + line["computing"] + line["saving"] for line in timings[:step]),
            "dice": dice,
        }
        for step, dice in {event["step"]: event["mean_dice"] for event in experiment.events("validated")}.items()
    ]


def nnunet_curve(name: str, seconds: float) -> Curve:
    folder = FOLDER / name / "nnunet"
    if not (folder / "curve.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with (folder / "log").open("w") as log:
            command = python("nnunet_quality", FOLDER / name / "trainer/out", DATASETS[name], seconds, folder)
            if subprocess.run(command, stdout=log, stderr=log, cwd=ROOT, check=False).returncode != 0:
                sys.exit(f"nnU-Net failed; see {log.name}.")
    curve: Curve = json.loads((folder / "curve.json").read_text())
    return curve


def plot(curves: dict[str, dict[str, Curve]], path: Path) -> None:
    figure = Figure(figsize=(3.6 * len(curves), 3), layout="constrained")
    for axes, (name, sides) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        for side, curve in sides.items():
            axes.plot([point["seconds"] / 60 for point in curve], [point["dice"] for point in curve], ".-", label=side)
        axes.set(title=name, xlabel="Training time (minutes)", ylabel="Mean validation Dice", xlim=0)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)


def table_row(name: str, ours: Curve, theirs: Curve) -> str:
    def end_of(curve: Curve) -> str:
        return f"{curve[-1]['dice']:.4f} in {curve[-1]['seconds']:.0f} s ({curve[-1]['step']:,} steps)"

    times = [point["seconds"] for point in ours if point["dice"] >= theirs[-1]["dice"]]
    reached = f"{times[0]:.0f} s, or {times[0] / theirs[-1]['seconds']:.0%} of its time" if times else "never"
    return f"| {name} | {end_of(ours)} | {end_of(theirs)} | {reached} |"


def main(names: list[str]) -> None:
    if unknown := set(names) - set(DATASETS):
        sys.exit(f"there is no dataset {', '.join(sorted(unknown))}. Choose from {', '.join(DATASETS)}.")
    print("| Dataset | trainer | nnU-Net | trainer has nnU-Net's final Dice after |\n|---|---|---|---|", flush=True)
    curves = {}
    for name in names or DATASETS:
        ours = our_curve(name)
        theirs = nnunet_curve(name, NNUNET_TIMES * ours[-1]["seconds"])
        curves[name] = {"trainer": ours, "nnU-Net": theirs}
        print(table_row(name, ours, theirs), flush=True)
    plot(curves, FOLDER / "curves.png")
    print(f"\nThe curves are in {FOLDER / 'curves.png'}.")


if __name__ == "__main__":
    main(sys.argv[1:])
