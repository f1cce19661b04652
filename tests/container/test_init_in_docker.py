"""The init as PID 1 of real containers."""

import os
import pty
import subprocess
import time

import pytest

from tests.entrypoint import checks
from tests.rig.runs import run

CPU = str(max(os.sched_getaffinity(0)))
LIMITS = {
    "default": [],
    "locked down": ["--cap-drop", "ALL", "--read-only", "--memory", "512m", "--cpuset-cpus", CPU],
}
INIT_ALONE = ["--entrypoint", "trainer-init"]


@pytest.fixture(params=LIMITS)
def place(request, container):
    container.options = LIMITS[request.param]
    return container


@pytest.mark.parametrize("cause", ["main killed", "stop signal"])
def test_twelve_workers_clean_up_and_none_survives(place, cause):
    checks.check_sixteen_workers(place, cause)


def test_ten_thousand_orphans_leave_no_zombie(place):
    checks.check_orphans(place)


def test_a_hang_is_reported_and_restarted(place):
    checks.check_hang(place)


def test_a_child_frozen_for_three_deadlines_is_left_alone(place):
    checks.check_freeze(place)


def test_docker_pause_for_three_deadlines_is_no_hang(container):
    with container.start(["--watchdog", "1s"], "beats") as job:
        job.wait_for_log("ready")
        container.docker("pause")
        time.sleep(3)  # the fault itself
        container.docker("unpause")
        (container.folder / "die").touch()
        assert job.wait() == 0
    assert "hang" not in job.log


def test_a_real_oom_kill_is_named(container):
    (container.folder / "why").touch()
    container.options = [
        "--memory",
        "64m",
        "--memory-swap",
        "64m",
        "-v",
        f"{container.folder}/why:/dev/termination-log",
    ]
    with container.start(["--memory-guard", "off"], "eats_memory") as job:
        assert job.wait() == 137
    for report in (job.log, (container.folder / "why").read_text()):
        assert "ran out of memory" in report and "Last status: eating" in report and "peak memory of" in report


def test_the_memory_guard_acts_first_and_twice_without_progress_is_70(container):
    container.options = ["--memory", "200m", "--memory-swap", "200m"]
    with container.start(["--memory-guard", "60"], "eats_memory") as job:
        assert job.wait() == 70
    assert job.log.count("memory guard:") == 2 and "OOM" not in job.log


def test_one_line_says_what_was_applied_and_what_was_not_permitted(container):
    os.chown(container.folder, 1234, 1234)
    container.folder.chmod(0o755)
    options = [*INIT_ALONE, "--cap-drop", "ALL", "--cpuset-cpus", CPU]
    (line,) = run(container.command("--shm-size", "2g", "--cpus", "0-999", "true", options=options)).splitlines()
    applied, refused = line.split("not permitted:")
    assert f"CPUs {CPU}," in applied
    assert all(
        words in refused for words in ("from 64 MiB", "--shm-size=2048m", "sizeLimit: 2048Mi", "--user 1234:1234")
    )


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a quota below the CPU count needs two CPUs")
def test_thread_counts_follow_the_cpu_quota(container):
    assert "\nOMP_NUM_THREADS=1\n" in run(container.command("env", options=[*INIT_ALONE, "--cpus", "1.5"]))


def test_docker_run_it_gives_a_working_shell(container):
    ours, theirs = pty.openpty()
    command = container.command("bash", "--norc", options=[*INIT_ALONE, "-it"])
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as docker:
        shown = b""
        for awaited, keys in [
            (b"# ", b"sh -c 'echo $((6*7)); exec sleep 1000'\n"),
            (b"42", b"\x03"),
            (b"# ", b"exit 5\n"),
        ]:
            while awaited not in shown:
                shown += os.read(ours, 4096)
            assert b"no job control" not in shown
            shown = b""
            os.write(ours, keys)
    assert docker.returncode == 5
