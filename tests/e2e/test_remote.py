"""Runs whose home is a bucket, on a real S3 server."""

import itertools
import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.e2e.faults import reach, stop_at
from tests.rig.processes import TRAINER, Job, freeze, frozen, send
from tests.rig.ranks import Nodes
from tests.rig.runs import STEPS, run
from tests.rig.s3 import ACCESS_KEY, SECRET_KEY
from tests.rig.scans import write_dataset

LONG = "train.steps=100000"


def lose_disk(experiment):
    shutil.rmtree(experiment.out)
    shutil.rmtree(experiment.shm, ignore_errors=True)


def status_of(place):
    return json.loads(subprocess.check_output([TRAINER, "status", place, "--json"]))


def test_a_run_moves_through_three_empty_disks_and_every_command_reads_it(experiment, reference, remote, tmp_path):
    stopped = stop_at(experiment, 25)
    assert (remote.step(), status_of(remote.address)["state"]) == (stopped, "stopped")
    lose_disk(experiment)
    assert "Ready to resume" in experiment.run(verb="check") and not experiment.out.exists()
    experiment.run("output=tuned", "remote=none", f"init_from={remote.address}", "train.steps=1")
    with experiment.start() as job:
        job.wait_for_log(f"resumed from step {stopped}\n")
        job.wait_until(lambda: remote.step() > stopped, "an upload")
        assert "expired" not in job.log
    lose_disk(experiment)
    assert "resumed from step" in experiment.run()
    assert experiment.result() == reference.result()

    assert remote.read("model.safetensors") == reference.result()[0]
    listed = {remote.head()["index"], *(file["object"] for file in remote.files().values())}
    assert {name for name in remote.names() if name.startswith("objects/")} == listed
    lose_disk(experiment)
    found = status_of(remote.address)
    assert (found["state"], found["step"], found["checkpoint"]["step"]) == ("finished", STEPS, STEPS)
    run([TRAINER, "report", remote.address], cwd=tmp_path)
    assert "<dd>finished</dd>" in (tmp_path / "report.html").read_text()
    scan = experiment.data / "imagesTr/case_1.nii.gz"
    for name, source in {"a": reference.out, "b": remote.address, "c": f"{remote.address}/model.safetensors"}.items():
        run([TRAINER, "predict", "--run", source, "--input", scan, "--output", tmp_path / name])
        assert (tmp_path / name / scan.name).read_bytes() == (tmp_path / "a" / scan.name).read_bytes()
    assert "resumed" not in experiment.run() and experiment.result() == reference.result()


@pytest.mark.parametrize("fault", ["cut", "throttle", "expired"])
def test_training_goes_on_through_an_outage_and_shows_the_lag(experiment, reference, remote, fault):
    with experiment.start() as job:
        reach(experiment, job, 1)
        remote.proxy.fail(fault)
        job.wait_until(lambda: STEPS in experiment.durable(), "the last step")
        job.wait_for_log("The upload is retried. The bucket is at step")
        job.wait_until(lambda: remote.address in status_of(experiment.out)["warnings"].get("storage", ""), "the status")
        assert remote.step() < STEPS and job.process.poll() is None
        remote.proxy.fail(None)
        assert job.wait() == 0
    assert experiment.events("upload_failed") and experiment.events("upload_recovered")
    assert remote.read("model.safetensors") == reference.result()[0]
    written = [job.log.encode(), *(path.read_bytes() for path in experiment.out.rglob("*") if path.is_file())]
    for contents in (*written, *map(remote.read, remote.names())):
        assert ACCESS_KEY.encode() not in contents and SECRET_KEY.encode() not in contents


def test_a_large_checkpoint_goes_up_in_checked_parts_through_a_bad_network(experiment, remote):
    experiment.settings += ["model.features=[4, 256]", "train.steps=2", "train.patch_size=[8, 8, 8]"]
    faults = itertools.cycle(["lose reply", None, "cut", None, None, "throttle", None, "slow", None, None, None])
    damage = iter(["corrupt"])
    remote.proxy.faults = lambda _, path: next(damage, None) if "partNumber=2" in path else next(faults)
    experiment.run()
    checkpoint = experiment.durable()[2].read_bytes()
    parts = [(headers, status) for _, path, headers, status in remote.proxy.answered if "partNumber" in path]
    assert all("x-amz-checksum-crc32" in headers for headers, _ in parts) and {status for _, status in parts} == {
        200,
        400,
    }
    lose_disk(experiment)
    experiment.run()
    assert experiment.durable()[2].read_bytes() == checkpoint


