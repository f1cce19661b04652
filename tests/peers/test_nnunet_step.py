"""The operators of a GPU's step beside those of nnU-Net's own."""

import sys

import torch

from ci.gpu.profiles import Profile
from tests.rig.processes import ROOT
from tests.rig.profiled import USUAL, profiled
from tests.rig.runs import run


def test_a_pass_through_the_batch_has_fewer_operators_than_nnunets(tmp_path):
    experiment, two_shards = profiled(tmp_path / "default", *USUAL)
    _, one_shard = profiled(tmp_path / "one", *USUAL, "train.shards=1")
    image, label = (min((experiment.data / part).iterdir()) for part in ("imagesTr", "labelsTr"))
    run([sys.executable, "-m", "bench.nnunet_side", "profile", experiment.out, image, label], cwd=ROOT)
    theirs = Profile(experiment.out / "nnunet/profile.json")
    for name, profile in (("one shard", one_shard), ("two shards", two_shards), ("nnU-Net", theirs)):
        print(f"{name}: {profile.operator_count()} operators")
    assert one_shard.operators()["convolution_backward"] == theirs.operators()["convolution_backward"]
    assert one_shard.operator_count() < theirs.operator_count()
    assert two_shards.operator_count() < 1.2 * theirs.operator_count()


def test_the_reader_finds_a_layout_copy_and_a_value_read(tmp_path):
    with torch.profiler.profile(record_shapes=True, acc_events=True) as profiler:
        torch.ones(1, 8, 4, 4, 4).contiguous(memory_format=torch.channels_last_3d).sum().item()
    profiler.export_chrome_trace(str(tmp_path / "profile.json"))
    profile = Profile(tmp_path / "profile.json")
    assert profile.layout_copies() == [[1, 8, 4, 4, 4]] and "item" in profile.value_reads()
