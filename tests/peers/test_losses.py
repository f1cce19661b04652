"""The losses' values and gradients against MONAI's, and top-k against nnU-Net's."""

import json

import pytest
import torch
from monai.losses import DiceCELoss, DiceLoss, FocalLoss, TverskyLoss
from nnunetv2.training.loss.robust_ce_loss import TopKLoss
from safetensors.torch import load_file, save_file

from tests.rig.processes import BIN
from tests.rig.runs import run

SOFTMAX = {"to_onehot_y": True, "softmax": True, "include_background": False}
WEIGHTS = torch.tensor([0.5, 1, 3])
TVERSKY = {"loss.cross_entropy_weight": 0, "loss.tversky_alpha": 0.3, "loss.tversky_beta": 0.8}


def each_sample(loss):
    return lambda logits, labels: torch.stack(
        [loss(*pair) for pair in zip(logits.split(1), labels.split(1), strict=True)]
    ).mean()


def on_regions(loss):
    return lambda logits, labels: loss(logits, torch.cat([labels > 0, labels == 2], 1).float())


def softmax_focal(logits, labels):
    """MONAI averages over the classes too."""
    return 3 * FocalLoss(to_onehot_y=True, use_softmax=True, gamma=2)(logits, labels)


CASES = {
    "weighted terms": (
        {"loss.dice_weight": 2, "loss.cross_entropy_weight": 0.25},
        DiceCELoss(**SOFTMAX, lambda_dice=2, lambda_ce=0.25),
    ),
    "class weights": (
        {"loss.class_weights": {"background": 0.5, "b": 3}},
        each_sample(DiceCELoss(**SOFTMAX, weight=WEIGHTS)),
    ),
    "focal": ({"loss.dice_weight": 0, "loss.focal_gamma": 2}, softmax_focal),
    "Tversky": (TVERSKY, TverskyLoss(**SOFTMAX, alpha=0.3, beta=0.8)),
    "batch Tversky": (TVERSKY | {"train.batch_dice": True}, TverskyLoss(**SOFTMAX, alpha=0.3, beta=0.8, batch=True)),
    "top-k": ({"loss.dice_weight": 0, "loss.top_k": 0.1}, each_sample(TopKLoss(k=10))),
    "regions, focal": (
        {"loss.dice_weight": 0, "loss.focal_gamma": 0.5, "loss.class_weights": {"b": 3}},
        on_regions(FocalLoss(gamma=0.5, weight=WEIGHTS[1:])),
    ),
    "regions, weighted Dice": (
        {"loss.cross_entropy_weight": 0, "loss.class_weights": {"b": 3}},
        on_regions(DiceLoss(sigmoid=True, weight=WEIGHTS[1:])),
    ),
    "regions, Tversky": (TVERSKY, on_regions(TverskyLoss(sigmoid=True, alpha=0.3, beta=0.8))),
}


@pytest.mark.parametrize("name", CASES)
def test_the_loss_and_its_gradient(name, tmp_path):
    keys, peer = CASES[name]
    regions = name.startswith("regions")
    targets = [
        {"name": "a", "painted": 1, "classes": [1, 2] if regions else [1]},
        {"name": "b", "painted": 2, "classes": [2]},
    ]
    labeling = {"values": [0, 1, 2], "targets": targets, "activation": "regions" if regions else "softmax"}
    torch.manual_seed(0)
    logits, labels = 2 * torch.randn(2, 2 if regions else 3, 6, 7, 8), torch.randint(3, (2, 1, 6, 7, 8))
    save_file({"logits": logits, "labels": labels.byte()}, tmp_path / "in")
    run([BIN / "loss_probe", json.dumps(keys), json.dumps(labeling), tmp_path / "in", tmp_path / "out"])
    ours = load_file(tmp_path / "out")
    loss = peer(logits.requires_grad_(), labels)
    loss.backward()
    assert ours["loss"].item() == pytest.approx(loss.item(), rel=1e-5)
    assert (ours["gradient"] - logits.grad).norm() < 1e-4 * logits.grad.norm()
