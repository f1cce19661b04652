"""Our networks and optimisers against timm's, nnU-Net's and PyTorch's."""

import numpy as np
import pytest
import timm
import torch
from dynamic_network_architectures.architectures import unet
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.layers import resample_abs_pos_embed
from timm.optim import param_groups_weight_decay

from tests.rig.images_2d import (
    COLOURS,
    classifying,
    read_predictions,
    save_image,
    write_class_folders,
    write_masked_images,
)
from tests.rig.processes import BIN
from tests.rig.runs import Experiment, run
from tests.rig.scans import write_dataset

UNCHANGED = ["train.steps=1", "train.learning_rate=0", "train.precision=fp32", "train.threads=2"]
VIT, SWIN = "vit_base_patch16_224", "swin_tiny_patch4_window7_224"


def randomised(network, path):
    """Every parameter, so that no zero bias or unit norm can hide a mistake."""
    torch.manual_seed(0)
    for name, parameter in network.named_parameters():
        deviation = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.2
        parameter.data.normal_(1 if parameter.ndim == 1 and name.endswith("weight") else 0, deviation)
    save_file({name: tensor.clone() for name, tensor in network.state_dict().items()}, path)
    return network.eval()


def assert_same_weights(network, other):
    torch.testing.assert_close(network.state_dict(), other.state_dict(), rtol=0, atol=0)


def relative_error(ours, theirs):
    return ((ours.flatten() - theirs.flatten()).norm() / theirs.norm()).item()


def assert_same_logits_and_gradients(experiment, network, images):
    logits = network(images)
    upstream = torch.randn_like(logits)
    logits.backward(upstream)
    given, results = experiment.folder / "in.safetensors", experiment.folder / "out.safetensors"
    save_file({"images": images.unsqueeze(2) if images.ndim == 4 else images, "upstream": upstream}, given)
    run([BIN / "network_probe", experiment.out / "model.safetensors", given, results])
    ours = load_file(results)
    errors = {"logits": relative_error(ours.pop("logits"), logits)}
    for name, parameter in network.named_parameters():
        if name in ours:
            errors[name] = relative_error(ours.pop(name), parameter.grad)
        elif parameter.grad is not None:
            # The norm that follows cancels this bias, so the peer's gradient is rounding noise.
            assert name.endswith("conv.bias")
            assert parameter.grad.norm() < 1e-4 * network.get_parameter(name.replace("bias", "weight")).grad.norm()
    print("the largest relative error:", max(errors.values()))
    assert not ours and {name: error for name, error in errors.items() if not error < 1e-4} == {}


@pytest.mark.parametrize(
    ("theirs", "ours", "size"), [(VIT, "vit_base", 224), (SWIN, "swin_tiny", 224), (SWIN, "swin_tiny", 160)]
)
def test_transformers_travel_from_and_to_timm_and_compute_the_same(tmp_path, exported, theirs, ours, size):
    network = randomised(timm.create_model(theirs, num_classes=3, img_size=size), tmp_path / "timm.safetensors")
    experiment = classifying(tmp_path)
    write_class_folders(experiment.data, 6)
    experiment.run(*UNCHANGED, f"model={{name: {ours}}}", f"pictures.size={size}", "init_from=timm.safetensors")
    assert_same_logits_and_gradients(experiment, network, torch.randn(2, 3, size, size))

    # Smooth, since timm's crop lies on whole pixels and ours does not.
    coarse = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    picture = save_image(tmp_path / "picture.png", np.asarray(Image.fromarray(coarse).resize((600, 400))))
    names = exported(experiment, "timm")
    assert_same_weights(names["network"], network)
    row = read_predictions(experiment.predict(picture, "--precision=fp32"))["./picture.png"]
    assert [float(row[f"score:{colour}"]) for colour in COLOURS] == pytest.approx(
        names["probabilities"].tolist(), abs=0.005
    )


