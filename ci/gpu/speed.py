"""Speed beside plain PyTorch's. The times are only reported; what a step's profile shows can fail."""

import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

from ci.gpu import datasets
from ci.gpu.machine import ROOT, Machine, Run, Skipped, require
from ci.gpu.profiles import Profile

WARM_UP = 10


def recipe(machine: Machine) -> dict[str, Any]:
    """nnU-Net's usual one for CT, or a small likeness of it."""
    side, features = (16, [8, 16, 32]) if machine.is_emulated else (128, [32, 64, 128, 256, 320, 320])
    return datasets.scans(machine.scratch, side * 3 // 2) | {
        "model.features": features,
        "train.patch_size": [side] * 3,
        "train.batch_size": 2,
        "train.batch_dice": False,
        "train.optimizer": "sgd",
        "train.steps": 20 if machine.is_emulated else 60,
        "checkpoint.every_steps": 1000,
        "validation.pseudo_dice_patches": 0,
        "validation.largest_component": [],
    }


def timed_run(machine: Machine) -> Run:
    """Its last step is profiled, since the profiler slows down all later steps too."""
    if "timed" not in machine.shared_runs:
        settings = recipe(machine)
        machine.shared_runs["timed"] = machine.train("timed", settings | {"log.profile_step": settings["train.steps"]})
    return machine.shared_runs["timed"]


def step_seconds(run: Run) -> float:
    return float(statistics.median(line["computing"] for line in run.lines("timings.jsonl")[WARM_UP:-1]))


def pytorch_seconds(machine: Machine, work: str, run: Run) -> float:
    scans = recipe(machine)["data.datasets"][0]["path"]
    command = [sys.executable, "-m", "ci.gpu.pytorch_peer", work, run.folder / "manifest.json", scans]
    return float(machine.call(f"pytorch-{work}", command, PYTHONPATH=str(ROOT)))


def step_time(machine: Machine) -> str:
    run = timed_run(machine)
    profile = Profile(shutil.copy(run.folder / "profile.json", machine.output))
    ours = step_seconds(run)
    fastest = step_seconds(
        machine.train("fastest", recipe(machine) | {"train.deterministic": False, "train.shards": 1})
    )
    theirs = pytorch_seconds(machine, "step", run)
    text = (
        f"deterministic {ours * 1e3:.1f} ms, fastest {fastest * 1e3:.1f} ms, PyTorch {theirs * 1e3:.1f} ms; "
        f"{profile.operator_count()} operators, a peak of {profile.peak_memory() >> 20} MiB"
    )
    losses = [line["loss"] for line in run.lines("metrics.jsonl")]
    require(None not in losses and losses[-1] < losses[0], f"the loss does not fall: {losses}")
    with_loader = statistics.mean(
        line["waiting"] + line["computing"] for line in run.lines("timings.jsonl")[WARM_UP:-1]
    )
    text += f", the GPU {profile.gpu_seconds() / with_loader:.0%} busy, {profile.host_waits()} host synchronisations"
    require(profile.host_waits() == 1, text)
    require(not profile.layout_copies(), f"{text}; layout copies of {profile.layout_copies()}")
    return text


def step_time_beside_compiled_pytorch(machine: Machine) -> str:
    if machine.is_emulated:
        raise Skipped("the emulator cannot run Triton's kernels")
    run = timed_run(machine)
    ours, theirs = step_seconds(run), pytorch_seconds(machine, "compiled-step", run)
    return f"deterministic {ours * 1e3:.1f} ms, PyTorch with torch.compile {theirs * 1e3:.1f} ms"


def loader_throughput(machine: Machine) -> str:
    """With a network so small that the loader is the limit."""
    tiny = {
        "model.features": [1, 1],
        "model.strides": [[1] * 3, [2] * 3],
        "train.steps": 30 if machine.is_emulated else 150,
    }
    run = machine.train("loading", recipe(machine) | tiny)
    lines = run.lines("timings.jsonl")[WARM_UP:]
    waiting, computing = (sum(line[part] for line in lines) for part in ("waiting", "computing"))
    ours, theirs = 2 * len(lines) / (waiting + computing), 1 / pytorch_seconds(machine, "loader", run)
    return (
        f"{ours:.1f} patches a second, with {waiting / (waiting + computing):.0%} of the time spent waiting for them; "
        f"a PyTorch DataLoader gives {theirs:.1f}"
    )


def prediction_time(machine: Machine) -> str:
    """Of each scan after the first, from its file to its mask's."""
    run = timed_run(machine)
    scans, masks = machine.scratch / "to-predict", machine.scratch / "masks"
    scans.mkdir()
    dataset = recipe(machine)["data.datasets"][0]["path"]
    for number in range(16):
        (scans / f"scan{number}.nii").symlink_to(f"{dataset}/imagesTr/case0_0000.nii")
    flags: list[str | Path] = ["--run", run.folder, "--input", scans, "--output", masks, "--device", "cuda:0"]
    machine.call("predict", [*machine.under_init(), "predict", *flags])
    written = sorted(mask.stat().st_mtime for mask in masks.glob("scan*.nii.gz"))
    ours, theirs = (written[15] - written[0]) / 15, pytorch_seconds(machine, "prediction", run)
    return f"{ours:.2f} s for each scan, PyTorch {theirs:.2f} s"
