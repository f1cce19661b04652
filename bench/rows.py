"""The comparisons. Each function gets a folder that all share, and gives lines of the table."""

import itertools
import math
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench.inputs import manifest_of, on_ct, on_hippocampus, on_pictures, trained, write_ct
from bench.live_run import live_run
from bench.turns import Figures, in_turns, python, race, whole_command, worker
from tests.rig.processes import BIN, HIPPOCAMPUS, ROOT, TRAINER, Command
from tests.rig.scans import load_scan

LAYOUTS = ("contiguous", "channels_last")
NO_APPEARANCE = "noise: 0, blur: 0, brightness: 0, contrast: 0, low_resolution: 0, gamma: 0, inverted_gamma: 0"
LONG_ROUNDS = int(os.environ.get("LONG_ROUNDS", "1"))  # of the works that take minutes
DICE, STEPS_TO_DICE = 0.87, 400


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: Figures
    theirs: Figures
    with_memory: bool = False


type Rows = Iterator[Row | str]  # a string is a remark


def probe(*words: object) -> Command:
    return [BIN / "bench_probe", *map(str, words)]


def fastest[T](choices: tuple[T, ...], results: list[Figures]) -> tuple[T, Figures]:
    return min(zip(choices, results, strict=True), key=lambda pair: pair[1].seconds)


def precision_of(run: Path) -> str:
    return str(manifest_of(run)["config"]["train"]["precision"])


def resampling_run(folder: Path) -> Path:
    return trained(on_ct(folder / "resampling", write_ct(folder / "ct"), "data.spacing=[1.5, 1.5, 1.5]"))


def patches(folder: Path) -> Rows:
    ct = write_ct(folder / "ct")
    small = ["model.features=[2, 2]", f"data.cache={folder / 'ct_cache'}"]
    run = trained(on_ct(folder / "turned", ct, *small, f"augment={{rotate: 1, zoom: 1, {NO_APPEARANCE}}}"))
    peers = [python("monai_side", "patches", run, ct, source) for source in ("margin", "tight")]
    ours, with_margin, tight = race([probe("patches", run, 200), *peers], 9)
    yield Row("A 96³ patch of the CT, rotated and zoomed, in CPU time", "MONAI `CacheDataset`", ours, with_margin)
    yield Row("The same", "The same, leaving the corners empty", ours, tight)

    run = trained(on_ct(folder / "augmented", ct, *small))
    files = ct / "ct.nii.gz", ct / "ct_mask.nii.gz"
    ours, theirs = race([probe("patches", run, 200), python("nnunet_side", "patches", run, *files)])
    yield Row("The same with all of nnU-Net's augmentation, at its odds", "nnU-Net's loader", ours, theirs)


def prepare(folder: Path) -> Rows:
    ct, run = write_ct(folder / "ct"), resampling_run(folder)
    peers = [python("monai_side", "prepare", run, ct, kind) for kind in ("cubic", "linear")]
    ours, cubic, linear = race([probe("prepare", run, ct / "ct.nii.gz", ct / "ct_mask.nii.gz"), *peers], 3)
    yield Row("Preparing the CT and its mask, cubic, to 1.5 mm", "MONAI", ours, cubic, with_memory=True)
    yield Row("The same", "MONAI, only trilinear", ours, linear, with_memory=True)


def operations_in_step(manifest: Any) -> int:
    """Of a plain U-Net's convolutions: forwards, and backwards to the weights and to all inputs but the scan."""
    stages, voxels = manifest["plan"]["stages"], math.prod(manifest["plan"]["patch"])
    inputs = len(manifest["plan"]["preprocessing"]["channels"])
    first = voxels * math.prod(stages[0]["kernel"]) * inputs * stages[0]["features"]
    products = voxels * stages[0]["features"] * len(manifest["plan"]["labeling"]["values"])
    for stage, below in zip(stages, [*stages[1:], None], strict=True):
        voxels //= math.prod(stage["stride"])
        features, taps = stage["features"], math.prod(stage["kernel"])
        products += voxels * taps * features * (inputs + features)
        if below:
            products += voxels * features * (below["features"] + 3 * taps * features)
        inputs = features
    return int(2 * manifest["config"]["train"]["batch_size"] * (3 * products - first))


