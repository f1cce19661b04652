"""Two ranks in two containers, on a private network."""

import pytest

from tests.container.conftest import Container
from tests.e2e.faults import reach
from tests.rig.processes import Job
from tests.rig.runs import Experiment, run
from tests.rig.scans import write_dataset

MODEL = "model.safetensors"


@pytest.fixture
def nodes(tmp_path, network):
    pair = [Container(tmp_path, network) for _ in range(2)]
    for rank, node in enumerate(pair):
        variables = {"TRAINER_INIT_NODES": 2, "NODE_RANK": rank, "MASTER_ADDR": pair[0].name}
        node.options = [f"--env={name}={value}" for name, value in variables.items()]
    yield pair
    for node in pair:
        node.remove()


def start(node, *settings):
    sets = [word for setting in ("checkpoint.staging=auto", *settings) for word in ("--set", setting)]
    return Job(node.command("--config", "cfg.yaml", *sets), node.folder / f"{node.name}.log")


def test_kills_and_a_cut_link_leave_the_weights_of_one_undisturbed_rank(nodes, container, network, tmp_path):
    experiment = Experiment(tmp_path)
    write_dataset(experiment.data)
    settings = ["train.steps=1500", "guards.peer_deadline=5s"]
    with start(container, *settings, "output=calm") as alone:
        assert alone.wait() == 0, alone.log

    jobs = [start(node, *settings) for node in nodes]
    for victim in (1, 0):
        reach(experiment, jobs[0], experiment.step() + 60)
        nodes[victim].docker("kill")
        assert jobs[victim].wait() == 137
        jobs[1 - victim].wait_for_log("restarting(.|\n)*waiting for the other ranks")
        nodes[victim].remove()
        jobs[victim] = start(nodes[victim], *settings)
    reach(experiment, jobs[0], experiment.step() + 60)

    nodes[1].docker("network", "disconnect", network)
    for job, other in zip(jobs, (1, 0), strict=True):
        job.wait_for_log(f"rank {other} is lost(.|\n)*waiting for the other ranks")
    run(["docker", "network", "connect", network, nodes[1].name])
    assert [job.wait() for job in jobs] == [0, 0], jobs[0].log + jobs[1].log
    assert len(experiment.events("resumed")) == 3
    assert experiment.result()[0] == (tmp_path / "calm" / MODEL).read_bytes()
