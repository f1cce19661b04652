"""trainer-init --nodes MIN:MAX, with nodes on loopback."""

import contextlib
import os
import signal

import pytest

from tests.e2e.faults import reach
from tests.rig.processes import INIT, TRAINER, Job, frozen
from tests.rig.runs import run

ENDLESS = ["train.steps=100000", "train.batch_size=4", "guards.last_call=1s"]


@pytest.fixture
def start(experiment):
    with contextlib.ExitStack() as jobs:

        def start_node(name, nodes, *settings, init=()):
            command = experiment.command(*settings, init=["--nodes", nodes, *init])
            environment = {**os.environ, "NODE_ADDR": "127.0.0.1"}
            return jobs.enter_context(Job(command, experiment.folder / f"{name}.log", env=environment))

        yield start_node


def train_with(experiment, job, ranks):
    """Returns once the latest start has that many ranks, and has taken some steps."""

    def latest():
        return [{}, *experiment.events("started"), *experiment.events("resumed")][-1]

    job.wait_until(lambda: latest().get("ranks") == ranks, f"{ranks} ranks")
    reach(experiment, job, experiment.step() + 5)


def finish_and_verify(experiment, *jobs):
    (experiment.out / ".finish").touch()
    jobs[0].signal(signal.SIGTERM)
    assert [job.wait() for job in jobs] == [75] + [0] * (len(jobs) - 1), [job.log for job in jobs]
    assert "match" in run([TRAINER, "verify", experiment.out, "--from-start"])


def test_nodes_join_and_leave_and_the_leader_is_replaced(experiment, start):
    experiment.settings = ENDLESS
    first = start("first", "1:2")
    train_with(experiment, first, 1)
    second = start("second", "1:2", init=["--procs", "2"])
    train_with(experiment, first, 3)
    assert "another node is joining" in first.log and experiment.events("resumed")[0]["replays"] == 0
    spare = start("spare", "1:2")
    spare.wait_for_log("stands by until there is room")
    assert len(experiment.events("resumed")) == 1

    second.signal(signal.SIGTERM)
    assert second.wait() == 75, second.log
    train_with(experiment, first, 2)
    finish_and_verify(experiment, first, spare)


def test_a_frozen_leader_loses_its_lease_and_comes_back_as_a_follower(experiment, start):
    experiment.settings = [*ENDLESS, "guards.peer_deadline=2s", "guards.lease_deadline=2s"]
    leader = start("leader", "1:2")
    train_with(experiment, leader, 1)
    other = start("other", "1:2")
    train_with(experiment, leader, 2)
    with frozen(leader.child()):
        train_with(experiment, other, 1)
    train_with(experiment, other, 2)
    finish_and_verify(experiment, other, leader)


def test_a_newcomer_waits_for_the_node_that_restarts_to_make_room(experiment, start):
    experiment.settings = [*ENDLESS, "guards.last_call=1ms"]
    first = start("first", "1:2")
    train_with(experiment, first, 1)
    start("second", "1:2")
    train_with(experiment, first, 2)
    assert [event["ranks"] for event in experiment.events("resumed")] == [2]


def test_too_few_nodes_wait_and_say_so(start):
    alone = start("alone", "2:3", "guards.join_deadline=1s")
    assert alone.wait() == 74 and "1 of 2 to 3 nodes have joined" in alone.log


def test_bad_ranges_and_other_commands_are_refused(experiment):
    assert "a range such as 2:4" in run([INIT, "--nodes", "3:2", "--", "true"], 64)
    assert "only trainer train" in run(experiment.command(init=["--nodes", "1:2"], verb="crossval"), 64)


def test_a_run_that_could_not_take_in_all_nodes_is_refused_before_they_come(experiment, start):
    job = start("first", "1:3", "train.shards=ranks", "train.batch_size=2", "guards.last_call=1s")
    assert job.wait() == 78 and "too small for 3 ranks" in job.log, job.log
