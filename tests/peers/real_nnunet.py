"""Trains and runs real nnU-Net v2 in this process, on small datasets that it writes."""

import json
import multiprocessing.dummy
import os
from unittest import mock

import nibabel
import nibabel.eulerangles
import numpy as np
import torch
from PIL import Image

from tests.rig.scans import load_scan, save_scan

LABELS = {"background": 0, "bright": 1, "dark": 2}
ORIENTATIONS = {
    "ras": [[0, 1], [1, 1], [2, 1]],
    "lps": [[0, -1], [1, -1], [2, 1]],
    "slices_first": [[2, -1], [1, -1], [0, -1]],
}


def make_scan(seed, spacing, outside):
    """Two blobs in a noisy body, in RAS. It has the same size in millimetres at any spacing."""
    random = np.random.default_rng(seed)
    shape = np.round(random.uniform(44, 52, 3) / spacing).astype(int)
    place = (np.moveaxis(np.indices(shape), 0, -1) + 0.5) / shape
    label = np.zeros(shape, np.uint8)
    for value, centre in ((1, [0.36, 0.4, 0.4]), (2, [0.62, 0.62, 0.58])):
        label[np.linalg.norm((place - centre - random.uniform(-0.03, 0.03, 3)) / [0.9, 1, 1.2], axis=-1) < 0.17] = value
    image = 150 + 30 * place[..., 0] + random.normal(0, 15, shape) + 90 * (label == 1) - 90 * (label == 2)
    image[np.linalg.norm(place - 0.5, 4, axis=-1) > 0.41] = outside
    return image.astype(np.float32), label


def save_oriented(path, voxels, spacing, orientation, tilt=0):
    affine = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(tilt, tilt / 2, tilt / 3) * spacing)
    scan = nibabel.Nifti1Image(voxels, affine).as_reoriented(np.array(ORIENTATIONS[orientation]))
    save_scan(path, np.asarray(scan.dataobj), scan.affine)


def write_scans(folder, name, seed, spacing, orientation, channels, outside, tilt=0):
    image, label = make_scan(seed, spacing, outside)
    for channel in range(channels):
        save_oriented(folder / f"{name}_{channel:04}.nii.gz", image * (1 + channel), spacing, orientation, tilt)
    return label


def write_volumes(raw, channel_names, spacing, orientation, outside, **description):
    for number in range(7):
        name = f"case_{number}"
        label = write_scans(raw / "imagesTr", name, number, spacing, orientation, len(channel_names), outside)
        save_oriented(raw / f"labelsTr/{name}.nii.gz", label, spacing, orientation)
    return write_description(raw, channel_names, ".nii.gz", **description)


def write_image(path, seed):
    """In colour, with black pixels inside it as well as around it."""
    image, label = (each[..., each.shape[2] // 2].T for each in make_scan(seed, np.array([0.7, 0.9, 1]), 0))
    image[::7, ::5] = 0
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.clip(image[..., None] * [1, 0.8, 0.6], 0, 255).astype(np.uint8)).save(path)
    return label


def write_images(raw, channel_names):
    (raw / "labelsTr").mkdir(parents=True)
    for number in range(7):
        label = write_image(raw / f"imagesTr/case_{number}_0000.png", number)
        Image.fromarray(label).save(raw / f"labelsTr/case_{number}.png")
    return write_description(raw, channel_names, ".png")


def write_description(raw, channel_names, ending, **description):
    names = {str(number): name for number, name in enumerate(channel_names)}
    usual = {"channel_names": names, "labels": LABELS, "numTraining": 7, "file_ending": ending}
    (raw / "dataset.json").write_text(json.dumps(usual | description))
    return raw


def use_folders(root):
    """Call it before nnU-Net is imported."""
    os.environ.update({f"nnUNet_{part}": str(root / part) for part in ("raw", "preprocessed", "results")})
    os.environ.update(nnUNet_compile="false")


def with_threads():
    """nnU-Net's worker processes would each spend seconds importing PyTorch."""
    return mock.patch.object(multiprocessing.get_context("spawn"), "Pool", multiprocessing.dummy.Pool)


def plan(raw, planner="ExperimentPlanner"):
    """By nnU-Net's planner, with three narrow stages and patches that are smaller than the scans."""
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api

    number = int(raw.name[7:10])
    with with_threads():
        api.extract_fingerprint_dataset(number, num_processes=1)
    name = api.plan_experiments([number], planner)
    path = raw.parents[1] / "preprocessed" / raw.name / f"{name}.json"
    plans = json.loads(path.read_text())
    for configuration in plans["configurations"].values():
        network = configuration["architecture"]["arch_kwargs"]
        network.update({key: value[:3] for key, value in network.items() if isinstance(value, list)})
        network.update(n_stages=3, features_per_stage=[6, 12, 16])
        network["n_conv_per_stage_decoder"] = network["n_conv_per_stage_decoder"][:2]
        configuration["patch_size"] = np.minimum(
            configuration["patch_size"], [16, 24, 32][-len(configuration["patch_size"]) :]
        ).tolist()
        configuration["batch_size"] = 2 if len(configuration["patch_size"]) == 3 else 12
    path.write_text(json.dumps(plans))
    return path


def train(plans, configuration, folds=(0,), trainer_name="nnUNetTrainer"):
    """Returns the model folder. Adam gives masks after a few steps, where nnU-Net's SGD would need thousands."""
    from nnunetv2.experiment_planning.plan_and_preprocess_api import preprocess_dataset
    from nnunetv2.run.run_training import get_trainer_from_args

    with with_threads():
        preprocess_dataset(int(plans.parent.name[7:10]), plans.stem, [configuration], [1])
    for fold in folds:
        torch.manual_seed(fold)
        np.random.seed(fold)
        trainer = get_trainer_from_args(
            plans.parent.name, configuration, fold, trainer_name, plans.stem, device=torch.device("cpu")
        )
        trainer.num_epochs, trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch = 1, 150, 1
        trainer.initialize()
        trainer.optimizer = torch.optim.Adam(trainer.network.parameters(), 0.01)
        with with_threads(), mock.patch.dict(os.environ, nnUNet_n_proc_DA="0"):
            trainer.run_training()
    return plans.parents[2] / "results" / plans.parent.name / f"{trainer_name}__{plans.stem}__{configuration}"


def predict(model, scans, output, tta=False, checkpoint="checkpoint_final.pth", folds=None):
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    output.mkdir(parents=True, exist_ok=True)
    predictor = nnUNetPredictor(use_mirroring=tta, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model), folds, checkpoint)
    predictor.predict_from_files_sequential(str(scans), str(output), save_probabilities=True)
    return output


def read_mask(path):
    return np.asarray(Image.open(path)) if path.suffix == ".png" else load_scan(path)[0]
