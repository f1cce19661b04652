"""MONAI's DynUNet, with the size, precision, threads and optimiser of one of our runs."""

from collections.abc import Iterator
from typing import Any

import torch
from monai import data, losses, networks

from bench.pytorch_side import autocast, update

BOTH = ("image", "label")
LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last_3d}


def make_network(manifest: Any, layout: str) -> Any:
    plan, model = manifest["plan"], manifest["config"]["model"]
    halvings = [2] * (len(model["features"]) - 1)
    return networks.nets.DynUNet(
        plan["preprocessing"]["dimensions"],
        len(plan["preprocessing"]["channels"]),
        len(plan["labeling"]["values"]),
        [3] * len(model["features"]),
        [1, *halvings],
        halvings,
        filters=model["features"],
        deep_supervision=model["deep_supervision"],
    ).to(memory_format=LAYOUTS[layout])


class Learner:
    def __init__(self, manifest: Any, layout: str = "contiguous") -> None:
        self.manifest = manifest
        self.layout = LAYOUTS[layout]
        self.network = make_network(manifest, layout)
        recipe = manifest["config"]["train"]
        self.optimizer = torch.optim.AdamW(self.network.parameters(), recipe["learning_rate"], fused=True)
        self.schedule = torch.optim.lr_scheduler.PolynomialLR(self.optimizer, recipe["steps"], 0.9)
        self.loss = losses.DiceCELoss(include_background=False, to_onehot_y=True, softmax=True)

    def batches(self, samples: Any, steps: int, workers: int = 0) -> Iterator[Any]:
        size = self.manifest["config"]["train"]["batch_size"]
        order = torch.utils.data.RandomSampler(samples, num_samples=steps * size)
        return iter(data.DataLoader(samples, workers, batch_size=size, sampler=order))

    def step(self, batch: Any) -> None:
        image, label = (batch[key].as_subclass(torch.Tensor) for key in BOTH)
        with autocast(self.manifest):
            scores = self.network(image.contiguous(memory_format=self.layout))
        if self.manifest["config"]["model"]["deep_supervision"]:
            fine, coarse = scores.float().unbind(1)
            loss = (2 * self.loss(fine, label) + self.loss(coarse, label)) / 3
        else:
            loss = self.loss(scores.float(), label)
        update(loss, self.optimizer, self.manifest)

    def fit(self, samples: Any, workers: int = 0) -> Any:
        for batch in self.batches(samples, self.manifest["config"]["train"]["steps"], workers):
            self.step(batch)
            self.schedule.step()
        return self.network.eval()
