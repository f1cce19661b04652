"""Flags, and what is set up before the exec."""

import os
import re

import pytest

from tests.rig.processes import INIT, ROOT
from tests.rig.runs import run


def environment_under(*flags, **variables):
    output = run([INIT, *flags, "--", "env"], env={"PATH": os.environ["PATH"], **variables})
    return dict(line.split("=", 1) for line in output.splitlines() if not line.startswith("trainer-init"))


@pytest.mark.parametrize(
    "flags",
    [
        ["--grace", "soon"],
        ["--grace"],
        ["--restarts", "-1"],
        ["--restarts=1", "--restart-on", "256"],
        ["--restart-on", "3"],
        ["--watch-output"],
        ["--memory-guard", "101"],
        ["--cpus", "3-1"],
        ["--cpus", "8000"],
        ["--numa", "999"],
        ["--shm-size", "big"],
        ["--user", "root:"],
        ["--cuda-alloc-conf", "128"],
        ["--wachdog", "1s"],
        ["-p", "SIGNOPE"],
        ["-x"],
    ],
)
def test_a_bad_flag_is_64_before_anything_starts(flags):
    output = run([INIT, *flags, "--", "echo", "started"], 64)
    assert "started" not in output and flags[0][:9] in output


def test_each_flag_has_a_twin_that_it_wins_over():
    assert environment_under(TRAINER_INIT_WATCHDOG="2s")["WATCHDOG_USEC"] == "2000000"
    assert environment_under("--watchdog", "3s", TRAINER_INIT_WATCHDOG="2s")["WATCHDOG_USEC"] == "3000000"
    assert "TRAINER_INIT_GRACE" in run([INIT, "true"], 64, env={"TRAINER_INIT_GRACE": "soon"})


def test_defaults_are_set_and_what_the_user_set_wins():
    defaults = environment_under()
    assert defaults["PYTORCH_CUDA_ALLOC_CONF"] == "max_split_size_mb:128"
    assert (defaults["CUBLAS_WORKSPACE_CONFIG"], defaults["OPENCV_OPENCL_RUNTIME"]) == (":4096:8", "disabled")
    assert "NOTIFY_SOCKET" not in defaults
    own = environment_under(PYTORCH_ALLOC_CONF="expandable_segments:True", CUBLAS_WORKSPACE_CONFIG=":16:8")
    assert "PYTORCH_CUDA_ALLOC_CONF" not in own and own["CUBLAS_WORKSPACE_CONFIG"] == ":16:8"


def test_the_harmful_allocator_pair_gets_a_warning():
    assert "warning" in run([INIT, "--cuda-alloc-conf", "max_split_size_mb:64,expandable_segments:True", "true"])


def test_pinning_sets_affinity_and_threads_and_says_so():
    cpu = str(max(os.sched_getaffinity(0)))
    output = run([INIT, "--cpus", cpu, "grep", "Cpus_allowed_list", "/proc/self/status"])
    assert f"set up: CPUs {cpu}," in output and output.endswith(f"\t{cpu}\n")
    assert environment_under("--cpus", cpu)["OMP_NUM_THREADS"] == "1"
    assert "MKL_NUM_THREADS" not in environment_under("--cpus", cpu, OMP_NUM_THREADS="7")


def test_a_node_gives_its_memory_policy_or_says_that_it_may_not():
    if not os.path.exists("/sys/devices/system/node/node0"):
        pytest.skip("this kernel has no NUMA support")
    output = run([INIT, "--numa", "0", "head", "-1", "/proc/self/numa_maps"])
    assert ("prefer:0" in output) != ("not permitted: memory policy" in output)


def test_shm_is_grown_where_that_is_permitted(namespace):
    script = f"mount -t tmpfs -o size=1m tmpfs /dev/shm && {INIT} --shm-size 32m df --output=size /dev/shm"
    assert run([*namespace, "sh", "-c", script]).split()[-1] == "32768"


def test_shm_auto_grows_it_to_one_gibibyte(namespace):
    script = f"mount -t tmpfs -o size=1m tmpfs /dev/shm && {INIT} --shm-size auto df --output=size /dev/shm"
    assert run([*namespace, "sh", "-c", script]).split()[-1] == str(1 << 20)


@pytest.mark.skipif(os.geteuid() != 0, reason="changing the user needs root")
def test_user_auto_is_the_owner_of_the_working_folder(tmp_path):
    os.chown(tmp_path, 1234, 2345)
    run([INIT, "--user", "auto", "sh", "-c", "touch result && echo opened >/dev/stderr"], cwd=tmp_path)
    assert ((tmp_path / "result").stat().st_uid, (tmp_path / "result").stat().st_gid) == (1234, 2345)
    assert "0" not in run([INIT, "--user", "7:8", "id", "-G"]).splitlines()[-1].split()


def test_the_manual_lists_every_flag():
    flags = re.findall(r"^  (--[a-z-]+)", run([INIT, "--help"]), re.MULTILINE)
    assert len(flags) > 10 and [flag for flag in flags if f"`{flag}" not in (ROOT / "docs/init.md").read_text()] == []
