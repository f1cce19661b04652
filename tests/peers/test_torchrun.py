"""torchrun as the launcher, with its own store."""

import signal
import sys

from tests.rig.processes import TRAINER, Job, children_of, send
from tests.rig.ranks import free_port
from tests.rig.runs import Experiment, run
from tests.rig.scans import write_dataset

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python"]


def test_torchrun_restarts_a_killed_rank_and_reaches_the_weights_of_our_own_launcher(tmp_path):
    experiment = Experiment(tmp_path)
    write_dataset(experiment.data)
    run(experiment.command("output=ours", init=["--procs", "2"]))
    torchrun = [*TORCHRUN, "--nproc-per-node=2", "--max-restarts=1"]
    place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    with Job([*torchrun, *place, *experiment.command()], tmp_path / "log") as job:
        job.wait_until(lambda: experiment.step() >= 30, "step 30")
        send(max(children_of(job.pid)), signal.SIGKILL)
        assert job.wait() == 0, job.log
    assert experiment.events("resumed")
    assert experiment.result()[0] == (tmp_path / "ours/model.safetensors").read_bytes()


def test_its_elastic_mode_takes_in_a_node_and_survives_its_loss(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")  # or its agents hang when a node joins
    experiment = Experiment(tmp_path)
    write_dataset(experiment.data)
    rendezvous = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1"]
    pace = "last_call_timeout=1,keep_alive_interval=1"
    agent = [*TORCHRUN, "--nnodes=1:2", "--max-restarts=9", *rendezvous, f"--rdzv-conf={pace}"]
    command = [*agent, *experiment.command("train.steps=100000")]

    def train_with(ranks):
        first.wait_until(lambda: [{}, *experiment.events("resumed")][-1].get("ranks") == ranks, f"{ranks} ranks")
        step = experiment.step()
        first.wait_until(lambda: experiment.step() >= step + 30, "more steps")

    with Job(command, tmp_path / "first") as first:
        first.wait_until(lambda: experiment.step() >= 30, "step 30")
        with Job(command, tmp_path / "second"):
            train_with(2)
        train_with(1)
    assert "match" in run([TRAINER, "verify", experiment.out, "--from-start"])
