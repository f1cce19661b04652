"""Files that are corrupt, crash their decoder or never return."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.faults import cache_entry, never_opening, stop_at
from tests.rig.processes import children_of, read_or_empty, send
from tests.rig.runs import flip_bit
from tests.rig.scans import make_case, save_scan


def spoil_six(data):
    flip_bit(data / "imagesTr/case_0.nii.gz")
    (data / "imagesTr/case_1.nii.gz").unlink()
    os.mkfifo(data / "imagesTr/case_1.nii.gz")
    (data / "labelsTr/case_2.nii.gz").unlink()
    save_scan(data / "labelsTr/case_3.nii.gz", make_case(3)[1] * 2)
    save_scan(data / "labelsTr/case_4.nii.gz", make_case(4)[1][1:])
    save_scan(data / "labelsTr/case_5.nii.gz", make_case(5)[1] * np.float32(0.5))
    return [
        "is truncated or damaged",
        "is a FIFO",
        "is missing",
        "voxels have label",
        "a different grid",
        "whole numbers",
    ]


@pytest.mark.parametrize("verb", ["check", "train"])
def test_before_the_first_step_every_bad_case_is_listed_with_exit_65(experiment, verb):
    causes = spoil_six(experiment.data)
    lines = experiment.run(verb=verb, code=65).splitlines()
    for number, cause in enumerate(causes):
        assert any(f"data/case_{number}, while checking: " in line and cause in line for line in lines), cause
    assert experiment.out.exists() == (verb == "train")


def test_the_user_can_leave_them_out(experiment):
    spoil_six(experiment.data)
    experiment.settings = ["data.on_bad_case=leave_out", "data.fold=all"]
    experiment.run("train.steps=5")
    assert experiment.cases("left_out") == [f"case_{number}" for number in range(6)]
    assert len(experiment.events("left_out")) == 6
    assert "resumed from step 5" in experiment.run("train.steps=6")


def test_a_file_that_never_returns_costs_one_case(experiment):
    with never_opening(experiment.data / "imagesTr/case_4.nii.gz"):
        output = experiment.run("guards.decode_deadline=4s", code=65)
    assert "1 of 10 cases" in output and "data/case_4, while checking" in output and "not decoded within 4s" in output


def test_a_file_that_crashes_its_decoder_costs_one_case(experiment):
    def crash_whoever_waits():
        for decoder in children_of(job.pid):
            if "lease" in read_or_empty(Path(f"/proc/{decoder}/wchan")):
                send(decoder, signal.SIGSEGV)
        return job.process.poll()

    with never_opening(experiment.data / "imagesTr/case_4.nii.gz"), experiment.start() as job:
        assert job.wait_until(crash_whoever_waits, "the end") == 65
    assert "1 of 10 cases" in job.log and "data/case_4, while checking" in job.log and "with SIGSEGV" in job.log


def lose(experiment, case):
    cache_entry(experiment, case).unlink()
    flip_bit(experiment.data / f"imagesTr/{case}.nii.gz")


def test_found_later_it_is_quarantined_the_same_way_with_any_workers_and_replays(experiment, reference):
    stop_at(experiment, 10)
    case = experiment.cases("training")[0]
    lose(experiment, case)
    shutil.copytree(experiment.out, experiment.folder / "twin")
    experiment.run("output=twin", "data.workers=0")

    experiment.settings = ["data.workers=6", "checkpoint.keep=99"]
    first = max(experiment.durable())
    stop_at(experiment, 100)
    for step, path in experiment.durable().items():
        if step > first:
            shutil.rmtree(path.parent)
    assert f"resumed from step {first}\n" in experiment.run()
    (event,) = experiment.events("quarantined")
    assert event["case"] == f"data/{case}" and "while preparing" in event["cause"]
    assert (
        experiment.result()[0] == (experiment.folder / "twin/model.safetensors").read_bytes() != reference.result()[0]
    )


def test_a_source_that_spoils_while_its_prepared_copy_lasts_changes_nothing(experiment, reference):
    stop_at(experiment, 10)
    flip_bit(experiment.data / "imagesTr/case_0.nii.gz")
    assert "unless the cache has a preprocessed copy" in experiment.run()
    assert experiment.result() == reference.result()


def test_past_the_share_it_is_65_and_repaired_files_are_taken_back(experiment):
    stop_at(experiment, 10)
    cases = experiment.cases("training")[:2]
    for case in cases:
        lose(experiment, case)
    assert "2 of 10 cases unreadable" in experiment.run(code=65)

    quarantined = experiment.events("quarantined")[0]["case"]
    for case in cases:  # the quarantined one may come back with other voxels
        image = make_case(int(case[5:]))[0] + (quarantined == f"data/{case}")
        save_scan(experiment.data / f"imagesTr/{case}.nii.gz", image)
    experiment.run()
    assert [event["case"] for event in experiment.events("released")] == [quarantined]


def test_a_lost_validation_case_is_left_out_of_the_dice_and_said_so(experiment):
    stop_at(experiment, 10)
    case = experiment.cases("validation")[0]
    lose(experiment, case)
    experiment.run()
    assert f'"left_out": [\n    "data/{case}"' in (experiment.out / "validation/summary.json").read_text()


def test_a_dataset_of_empty_masks_is_65(experiment):
    for number in range(10):
        save_scan(experiment.data / f"labelsTr/case_{number}.nii.gz", make_case(number)[1] * 0)
    assert "masks of all training cases are empty" in experiment.run(verb="check", code=65)
