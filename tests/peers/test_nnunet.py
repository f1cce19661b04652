"""Models go both ways between trainer and real nnU-Net v2, and give the same masks. `pytest -s` prints the figures."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.peers import real_nnunet as nnunet
from tests.rig.decoys import with_decoys
from tests.rig.processes import ROOT, TRAINER
from tests.rig.runs import Experiment, flip_bit, run
from tests.rig.scans import load_scan, save_scan

THICK = np.array([1, 1, 3.5])
EVEN = np.array([1.4, 1.4, 1.4])
REGIONS = {"labels": {"background": 0, "both": [1, 2], "dark": 2}, "regions_class_order": [1, 2]}
# At 0.5 mm, an odd side lies halfway between two shapes.
SPACINGS = {"same": THICK, "fine": np.array([0.5, 0.8, 1.1]), "thicker": np.array([1.25, 1.25, 5.25])}


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    root = tmp_path_factory.mktemp("nnunet")
    nnunet.use_folders(root)
    return root / "raw"


@pytest.fixture(scope="module")
def ct_plans(raw):
    plans = nnunet.plan(nnunet.write_volumes(raw / "Dataset001_CT", ["CT"], THICK, "slices_first", -1000))
    assert json.loads(plans.read_text())["transpose_forward"] == [2, 0, 1]
    return plans


@pytest.fixture(scope="module")
def ct_model(ct_plans):
    return nnunet.train(ct_plans, "3d_fullres", folds=(0, 1), trainer_name="nnUNetTrainer_onlyMirror01")


def write_test_scans(folder, channels=1, outside=-1000):
    for seed, (name, spacing) in enumerate(SPACINGS.items(), 100):
        for orientation in nnunet.ORIENTATIONS:
            nnunet.write_scans(folder, f"{name}_{orientation}", seed, spacing, orientation, channels, outside)
    for seed in range(3):  # exactly three times as thick, which the rounding errors of a tilted affine must not change
        nnunet.write_scans(
            folder,
            f"tilted_{seed}",
            seed,
            np.array([1, 1, 3]),
            "slices_first",
            channels,
            outside,
            tilt=0.05 + seed / 15,
        )
    return folder


def predict(model, scans, output, *flags, code=0):
    return run(
        [TRAINER, "predict", "--run", model, "--input", scans, "--output", output, "--precision=fp32", *flags], code
    )


def assert_same_masks(ours, theirs, values=(1, 2)):
    paths = [*theirs.glob("*.nii.gz"), *theirs.glob("*.png")]
    agreements, dices = [], {value: [] for value in values}
    for path in paths:
        mine, other = nnunet.read_mask(ours / path.name), nnunet.read_mask(path)
        agreements.append((mine == other).mean())
        for value in values:
            if total := (mine == value).sum() + (other == value).sum():
                dices[value].append(2 * ((mine == value) & (other == value)).sum() / total)
    assert all(len(each) > len(paths) / 2 for each in dices.values()), "the masks are too empty to compare"
    worst = min(min(each) for each in dices.values())
    print(f"AGREEMENT in the worst of {len(paths)} scans: {min(agreements):.4%} of the voxels, and Dice {worst:.4f}")
    assert min(agreements) >= 0.999 and worst >= 0.995


def assert_same_predictions(model, scans, folder, tta=False):
    predict(model, scans, folder / "ours", "--probabilities", *([] if tta else ["--no-tta"]))
    assert_same_masks(folder / "ours", nnunet.predict(model, scans, folder / "theirs", tta))


def assert_same_probabilities(folder, case):
    """nnU-Net sums in fp16, which leaves it few digits in a scan's corners."""
    ours = np.stack(
        [nibabel.load(path).get_fdata().T for path in sorted((folder / "ours/probabilities" / case).iterdir())]
    )
    assert np.quantile(abs(ours - np.load(folder / f"theirs/{case}.npz")["probabilities"]), 0.99) < 0.002


def test_an_ensemble_on_transposed_thick_slices(ct_model, tmp_path):
    assert_same_predictions(ct_model, write_test_scans(tmp_path / "in"), tmp_path)
    for case in ("same_slices_first", "fine_lps", "thicker_ras"):
        assert_same_probabilities(tmp_path, case)


