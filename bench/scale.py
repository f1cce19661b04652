"""Time and memory with ten times the cases or the voxels, and with one very large scan in a container.

Usage: python -m bench.scale cases | voxels | scan | validation
"""

import json
import statistics
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np

from bench.inputs import CT_SHAPE, on_ct, on_hippocampus, trained, write_ct
from bench.turns import MIB, memory_of, whole_command
from tests.rig.processes import HIPPOCAMPUS, ROOT, TRAINER, Command
from tests.rig.runs import Experiment, run
from tests.rig.scans import load_scan, save_scan, write_dataset

CLASSES = 26


def training_figures(experiment: Experiment, steps: int) -> str:
    """The memory is the most anonymous memory in those steps. The cache's pages are the kernel's to drop."""
    most, start = 0, time.time()
    with experiment.start("train.steps=100000") as job:
        while (step := experiment.step()) < steps:
            if job.process.poll() is not None:
                sys.exit(job.log)
            most = max(most, memory_of(job.pid, "RssAnon") if step else 0)
            time.sleep(0.1)
    timings = experiment.lines("timings.jsonl")
    ready = timings[0]["ended"] - timings[0]["computing"] - start
    each = statistics.median(line["waiting"] + line["computing"] for line in timings[1:])
    return f"ready in {ready:.1f} s, then {each * 1e3:.0f} ms a step in {most / MIB:.0f} MiB"


def more_cases(folder: Path) -> None:
    for copies in (1, 10):
        experiment = on_hippocampus(folder / str(copies), "data.datasets=[{path: data}]")
        (experiment.data / "labels").mkdir(parents=True)
        for path in (HIPPOCAMPUS / "imagesTr").glob("[!.]*"):
            image, affine = load_scan(path)
            for copy in range(copies):
                name = f"{copy}_{path.name}"
                save_scan(experiment.data / "images" / name.removesuffix(".gz"), image.astype("f4") + copy, affine)
                (experiment.data / "labels" / name).symlink_to(HIPPOCAMPUS / "labelsTr" / path.name)
        print(f"{copies} times the cases: {training_figures(experiment, 30)}", flush=True)


def more_voxels(folder: Path) -> None:
    """With a small network and no overlap, so that the scan's own share shows."""
    for shape in ((208, 208, 66), CT_SHAPE):
        ct = write_ct(folder / f"{shape[0]}/ct", shape)
        small = ["model.features=[4, 8]", "train.patch_size=[64, 64, 64]"]
        training = training_figures(on_ct(ct.parent / "timed", ct, *small), 20)
        model = trained(on_ct(ct.parent / "model", ct, *small))
        command: Command = [TRAINER, "predict", "--run", model, "--input", ct / "ct.nii.gz", "--overlap=0"]
        masks = whole_command([*command, "--output", ct.parent / "masks"], folder / "log")
        print(f"{shape}: {training}; predicted in {masks.seconds:.1f} s and {masks.memory / MIB:.0f} MiB", flush=True)


def long_lists(folder: Path) -> None:
    """The cases are tiny, so that the cost of their number shows."""
    for count in (400, 4_000, 40_000):
        experiment = Experiment(folder / str(count))
        write_dataset(experiment.data, 1, size=5)
        description = json.loads((experiment.data / "dataset.json").read_text())
        (case,) = description["training"]
        description["training"] = [{**case, "image": f"{number}.nii.gz"} for number in range(count)]
        for entry in description["training"]:
            (experiment.data / entry["image"]).symlink_to(case["image"])
        (experiment.data / "dataset.json").write_text(json.dumps(description))
        experiment.run("data.fold=all", "train.steps=1", "train.patch_size=[8, 8, 8]")
        validation = datetime.fromisoformat(experiment.events("validated")[0]["time"]).timestamp()
        validation -= experiment.lines("timings.jsonl")[0]["ended"]
        status = whole_command([TRAINER, "status", experiment.out], folder / "log")
        print(f"{count:,} cases: validated in {validation:.1f} s; status in {status.seconds:.2f} s", flush=True)


def large_scan(folder: Path) -> None:
    """Slabs of 26 classes. The large scan is trained on and predicted at its own spacing."""
    for name, shape in (("large", (512, 512, 1059)), ("small", (64, 64, 64))):
        label = np.zeros(shape, np.uint8, "F")
        label[8:-8, 8:-8] = np.arange(shape[2]) * (CLASSES + 1) // shape[2]
        noise = np.random.default_rng(0).integers(-20, 20, (*shape[:2], 1), np.int16)
        save_scan(folder / f"data/{name}.nii.gz", label * np.int16(40) + noise)
        save_scan(folder / f"data/{name}_mask.nii.gz", label)
    large, small = ([{"image": f"{name}.nii.gz", "label": f"{name}_mask.nii.gz"}] for name in ("large", "small"))
    (folder / "data/dataset.json").write_text(json.dumps({"training": large, "validation": small, "modality": "CT"}))
    (folder / "cfg.yaml").write_text(
        "output: out\ndata: {datasets: [{path: data}]}\nmodel: {features: [4, 8]}\n"
        "train: {steps: 5, patch_size: [96, 96, 96]}\n"
    )
    docker: Command = ["docker", "run", "--rm", "--memory=8g", "--memory-swap=8g", "-v", f"{folder}:/workspace"]
    predict = ["predict", "--run", "out", "--input", "data/large.nii.gz", "--output", "masks", "--overlap", "0"]
    for command in (["train", "--config", "cfg.yaml"], predict):
        start = time.perf_counter()
        output = run([*docker, "trainer:cpu", *command])
        if "restart" in output:
            sys.exit(output)
        print(f"{command[0]}: {time.perf_counter() - start:.0f} s", flush=True)
    print("the mask's shape:", load_scan(folder / "masks/large.nii.gz")[0].shape)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as folder:
        {"cases": more_cases, "voxels": more_voxels, "scan": large_scan, "validation": long_lists}[sys.argv[1]](
            Path(folder)
        )


if __name__ == "__main__":
    main()