@pytest.mark.parametrize(("axes", "encoder"), [(2, "plain"), (3, "plain"), (2, "residual"), (3, "residual")])
def test_unets_travel_from_and_to_nnunet_and_compute_the_same(tmp_path, exported, axes, encoder):
    kernels, strides = [[1, 3, 3], [3, 3, 3], [3, 3, 3]], [[1, 1, 1], [1, 2, 1], [2, 2, 2]]
    kernels, strides = ([each[-axes:] for each in stages] for stages in (kernels, strides))
    channels, plain = 3 if axes == 2 else 1, encoder == "plain"
    network = (unet.PlainConvUNet if plain else unet.ResidualEncoderUNet)(
        *(channels, 3, [8, 16, 24], getattr(torch.nn, f"Conv{axes}d"), kernels, strides, 2, 3, 2 if plain else 1),
        conv_bias=True,
        norm_op=getattr(torch.nn, f"InstanceNorm{axes}d"),
        norm_op_kwargs={"affine": True},
        nonlin=torch.nn.LeakyReLU,
    )
    randomised(network, tmp_path / "nnunet.safetensors")
    experiment = Experiment(tmp_path)
    (write_masked_images if axes == 2 else write_dataset)(experiment.data, 5)
    experiment.settings = [
        *UNCHANGED,
        f"model={{encoder: {encoder}, features: [8, 16, 24], blocks: {'auto' if plain else [2, 2, 2]}}}",
        f"model.kernels={[each[::-1] for each in kernels]}",
        f"model.strides={[each[::-1] for each in strides]}",
        f"train.patch_size={[16] * axes}",
    ]
    experiment.run("init_from=nnunet.safetensors")
    assert_same_logits_and_gradients(experiment, network, torch.randn(2, channels, *[6, 12, 10][-axes:]))
    assert_same_weights(exported(experiment, "nnU-Net")["network"], network)
    experiment.run("init_from=exported", "output=back")
    assert (tmp_path / "back/model.safetensors").read_bytes() == experiment.result()[0]


def test_an_exported_unet_sees_an_image_as_python_reads_it(tmp_path, exported):
    experiment = Experiment(tmp_path)
    write_masked_images(experiment.data)
    experiment.run("train.patch_size=[48, 32]", "train.precision=fp32", "train.steps=30")
    pixels = np.asarray(Image.open(experiment.data / "images/0.png"))[:32, :48]
    masks = experiment.predict(save_image(tmp_path / "one.png", pixels), "--precision=fp32")
    ours = np.asarray(Image.open(masks / "one.png"))
    scaled = torch.tensor((pixels - pixels.mean((0, 1))) / pixels.std((0, 1))).float().permute(2, 0, 1)
    example = exported(experiment, "nnU-Net")
    network, dims = example["network"], example["config"]["tta_dims"]
    assert dims == [-2]
    theirs = (network(scaled[None]) + network(scaled[None].flip(dims)).flip(dims))[0].argmax(0).numpy()
    assert len(np.unique(theirs)) > 1 and np.array_equal(ours, theirs)


def small_vit(classes, size):
    return timm.create_model(VIT, num_classes=classes, img_size=size, embed_dim=16, num_heads=2, depth=2)