def test_the_checkpoints_mirroring_axes_and_the_best_checkpoint_of_one_fold(ct_model, tmp_path):
    model = shutil.copytree(ct_model, tmp_path / "model")
    shutil.copy(model / "fold_0/checkpoint_best.pth", model / "fold_1")
    nnunet.write_scans(tmp_path / "in", "a", 100, THICK, "slices_first", 1, -1000)
    predict(model / "fold_1", tmp_path / "in", tmp_path / "ours", "--best", "--probabilities")
    nnunet.predict(model, tmp_path / "in", tmp_path / "theirs", True, "checkpoint_best.pth", [1])
    assert_same_masks(tmp_path / "ours", tmp_path / "theirs")
    assert_same_probabilities(tmp_path, "a")


def test_a_2d_model_on_volumes_with_an_older_plans_file(ct_plans, tmp_path):
    model = nnunet.train(ct_plans, "2d")
    plans = json.loads((model / "plans.json").read_text())
    configuration = plans["configurations"]["2d"]
    network = configuration.pop("architecture")["arch_kwargs"]
    configuration.update(
        UNet_class_name="PlainConvUNet",
        UNet_base_num_features=6,
        unet_max_num_features=16,
        num_pool_per_axis=[2, 2],
        n_conv_per_stage_encoder=[2, 2, 2],
        n_conv_per_stage_decoder=[2, 2],
        pool_op_kernel_sizes=network["strides"],
        conv_kernel_sizes=network["kernel_sizes"],
    )
    (model / "plans.json").write_text(json.dumps(plans))
    assert_same_predictions(model, write_test_scans(tmp_path / "in"), tmp_path)


def test_a_residual_lowres_model_with_regions_masked_normalisation_and_reorientation(raw, tmp_path):
    reader = {"overwrite_image_reader_writer": "NibabelIOWithReorient"}
    dataset = nnunet.write_volumes(raw / "Dataset002_MR", ["T1", "T2"], EVEN, "lps", 0, **REGIONS, **reader)
    path = nnunet.plan(dataset, "nnUNetPlannerResEncM")
    plans = json.loads(path.read_text())
    assert plans["configurations"]["3d_fullres"]["use_mask_for_norm"] == [True, True]
    plans["configurations"]["3d_fullres"]["architecture"]["arch_kwargs"]["n_blocks_per_stage"] = [1, 2, 1]
    plans["configurations"]["3d_lowres"] = {
        "inherits_from": "3d_fullres",
        "data_identifier": "low",
        "spacing": [1.7] * 3,
    }
    path.write_text(json.dumps(plans))
    assert_same_predictions(nnunet.train(path, "3d_lowres"), write_test_scans(tmp_path / "in", 2, 0), tmp_path)
    assert_same_probabilities(tmp_path, "fine_ras")


def test_colour_images_with_the_other_normalisation_schemes(raw, tmp_path):
    dataset = nnunet.write_images(raw / "Dataset003_Images", ["rgb_to_0_1", "rescale_to_0_1", "blue"])
    for seed in range(100, 104):
        nnunet.write_image(tmp_path / f"in/{seed}_0000.png", seed)
    model = nnunet.train(nnunet.plan(dataset), "2d")
    assert_same_predictions(model, tmp_path / "in", tmp_path / "planned", tta=True)
    plans = json.loads((model / "plans.json").read_text())
    for masked in (True, False):
        plans["configurations"]["2d"]["use_mask_for_norm"][2] = masked
        (model / "plans.json").write_text(json.dumps(plans))
        assert_same_predictions(model, tmp_path / "in", tmp_path / str(masked))


def on_dataset(folder, dataset, *settings):
    experiment = Experiment(folder)
    experiment.config.write_text(
        f"output: out\ndevice: cpu\ndata: {{datasets: [{{path: {dataset}}}]}}\ntrain: {{precision: fp32}}\n"
    )
    experiment.settings = list(settings)
    return experiment


