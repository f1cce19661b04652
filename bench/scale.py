"""Memory with ten times the cases, and with one very large scan in a container.

Usage: python -m bench.scale cases | scan
"""

import json
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.rig.processes import HIPPOCAMPUS, ROOT, Command
from tests.rig.runs import Experiment, run
from tests.rig.scans import load_scan, save_scan

CLASSES = 26


def training_memory(folder: Path, copies: int) -> float:
    """The most anonymous memory in 100 steps, in MiB. The cache's pages are the kernel's to drop."""
    experiment = Experiment(folder)
    (experiment.data / "labels").mkdir(parents=True)
    for path in (HIPPOCAMPUS / "imagesTr").glob("[!.]*"):
        image, affine = load_scan(path)
        for copy in range(copies):
            name = f"{copy}_{path.name}"
            save_scan(experiment.data / "images" / name.removesuffix(".gz"), image.astype(np.float32) + copy, affine)
            (experiment.data / "labels" / name).symlink_to(HIPPOCAMPUS / "labelsTr" / path.name)
    experiment.config.write_text((ROOT / "config/hippocampus.yaml").read_text())
    most = 0
    with experiment.start("output=out", "data.datasets=[{path: data}]") as job:
        while (step := experiment.step()) < 100:
            if job.process.poll() is not None:
                sys.exit(job.log)
            status = Path(f"/proc/{job.process.pid}/status").read_text()
            most = max(most, int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) if step else 0)
            time.sleep(0.1)
    return most / 1024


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
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1] == "scan":
            large_scan(Path(folder))
            return
        for copies in (1, 10):
            print(f"{copies} times the cases: {training_memory(Path(folder) / str(copies), copies):.0f} MiB")


if __name__ == "__main__":
    main()
