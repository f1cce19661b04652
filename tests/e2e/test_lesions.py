"""A class that some cases lack: its threshold, and the metrics that each command gives for it."""

import json
import re
import subprocess

import pytest

from tests.rig.decoys import with_doubtful_decoys
from tests.rig.processes import TRAINER
from tests.rig.runs import run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    experiment = with_doubtful_decoys(tmp_path_factory.mktemp("lesions"))
    experiment.output = experiment.run()
    experiment.raw = experiment.folder / "raw"
    command = [TRAINER, "predict", "--run", experiment.out, "--input", experiment.data / "imagesTr"]
    run([*command, "--output", experiment.raw, "--largest-component", "none"])
    for mask in experiment.raw.glob("*.nii.gz"):
        if mask.name.removesuffix(".nii.gz") not in experiment.cases("validation"):
            mask.unlink()
    return experiment


def evaluation_of(experiment, masks):
    return experiment.evaluate(experiment.data / "labelsTr", masks, "--run", experiment.out)


def test_a_threshold_clears_healthy_cases_and_loses_no_lesion(trained):
    summary = trained.summary()
    (step,) = summary["postprocessing"]
    assert step["step"] == "remove_unlikely_components" and step["least_probability"] > 0.5
    before, after = (each["classes"]["1"]["lesions"] for each in (evaluation_of(trained, trained.raw), summary))
    assert after["healthy_marked"] < before["healthy_marked"]
    assert after["sensitivity"] == before["sensitivity"] == 1 - 1 / after["lesions"]
    assert "chosen on these same cases" in trained.output
    assert re.search(rf"1 lesion +0\.\d+ +{after['healthy_marked']:.4f} of {after['healthy_cases']} ", trained.output)


def test_the_masks_predict_and_validate_all_agree_with_the_summary(trained, tmp_path):
    masks = trained.out / "validation/data"
    assert evaluation_of(trained, masks)["classes"] == trained.summary()["classes"]
    predicted = trained.predict(trained.data / "imagesTr")
    assert all(mask.read_bytes() == (predicted / mask.name).read_bytes() for mask in masks.iterdir())
    run([TRAINER, "validate", "--run", trained.out, "--output", tmp_path])
    assert json.loads((tmp_path / "validation/summary.json").read_text())["classes"] == trained.summary()["classes"]


def test_compare_pairs_the_lesion_metrics(trained, tmp_path):
    raw = evaluation_of(trained, trained.raw)
    (tmp_path / "raw.json").write_text(json.dumps(raw))
    command = [TRAINER, "compare", tmp_path / "raw.json", trained.out]
    rows = json.loads(subprocess.check_output([*command, "--json"]))["classes"]["lesion"]["lesions"]
    for side, summary in (("a", raw), ("b", trained.summary())):
        assert {name: row[side] for name, row in rows.items()}.items() <= summary["classes"]["1"]["lesions"].items()
    assert rows["sensitivity"]["interval"] == [0, 0] and rows["healthy_marked"]["interval"][0] < 0
    assert "  healthy cases marked" in run(command)


def test_the_report_shows_missed_and_false_lesions_largest_first(tmp_path):
    experiment = with_doubtful_decoys(tmp_path)
    experiment.run("validation.largest_component=[]")
    run([TRAINER, "report", experiment.out])
    sections = dict(
        re.findall(r"<h2>(.*?)</h2>(.*?)</section>", (experiment.out / "report.html").read_text(), re.DOTALL)
    )
    missed, false = (
        [int(volume) for volume in re.findall(r"lesion, (\d+) mm³", sections[f"The largest {kind} lesions"])]
        for kind in ("missed", "false")
    )
    cases = [case["classes"]["1"]["lesions"] for case in experiment.summary()["cases"].values() if case["classes"]]
    assert missed == [179]
    assert len(false) == min(6, sum(case["false"] for case in cases)) and false == sorted(false, reverse=True)
    assert false[0] == max(case.get("largest_false", 0) for case in cases)
    assert "lesion sensitivity" in sections["Lesions and thin structures"]
