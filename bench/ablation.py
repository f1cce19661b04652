"""Prints what each part of the default recipe is worth, from short runs that leave it out.

Each run takes one core, and is kept in build/ablation, so a benchmark that was interrupted continues with the next.

Usage: python -m bench.ablation
"""

import os
from concurrent.futures import ThreadPoolExecutor

from bench.quality import default_experiment
from tests.rig.processes import ROOT

PATCHES = {"HeadNeck": [40, 32, 40], "Hippocampus": [32, 40, 32]}
SEEDS = (0, 1)
RECIPES = {
    "The default": [],
    "AdamW instead of Muon": ["train.optimizer=adamw"],
    "The augmentation of a long run": [
        "augment.mirror=0.5",
        "augment.overhang=true",
        "augment.rotate_degrees=30",
        "augment.zoom_range=[0.7, 1.4]",
        "augment.blur=0.2",
        "augment.low_resolution=0.25",
        "augment.inverted_gamma=0.1",
    ],
}


def mean_dice(recipe: str, dataset: str, seed: int) -> float:
    experiment = default_experiment(ROOT / "build/ablation" / recipe / f"{dataset}-{seed}", dataset)
    short = ["train.steps=400", "train.threads=1", f"train.patch_size={PATCHES[dataset]}"]
    experiment.run(*short, f"seed={seed}", *RECIPES[recipe])
    return float(experiment.summary()["mean_dice"])


def main() -> None:
    columns = [(dataset, seed) for dataset in PATCHES for seed in SEEDS]
    print("| Recipe |", *(f"{dataset}, seed {seed} |" for dataset, seed in columns))
    print("|---" * (1 + len(columns)) + "|")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        rows = {recipe: [pool.submit(mean_dice, recipe, *column) for column in columns] for recipe in RECIPES}
        for recipe, cells in rows.items():
            print(f"| {recipe} |", *(f"{cell.result():.4f} |" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
