"""`check` lists the masks that are unlike the others, and draws them."""

import numpy as np
import pytest
from PIL import Image

from tests.rig.runs import run
from tests.rig.scans import load_scan, save_scan

MISTAKES = {
    "empty": (np.zeros_like, "its mask is empty"),
    "inverted": (lambda label: (label == 0).astype(np.uint8), "times its usual volume"),
    "shifted": (lambda label: np.roll(label, 4, 0), "from its usual position along x"),
    "swapped": (lambda label: np.array([0, 3, 0, 1], np.uint8)[label], "the intensity under bright is lower"),
}


def spoil(experiment, mistake):
    path = experiment.data / "labelsTr/case_4.nii.gz"
    save_scan(path, MISTAKES[mistake][0](load_scan(path)[0]))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_one_wrong_mask_is_listed(experiment, mistake):
    assert "unlike the others" not in experiment.run(verb="check")
    spoil(experiment, mistake)
    listed = [line for line in experiment.run(verb="check").splitlines() if line.startswith("  data/")]
    assert len(listed) == 1 and listed[0].startswith("  data/case_4: ") and MISTAKES[mistake][1] in listed[0]


def test_previews_show_it_and_augmented_patches_and_start_no_run(experiment):
    spoil(experiment, "shifted")
    folder = experiment.folder / "preview"
    command = [*experiment.command(verb="check"), "--preview", folder]
    run(command)
    patches = list(folder.glob("patches/*.png"))
    assert len({path.read_bytes() for path in patches}) == 8 and not experiment.out.exists()
    for path in (folder / "data/case_4.png", *patches):
        pixels = np.asarray(Image.open(path).convert("RGB"))
        assert np.ptp(pixels, axis=-1).any(), "no mask is drawn in colour"

    run(command)
    (folder / "data/case_4.png").write_text("mine")
    run(command, 73)
    assert (folder / "data/case_4.png").read_text() == "mine"


@pytest.mark.parametrize("direction", [1, -1])
def test_the_patients_right_is_on_the_left_however_the_file_is_stored(experiment, direction):
    label = np.zeros((20, 20, 20), np.uint8)
    label[15:19, 8:12, 8:12], label[1, 1, 1] = 1, 3
    affine = np.diag([direction, 1, 1, 1])
    save_scan(experiment.data / "labelsTr/case_4.nii.gz", label[::direction], affine)
    save_scan(experiment.data / "imagesTr/case_4.nii.gz", (100.0 * label[::direction]).astype(np.float32), affine)
    run([*experiment.command(verb="check"), "--preview", experiment.folder / "preview"])
    pixels = np.asarray(Image.open(experiment.folder / "preview/data/case_4.png").convert("RGB"))
    coloured = np.ptp(pixels[: len(pixels) * 3 // 4], axis=-1) > 40  # above the legend
    assert np.median(np.nonzero(coloured)[1]) < pixels.shape[1] / 3
