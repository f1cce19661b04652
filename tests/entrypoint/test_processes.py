"""Reaping, signals, clean-up, and standing in for tini."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.entrypoint import checks
from tests.rig.processes import INIT, Job, freeze, is_alive, send, wait_for
from tests.rig.runs import run


@pytest.mark.parametrize("cause", ["main killed", "stop signal"])
def test_twelve_workers_clean_up_and_none_survives(place, cause):
    checks.check_sixteen_workers(place, cause)


def test_ten_thousand_orphans_leave_no_zombie(place):
    checks.check_orphans(place)


def test_signals_reach_the_whole_group(place):
    with place.start([], "reports_signals") as job:
        job.wait_for_log("ready", 2)
        for number in (
            signal.SIGUSR1,
            signal.SIGUSR2,
            signal.SIGHUP,
            signal.SIGQUIT,
            signal.SIGWINCH,
            signal.SIGRTMIN + 3,
        ):
            send(place.init_of(job), number)
            job.wait_for_log(rf"(main|worker) got {int(number)}\.", 2)


def test_a_stopped_child_still_ends_on_sigterm_without_using_up_the_grace(tmp_path):
    with Job([INIT, "--grace", "1h", "--", "sleep", "1000"], tmp_path / "log") as job:
        freeze(job.child())
        job.signal(signal.SIGTERM)
        assert job.wait() == 143


@pytest.mark.parametrize("workers", [0, 300])
def test_a_helper_of_the_clean_up_is_left_to_finish(tmp_path, workers):
    # Many workers make the init's look at the tree slow, so that the helper starts in the middle of it.
    script = f"""for _ in $(seq {workers}); do setsid sleep 1000 & done
                 trap 'setsid -w sleep 0.3 && echo uploaded; exit 0' TERM
                 echo ready
                 while :; do sleep 0.01; done"""
    with Job([INIT, "--", "sh", "-c", script], tmp_path / "log") as job:
        job.wait_for_log("ready")
        job.signal(signal.SIGTERM)
        assert job.wait() == 0
    assert "uploaded" in job.log


def test_a_log_reader_from_before_the_exec_is_not_part_of_the_tree(tmp_path):
    script = f"exec {INIT} --restarts 1 --restart-on 3 -- sh -c 'echo once; exit 3' > >(cat >{tmp_path}/copy)"
    run(["bash", "-c", script], 3)
    assert (tmp_path / "copy").read_text() == "once\nonce\n"


def test_the_child_is_told_when_the_init_is_killed(tmp_path):
    with Job([INIT, "--", "sh", "-c", "echo ready; exec sleep 1000"], tmp_path / "log") as job:
        job.wait_for_log("ready")
        child = job.child()
        job.signal(signal.SIGKILL)
        assert wait_for(lambda: not is_alive(child), "the child to end")


def test_a_process_that_cannot_be_killed_is_named_and_not_waited_for(tmp_path):
    group = Path(f"/sys/fs/cgroup/freezer/trainer-test-{os.getpid()}")
    try:
        group.mkdir()
    except OSError:
        pytest.skip("an unkillable process is made with cgroup v1's freezer, as root")
    with Job([INIT, "--grace", "100ms", "--", "sleep", "1000"], tmp_path / "log") as job:
        child = job.child()
        try:
            (group / "cgroup.procs").write_text(str(child))
            (group / "freezer.state").write_text("FROZEN")
            wait_for(lambda: (group / "freezer.state").read_text() == "FROZEN\n", "the freezer")
            job.signal(signal.SIGTERM)
            assert job.wait() == 74
        finally:
            (group / "freezer.state").write_text("THAWED")
            send(child, signal.SIGKILL)
            wait_for(lambda: not (group / "cgroup.procs").read_text(), "the group to empty")
            group.rmdir()
    assert f"cannot be killed:\n  process {child}," in job.log


@pytest.mark.parametrize("flags", [[], ["--watch-output", "--watchdog", "1h"]])
@pytest.mark.parametrize("reader", ["blocked", "closed"])
def test_a_blocked_or_closed_log_stops_nothing(tmp_path, flags, reader):
    ours, theirs = os.pipe()
    os.set_blocking(theirs, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(theirs, b"x")
    os.set_blocking(theirs, True)
    if reader == "closed":
        os.close(ours)
    script = f"trap '' TERM PIPE; touch {tmp_path}/ready; yes; sleep 1000"
    command = [INIT, "-vv", "--grace", "200ms", *flags, "--", "sh", "-c", script]
    with Job(command, tmp_path / "log", stdout=theirs, stderr=theirs) as job:
        job.wait_until((tmp_path / "ready").exists, "the child")
        job.signal(signal.SIGTERM)
        assert job.wait() == 137


def test_closed_standard_descriptors_stay_closed_for_the_child():
    run(["sh", "-c", f"exec {INIT} -v --restarts 1 -- sh -c '[ -e /proc/$$/fd/1 ] || exit 7' <&- >&- 2>&-"], 7)


def test_bare_it_is_silent_static_and_never_wakes(tmp_path):
    assert run([INIT, "--", "echo", "hello"]) == "hello\n"
    with Job([INIT, "--", "sleep", "1000"], tmp_path / "log") as job:
        job.child()
        assert ".so" not in Path(f"/proc/{job.pid}/maps").read_text()
        # It waits in poll(), number 7, with a time-out of -1.
        call = job.wait_until(
            lambda: (text := Path(f"/proc/{job.pid}/syscall").read_text()).startswith("7 ") and text, "poll"
        )
        assert call.split()[3].endswith("ffffffff")


TINI_CASES = [
    (["-s", "-g", "--", "sh", "-c", "exit 7"], 7),
    (["-svw", "true"], 0),
    (["-s", "-e", "143", "-e3", "--", "sh", "-c", "kill $$"], 0),
    (["-s", "-p", "SIGKILL", "--", "sh", "-c", "kill -9 $$"], 137),
    (["-s", "--", "/no/such/program"], 127),
    (["-s", "--", "/etc/passwd"], 126),
    (["--version"], 0),
    (["-h"], 0),
    (["-l"], 0),
]


@pytest.mark.parametrize(("arguments", "code"), TINI_CASES)
@pytest.mark.parametrize("program", [INIT, "tini"])
def test_tinis_flags_give_tinis_exit_codes(program, arguments, code):
    if not shutil.which(program):
        pytest.skip("tini is not installed")
    run(
        [program, *arguments],
        code,
        env={**os.environ, "TINI_SUBREAPER": "1", "TINI_KILL_PROCESS_GROUP": "1", "TINI_VERBOSITY": "0"},
    )


def test_the_child_gets_the_original_signal_mask():
    show = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]
    assert subprocess.check_output(["nohup", INIT, *show]) == subprocess.check_output(["nohup", *show])
