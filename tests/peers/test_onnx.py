"""ONNX exports, in ONNX Runtime and OpenVINO."""

import json
import runpy
import sys

import nibabel
import numpy as np
import onnxruntime
import openvino
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.rig.decoys import with_doubtful_decoys
from tests.rig.images_2d import classifying, write_class_folders, write_masked_images
from tests.rig.processes import BIN, TRAINER
from tests.rig.runs import Experiment, run
from tests.rig.scans import load_scan, make_case, save_scan, write_dataset

# Swin's first stage is padded and shifted.
NETWORKS = {
    "unet": (Experiment, write_dataset, ["model={features: [4, 6, 8], kernels: [[3, 3, 1], [3, 3, 3], [3, 3, 3]]}"]),
    "residual": (
        Experiment,
        write_dataset,
        ["model={features: [4, 8], encoder: residual}", "classification.target=patch"],
    ),
    "2d": (Experiment, write_masked_images, ["train.patch_size=[32, 16]"]),
    "vit": (classifying, write_class_folders, []),
    "swin": (
        classifying,
        write_class_folders,
        ["model={name: swin_tiny, width: 8, heads: 2, blocks: [2, 2]}", "pictures.size=48"],
    ),
}

WITH_TTA = ["validation.tta=true", "model.features=[8, 16]"]  # a narrower network does not learn mirrored cases in time


def exported_onnx(experiment):
    run([TRAINER, "export", "--run", experiment.out, "--output", experiment.folder / "onnx", "--format", "onnx"])
    return experiment.folder / "onnx/model.onnx"


@pytest.mark.parametrize("name", NETWORKS)
def test_both_runtimes_give_our_logits_for_any_batch(tmp_path, name):
    make, write, settings = NETWORKS[name]
    experiment = make(tmp_path)
    write(experiment.data)
    experiment.run(*settings, "train.steps=8", "train.learning_rate=0.05", "train.warmup_steps=0")
    path = exported_onnx(experiment)
    session = onnxruntime.InferenceSession(path)
    images = torch.randn(3, *session.get_inputs()[0].shape[1:])
    theirs = session.run(None, {"image": images.numpy()})
    given = {"images": images.unsqueeze(2) if images.ndim == 4 else images, "upstream": torch.zeros(theirs[0].shape)}
    save_file(given, tmp_path / "in.safetensors")
    run(
        [
            BIN / "network_probe",
            experiment.out / "model.safetensors",
            tmp_path / "in.safetensors",
            tmp_path / "out.safetensors",
        ]
    )
    ours = load_file(tmp_path / "out.safetensors")
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for outputs in (theirs, compiled(images.numpy()).to_tuple()):
        for output, key in zip(outputs, ["logits", "head"][: 1 + (name == "residual")], strict=True):
            np.testing.assert_allclose(output.ravel(), ours[key].numpy().ravel(), rtol=1e-3, atol=1e-3)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["trainer"])
    assert metadata == json.loads((path.parent / "config.json").read_text())
    assert metadata["preprocessing"]["channels"] and (metadata.get("outputs") or metadata["label_names"])


@pytest.mark.parametrize(
    ("settings", "spacing"),
    [
        ([], (0.8, 1.3, 1.1)),
        ([*WITH_TTA, "augment.mirror_axes=[y, z]"], (0.8, 1.3, 1.1)),
        (["data.orientation=file", "data.normalization=ct", "validation.largest_component=[all]"], (0.5, 2, 0.6)),
        (["data.normalization=ct", "data.crop=body"], (0.4, 1, 0.4)),  # smaller than the patch
        (["data.slice_axis=y", "train.patch_size=[24, 16]"], (1.2, 1.5, 0.9)),
        ([*WITH_TTA, "data.slice_axis=y", "train.patch_size=[24, 16]", "augment.mirror_axes=[z]"], (1.2, 1.5, 0.9)),
    ],
)
def test_the_reference_script_gives_predicts_mask(tmp_path, monkeypatch, settings, spacing):
    experiment = Experiment(tmp_path)
    write_dataset(experiment.data)
    experiment.run(*settings)
    affine = np.diag([*spacing, 1]) @ np.diag([-1, 1, 1, 1])
    image = np.pad(make_case(70, 30)[0], 3)
    image[0, 0, 0] = np.nan
    save_scan(scan := tmp_path / "scan.nii.gz", image, affine[[1, 2, 0, 3]])
    ours = load_scan(experiment.predict(scan, "--force") / scan.name)[0]
    monkeypatch.setattr(sys, "argv", ["predict.py", str(scan), str(tmp_path / "mask.nii.gz")])
    runpy.run_path(exported_onnx(experiment).with_name("predict.py"), run_name="__main__")
    theirs = nibabel.load(tmp_path / "mask.nii.gz")
    assert len(np.unique(ours)) == 3 and (ours != theirs.dataobj).sum() <= 2
    assert np.allclose(theirs.affine, nibabel.load(scan).affine)


def test_the_reference_script_applies_a_threshold_as_predict_does(tmp_path):
    experiment = with_doubtful_decoys(tmp_path)
    experiment.run()
    assert experiment.summary()["postprocessing"][0]["least_probability"] > 0.5
    model = exported_onnx(experiment)
    segment = runpy.run_path(model.with_name("predict.py"))["segment"]
    for case in experiment.cases("validation"):
        theirs = segment(model, nibabel.load(experiment.data / f"imagesTr/{case}_0000.nii.gz"))
        assert (load_scan(experiment.out / f"validation/data/{case}.nii.gz")[0] != theirs).sum() <= 2
