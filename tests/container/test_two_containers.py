"""Two ranks in two containers, on a private network."""

import pytest

from tests.container.conftest import Container
from tests.e2e.faults import reach
from tests.rig.processes import Job
from tests.rig.ranks import distance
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


def run_both(nodes, *settings):
    with start(nodes[0], *settings) as leader, start(nodes[1], *settings) as follower:
        assert (leader.wait(), follower.wait()) == (0, 0), leader.log + follower.log


def test_they_match_one_rank_to_rounding(nodes, container, tmp_path):
    write_dataset(Experiment(tmp_path).data)
    settings = ["train.steps=20", "train.batch_size=4", "train.accumulate=1", "train.precision=fp32"]
    settings += ["train.optimizer=sgd"]  # AdamW scales a gradient that is only rounding noise up to a whole step
    run_both(nodes, *settings)
    with start(container, *settings, "output=alone") as alone:
        assert alone.wait() == 0, alone.log
    difference = distance(tmp_path / "out" / MODEL, tmp_path / "alone" / MODEL)
    print(f"relative distance after 20 steps: {difference:.1e}")
    assert difference < 1e-5


def test_kills_and_a_cut_link_leave_the_weights_of_the_undisturbed_pair(nodes, network, tmp_path):
    experiment = Experiment(tmp_path)
    write_dataset(experiment.data)
    settings = ["train.steps=1500", "guards.peer_deadline=5s"]
    run_both(nodes, *settings, "output=calm")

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
