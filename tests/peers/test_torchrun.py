"""torchrun as the launcher, with its own store."""

import signal
import sys

from tests.rig.processes import Job, children_of, send
from tests.rig.ranks import free_port
from tests.rig.runs import Experiment, run
from tests.rig.scans import write_dataset


def test_torchrun_restarts_a_killed_rank_and_reaches_the_weights_of_our_own_launcher(tmp_path):
    experiment = Experiment(tmp_path)
    write_dataset(experiment.data)
    run(experiment.command("output=ours", init=["--procs", "2"]))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node=2", "--max-restarts=1"]
    place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    with Job([*torchrun, *place, *experiment.command()], tmp_path / "log") as job:
        job.wait_until(lambda: experiment.step() >= 30, "step 30")
        send(max(children_of(job.pid)), signal.SIGKILL)
        assert job.wait() == 0, job.log
    assert experiment.events("resumed")
    assert experiment.result()[0] == (tmp_path / "ours/model.safetensors").read_bytes()
