"""--procs and --nodes, with any command."""

import os

import pytest

from tests.rig.processes import INIT
from tests.rig.runs import run

SHOW = "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $MASTER_ADDR:$MASTER_PORT"


def ranks(flags, script, code=0, **variables):
    return run([INIT, *flags, "--", "sh", "-c", script], code, env={**os.environ, **variables})


def test_ranks_get_torchruns_variables():
    first, second = sorted(ranks(["--procs", "2"], SHOW).splitlines())
    assert first.startswith("0/2 0/2 127.0.0.1:") and second == "1/2 1/2" + first[7:]
    lines = ranks(["--procs", "2", "--nodes", "3"], SHOW, JOB_COMPLETION_INDEX="2", MASTER_ADDR="first").splitlines()
    assert sorted(lines) == ["4/6 0/2 first:29500", "5/6 1/2 first:29500"]


@pytest.mark.parametrize(
    ("variables", "cause"), [({}, "MASTER_ADDR"), ({"MASTER_ADDR": "a", "NODE_RANK": "2"}, "0 to 1")]
)
def test_nodes_need_their_place(variables, cause):
    assert cause in ranks(["--nodes", "2"], "true", 64, **variables)


def test_a_rank_that_finishes_is_no_reason_to_stop_the_others(tmp_path):
    first = f"echo $$ >{tmp_path}/pid"
    second = f"until [ -s {tmp_path}/pid ] && [ ! -e /proc/$(cat {tmp_path}/pid) ]; do sleep 0.1; done; echo outlived"
    assert "outlived" in ranks(["--procs", "2"], f"if [ $RANK = 0 ]; then {first}; else {second}; fi")


def test_a_failure_stops_the_others_and_all_restart_together(tmp_path):
    both_started = f"echo >>{tmp_path}/$RANK; until cmp -s {tmp_path}/0 {tmp_path}/1; do sleep 0.01; done"
    script = f"{both_started}; [ $RANK = 1 ] && exit 3; exec sleep 200"
    output = ranks(["--procs", "2", "--restarts", "1", "--restart-on", "3"], script, 3)
    assert output.count("sh (rank 1) exited with code 3") == 2 and (tmp_path / "0").read_text() == "\n\n"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two CPUs to divide them")
def test_pinned_ranks_divide_the_cpus():
    cpus = sorted(os.sched_getaffinity(0))[:2]
    script = "echo rank $RANK $OMP_NUM_THREADS $(grep Cpus_allowed_list /proc/self/status)"
    output = ranks(["--procs", "2", "--cpus", f"{cpus[0]},{cpus[1]}"], script)
    assert all(f"rank {rank} 1 Cpus_allowed_list: {cpu}\n" in output for rank, cpu in enumerate(cpus))
