"""trainer verify."""

import json
import os
import shutil

import pytest
import safetensors.numpy

from tests.e2e.faults import rewrite
from tests.rig.processes import TRAINER
from tests.rig.runs import flip_bit, run


@pytest.fixture
def copy(reference, tmp_path):
    return shutil.copytree(reference.out, tmp_path / "run")


def verify(folder, *flags, code=0, **options):
    return run([TRAINER, "verify", folder, *flags], code, **options)


def state_of(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_it_replays_the_last_steps_or_all_and_changes_nothing(copy):
    before = state_of(copy)
    assert "steps 181 to 200 match" in verify(copy)
    assert "steps 1 to 200 match" in verify(copy, "--from-start")
    assert state_of(copy) == before


def test_it_names_the_step_whose_loss_was_edited(copy):
    lines = [json.loads(line) for line in (copy / "metrics.jsonl").read_text().splitlines()]
    lines[189]["loss"] /= 2
    (copy / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert "step 190 is the first that differs: its loss is" in verify(copy, code=65)


def test_a_model_with_other_weights_fails_even_with_a_valid_checksum(copy):
    weights = safetensors.numpy.load_file(copy / "model.safetensors")["decoder.seg_layers.0.weight"]
    rewrite(copy / "model.safetensors", weights.tobytes(), (weights * 2).tobytes())
    log = verify(copy, code=65)
    assert "step 200 is the first" in log and "model.safetensors has" in log and "its files were altered" in log


@pytest.mark.parametrize("step", [b"100", b"900"])
def test_a_model_of_another_step_fails(copy, step):
    rewrite(copy / "model.safetensors", b'"step":"200"', b'"step":"' + step + b'"')
    assert "so it is not this run's last model" in verify(copy, code=65)


def test_a_damaged_checkpoint_is_named(copy):
    flip_bit(damaged := copy / "checkpoints/step-00000180/state.safetensors")
    assert str(damaged) in verify(copy, code=65)


def test_other_hardware_and_other_data_are_named(copy, reference, tmp_path):
    log = verify(copy, code=65, env={**os.environ, "ATEN_CPU_CAPABILITY": "default"})
    assert "The hardware was" in log and "DEFAULT" in log
    data = shutil.copytree(reference.data, tmp_path / "data")
    shutil.copy(data / "imagesTr/case_1.nii.gz", data / "imagesTr/case_0.nii.gz")
    shutil.copy(data / "labelsTr/case_1.nii.gz", data / "labelsTr/case_0.nii.gz")
    assert "case_0 has different contents" in verify(copy, "--set", f"data.datasets[0].path={data}", code=65)