def test_a_stop_during_an_outage_does_not_claim_that_the_work_is_saved(experiment, reference, remote):
    with experiment.start() as job:
        reach(experiment, job, 1)
        remote.proxy.fail("throttle")
        reach(experiment, job, 130)
        job.signal(signal.SIGTERM)
        assert job.wait() == 74 and "Start again on this machine" in job.log
    remote.proxy.fail(None)
    # Another machine has the run for a moment, and gets nowhere.
    with Job(experiment.command("output=other", "checkpoint.staging=off"), experiment.folder / "second") as other:
        other.wait_for_log(" steps of ")
        other.signal(signal.SIGTERM)
        assert other.wait() == 75
    saved = max(experiment.durable())
    assert saved > remote.step()
    assert f"resumed from step {saved}\n" in experiment.run()
    assert experiment.result() == reference.result()


def test_a_second_machine_is_refused_and_a_returning_one_commits_nothing(experiment, reference, remote):
    elsewhere = ["output=elsewhere", "checkpoint.staging=other"]
    with experiment.start(LONG) as former:
        former.wait_until(remote.step, "an upload")
        assert f"in use by process {former.pid} on" in experiment.run(LONG, *elsewhere, code=73)
        assert status_of(remote.address)["state"] == "training"
        freeze(former.pid)
        with Job(experiment.command(LONG, *elsewhere), experiment.folder / "second") as owner:
            owner.wait_for_log("resumed from")
            reached = experiment.step()
            owner.wait_until(lambda: remote.step() > reached + 40, "it to get further")
            owner.signal(signal.SIGTERM)
            assert owner.wait() == 75
        head, files, step = remote.head(), remote.files(), remote.step()
        send(former.pid, signal.SIGCONT)
        assert former.wait() == 73 and "lost its lease" in former.log
    assert remote.head() == head and {file["object"] for file in files.values()} <= set(remote.names())
    with experiment.start(LONG) as job:
        assert int(job.wait_for_log(r"resumed from step (\d+)")) == step


def test_a_started_run_can_be_given_a_remote_but_not_another_runs(experiment, reference, remote):
    stopped = stop_at(experiment, 25, "remote=none")
    experiment.run("output=other", "remote=none", "train.steps=1")
    assert f"resumed from step {stopped}\n" in experiment.run()
    assert remote.read("model.safetensors") == reference.result()[0]
    head = remote.head()
    assert "hold different runs" in experiment.run("output=other", code=73)
    assert remote.head() == head and (experiment.folder / "other/model.safetensors").exists()


def test_deleted_files_on_either_side_lose_as_little_as_possible(experiment, reference, remote):
    stopped = stop_at(experiment, 25)
    shutil.rmtree(experiment.out / "checkpoints")
    remote.client.delete_object(Bucket=remote.bucket, Key="runs/first/" + remote.files()["trainer.log"]["object"])
    remote.proxy.faults = lambda method, _: "denied" if method == "DELETE" else None
    log = experiment.run()
    assert (
        f"resumed from step {stopped}\n" in log
        and "continues without it" in log
        and log.count("old checkpoints stay") == 1
    )
    assert experiment.result() == reference.result()


def test_ranks_need_no_shared_folder(experiment, remote):
    experiment.settings += ["train.steps=10"]
    nodes = Nodes(experiment)
    for _ in ("trains", "has finished"):
        with nodes.start(0) as leader, nodes.start(1, "output=second") as follower:
            assert (leader.wait(), follower.wait()) == (0, 0), leader.log + follower.log
    assert remote.step() == 10