def step(folder: Path) -> Rows:
    run = trained(on_hippocampus(folder / "step", "train.steps=1", "model.deep_supervision=false"))
    prefix = subprocess.check_output([ROOT / "toolchain/prefix", "cpu"], text=True).strip()
    case = next(HIPPOCAMPUS.glob("imagesTr/[!.]*")).name
    ours, nnunet, *monai = race(
        [
            probe("steps", run, 4),
            python("nnunet_side", "steps", run, HIPPOCAMPUS / "imagesTr" / case, HIPPOCAMPUS / "labelsTr" / case),
            *(python("monai_side", "steps", run, layout) for layout in LAYOUTS),
            python("monai_side", "steps", run, LAYOUTS[1], f"{prefix}/bin/x86_64-conda-linux-gnu-g++"),
        ],
        21,
    )
    layout, eager = fastest(LAYOUTS, monai[:2])
    yield Row(f"A U-Net step on Hippocampus, {precision_of(run)}", f"MONAI DynUNet, eager, {layout}", ours, eager)
    yield Row("The same", "MONAI DynUNet, `torch.compile`", ours, monai[2])
    yield Row("The same", "nnU-Net's trainer, which is fp32 on a CPU", ours, nnunet)

    shapes = ((32, 32), (64, 24), (128, 12))
    peak = 1 / min(each.seconds for each in race([python("pytorch_side", "convolution", run, *s) for s in shapes]))
    reached = operations_in_step(manifest_of(run)) / ours.seconds
    yield f"Our step is worth {reached / 1e9:.0f} GFLOP/s of direct convolutions. oneDNN's peak is {peak / 1e9:.0f}."


def dice(folder: Path) -> Rows:
    steps = f"train.steps={STEPS_TO_DICE}"
    runs = [on_hippocampus(folder / f"dice{number}", steps) for number in range(LONG_ROUNDS)]
    trial = trained(on_hippocampus(folder / "trial", "train.steps=1"))
    layout, _ = fastest(LAYOUTS, race([python("monai_side", "loaded_steps", trial, each, 0) for each in LAYOUTS]))
    counts = (0, 1)
    workers, _ = fastest(counts, race([python("monai_side", "loaded_steps", trial, layout, n) for n in counts], 3))
    waiting, log = iter(runs), folder / "dice.log"
    ours, theirs = in_turns(
        [
            lambda: whole_command(next(waiting).command(), folder / "log"),
            lambda: whole_command(python("monai_dice", runs[0].out, layout, workers), log),
        ],
        LONG_ROUNDS,
        warm_up=False,
    )
    peer = f"MONAI, {os.environ.get('PEER_PRECISION', precision_of(trial))}, {layout}, {workers} workers"
    scores = runs[0].summary()["mean_dice"], float(re.findall(r"mean Dice: (\S+)", log.read_text())[0])
    verdict = "to" if min(scores) >= DICE else "that FELL SHORT of"
    yield Row(f"Cold start {verdict} validation Dice {DICE}, {precision_of(trial)}", peer, ours, theirs)
    yield f"After {STEPS_TO_DICE} steps our Dice is {scores[0]:.4f}, and MONAI's {scores[1]:.4f}."


def forward(folder: Path) -> Rows:
    sizes = ["model={features: [32, 64, 128, 256, 320], deep_supervision: false}", "train.patch_size=[64, 64, 64]"]
    run = trained(
        on_ct(folder / "forward", write_ct(folder / "ct"), *sizes, "data.spacing=[3, 3, 3]", "train.precision=fp32")
    )
    peers = [python("runtime_side", runtime, run, 8) for runtime in ("openvino", "onnxruntime")]
    ours, openvino, onnxruntime = race([probe("forward", run, 8), *peers], 3)
    yield Row("The forward pass of nnU-Net's network on a 64³ window, fp32", "OpenVINO", ours, openvino)
    yield Row("The same", "ONNX Runtime", ours, onnxruntime)


def predict(folder: Path) -> Rows:
    ct, run = write_ct(folder / "ct"), resampling_run(folder)
    outputs = (folder / f"masks{number}" for number in range(LONG_ROUNDS))
    command: Command = [TRAINER, "predict", "--run", run, "--input", ct / "ct.nii.gz", "--device=cpu"]
    peers = [partial(whole_command, python("monai_side", "predict", run, ct, each), folder / "log") for each in LAYOUTS]
    ours, *monai = in_turns(
        [lambda: whole_command([*command, "--output", next(outputs)], folder / "log"), *peers],
        LONG_ROUNDS,
        warm_up=False,
    )
    layout, theirs = fastest(LAYOUTS, monai)
    yield Row("Predicting the CT at 1.5 mm, file to file", f"MONAI, {layout}", ours, theirs, with_memory=True)


