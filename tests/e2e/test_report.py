"""trainer report."""

import base64
import io
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from tests.e2e.faults import reach
from tests.rig.images_2d import classifying, write_class_folders
from tests.rig.processes import TRAINER
from tests.rig.runs import run
from tests.rig.scans import load_scan, save_scan

HOSTILE = """<img src=x onerror="alert('a')">&amp;"""


class Page(HTMLParser):
    def __init__(self, out, *flags):
        super().__init__()
        self.tags, self.text = [], []
        with open(run([TRAINER, "report", out, *flags]).strip()) as file:
            self.feed(file.read())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)

    def after(self, text):
        return self.text[self.text.index(text) + 1]

    def pictures(self):
        sources = [
            attributes["src"].removeprefix("data:image/png;base64,") for tag, attributes in self.tags if tag == "img"
        ]
        return [np.asarray(Image.open(io.BytesIO(base64.b64decode(source, validate=True)))) for source in sources]


def test_it_shows_the_run_fetches_nothing_and_keeps_names_as_text(experiment):
    experiment.data.rename(experiment.folder / HOSTILE)
    experiment.settings = [f"data.datasets[0].path={json.dumps(HOSTILE)}", "validation.every_steps=50", "data.fold=all"]
    with experiment.start() as job:
        reach(experiment, job, 70)
    assert Page(experiment.out).after("state") == "dead"
    experiment.run()

    page = Page(experiment.out)
    assert (page.after("state"), page.after("step"), page.after("restarts")) == ("finished", "200 of 200", "1")
    assert page.after("mean Dice") == f"{experiment.summary()['mean_dice']:.4f}"
    assert "killed" in page.after("ended") and "replays" in page.after("resumed")
    kept = sum(line["waiting"] + line["computing"] for line in experiment.lines("timings.jsonl"))
    assert float(page.after("goodput")[:-1]) == pytest.approx(100 * kept / float(page.after("wall time")[:-1]), rel=0.1)
    ranked = sorted(experiment.summary()["cases"].items(), key=lambda case: -case[1]["mean_dice"])
    shown = [text for text in page.text if text.startswith(HOSTILE + "/")]
    assert shown == [name for name, _ in ranked[:3] + ranked[-3:]] and len(page.pictures()) == 6
    assert "pseudo dice" not in page.text and "pseudo_dice" not in page.text
    assert sum(tag == "svg" for tag, _ in page.tags) == 8
    assert not [
        tag for tag, attributes in page.tags if tag in ("script", "link") or {"href", "onerror"} & set(attributes)
    ]


def test_an_overlay_puts_the_prediction_on_the_truth_in_any_orientation(experiment):
    for path in experiment.data.glob("*Tr/*.nii.gz"):
        save_scan(path, load_scan(path)[0], np.array([[0, 0, -2, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]]))
    experiment.run("train.steps=1")
    for mask in experiment.out.glob("validation/data/*.nii.gz"):
        shutil.copy(experiment.data / "labelsTr" / mask.name, mask)
    shutil.move(experiment.out, moved := experiment.folder / "moved")
    pictures = Page(moved).pictures()
    assert len(pictures) == 2
    for picture in pictures:
        outline = (picture == (230, 159, 0)).all(-1) | (picture == (86, 180, 233)).all(-1)
        tinted = np.ptp(picture, -1) > 0
        assert np.array_equal(*([np.ptp(axis) for axis in np.nonzero(each)] for each in (outline, tinted)))
        assert tinted.sum() > 2 * outline.sum() and picture.shape[1] > 1.5 * picture.shape[0]


def test_what_is_missing_or_damaged_costs_only_its_own_part(reference, tmp_path):
    shutil.copytree(reference.out, out := tmp_path / "out")
    next(out.glob("validation/data/*")).write_text("no mask")
    (out / "timings.jsonl").unlink()
    with (out / "events.jsonl").open("a") as events:
        events.write('[]\n{"event": 3, "time": "never"}\n{"event": "resu')
    page = Page(out, "--output", tmp_path / "elsewhere.html")
    assert len(page.pictures()) == 1 and any(text.startswith("No image: ") for text in page.text)
    assert "goodput" not in page.text and not (out / "report.html").exists()
    assert "--output" in run([TRAINER, "report", out, "--output", tmp_path / "no/folder.html"], 73)


def test_a_classifier_has_its_own_score(tmp_path):
    experiment = classifying(tmp_path)
    write_class_folders(experiment.data)
    experiment.run("train.steps=5")
    assert Page(experiment.out).after("top-1 accuracy") == f"{experiment.summary()['top1']:.4f}"
