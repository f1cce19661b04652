"""Runs nnU-Net's own planners on the fingerprints of public datasets, and prints what our planner is tested against.

Usage: python -m bench.nnunet_plans >tests/task/nnunet_plans.jsonl
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.inputs import require
from tests.rig.processes import ROOT

FINGERPRINTS = ROOT.parent / "shared/data/nnunet-fingerprints"


def stage_dataset(source: Path, folder: Path) -> None:
    """The planners open no scan, so one made-up case is enough."""
    description = json.loads((source / "dataset.json").read_text())
    description["dataset"] = {"case": {"images": ["case_0000.nii.gz"], "label": "case.nii.gz"}}
    description["overwrite_image_reader_writer"] = "SimpleITKIO"
    for part in ("raw", "preprocessed"):
        (folder / part / source.name).mkdir(parents=True)
    (folder / "raw" / source.name / "dataset.json").write_text(json.dumps(description))
    shutil.copy(source / "dataset_fingerprint.json", folder / "preprocessed" / source.name)


def in_our_order(values: list[Any], plans: Any) -> list[Any]:
    """From nnU-Net's transposed axes to x, y, z. A 2D plan lacks the slice axis."""
    by_axis = dict(zip(plans["transpose_forward"][-len(values) :], values, strict=True))
    return [by_axis[axis] for axis in sorted(by_axis, reverse=True)]


def plans_of(name: str) -> Iterator[dict[str, Any]]:
    from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
    from nnunetv2.experiment_planning.experiment_planners.residual_unets import residual_encoder_unet_planners as resenc

    planners = {
        "plain": ExperimentPlanner,
        "resenc_m": resenc.nnUNetPlannerResEncM,
        "resenc_l": resenc.nnUNetPlannerResEncL,
        "resenc_xl": resenc.nnUNetPlannerResEncXL,
    }
    for encoder, planner in planners.items():
        with contextlib.redirect_stdout(sys.stderr):
            plans = planner(name).plan_experiment()
        for configuration in ("3d_fullres", "2d"):
            plan = plans["configurations"][configuration]
            network = plan["architecture"]["arch_kwargs"]
            yield {
                "dataset": name,
                "encoder": encoder,
                "spacing": [round(float(value), 4) for value in in_our_order(plan["spacing"], plans)],
                "patch": [int(side) for side in in_our_order(plan["patch_size"], plans)],
                "batch": int(plan["batch_size"]),
                "batch_dice": plan["batch_dice"],
                **{
                    key: " ".join("".join(map(str, in_our_order(stage, plans))) for stage in network[theirs])
                    for key, theirs in (("kernels", "kernel_sizes"), ("strides", "strides"))
                },
            }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({f"nnUNet_{part}": f"{folder}/{part}" for part in ("raw", "preprocessed", "results")})
        for source in sorted(require(FINGERPRINTS).glob("Dataset*")):
            stage_dataset(source, Path(folder))
            for plan in plans_of(source.name):
                print(json.dumps(plan), flush=True)


if __name__ == "__main__":
    main()