def test_what_cannot_work_is_refused_at_the_start(experiment, remote):
    for verb in ("train", "check"):
        wrong = run(experiment.command(verb=verb), 73, env={**os.environ, "AWS_SECRET_ACCESS_KEY": "not-the-secret"})
        assert "SignatureDoesNotMatch" in wrong and "not-the-secret" not in wrong
        assert "Create the bucket" in experiment.run("remote=s3://no-such-bucket/run", code=73, verb=verb)
    malformed = experiment.run("remote=s3://key:hunter2@bucket/run", code=78)
    assert "s3://bucket/prefix" in malformed and "hunter2" not in malformed
    assert "set remote" in experiment.run(f"output={remote.address}", code=78)
    assert "holds no run" in run([TRAINER, "status", remote.address], 64)
    remote.client.put_object(Bucket=remote.bucket, Key="theirs/model.safetensors", Body=b"theirs")
    assert "but no run" in experiment.run(f"remote=s3://{remote.bucket}/theirs", code=73)
    remote.proxy.fail("moved")
    assert "Set AWS_REGION to eu-west-1" in experiment.run(code=73)
    remote.proxy.fail("ignore conditions")
    assert "ignores If-Match" in experiment.run(code=73)
    assert not (experiment.out / "manifest.json").exists()


def test_a_copied_folder_does_not_take_the_lease_from_the_live_original(experiment, remote):
    with experiment.start(LONG) as original:
        original.wait_until(remote.step, "an upload")
        with frozen(original.pid):
            shutil.copytree(experiment.out, experiment.folder / "copy")
        assert f"in use by process {original.pid} on" in experiment.run(LONG, "output=copy", code=73)
        original.signal(signal.SIGTERM)
        assert original.wait() == 75


def test_a_finished_model_is_kept_when_the_bucket_has_a_shorter_run(experiment, reference, remote):
    stop_at(experiment, 25)
    shutil.copytree(experiment.out, experiment.folder / "other")
    experiment.run("remote=none")
    run([TRAINER, "finish", experiment.folder / "other"])
    assert "superseded.safetensors" in experiment.run()
    assert (experiment.out / "superseded.safetensors").read_bytes() == reference.result()[0]


def test_a_finished_run_without_checkpoints_is_ahead_of_the_bucket(experiment, reference, remote):
    stop_at(experiment, 25)
    experiment.run("remote=none")
    shutil.rmtree(experiment.out / "checkpoints")
    assert "fetching" not in experiment.run()
    assert experiment.result() == reference.result() and remote.read("model.safetensors") == reference.result()[0]


@pytest.mark.parametrize("code", [78, 65])
def test_a_job_that_names_another_runs_prefix_changes_neither_side(experiment, remote, code):
    stop_at(experiment, 25)
    head = remote.head()
    settings = ["output=other", "seed=1" if code == 78 else "seed=0"]
    write_dataset(experiment.data, 10 if code == 78 else 11)
    experiment.run(*settings, code=code)
    assert remote.head() == head and not (experiment.folder / "other/manifest.json").exists()
    assert "resumed" not in experiment.run(*settings, f"remote={remote.address}-own", "train.steps=2")


def test_a_run_uploads_its_initial_weights_and_none_of_the_users_files(experiment, remote):
    stop_at(experiment, 25, "remote=none")
    experiment.out.rename(experiment.folder / "parent")
    experiment.settings += ["init_from=parent"]
    experiment.run("train.steps=2")
    (notes := experiment.out / "validation/notes.txt").write_text("the user's own")
    shutil.rmtree(experiment.folder / "parent")
    experiment.run("train.steps=3")
    experiment.run("train.steps=4", "output=other")
    run([TRAINER, "verify", experiment.folder / "other", "--from-start"])
    assert "fetching" in experiment.run("train.steps=4")
    assert notes.exists() and "validation/notes.txt" not in remote.files()


def test_an_extended_run_in_a_bucket_gives_its_newest_weights(experiment, remote, tmp_path):
    experiment.run("train.steps=5")
    step = stop_at(experiment, 30, LONG)
    assert f"weights of step {step} are" in run(
        [TRAINER, "export", "--run", remote.address, "--output", tmp_path / "x"]
    )
