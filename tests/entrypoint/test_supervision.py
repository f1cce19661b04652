"""Hangs, restarts, reports and the GPU. nvidia-smi here is a stand-in script."""

import os
import signal

import pytest

from tests.entrypoint import checks
from tests.rig.processes import INIT, Job
from tests.rig.runs import run


def test_a_hang_is_reported_and_restarted(place):
    checks.check_hang(place)


def test_a_child_frozen_for_three_deadlines_is_left_alone(place):
    checks.check_freeze(place)


def test_output_is_a_heartbeat_for_an_unmodified_program(plain):
    with plain.start(["--watch-output", "--watchdog", "2s", "--restarts", "1"], "prints_then_hangs") as job:
        assert job.wait() == 0
    assert job.log.index("line 29") < job.log.index("is hung: no output")


def test_relayed_output_is_whole_and_keeps_its_stream(tmp_path):
    script = f"{INIT} --watch-output --watchdog 1h -- sh -c 'seq 200000; echo oops >&2' 2>{tmp_path}/err | tail -n 1"
    assert run(["sh", "-c", script]) == "200000\n"
    assert "oops" in (tmp_path / "err").read_text()


def test_a_slow_reader_gets_the_end_of_the_output():
    script = f"{INIT} --watch-output --watchdog 1h seq 20000 2>/dev/null | (sleep 3; tail -n 1)"
    assert run(["sh", "-c", script]) == "20000\n"


def test_a_hung_program_under_a_wrapper_is_not_given_the_whole_grace(tmp_path):
    flags = ["--watchdog", "2s", "--restarts", "1", "--grace", "1h"]
    assert "restarted" in run([INIT, *flags, "sh", "-c", '"$@"; true', "sh", *checks.scenario("hangs_once", tmp_path)])


def test_stored_descriptors_outlive_a_crash(place):
    with place.start(["--restarts", "1"], "stores_a_descriptor") as job:
        assert job.wait() == 0
    assert "got kept: kept" in job.log


def test_the_reason_goes_to_the_log_and_the_termination_log(tmp_path):
    (tmp_path / "why").touch()
    output = run([INIT, "--restarts", "2", "--termination-log", tmp_path / "why", "sh", "-c", "kill -SEGV $$"], 139)
    assert output.count("sh was killed by SIGSEGV") == 3 and "peak memory of" in output
    assert "killed by SIGSEGV" in (why := (tmp_path / "why").read_text()) and "Giving up after 2" in why


def test_a_plain_sigkill_is_not_called_out_of_memory():
    assert "out of memory" not in run([INIT, "sh", "-c", "kill -9 $$"], 137)


def test_only_listed_exit_codes_restart():
    flags = ["--restarts", "1", "--restart-on", "3,10-12"]
    assert run([INIT, *flags, "sh", "-c", "echo start; exit 11"], 11).count("start\n") == 2
    assert run([INIT, *flags, "sh", "-c", "echo start; exit 74"], 74).count("start\n") == 1


def test_nothing_restarts_after_a_stop_request(tmp_path):
    with Job([INIT, "--restarts", "9", "sh", "-c", "echo start; exec sleep 1000"], tmp_path / "log") as job:
        job.wait_for_log("start\n")
        job.signal(signal.SIGTERM)
        assert job.wait() == 143
    assert job.log.count("start\n") == 1


HEALTHY = "echo '0, GPU-aa, 00000000:3B:00.0, 5'"


def with_nvidia_smi(folder, once_started):
    (folder / "nvidia-smi").write_text(
        f"#!/bin/sh\ncd {folder}\nif [ -e started ]; then {once_started}; else {HEALTHY}; fi\n"
    )
    (folder / "nvidia-smi").chmod(0o755)
    return {"cwd": folder, "env": {"PATH": f"{folder}:{os.environ['PATH']}"}}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("echo 'Unable to determine the device handle for GPU 0000:3B:00.0: GPU is lost.'; exit 15", "GPU is lost."),
        ("echo 'No devices were found'; exit 6", "GPU 0 no longer responds"),
        ("sleep 1000", "did not respond within 2s"),
    ],
)
def test_a_lost_gpu_is_exit_69(tmp_path, answer, words):
    command = [INIT, "--restarts", "5", "--gpu-deadline", "2s", "sh", "-c", "echo start; touch started; kill -ABRT $$"]
    output = run(command, 69, **with_nvidia_smi(tmp_path, answer))
    assert words in output and output.count("start\n") == 1


def test_a_restart_waits_until_the_gpus_memory_is_released(tmp_path):
    busy = HEALTHY.replace(", 5", ", 30000")
    answer = f"echo >>asked; if [ $(wc -l <asked) -lt 4 ]; then {busy}; else {HEALTHY}; fi"
    script = "[ -e started ] && exec wc -l asked; touch started; kill -9 $$"
    assert "4 asked" in run([INIT, "--restarts", "1", "sh", "-c", script], **with_nvidia_smi(tmp_path, answer))


@pytest.mark.parametrize("visible", ["", "-1", "0", "MIG-bb"])
def test_someone_elses_lost_gpu_is_not_ours(tmp_path, visible):
    (tmp_path / "started").touch()
    options = with_nvidia_smi(tmp_path, f"{HEALTHY}; echo 'GPU 0000:AF:00.0: GPU is lost.'; exit 15")
    options["env"]["CUDA_VISIBLE_DEVICES"] = visible
    run([INIT, "--restarts", "1", "true"], **options)


def test_an_nvidia_smi_without_a_driver_is_no_lost_gpu(tmp_path):
    (tmp_path / "started").touch()
    run([INIT, "--restarts", "1", "sh", "-c", "kill -9 $$"], 137, **with_nvidia_smi(tmp_path, "echo no driver; exit 9"))