def nnunet(folder: Path) -> Rows:
    """nnU-Net runs our model's export, with its own command and its default of three workers at each end."""
    ct, run, scans = write_ct(folder / "ct"), resampling_run(folder), folder / "scans"
    scans.mkdir()
    for number in range(3):
        (scans / f"ct{number}_0000.nii.gz").symlink_to(ct / "ct.nii.gz")
    subprocess.run(
        [TRAINER, "export", "--run", run, "--output", folder / "model", "--format=nnunet", "--force"], check=True
    )
    outputs = (folder / f"folder{number}" for number in itertools.count())
    ours: Command = [TRAINER, "predict", "--run", folder / "model", "--input", scans, "--device=cpu", "--no-tta"]
    program = Path(sys.executable).with_name("nnUNetv2_predict_from_modelfolder")
    theirs: Command = [program, "-m", folder / "model", "-f", "0", "-i", scans, "-device", "cpu", "--disable_tta"]
    exact, peer = in_turns(
        [
            lambda: whole_command([*ours, "--output", next(outputs)], folder / "log"),
            lambda: whole_command([*theirs, "-o", next(outputs)], folder / "log"),
        ],
        LONG_ROUNDS,
        warm_up=False,
    )
    yield Row("Predicting three such CTs with an nnU-Net model, fp32", "nnU-Net", exact, peer, with_memory=True)
    masks = [load_scan(folder / f"folder{number}/ct0.nii.gz")[0] for number in range(2)]
    yield f"Our mask and nnU-Net's agree in {(masks[0] == masks[1]).mean():.4%} of the voxels."


def transformers(folder: Path) -> Rows:
    for title, name, timms in (
        ("ViT-Base", "vit_base", "vit_base_patch16_224"),
        ("Swin-Tiny", "swin_tiny", "swin_tiny_patch4_window7_224"),
    ):
        run = trained(on_pictures(folder / name, f"{{name: {name}}}", 224))
        ours, theirs = race([probe("steps", run, 1), python("pytorch_side", "steps", run, timms)], 7)
        yield Row(f"A {title} step on 4 pictures, {precision_of(run)}", "timm, eager", ours, theirs)


def checkpoint(folder: Path) -> Rows:
    experiment = on_pictures(folder / "checkpoint", "{name: vit_base, width: 640, heads: 10, blocks: [6]}", 32)
    with live_run(experiment) as live:
        first = live.checkpoint_stall()
        (file,) = experiment.durable().values()
        size = file.stat().st_size
        with worker(python("pytorch_side", "save", file, folder)) as peer:
            peer()
            ours, theirs = in_turns([live.checkpoint_stall, peer], 11, warm_up=False)
    yield Row(f"Training stalled by a checkpoint of {size / 1e6:.0f} MB", "`torch.save` and fsync", ours, theirs)
    yield f"A process's first checkpoint stalls it for {first.seconds * 1e3:.0f} ms."
    yield f"With its writers on the same cores, a checkpoint costs {statistics.median(live.losses[1:]):.2f} s in all."


def guarded_and_bare(folder: Path, steps: int, seconds: float, *settings: str) -> list[Figures]:
    experiment = on_hippocampus(folder, *settings)
    with live_run(experiment) as live, worker(probe("steps", experiment.out, steps)) as bare:
        return in_turns([lambda: live.step_time(seconds), bare], 9)


def guards(folder: Path) -> Rows:
    guarded, bare = guarded_and_bare(folder / "guards", 8, 4, "monitor.every=1s")
    yield Row("A step of a real run: loader, guards, records, monitor, init", "our bare step", guarded, bare)
    # That difference is within the noise. A tiny step has the same guards, and resolves it.
    tiny = ["model.features=[2, 2]", "train.patch_size=[8, 8, 8]", "monitor.every=100ms"]
    tiny_guarded, tiny_bare = guarded_and_bare(folder / "tiny_guards", 300, 0.7, *tiny)
    cost = tiny_guarded.seconds - tiny_bare.seconds
    yield f"Around a tiny step the guards cost {cost * 1e3:.2f} ms, which is {cost / bare.seconds:.2%} of the real one."


ALL = [patches, prepare, step, dice, forward, predict, nnunet, transformers, checkpoint, guards]
