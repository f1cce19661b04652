"""Prints the median seconds of a training step of gpu_probe's U-Net in plain PyTorch, in its better memory format.

Usage: pytorch_step.py DEVICE SIDE FEATURES fp32|bf16|fp16 DETERMINISTIC
"""

import os
import statistics
import sys
import time
from typing import Any

import torch

nn = torch.nn


def stage(inputs: int, outputs: int, stride: int) -> Any:
    layers = []
    for first, step in ((inputs, stride), (outputs, 1)):
        layers += [nn.Conv3d(first, outputs, 3, step, 1, bias=False), nn.InstanceNorm3d(outputs, affine=True)]
        layers.append(nn.LeakyReLU(inplace=True))
    return nn.Sequential(*layers)


def median_step(device: str, side: int, features: int, precision: str, layout: Any) -> float:
    widths = [features << level for level in range(4)]
    down = nn.ModuleList(stage(a, b, 1 if a == 1 else 2) for a, b in zip([1, *widths], widths, strict=False))
    ups = nn.ModuleList(nn.ConvTranspose3d(2 * width, width, 2, 2) for width in widths[2::-1])
    joins = nn.ModuleList(stage(2 * width, width, 1) for width in widths[2::-1])
    head = nn.Conv3d(features, 2, 1)
    network = nn.ModuleList([down, ups, joins, head]).to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)
    images = torch.randn(2, 1, side, side, side)
    labels = (images > 1).to(torch.uint8)

    def step() -> float:
        start = time.perf_counter()
        x, truth = images.to(device, memory_format=layout), labels.to(device).float()
        with torch.autocast(device, torch.float16 if precision == "fp16" else torch.bfloat16, precision != "fp32"):
            skips = [x := block(x) for block in down][:-1]
            for up, join in zip(ups, joins, strict=True):
                x = join(torch.cat([up(x), skips.pop()], 1))
            logs = head(x).float().log_softmax(1)
        found = logs[:, 1:].exp()
        dice = 2 * (found * truth).sum((1, 2, 3, 4)) / (found + truth).sum((1, 2, 3, 4))
        loss = 1 - dice.mean() - (logs[:, 1:] * truth + logs[:, :1] * (1 - truth)).mean()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 12)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        return time.perf_counter() - start

    return statistics.median([step() for _ in range(25)][5:])


def main() -> None:
    device, side, features, precision, deterministic = sys.argv[1:]
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_num_threads(2)
    torch.use_deterministic_algorithms(deterministic == "1")
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.backends.cudnn.benchmark = deterministic != "1"
    layouts = (torch.contiguous_format, torch.channels_last_3d)
    print(min(median_step(device, int(side), int(features), precision, layout) for layout in layouts))


if __name__ == "__main__":
    main()