def test_fine_tuning_starts_at_the_models_own_masks_on_its_own_fold(raw, ct_plans, ct_model, tmp_path):
    settings = [f"init_from={ct_model}", "data.fold=1", "validation.largest_component=[]", "train.learning_rate=0"]
    experiment = on_dataset(tmp_path, raw / "Dataset001_CT", *settings)
    experiment.run("train.steps=1")
    assert experiment.cases("validation") == json.loads((ct_plans.parent / "splits_final.json").read_text())[1]["val"]
    theirs = nnunet.predict(ct_model, raw / "Dataset001_CT/imagesTr", tmp_path / "theirs", folds=[1])
    assert_same_masks(theirs, experiment.out / "validation/Dataset001_CT")
    assert experiment.summary()["mean_dice"] > 0.7

    assert "has seen the validation cases" in experiment.run("data.fold=3", "output=other", verb="check", code=78)
    assert "resum" in experiment.run("train.steps=2")
    run([TRAINER, "export", "--run", experiment.out, "--output", tmp_path / "back", "--format=nnunet"])
    assert_same_masks(theirs, nnunet.predict(tmp_path / "back", raw / "Dataset001_CT/imagesTr", tmp_path / "again"))


def test_a_dataset_that_has_grown_needs_the_models_split(raw, ct_model, tmp_path):
    grown = shutil.copytree(raw / "Dataset001_CT", tmp_path / "grown")
    description = json.loads((grown / "dataset.json").read_text())
    (grown / "dataset.json").write_text(json.dumps(description | {"numTraining": description["numTraining"] + 1}))
    experiment = on_dataset(tmp_path, grown, f"init_from={ct_model}")
    assert "splits_final.json" in experiment.run(verb="check", code=78)
    experiment.run("data.split=stratified", verb="check")


def test_a_long_log_of_many_classes_is_read(ct_model, tmp_path):
    model = shutil.copytree(ct_model, tmp_path / "model")
    change_checkpoint(lambda file: file.update(logging=[list(np.ones(117, "f4")) for _ in range(4000)]))(model)
    run([TRAINER, "export", "--run", model / "fold_0", "--output", tmp_path / "exported"])
    assert (tmp_path / "exported/model.safetensors").exists()


def test_bare_weights_get_a_warning_that_names_the_key(raw, ct_model, tmp_path):
    weights = torch.load(ct_model / "fold_0/checkpoint_final.pth", weights_only=False)["network_weights"]
    save_file({name: tensor.clone() for name, tensor in weights.items()}, tmp_path / "bare.safetensors")
    torch.save(weights, tmp_path / "bare.pth", pickle_protocol=4)
    for name in ("bare.safetensors", "bare.pth"):
        experiment = on_dataset(tmp_path, raw / "Dataset001_CT", f"init_from={name}")
        assert "set data.orientation to file" in experiment.run(verb="check")
    assert "data.orientation" not in experiment.run("data.orientation=ras", verb="check").split("data:")[0]


def test_a_run_follows_a_plans_file_and_draws_nnunets_folds(ct_plans, tmp_path):
    from nnunetv2.utilities.crossval_split import generate_crossval_split

    dataset = nnunet.write_volumes(tmp_path / "data", ["CT"], THICK, "slices_first", -1000)
    splits = generate_crossval_split([f"case_{number}" for number in range(7)])
    for fold, name, patch in ((0, "auto", [12, 32, 24]), (4, "2d", [32, 24, 1])):
        settings = [f"data.plans={ct_plans}", f"data.configuration={name}", f"data.fold={fold}", "train.steps=1"]
        experiment = on_dataset(tmp_path / name, dataset, *settings)
        experiment.run()
        plan = json.loads((experiment.out / "manifest.json").read_text())["plan"]
        window = json.loads(ct_plans.read_text())["foreground_intensity_properties_per_channel"]["0"]
        assert plan["preprocessing"]["channels"][0]["low"] == window["percentile_00_5"]
        assert (plan["patch"][1:], plan["preprocessing"]["spacing"]) == (patch[1:], [3.5, 1, 1])
        assert experiment.cases("validation") == splits[fold]["val"]
    experiment.run("output=own", "data.mean=5", "model.features=[4, 8]")
    channel = json.loads((experiment.folder / "own/manifest.json").read_text())["plan"]["preprocessing"]["channels"][0]
    assert (channel["mean"], channel["deviation"]) == (5, window["std"])
    assert "It has 2d, 3d_fullres" in experiment.run("output=other", "data.configuration=3d", code=65)


