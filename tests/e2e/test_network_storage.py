"""Output folders on NFS, SMB and bucket mounts, and owners that come back."""

import json
import shutil
import signal
import subprocess
import time

import pytest

from tests.e2e.faults import fill, reach, stop_at
from tests.rig.processes import TRAINER, Job, freeze, frozen, send, wait_for
from tests.rig.runs import STEPS, run

SHORT_LEASE = "guards.lease_deadline=1s"


@pytest.fixture
def mount(experiment, stand_in_mount, monkeypatch):
    def mount(kind):
        monkeypatch.setenv("MOUNT_FOLDER", str(experiment.out))
        monkeypatch.setenv("MOUNT_KIND", kind)
        monkeypatch.setenv("LD_PRELOAD", str(stand_in_mount))

    return mount


def wait_for_expiry(experiment):
    (record,) = experiment.out.glob(".lease/*/lease.json")
    wait_for(lambda: time.time() - record.stat().st_mtime > 1, "the lease to expire")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.stat().st_size}


def test_a_write_that_fails_only_at_close_costs_no_checkpoint(experiment, reference, mount):
    durable = stop_at(experiment, 25)
    mount("late_errors")
    experiment.out.with_suffix(".failing").touch()
    with experiment.start("checkpoint.keep=1") as job:
        reach(experiment, job, durable + 70)
        job.wait_for_log("Disk quota exceeded")
    assert max(experiment.durable()) == durable
    experiment.out.with_suffix(".failing").unlink()
    shutil.rmtree(experiment.shm)
    assert f"resumed from step {durable}\n" in experiment.run()
    assert experiment.result() == reference.result()


@pytest.mark.parametrize(("kind", "cause"), [("no_rename", "cannot rename a file"), ("no_append", "cannot append")])
def test_a_bucket_mount_is_refused_at_the_start_and_by_doctor(experiment, mount, kind, cause):
    experiment.out.mkdir()
    mount(kind)
    for output in (experiment.run(code=73), run([TRAINER, "doctor", experiment.out], 73)):
        assert cause in output and "set remote" in output
    assert [path.name for path in experiment.out.iterdir()] == [".lock"]


@pytest.mark.parametrize("kind", ["no_locks", "local_locks", "mandatory_locks"])
def test_there_is_one_owner_whatever_locks_the_mount_has(experiment, mount, kind):
    mount(kind)
    with experiment.start("train.steps=100000") as job:
        reach(experiment, job, 1)
        assert f"in use by process {job.pid} on" in experiment.run("train.steps=100000", code=73)
        assert f"by process {job.pid} on" in run([TRAINER, "status", experiment.out])
        job.signal(signal.SIGTERM)
        assert job.wait() == 75
    with experiment.start("train.steps=100000") as job:
        job.wait_for_log("resumed from")
        assert "expired" not in job.log


@pytest.mark.parametrize("kind", ["no_locks", "ordinary"])
def test_an_owner_that_comes_back_exits_and_changes_nothing(experiment, reference, mount, kind):
    mount(kind)
    with experiment.start(SHORT_LEASE) as former:
        reach(experiment, former, 30)
        freeze(former.pid)
        wait_for_expiry(experiment)
        with Job(experiment.command(SHORT_LEASE, "checkpoint.staging=other"), experiment.folder / "second") as owner:
            owner.wait_for_log("has expired, so this process takes over")
            reach(experiment, owner, 110)
            with frozen(owner.pid):
                before = snapshot(experiment.out)
                send(former.pid, signal.SIGCONT)
                assert former.wait() == 73 and "lost its lease" in former.log
                after = snapshot(experiment.out)
            assert {path.name for path in before | after if before.get(path) != after.get(path)} <= {"status.json"}
            assert owner.wait() == 0
    assert experiment.result() == reference.result()


def test_a_frozen_owners_lock_blocks_no_start_after_its_replacements(experiment):
    experiment.settings = [SHORT_LEASE, "checkpoint.staging=off"]
    with experiment.start() as former:
        reach(experiment, former, 1)
        freeze(former.pid)
        wait_for_expiry(experiment)
        with Job(experiment.command(), experiment.folder / "second") as owner:
            owner.wait_for_log("has expired")
            owner.wait_for_log(" steps of ")
            owner.signal(signal.SIGTERM)
            assert owner.wait() == 75
        experiment.run()


def test_what_a_returning_machine_staged_leaves_no_gap_in_the_metrics(experiment, reference):
    stop_at(experiment, 5)
    with experiment.start("checkpoint.sync_every=1h") as job:
        job.wait_until(lambda: max(experiment.staged(), default=0) >= 160, "a late checkpoint")
    with experiment.start("checkpoint.staging=other") as job:
        job.wait_for_log("resumed from")
        job.wait_until(lambda: experiment.step() < 100, "the metrics to be cut back")
    experiment.run()
    assert experiment.result() == reference.result()


def test_checkpoints_are_staged_often_and_made_durable_by_time_or_on_request(experiment, reference):
    with experiment.start("checkpoint.sync_every=1h") as job:
        job.wait_until(lambda: max(experiment.staged(), default=0) >= 60, "three checkpoints")
        assert not experiment.durable()
        job.signal(signal.SIGUSR1)
        assert job.wait() == 0
    assert len(experiment.events("checkpoint")) == 2 and max(experiment.durable()) == STEPS
    assert experiment.result() == reference.result() and experiment.litter() == []


def test_a_disk_that_fills_during_the_last_writes_is_named_everywhere(experiment, mount_tmpfs):
    mount_tmpfs(experiment.out, "8m")
    with experiment.start("guards.write_deadline=8s") as job:
        job.wait_until(experiment.durable, "a checkpoint")
        with frozen(job.pid):
            fill(experiment.out)

        def stall():
            status = json.loads(subprocess.check_output([TRAINER, "status", experiment.out, "--json"]))
            return status if status["state"] == "stalled" else None

        assert "No space left" in job.wait_until(stall, "the status to show it")["detail"]
        assert job.wait() == 74
    for text in (job.log.splitlines()[-1], json.loads((experiment.out / "last_exit.json").read_text())["reason"]):
        assert "No space left" in text and "raise its deadline" not in text
