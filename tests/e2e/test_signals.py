"""Kills, stops, pauses, hangs and crashes."""

import re
import signal
import time

import pytest

from tests.e2e.faults import cache_entry, jam_output_disk, never_opening, reach, stop_at
from tests.rig.processes import children_of, freeze, frozen, is_alive, send, wait_for
from tests.rig.runs import STEPS
from tests.rig.scans import write_dataset


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_killed_and_resumed_with_other_workers_gives_the_same_weights(experiment, precision):
    experiment.settings = [f"train.precision={precision}", "train.threads=2", "train.steps=120"]
    if precision == "fp16":  # which most CPUs only emulate
        experiment.settings.append("train.patch_size=[8, 8, 8]")
    experiment.run("output=calm")
    with experiment.start("data.workers=1") as job:
        reach(experiment, job, 45)
        freeze(job.pid)
        newest = max(experiment.durable() | experiment.staged())
    experiment.run("data.workers=4")
    assert 0 < newest < 120 and [event["step"] for event in experiment.events("resumed")] == [newest]
    assert experiment.result() == tuple(
        (experiment.folder / "calm" / name).read_bytes() for name in ("model.safetensors", "metrics.jsonl")
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_saves_the_very_step_and_exits_75(experiment, reference, number):
    with experiment.start() as job:
        reach(experiment, job, 25)
        job.signal(number)
        assert job.wait() == 75
    stopped = experiment.step()
    assert max(experiment.durable()) == stopped < STEPS
    assert experiment.litter() == []
    assert f"resumed from step {stopped}\n" in experiment.run("data.workers=0")
    assert experiment.result() == reference.result()


def test_sigusr1_saves_and_continues(experiment, reference):
    with experiment.start("checkpoint.every_steps=1000") as job:
        reach(experiment, job, 5)
        job.signal(signal.SIGUSR1)
        assert job.wait() == 0
    assert len(experiment.durable()) == 2
    assert experiment.result() == reference.result()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 75), (signal.SIGKILL, -9)])
def test_an_end_while_a_decoder_is_stuck_leaves_no_orphan(experiment, reference, number, code):
    with never_opening(experiment.data / "imagesTr/case_4.nii.gz") as is_waited_for, experiment.start() as job:
        job.wait_until(is_waited_for, "a decoder to open the file")
        decoders = children_of(job.pid)
        job.signal(number)
        assert job.wait() == code
        wait_for(lambda: not any(map(is_alive, decoders)), "the decoders to end", 20)
    experiment.run()
    assert decoders and experiment.result() == reference.result()


def test_a_long_validation_is_no_hang_and_continues_where_it_was_stopped(experiment):
    write_dataset(experiment.data, count=20, size=80)
    experiment.settings = ["train.steps=3", "guards.step_deadline=1s", "log.every=1ms"]
    with experiment.start() as job:
        job.wait_for_log("validating: case 1/4")
        job.signal(signal.SIGTERM)
        assert job.wait() == 75
    experiment.run()
    assert experiment.events("validation_resumed")[0]["cases"] >= 1
    assert len(list((experiment.out / "validation/data").iterdir())) == 4


def test_a_pause_of_several_deadlines_fires_none(experiment, reference):
    deadlines = [f"guards.{name}_deadline=1s" for name in ("step", "load")]
    with experiment.start(*deadlines, init=["--watchdog", "10s"]) as job:
        reach(experiment, job, 10)
        with frozen(job.child()):
            time.sleep(5)  # the fault itself; the init's deadline is ours plus two seconds
        assert job.wait() == 0
    assert "hang" not in job.log
    assert experiment.result() == reference.result()


def test_a_loader_that_hangs_is_named_and_restarted(experiment, reference):
    stop_at(experiment, 10)
    case = experiment.cases("training")[0]
    with never_opening(cache_entry(experiment, case)):
        job = experiment.start("guards.load_deadline=1s", init=["--restarts", "5"])
        job.wait_for_log(rf"hang: loading made no progress for 1s\. In flight: .*loading data/{case} for step")
    with job:
        assert job.wait() == 0
    assert experiment.events("hang")[0]["phase"] == "loading"
    assert experiment.result() == reference.result()


def test_a_step_past_its_deadline_is_named_and_restarts_without_progress_end_in_70(experiment):
    slow_step = ["train.patch_size=[96, 96, 96]", "model.features=[64, 8]", "guards.step_deadline=400ms"]
    with experiment.start(*slow_step, init=["--restarts", "1"]) as job:
        assert job.wait() == 70
    assert re.search(r"hang: training made no progress .* step 1 with data/case_\d, data/case_\d", job.log)
    assert "Giving up after 1 restarts without progress" in job.log


def test_signals_that_arrive_within_a_kernel_change_nothing(experiment, reference):
    """On a CPU with AVX2, oneDNN's matrix product runs with its stack pointer in a heap buffer."""
    with experiment.start() as job:
        reach(experiment, job, 1)
        while experiment.step() < STEPS - 20 and is_alive(job.pid):
            for _ in range(20):
                send(job.pid, signal.SIGUSR1)
                time.sleep(0.0005)
        assert job.wait() == 0, job.log
    assert experiment.result() == reference.result()


def test_a_shutdown_that_hangs_ends_by_its_deadline(experiment, reference):
    with experiment.start("guards.write_deadline=2s") as job:
        jam_output_disk(experiment, job, job.pid)
        reach(experiment, job, experiment.step() + 2)
        job.signal(signal.SIGTERM)
        assert job.wait() == 74
    assert "hang: syncing" in job.log
    experiment.run()
    assert experiment.result() == reference.result()


def test_a_crash_logs_the_stack_the_step_and_the_samples(experiment):
    with experiment.start("train.patch_size=[96, 96, 96]", "model.features=[32, 8]") as job:
        reach(experiment, job, 1)
        time.sleep(0.05)  # into the next step, which takes many times as long
        send(job.pid, signal.SIGSEGV)
        assert job.wait() == -signal.SIGSEGV
    assert re.search(
        r"crashed with SIGSEGV\. In flight: .*(step \d+ with data/case|loading data/case_\d for step)", job.log
    )
    assert re.search(r"Stack trace:\n(.*\[0x[0-9a-f]+\]\n){2}", job.log)


def test_a_second_run_is_told_the_holder_and_a_dead_one_blocks_nothing(experiment, reference):
    with experiment.start() as job:
        reach(experiment, job, 1)
        freeze(job.pid)
        assert f"in use by process {job.pid} on" in experiment.run(code=73)
    experiment.run()
    assert experiment.result() == reference.result()
