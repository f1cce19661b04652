"""Prints the seconds that plain PyTorch takes for a step, a patch or a scan, at the sizes of one of our runs.

It follows nnU-Net's recipe, which cannot be installed where these checks run: mixed precision, cuDNN's benchmarking,
deep supervision, Nesterov SGD, and Gaussian-weighted windows that overlap by half.

Usage: python -m ci.gpu.pytorch_peer step|compiled-step|loader|prediction MANIFEST DATASET
"""

import functools
import gzip
import itertools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ci.gpu.datasets import NIFTI_HEADER

nn = torch.nn
functional = torch.nn.functional
CLASSES = 3


def stage(inputs: int, outputs: int, stride: int) -> Any:
    layers = []
    for first, step in ((inputs, stride), (outputs, 1)):
        layers += [nn.Conv3d(first, outputs, 3, step, 1), nn.InstanceNorm3d(outputs, affine=True)]
        layers.append(nn.LeakyReLU(inplace=True))
    return nn.Sequential(*layers)


class UNet(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(stage(a, b, 1 if a == 1 else 2) for a, b in itertools.pairwise([1, *widths]))
        rising = list(itertools.pairwise(widths[::-1]))
        self.ups = nn.ModuleList(nn.ConvTranspose3d(a, b, 2, 2) for a, b in rising)
        self.joins = nn.ModuleList(stage(2 * b, b, 1) for _, b in rising)
        self.heads = nn.ModuleList(nn.Conv3d(b, CLASSES, 1) for _, b in rising)

    def forward(self, x: Any) -> list[Any]:
        """The logits, from the finest down. Only training needs the others."""
        skips = [x := block(x) for block in self.down][:-1]
        rising = zip(self.ups, self.joins, strict=True)
        features = [x := join(torch.cat([up(x), skips.pop()], 1)) for up, join in rising]
        wanted = list(zip(self.heads, features, strict=True))[::-1]
        return [head(each) for head, each in wanted[: -1 if self.training else 1]]


def dice_and_cross_entropy(logits: Any, labels: Any) -> Any:
    found = logits.float().softmax(1)[:, 1:]
    truth = torch.zeros_like(logits, dtype=torch.bool).scatter_(1, labels, True)[:, 1:]
    dice = 2 * (found * truth).sum((2, 3, 4)) / (found.sum((2, 3, 4)) + truth.sum((2, 3, 4)))
    return functional.cross_entropy(logits, labels[:, 0]) - dice.mean()


def read_cube(path: Path) -> Any:
    voxels = np.fromfile(path, "<i2", offset=NIFTI_HEADER)
    return torch.from_numpy(voxels).float().view([round(len(voxels) ** (1 / 3))] * 3)


class Patches(torch.utils.data.Dataset):  # type: ignore[misc]
    """Our augmentations that take time, at their lightest probabilities."""

    def __init__(self, dataset: Path, side: int, count: int) -> None:
        names = ("imagesTr/case0_0000.nii", "labelsTr/case0.nii")
        self.case = torch.stack([read_cube(dataset / name) for name in names])
        self.side, self.count = side, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, _: int) -> Any:
        side, whole = self.side, self.case.shape[1]
        if torch.rand(1) < 0.36:
            matrix = (torch.eye(3, 4) + 0.1 * torch.randn(3, 4)) * side / whole
            grid = functional.affine_grid(matrix[None], [1, 1, side, side, side], align_corners=False)
            image, label = (
                functional.grid_sample(volume[None, None], grid, mode, align_corners=False)[0]
                for volume, mode in zip(self.case, ("bilinear", "nearest"), strict=True)
            )
        else:
            z, y, x = torch.randint(whole - side, [3]).tolist()
            image, label = self.case[:, None, z : z + side, y : y + side, x : x + side].clone()
        if torch.rand(1) < 0.1:
            image += 0.05 * torch.randn_like(image)
        if torch.rand(1) < 0.3:
            low, high = image.aminmax()
            image = ((image - low) / (high - low)) ** 1.2 * (high - low) + low
        return image, label.to(torch.uint8)


def median_seconds(work: Callable[[], object], warm_up: int, repeats: int) -> float:
    seconds = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[warm_up:])


class Peer:
    def __init__(self, manifest: Path, dataset: Path) -> None:
        run = json.loads(manifest.read_text())
        self.config, self.dataset, self.side = run["config"], dataset, run["plan"]["patch"][0]
        self.device = torch.device(self.config["device"])
        self.network = UNet([stage["features"] for stage in run["plan"]["stages"]]).to(self.device)
        precision = self.config["train"]["precision"]
        half = torch.float16 if precision == "fp16" else torch.bfloat16
        self.autocast = functools.partial(torch.autocast, self.device.type, half, enabled=precision != "fp32")
        torch.set_num_threads(self.config["train"]["threads"])
        torch.backends.cudnn.benchmark = True

    def step(self, compiled: bool = False) -> float:
        network = torch.compile(self.network) if compiled else self.network
        optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.99, weight_decay=3e-5, nesterov=True)
        images = torch.randn(2, 1, *[self.side] * 3, pin_memory=self.device.type == "cuda")

        def step() -> None:
            x = images.to(self.device, non_blocking=True)
            labels = (x > 0).long() + (x > 1)
            optimizer.zero_grad()
            with self.autocast():
                loss = sum(
                    dice_and_cross_entropy(logits, labels[..., :: 2**level, :: 2**level, :: 2**level]) / 2**level
                    for level, logits in enumerate(network(x))
                )
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 12)
            optimizer.step()
            loss.item()

        return median_seconds(step, 5, 15)

    def loader(self) -> float:
        workers = self.config["data"]["workers"]
        loader = torch.utils.data.DataLoader(Patches(self.dataset, self.side, 32 * workers), 2, num_workers=workers)
        arrivals = [time.perf_counter() for _ in loader][workers - 1 :]  # the workers have started by then
        return float((arrivals[-1] - arrivals[0]) / (len(arrivals) - 1) / 2)

    def prediction(self) -> float:
        side = self.side
        bell = (-0.5 * (torch.linspace(-4, 4, side, device=self.device) ** 2)).exp()
        weight = bell[:, None, None] * bell[:, None] * bell
        self.network.eval()

        def predict() -> None:
            scan = read_cube(self.dataset / "imagesTr/case0_0000.nii").to(self.device)
            scan = (scan - scan.mean()) / scan.std()
            total = scan.new_zeros(CLASSES, *scan.shape)
            starts = np.linspace(0, len(scan) - side, math.ceil((len(scan) - side) / (side / 2)) + 1).astype(int)
            for corner in itertools.product(starts, repeat=3):
                z, y, x = (slice(first, first + side) for first in corner)
                with self.autocast(), torch.inference_mode():
                    logits = self.network(scan[None, None, z, y, x])[0][0]
                total[:, z, y, x] += logits * weight
            mask = total.argmax(0).to(torch.uint8).cpu().numpy()
            (self.dataset.parent / "peer-mask.gz").write_bytes(gzip.compress(mask.tobytes(), 1))

        return median_seconds(predict, 1, 3)


def main() -> None:
    work, manifest, dataset = sys.argv[1:]
    peer = Peer(Path(manifest), Path(dataset))
    print(peer.step(compiled=True) if work == "compiled-step" else getattr(peer, work)())


if __name__ == "__main__":
    main()