def pytorch_optimizers(name, network):
    groups = param_groups_weight_decay(network, 0.3, no_weight_decay_list=network.no_weight_decay())
    if name != "muon":
        return [
            torch.optim.AdamW(groups, 0.01) if name == "adamw" else torch.optim.SGD(groups, 0.01, 0.9, nesterov=True)
        ]
    hidden = [weight for weight in groups[1]["params"] if weight is not network.head.weight]
    groups[1]["params"] = [network.head.weight]
    # PyTorch's Muon takes only matrices, so it gets views of the weights and of their gradients.
    matrices = [weight.detach().flatten(1) for weight in hidden]
    for weight, matrix in zip(hidden, matrices, strict=True):
        weight.grad = torch.zeros_like(weight)
        matrix.grad = weight.grad.flatten(1)
    muon = torch.optim.Muon(matrices, 0.01, weight_decay=0.3, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    return [muon, torch.optim.AdamW(groups, 0.01)]


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_five_steps_of_training_are_pytorchs(tmp_path, monkeypatch, optimizer):
    monkeypatch.setattr(
        torch.Tensor, "bfloat16", lambda x: x.clone()
    )  # its Muon would orthogonalise in bf16, and ours in fp32
    network = randomised(small_vit(3, 32), tmp_path / "timm.safetensors")
    first = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    experiment = classifying(tmp_path)
    files = sorted(write_class_folders(experiment.data, 6, size=32).glob("*/*"))
    experiment.run(
        "init_from=timm.safetensors",
        "data.fold=all",
        "model.drop_path=0",
        "augment={crop_range: [1, 1], aspect_range: [1, 1], mirror: 0, color_jitter: 0, label_smoothing: 0.1}",
        f"train={{steps: 5, batch_size: 6, gradient_accumulation: 2, optimizer: {optimizer}, precision: fp32,"
        " clip_norm: 1,"
        " learning_rate: 0.01, weight_decay: 0.3, warmup_steps: 0, schedule: cosine}",
    )
    images = torch.tensor(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2) / 127.5 - 1
    labels = torch.tensor([COLOURS.index(file.parent.name) for file in files])
    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(each, 5) for each in pytorch_optimizers(optimizer, network)]
    for line in experiment.lines("metrics.jsonl"):
        loss = torch.nn.functional.cross_entropy(network(images), labels, label_smoothing=0.1)
        assert line["loss"] == pytest.approx(loss.item(), rel=1e-4)
        network.zero_grad(set_to_none=False)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        for schedule in schedules:
            schedule.optimizer.step()
            schedule.step()
    ours = load_file(experiment.out / "model.safetensors")
    for name, weight in network.state_dict().items():
        # Softmax cancels the keys' bias, and Adam scales the rounding noise in its gradient up to whole steps.
        counts = torch.arange(48) // 16 != 1 if name.endswith("qkv.bias") else ...
        assert relative_error((ours[name] - first[name])[counts], (weight - first[name])[counts]) < 1e-3, name
        assert relative_error(ours[name][counts], weight[counts]) < 1e-4, name


def test_fine_tuning_replaces_the_head_resizes_positions_and_refuses_another_network(tmp_path):
    theirs = randomised(small_vit(1000, 64), tmp_path / "timm.safetensors").state_dict()
    experiment = classifying(tmp_path)
    write_class_folders(experiment.data, 6)
    experiment.settings = [*UNCHANGED, "init_from=timm.safetensors", "pictures.size=48"]
    assert "blocks.0.attn.proj.bias is F32 [16], not F32 [32]" in experiment.run("model.width=32", code=65)
    assert "blocks.1.attn.proj.bias [16] is unexpected" in experiment.run("model.blocks=[1]", code=65)
    output = experiment.run()
    assert "head.weight [1000, 16] is not loaded" in output and "pos_embed is resized from [1, 17, 16]" in output
    ours = load_file(experiment.out / "model.safetensors")
    theirs["pos_embed"] = resample_abs_pos_embed(theirs["pos_embed"], [3, 3])
    for name in ("head.weight", "head.bias"):
        assert len(ours.pop(name)) == 3 and len(theirs.pop(name)) == 1000
    torch.testing.assert_close(ours, dict(theirs))


def test_a_smaller_swin_window_keeps_the_bias_of_each_distance(tmp_path):
    network = timm.create_model(SWIN, num_classes=0, img_size=56, embed_dim=8, num_heads=[1, 2], depths=[2, 2])
    randomised(network, tmp_path / "timm.safetensors")
    experiment = classifying(tmp_path)
    write_class_folders(experiment.data, 6)
    model = "model={name: swin_tiny, width: 8, heads: 1, blocks: [2, 2]}"
    assert "head.fc.weight is missing" in experiment.run(*UNCHANGED, model, "init_from=timm.safetensors")
    name = "layers.1.blocks.0.attn.relative_position_bias_table"
    middle = network.get_parameter(name).view(13, 13, 2)[3:10, 3:10].flatten(0, 1)
    assert torch.equal(load_file(experiment.out / "model.safetensors")[name], middle)
