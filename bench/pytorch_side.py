"""PyTorch's and timm's side of the benchmarks.

Usage: python -m bench.pytorch_side steps RUN TIMM_NAME | save CHECKPOINT FOLDER | convolution RUN CHANNELS SIDE
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from bench.inputs import manifest_of
from bench.turns import serve, timed


def adopt(run: str) -> Any:
    """Takes one of our runs' number of threads, and gives its manifest."""
    manifest = manifest_of(Path(run))
    torch.set_num_threads(manifest["config"]["train"]["threads"])
    return manifest


def autocast(manifest: Any) -> Any:
    precision = os.environ.get("PEER_PRECISION", manifest["config"]["train"]["precision"])
    return torch.autocast("cpu", enabled=precision == "bf16")


def update(loss: Any, optimizer: Any, manifest: Any) -> None:
    loss.backward()
    torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], manifest["config"]["train"]["clip_norm"])
    optimizer.step()
    optimizer.zero_grad()


def steps(run: str, name: str) -> Callable[[], float]:
    import timm  # here, so that MONAI's side does not pay for it

    manifest = adopt(run)
    classes, side = len(manifest["plan"]["head"]["names"]), manifest["plan"]["patch"][0]
    network = timm.create_model(name, num_classes=classes, drop_path_rate=manifest["config"]["model"]["drop_path"])
    optimizer = torch.optim.AdamW(network.parameters(), 1e-5, fused=True)
    images = torch.randn(manifest["config"]["train"]["batch_size"], 3, side, side)

    def step() -> None:
        with autocast(manifest):
            scores = network(images)
        update(torch.nn.functional.cross_entropy(scores, torch.arange(len(images)) % classes), optimizer, manifest)

    return lambda: timed(step)


def save(checkpoint: str, folder: str) -> Callable[[], float]:
    state = {name: tensor.clone() for name, tensor in load_file(checkpoint).items()}
    path = Path(folder) / "checkpoint.pt"

    def write() -> None:
        with path.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())

    def one_round() -> float:
        path.unlink(missing_ok=True)
        return timed(write)

    return one_round


def convolution(run: str, channels: str, side: str) -> Callable[[], float]:
    """Seconds for each floating-point operation."""
    manifest = adopt(run)
    kind = torch.bfloat16 if manifest["config"]["train"]["precision"] == "bf16" else torch.float32
    x, kernel = (
        torch.randn(first, int(channels), *[length] * 3).to(kind, memory_format=torch.channels_last_3d)
        for first, length in ((2, int(side) + 2), (int(channels), 3))
    )
    operations = 2 * len(x) * int(side) ** 3 * int(kernel.numel())
    return lambda: timed(lambda: torch.conv3d(x, kernel), 5) / operations


if __name__ == "__main__":
    works: dict[str, Callable[..., Callable[[], float]]] = {"steps": steps, "save": save, "convolution": convolution}
    serve(lambda: works[sys.argv[1]](*sys.argv[2:]))