EXPORTED = {
    "thick CT": (["CT"], THICK, -1000, {}, ["data.crop=none", "augment.mirror_axes=[x, z]"]),
    "slices along y": (
        ["CT"],
        EVEN,
        -1000,
        {},
        [
            "data.crop=none",
            "data.slice_axis=y",
            "train.patch_size=[24, 32]",
            "train.batch_size=8",
            "augment.mirror_axes=[x]",
        ],
    ),
    "MR with regions": (["T1", "T2"], EVEN, 0, REGIONS, ["model.encoder=residual", "model.blocks=[1, 1, 1]"]),
}
SMALL = ["train.steps=100", "model.features=[6, 12, 16]", "train.patch_size=[24, 32, 12]"]


@pytest.mark.parametrize("kind", EXPORTED)
def test_an_export_gives_our_masks_in_any_orientation(raw, kind, tmp_path):
    channels, spacing, outside, description, settings = EXPORTED[kind]
    dataset = nnunet.write_volumes(tmp_path / "data", channels, spacing, "lps", outside, **description)
    experiment = on_dataset(tmp_path, dataset, *SMALL, "validation.largest_component=[]", *settings)
    experiment.run()
    log = run([TRAINER, "export", "--run", experiment.out, "--output", tmp_path / "model", "--format", "nnunet"])
    assert "warning" not in log and "nnUNetv2_predict_from_modelfolder" in log
    scans = write_test_scans(tmp_path / "in", len(channels), outside)
    predict(experiment.out, scans, tmp_path / "ours", "--tta")
    assert_same_masks(tmp_path / "ours", nnunet.predict(tmp_path / "model", scans, tmp_path / "theirs", tta=True))
    predict(tmp_path / "model", scans, tmp_path / "back")
    assert_same_masks(tmp_path / "ours", tmp_path / "back")


def test_an_export_that_would_give_other_masks_is_refused_unless_forced(raw, tmp_path):
    experiment = on_dataset(tmp_path, nnunet.write_volumes(tmp_path / "data", ["CT"], THICK, "lps", -1000), *SMALL)
    experiment.run("train.steps=1", "data.crop=body")
    command = [TRAINER, "export", "--run", experiment.out, "--output", tmp_path / "model", "--format", "nnunet"]
    assert "cannot crop to the body" in run(command, 65) and not (tmp_path / "model").exists()
    run([*command, "--force"])


def test_an_export_of_a_model_for_colour_images(raw, tmp_path):
    dataset = nnunet.write_images(tmp_path / "data", ["red", "green", "blue"])
    experiment = on_dataset(
        tmp_path, dataset, *SMALL, "train.patch_size=[32, 24]", "train.batch_size=8", "validation.largest_component=[]"
    )
    experiment.run()
    run([TRAINER, "export", "--run", experiment.out, "--output", tmp_path / "model", "--format", "nnunet"])
    predict(experiment.out, dataset / "imagesTr", tmp_path / "ours")
    assert_same_masks(tmp_path / "ours", nnunet.predict(tmp_path / "model", dataset / "imagesTr", tmp_path / "theirs"))


