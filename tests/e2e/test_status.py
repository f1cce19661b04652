"""trainer status, last_exit.json and the logs."""

import fcntl
import json
import os
import signal
import socket
import subprocess

import pytest

from tests.e2e.faults import cache_entry, fill, never_opening, reach, stop_at
from tests.rig.processes import TRAINER, frozen, read_or_empty, send
from tests.rig.runs import flip_bit, run

LONG = "train.steps=1000000"


def status(experiment):
    return json.loads(subprocess.check_output([TRAINER, "status", experiment.out, "--json"]))


def wait_for_state(experiment, job, state):
    return job.wait_until(lambda: (now := status(experiment))["state"] == state and now, state)


def test_a_finished_run_and_a_folder_without_one(reference, tmp_path):
    found = status(reference)
    assert (found["state"], found["step"], found["steps"], found["restarts"]) == ("finished", 200, 200, [])
    assert found["loss"] == reference.lines("metrics.jsonl")[-1]["loss"] and found["checkpoint"]["step"] == 200
    assert run([TRAINER, "status", reference.out, "--health"]).startswith("state        finished\n")
    assert "holds no run" in run([TRAINER, "status", tmp_path], 64)
    assert not list(tmp_path.iterdir())


def test_training_paused_stopped_and_dead(experiment):
    with experiment.start(LONG) as job:
        reach(experiment, job, 30)
        job.wait_until(lambda: status(experiment)["seconds_left"], "an estimate")
        assert status(experiment)["state"] == "training" and 0 <= status(experiment)["checkpoint"]["age_seconds"] < 60
        with frozen(job.pid):
            assert f"process {job.pid}" in wait_for_state(experiment, job, "paused")["detail"]
            run([TRAINER, "status", experiment.out, "--health"], 1)
        wait_for_state(experiment, job, "training")
        job.signal(signal.SIGTERM)
        assert job.wait() == 75
    assert status(experiment)["state"] == "stopped" and experiment.events("paused")[0]["seconds"] > 2

    with experiment.start(LONG) as job:
        wait_for_state(experiment, job, "training")
    found = status(experiment)
    assert found["state"] == "dead" and "killed" in found["detail"] and found["last_exit"]["exit_code"] is None
    assert [each["exit_code"] for each in found["restarts"]] == [75]


