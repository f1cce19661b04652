"""The image under Apptainer, where the init is not PID 1 and the root is read-only. It needs `make image`."""

import os
import signal

import pytest

from tests.cluster.test_slurm import BatchJob
from tests.e2e.faults import reach
from tests.rig.processes import ROOT, Job, descendants_of, is_alive, send
from tests.rig.runs import run


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apptainer")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.environ['PATH']}:{run([ROOT / 'toolchain/prefix', 'cluster']).split()[-1]}/bin")
        patch.setenv("APPTAINER_CACHEDIR", str(folder / "cache"))
        patch.setenv("APPTAINER_USERNS", "1")  # as for a user without privileges
        run(["apptainer", "build", "--mksquashfs-args=-noD -noF", folder / "trainer.sif", "docker-daemon:trainer:cpu"])
        yield folder / "trainer.sif"


def test_it_restarts_stops_and_resumes_to_the_same_weights(experiment, image):
    experiment.run("output=calm")
    command = ["apptainer", "run", "--bind", experiment.folder, image, "--config", experiment.config]
    with Job(command, experiment.folder / "log") as job:
        reach(experiment, job, 25)
        send(int((experiment.out / ".lock").read_text().split()[1]), signal.SIGKILL)
        job.wait_for_log("resumed from")
        tree = descendants_of(job.pid)
        job.signal(signal.SIGTERM)
        assert job.wait() == 75 and not any(map(is_alive, tree))
    run(command)
    assert experiment.result()[0] == (experiment.folder / "calm/model.safetensors").read_bytes()
    assert "Read-only file system" in run(["apptainer", "exec", image, "touch", "/opt/trainer/file"], 1)


def test_the_batch_script_runs_the_image(experiment, image, slurm):
    job = BatchJob(experiment, "train.steps=5", IMAGE=str(image))
    assert job.wait()["JobState"] == "COMPLETED", job.log_path.read_text()
    assert (experiment.out / "model.safetensors").exists()
