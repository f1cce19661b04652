"""What partial labels cost, and what the head learns, on datasets made from Hippocampus.

Usage: python -m bench.supervision partial RUN_FOLDER | head
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.rig.processes import HIPPOCAMPUS
from tests.rig.runs import Experiment
from tests.rig.scans import load_scan, save_scan


def partial(folder: Path, full_run: Path) -> None:
    """Half of that run's training cases mark the anterior part, and half the posterior. Both are scored in all."""
    cases = json.loads((full_run / "manifest.json").read_text())["cases"]
    for value, name in ((1, "anterior"), (2, "posterior")):
        datalist: dict[str, list[dict[str, str]]] = {"training": [], "validation": []}
        for role, entries in datalist.items():
            for case in [case["id"] for case in cases if case["role"] == role][value - 1 :: 2]:
                label, affine = load_scan(HIPPOCAMPUS / f"labelsTr/{case}.nii.gz")
                path = folder / name / f"{case}.nii.gz"
                save_scan(path, (value * (label == value)).astype(np.uint8), affine)
                entries.append({"image": str(HIPPOCAMPUS / f"imagesTr/{case}.nii.gz"), "label": str(path)})
        (folder / f"{name}.json").write_text(json.dumps(datalist | {"labels": {value: name}, "modality": {0: "MRI"}}))
    experiment = Experiment(folder)
    experiment.config.write_text((full_run / "config.yaml").read_text())
    experiment.run("output=out", "data.cache=auto", "data.datasets=[{path: anterior.json}, {path: posterior.json}]")
    (folder / "held_out").mkdir()
    for name in [f"{case['id']}.nii.gz" for case in cases if case["role"] == "validation"]:
        (folder / "held_out" / name).symlink_to(HIPPOCAMPUS / "imagesTr" / name)
    halves = experiment.evaluate(HIPPOCAMPUS / "labelsTr", experiment.predict(folder / "held_out"), "--subset")[
        "mean_dice"
    ]
    print(f"mean Dice from partial labels: {halves:.4f}")


def head(folder: Path, target: str, shuffled: bool) -> float:
    """Half of the scans get a bright ball. For `patch` the masks mark it.

    For `case` the others get a dark one, the masks mark both as one class, and a field tells which it is.
    """
    random = np.random.default_rng(0)
    paths = sorted((HIPPOCAMPUS / "imagesTr").glob("[!.]*"))
    has_ball = random.permutation(len(paths)) % 2 == 1
    labelled = random.permutation(has_ball) if shuffled else has_ball
    entries = []
    for path, shown, said in zip(paths, has_ball, labelled, strict=True):
        image, affine = load_scan(path)
        label = load_scan(HIPPOCAMPUS / "labelsTr" / path.name)[0].astype(np.uint8)
        ball = np.linalg.norm(np.indices(label.shape).T - random.choice(np.argwhere(label)), axis=-1).T < 4
        contrast = 2 if shown else -2 if target == "case" else 0
        image = (image + contrast * image.std() * ball).astype(np.float32)
        label[ball & (said or target == "case")] = 3
        entries.append({"image": f"images/{path.name}", "label": f"labels/{path.name}", "ball": bool(said)})
        save_scan(folder / "data/images" / path.name, image, affine)
        save_scan(folder / "data/labels" / path.name, label, affine)
    (folder / "data/dataset.json").write_text(json.dumps({"training": entries}))
    experiment = Experiment(folder)
    experiment.config.write_text(
        "output: out\ndata: {datasets: [{path: data}]}\nmodel: {features: [8, 16, 32]}\ntrain: {steps: 1000}\n"
    )
    experiment.run(f"classification.target={target}", *(["classification.field=ball"] if target == "case" else []))
    return float(experiment.summary()["classification"]["true" if target == "case" else "label 3"]["auc"])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1] == "partial":
            partial(Path(folder), Path(sys.argv[2]))
            return
        for target in ("case", "patch"):
            for shuffled in (False, True):
                auc = head(Path(folder) / f"{target}-{shuffled}", target, shuffled)
                print(f"{target}, {'shuffled' if shuffled else 'true'} labels: AUC {auc:.3f}", flush=True)


if __name__ == "__main__":
    main()
