"""Full, slow, lost and damaged storage."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.e2e.faults import cache_entry, fill, jam_output_disk, never_opening, reach, rewrite, stop_at
from tests.rig.processes import freeze, frozen, send
from tests.rig.runs import STEPS, flip_bit


def leave_only_staged(experiment):
    """Kills a run whose newest checkpoint is staged but not durable. Returns both steps."""
    with experiment.start() as job:
        durable = jam_output_disk(experiment, job, job.pid)
        job.wait_for_log(rf"the durable checkpoint is at step {durable}, \d+ steps behind")
        freeze(job.pid)
    return durable, max(experiment.staged())


def test_training_continues_past_a_stuck_disk_and_resumes_from_tmpfs(experiment, reference):
    durable, staged = leave_only_staged(experiment)
    assert staged > durable and len(experiment.staged()) <= 2
    assert f"resumed from step {staged}\n" in experiment.run()
    assert experiment.result() == reference.result()
    assert experiment.litter() == []


def test_with_the_tmpfs_lost_the_durable_copy_is_used(experiment, reference):
    durable, _ = leave_only_staged(experiment)
    shutil.rmtree(experiment.shm)
    assert f"resumed from step {durable}\n" in experiment.run()
    assert experiment.result() == reference.result()


def test_staging_of_another_run_is_not_loaded_and_of_a_deleted_one_is_cleared(experiment, reference):
    leave_only_staged(experiment)
    staged = experiment.staged()
    assert "resumed" not in experiment.run("output=neighbour", "train.steps=30")
    assert experiment.staged() == staged
    shutil.rmtree(experiment.out)
    assert "resumed" not in experiment.run()
    assert experiment.result() == reference.result()
    assert experiment.litter() == []


@pytest.mark.parametrize("tmpfs", ["too small", "unusable"])
def test_without_room_on_tmpfs_the_init_holds_a_memfd_across_a_kill(experiment, reference, mount_tmpfs, tmpfs):
    mount_tmpfs(experiment.shm, "16k") if tmpfs == "too small" else experiment.shm.write_text("a file")
    with experiment.start(init=["--restarts", "1"]) as job:
        trainer = job.child()
        durable = jam_output_disk(experiment, job, trainer)
        reach(experiment, job, durable + 50)
        send(trainer, signal.SIGKILL)
        assert job.wait() == 0
    assert experiment.events("resumed")[0]["step"] > durable
    assert experiment.events("staging_changed")[0]["staging"] == "memfd"
    assert experiment.result() == reference.result()


def test_a_full_disk_holds_up_only_the_exit(experiment, reference, mount_tmpfs):
    mount_tmpfs(experiment.out, "8m")
    with experiment.start("checkpoint.keep=1") as job:
        job.wait_until(experiment.durable, "a checkpoint")
        with frozen(job.pid):
            ballast = fill(experiment.out)
        job.wait_until(lambda: STEPS in experiment.staged(), "the last step")
        job.wait_for_log("No space left on device.* The durable checkpoint is at step")
        assert (
            job.process.poll() is None and experiment.durable() and not (experiment.out / "model.safetensors").exists()
        )
        ballast.unlink()
        assert job.wait() == 0
    assert experiment.events("sync_failed") and experiment.events("sync_recovered")
    assert experiment.result() == reference.result()


def test_a_stop_on_a_full_disk_does_not_claim_a_checkpoint_and_loses_nothing(experiment, reference, mount_tmpfs):
    mount_tmpfs(experiment.out, "8m")
    with experiment.start() as job:
        job.wait_until(experiment.durable, "a checkpoint")
        with frozen(job.pid):
            ballast = fill(experiment.out)
        job.wait_until(lambda: max(experiment.staged(), default=0) >= 100, "step 100")
        job.signal(signal.SIGTERM)
        assert job.wait() == 74
    ballast.unlink()
    staged = max(experiment.staged())
    assert f"resumed from step {staged}\n" in experiment.run()
    assert experiment.result() == reference.result()


@pytest.mark.parametrize("damage", [flip_bit, lambda path: os.truncate(path, 1000), os.unlink])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(experiment, reference, damage):
    newest = stop_at(experiment, 45)
    damage(experiment.durable()[newest])
    assert f"resumed from step {list(experiment.durable())[-2]}\n" in experiment.run()
    assert experiment.events("checkpoint_damaged")[0]["step"] == newest
    assert experiment.result() == reference.result()


def test_with_no_whole_checkpoint_it_stops_and_keeps_them(experiment):
    stop_at(experiment, 45)
    checkpoints = experiment.durable()
    for path in checkpoints.values():
        flip_bit(path)
    assert "no checkpoint of this run is intact" in experiment.run(code=65)
    assert experiment.durable() == checkpoints


def test_a_later_releases_checkpoint_is_refused_not_cleared(experiment):
    newest = stop_at(experiment, 45)
    rewrite(experiment.durable()[newest], b'"version":"1"', b'"version":"9"')
    assert "format version 9" in experiment.run(code=65)
    assert newest in experiment.durable()


def test_damaged_cache_entries_are_rebuilt(experiment, reference):
    stop_at(experiment, 10)
    flipped, cut, piped = (cache_entry(experiment, case) for case in experiment.cases("training")[:3])
    flip_bit(flipped)
    os.truncate(cut, 100)
    piped.unlink()
    os.mkfifo(piped)
    experiment.run()
    assert len(experiment.events("cache_rebuilt")) == 3
    assert experiment.result() == reference.result()


def test_a_read_error_that_passes_changes_nothing(experiment, reference):
    with experiment.start() as job:
        reach(experiment, job, 5)
        with frozen(job.pid):
            entry = cache_entry(experiment, experiment.cases("training")[0])
            entry.rename(experiment.folder / "aside")
            entry.symlink_to(entry)  # ELOOP, also for root
        job.wait_for_log(r"Trying again \(2 of 5\)")
        (experiment.folder / "aside").rename(entry)
        assert job.wait() == 0
    assert experiment.events("cache_rebuilt") == experiment.events("quarantined") == []
    assert experiment.result() == reference.result()


def test_a_damaged_model_is_written_again(experiment):
    experiment.run("train.steps=5")
    before = experiment.result()
    flip_bit(experiment.out / "model.safetensors")
    experiment.run("train.steps=5")
    assert experiment.result() == before


def test_a_kill_leaves_no_file_of_a_library_in_dev_shm(experiment):
    with experiment.start() as job:
        reach(experiment, job, 1)
        assert "/dev/shm/" not in Path(f"/proc/{job.pid}/maps").read_text()
    assert not list(Path("/dev/shm").glob(f"*_{job.pid}_*"))


def test_a_stop_during_start_up_makes_the_staged_checkpoint_durable(experiment):
    _, staged = leave_only_staged(experiment)
    shutil.rmtree(experiment.out / "cache")
    with never_opening(experiment.data / "imagesTr/case_4.nii.gz") as is_awaited, experiment.start() as job:
        job.wait_until(is_awaited, "a decoder")
        job.signal(signal.SIGTERM)
        assert job.wait() == 75
    assert max(experiment.durable()) == staged


def test_a_best_model_that_waits_for_the_disk_survives_a_kill(experiment):
    experiment.settings = ["validation.every_steps=150", "train.steps=100000"]
    with experiment.start() as job:
        assert jam_output_disk(experiment, job, job.pid) < 150
        job.wait_until(lambda: max(experiment.staged(), default=0) > 150, "a step after the validation")
    assert not (experiment.out / "best.safetensors").exists()
    stop_at(experiment, experiment.step() + 1, "validation.every_steps=none")
    assert (experiment.out / "best.safetensors").exists()


def test_a_checkpoint_that_stays_unreadable_falls_back_too(experiment):
    step = stop_at(experiment, 45)
    newest = experiment.durable()[step]
    newest.unlink()
    newest.symlink_to(newest)
    assert f"resumed from step {list(experiment.durable())[-2]}\n" in experiment.run()
