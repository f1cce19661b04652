"""slurm/train.sbatch, and ranks that srun starts."""

import json
import os
import re
import subprocess

import pytest

from tests.rig.processes import ROOT, TRAINER, freeze, read_or_empty, wait_for
from tests.rig.runs import run

pytestmark = pytest.mark.usefixtures("slurm")


class BatchJob:
    def __init__(self, experiment, *settings, flags=(), **variables):
        self.log_path = experiment.folder / "slurm.log"
        arguments = [word for setting in settings for word in ("--set", setting)]
        flags = ["--parsable", "--cpus-per-task=1", f"--output={self.log_path}", *flags]
        command = ["sbatch", *flags, ROOT / "slurm/train.sbatch", experiment.config, *arguments]
        self.id = run(command, cwd=experiment.folder, env={**os.environ, **variables}).strip()

    def fields(self):
        return dict(re.findall(r"(\w+)=(\S*)", run(["scontrol", "show", "job", self.id])))

    def wait(self):
        def has_ended():
            return self.fields()["JobState"] in ("COMPLETED", "FAILED", "TIMEOUT")

        wait_for(has_ended, "the job to end", seconds=200, pause=0.5)
        return {key: self.fields()[key] for key in ("JobState", "ExitCode", "Restarts")}


def trainer_of(experiment):
    return int(re.match(r"process (\d+)", read_or_empty(experiment.out / ".lock"))[1])


def test_a_job_that_meets_its_time_limit_twice_ends_with_the_same_weights(experiment):
    experiment.run("output=calm")
    job = BatchJob(experiment, flags=["--time=4"])  # so the signal comes within a minute
    for step in (30, 110):
        wait_for(lambda step=step: experiment.step() >= step, f"step {step}", seconds=120)
        freeze(trainer_of(experiment))  # the init continues it along with the signal
    assert job.wait() == {"JobState": "COMPLETED", "ExitCode": "0:0", "Restarts": "2"}, job.log_path.read_text()
    assert len(experiment.events("stopped")) == len(experiment.events("resumed")) == 2
    assert experiment.result()[0] == (experiment.folder / "calm/model.safetensors").read_bytes()


def test_a_job_that_is_preempted_saves_its_step(experiment):
    job = BatchJob(experiment, "checkpoint.every_steps=1000")
    wait_for(lambda: experiment.step() >= 30, "step 30")
    run(["scontrol", "requeue", job.id])
    assert job.wait() == {"JobState": "COMPLETED", "ExitCode": "0:0", "Restarts": "1"}, job.log_path.read_text()
    assert [event["replays"] for event in experiment.events("resumed")] == [0], job.log_path.read_text()
    assert not list(experiment.folder.glob(".trainer-*"))


def test_a_bad_config_is_not_requeued(experiment):
    assert BatchJob(experiment, "train.stepz=1").wait() == {"JobState": "FAILED", "ExitCode": "78:0", "Restarts": "0"}


def test_failures_are_requeued_only_so_often(experiment):
    job = BatchJob(experiment, "device=cuda", MAX_FAILURES="1")
    assert job.wait() == {"JobState": "FAILED", "ExitCode": "69:0", "Restarts": "1"}
    assert not list(experiment.folder.glob(".trainer-*"))


def test_srun_gives_the_ranks_and_their_cpus(experiment):
    experiment.settings = ["train.steps=10"]
    run(experiment.command("output=calm", init=["--procs", "2"]))
    run(["srun", "--ntasks=2", "--cpus-per-task=1", *experiment.command("train.threads=auto")])
    manifest = json.loads((experiment.out / "manifest.json").read_text())
    assert (manifest["hardware"]["ranks"], manifest["config"]["train"]["threads"]) == (2, 1)
    assert experiment.result()[0] == (experiment.folder / "calm/model.safetensors").read_bytes()


def test_an_allocation_limits_the_threads_even_without_binding():
    report = subprocess.check_output(["srun", "--cpus-per-task=1", "--cpu-bind=none", TRAINER, "doctor", "--json"])
    assert next(each["state"] for each in json.loads(report)["findings"] if each["subject"] == "CPUs").startswith(
        "1 usable"
    )