def test_nnunets_own_commands_run_an_export_with_gaps_in_its_labels_and_postprocessing(raw, tmp_path):
    from nnunetv2.postprocessing.remove_connected_components import apply_postprocessing_to_folder

    experiment = with_decoys(tmp_path)
    experiment.run("train.steps=1")
    # Only the models of earlier releases have the one step that nnU-Net knows.
    shutil.unpack_archive(ROOT / "tests/e2e/releases/0.3.0-3d-model-postprocessed.tar.gz", tmp_path, filter="data")
    model, case = tmp_path / "model.safetensors", experiment.cases("validation")[0]
    log = run([TRAINER, "export", "--run", model, "--output", tmp_path / "model", "--format", "nnunet", "--force"])
    assert "nnUNetv2_apply_postprocessing" in log
    image = load_scan(experiment.data / f"imagesTr/{case}.nii.gz")[0]
    save_scan(tmp_path / "in/a_0000.nii.gz", np.pad(image, 4, constant_values=100))  # the decoys leave the corners
    predict(model, tmp_path / "in", tmp_path / "ours", "--tta")
    command = [
        Path(sys.executable).with_name("nnUNetv2_predict_from_modelfolder"),
        "-device",
        "cpu",
        "-npp",
        "1",
        "-nps",
        "1",
    ]
    run([*command, "-m", tmp_path / "model", "-f", "0", "-i", tmp_path / "in", "-o", tmp_path / "raw"])
    steps = np.load(tmp_path / "model/postprocessing.pkl", allow_pickle=True)
    with nnunet.with_threads():
        apply_postprocessing_to_folder(str(tmp_path / "raw"), str(tmp_path / "theirs"), *steps)
    assert_same_masks(tmp_path / "ours", tmp_path / "theirs", values=(1, 3))
    assert (nnunet.read_mask(tmp_path / "raw/a.nii.gz") != nnunet.read_mask(tmp_path / "theirs/a.nii.gz")).any()


def change_plans(change):
    def damage(model):
        plans = json.loads((model / "plans.json").read_text())
        change(plans["configurations"]["3d_fullres"])
        (model / "plans.json").write_text(json.dumps(plans))

    return damage


def change_checkpoint(change):
    def damage(model):
        checkpoint = torch.load(model / "fold_0/checkpoint_final.pth", weights_only=False)
        change(checkpoint)
        torch.save(checkpoint, model / "fold_0/checkpoint_final.pth")

    return damage


class Touches:
    """Unpickling it would create a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def flip_a_weight(model):
    path = model / "fold_0/checkpoint_final.pth"
    with zipfile.ZipFile(path) as archive:
        weights = archive.read(next(name for name in archive.namelist() if name.endswith("/data/0")))
    flip_bit(path, (path.read_bytes().index(weights) + 9) / path.stat().st_size)


def write_bomb(model):
    with zipfile.ZipFile(model / "fold_0/checkpoint_final.pth", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", b"N" * 50_000_000)


REFUSALS = {
    "is a cascade": change_plans(lambda plans: plans.update(previous_stage="3d_lowres")),
    "mine.SwinUNet": change_plans(lambda plans: plans["architecture"].update(network_class_name="mine.SwinUNet")),
    "torch.nn.GELU": change_plans(lambda plans: plans["architecture"]["arch_kwargs"].update(nonlin="torch.nn.GELU")),
    "resample_torch_fornnunet": change_plans(lambda plans: plans.update(resampling_fn_data="resample_torch_fornnunet")),
    "MyNormalization": change_plans(lambda plans: plans.update(normalization_schemes=["MyNormalization"])),
    "key 'patch_size' not found": change_plans(lambda plans: plans.pop("patch_size")),
    "built a custom network": change_checkpoint(
        lambda file: file["network_weights"].update({"encoder.norm.running_mean": torch.ones(2)})
    ),
    "only tensors and plain data": lambda model: change_checkpoint(
        lambda file: file.update(logging=Touches(model / "touched"))
    )(model),
    "truncated or damaged": flip_a_weight,
    "claims far more data": write_bomb,
    "far more data than a checkpoint": change_checkpoint(
        lambda file: file.update(network_weights=dict.fromkeys(map(str, range(9000)), torch.ones(9000)))
    ),
    "dataset.json: is missing": lambda model: (model / "dataset.json").unlink(),
    "plans.json: is missing": lambda model: (model / "plans.json").unlink(),
    "nnU-Net v1": lambda model: (model / "plans.json").rename(model / "plans.pkl"),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_is_unsupported_or_damaged_is_refused_by_name(raw, ct_model, cause, tmp_path):
    model = shutil.copytree(ct_model, tmp_path / "model")
    REFUSALS[cause](model)
    assert cause in predict(model, raw / "Dataset001_CT/imagesTr", tmp_path / "masks", code=65)
    assert not (tmp_path / "masks").exists() and not (model / "touched").exists()