@pytest.mark.parametrize(("ending", "state"), [(signal.SIGTERM, "stopped"), (signal.SIGKILL, "dead")])
def test_a_process_that_has_only_taken_the_lock_is_not_given_the_status_of_the_one_before(experiment, ending, state):
    with experiment.start(LONG) as job:
        reach(experiment, job, 5)
        wait_for_state(experiment, job, "training")
        job.signal(ending)
        job.wait()
    with (experiment.out / ".lock").open("r+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert status(experiment)["state"] == "preparing"
    assert status(experiment)["state"] == state


def test_a_process_that_is_frozen_on_its_way_out_is_paused(experiment):
    def has_recorded_its_exit():
        return '"exit_code":0' in read_or_empty(experiment.out / "last_exit.json")

    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with experiment.start("train.steps=2", f"log.mlflow={address}") as job:
            job.wait_until(has_recorded_its_exit, "the exit's record")
            with frozen(job.pid):
                wait_for_state(experiment, job, "paused")


def test_preparing_and_failed(experiment):
    with (
        never_opening(experiment.data / "imagesTr/case_4.nii.gz"),
        experiment.start("guards.decode_deadline=8s") as job,
    ):
        job.wait_until((experiment.out / "status.json").exists, "a status")
        wait_for_state(experiment, job, "preparing")
        assert job.wait() == 65
    found = status(experiment)
    assert found["state"] == "failed" and "case_4" in found["detail"] and found["last_exit"]["exit_code"] == 65


def test_stalled_names_what_is_in_flight(experiment):
    stop_at(experiment, 5)
    with never_opening(*experiment.out.glob("cache/cases/*")), experiment.start("guards.load_deadline=12s") as job:
        assert "loading data/case_" in wait_for_state(experiment, job, "stalled")["detail"]


def test_the_init_records_what_the_trainer_cannot(experiment):
    with experiment.start(LONG, "checkpoint.every_steps=1000000", init=["--restarts", "1"]) as job:
        for count, number in enumerate((signal.SIGKILL, signal.SIGSEGV), 1):
            job.wait_until(lambda count=count: len(experiment.events("started")) == count, "a start")
            if count == 2:  # preparing was progress, so the first restart was free
                assert "was killed by SIGKILL" in status(experiment)["restarts"][0]["cause"]
            send(job.child(), number)
        assert job.wait() == 70, job.log
    record = json.loads((experiment.out / "last_exit.json").read_text())
    assert record["exit_code"] == 70 and "SIGSEGV" in record["reason"] and "Giving up" in record["reason"]
    assert status(experiment)["state"] == "failed"


def test_a_full_disk_stops_neither_the_status_nor_the_reason(experiment, mount_tmpfs):
    mount_tmpfs(experiment.out, "8m")
    with experiment.start(LONG) as job:
        reach(experiment, job, 30)
        fill(experiment.out)
        job.wait_for_log("No space left")
        assert status(experiment)["state"] == "training"
        job.signal(signal.SIGTERM)
        code = job.wait()
    assert status(experiment)["last_exit"]["exit_code"] == code


def test_quarantined_cases_are_listed(experiment):
    stop_at(experiment, 5)
    case = experiment.cases("training")[0]
    cache_entry(experiment, case).unlink()
    flip_bit(experiment.data / f"imagesTr/{case}.nii.gz")
    experiment.run()
    assert status(experiment)["quarantined"] == [f"data/{case}"]


def test_json_logs_from_both_programs_hold_any_name(experiment):
    command = experiment.command('output="a\\"b\\tc"', "train.steps=2", init=["--restarts", "1"])
    environment = {**os.environ, "TRAINER_LOG_FORMAT": "json"}
    log = subprocess.run(command, env=environment, capture_output=True, check=True).stderr
    lines = [json.loads(line) for line in log.splitlines()]
    assert {line["program"] for line in lines} == {"trainer", "trainer-init"} and 'a"b\tc' in lines[-1]["message"]
    assert json.loads((experiment.folder / 'a"b\tc/trainer.log').read_text().splitlines()[-1]) == lines[-1]

    broken = subprocess.run([TRAINER, "inspect", b"\xff\xc3.nii"], env=environment, capture_output=True, check=False)
    assert "\ufffd\ufffd.nii" in json.loads(broken.stderr)["message"]
    assert "expected text or json" in run([TRAINER, "doctor"], 64, env={"TRAINER_LOG_FORMAT": "xml"})


def test_log_files_stay_within_their_size(experiment):
    output = experiment.run("log.max_size=4k", "log.every=1ms", "monitor.every=10ms")
    for stem, ending in (("trainer", "log"), ("monitor", "jsonl")):
        sizes = [path.stat().st_size for path in experiment.out.glob(f"{stem}*.{ending}")]
        assert len(sizes) == 2 and sum(sizes) <= 4096
    assert len(output) > 8192 and "finished; the model is" in (experiment.out / "trainer.log").read_text()


def test_a_run_whose_lock_is_not_seen_is_not_called_dead(experiment):
    with experiment.start(LONG) as job:
        reach(experiment, job, 30)
        (experiment.out / ".lock").unlink()
        assert status(experiment)["state"] == "training"
    assert status(experiment)["state"] == "dead"


def test_a_run_whose_status_was_deleted_can_still_be_seen_to_pause(experiment):
    with experiment.start(LONG) as job:
        reach(experiment, job, 30)
        (experiment.out / "status.json").unlink()
        for _ in range(2):  # the lock follows the first write, so it has been taken by the second
            before = read_or_empty(experiment.out / "status.json")
            job.wait_until(lambda before=before: read_or_empty(experiment.out / "status.json") != before, "a status")
        with frozen(job.pid):
            wait_for_state(experiment, job, "paused")


def test_a_refused_start_is_the_last_exit_unless_the_run_has_finished(experiment):
    stop_at(experiment, 5)
    run(experiment.command("seed=9"), 78)
    found = status(experiment)
    assert (found["state"], found["last_exit"]["exit_code"]) == ("failed", 78) and "seed" in found["detail"]
    experiment.run()
    run(experiment.command("seed=9"), 78)
    assert status(experiment)["state"] == "finished"


def test_a_start_that_finds_the_model_written_says_finished(experiment):
    experiment.run("train.steps=4")
    experiment.run("train.steps=6")
    (experiment.out / "last_exit.json").write_text('{"exit_code": 137, "reason": "was killed"}')
    experiment.run("train.steps=6")
    found = status(experiment)
    assert (found["state"], found["restarts"]) == ("finished", [])


def test_damaged_records_stop_neither_the_status_nor_training(experiment):
    stop_at(experiment, 5)
    (experiment.out / "timings.jsonl").unlink()
    (experiment.out / "timings.jsonl").mkdir()
    assert "This process continues without timings" in experiment.run()
    (experiment.out / "manifest.json").write_text("{")
    found = status(experiment)
    assert (found["state"], found["steps"]) == ("finished", None)
    assert "manifest.json" in found["warnings"]["bad_manifest"]
