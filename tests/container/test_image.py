"""The image and the tarball, as users start them."""

import json
import os
import re
import tarfile

import pytest

from tests.container.conftest import FLAVOR, IMAGE
from tests.e2e.faults import reach
from tests.rig.images_2d import COCO
from tests.rig.processes import HIPPOCAMPUS, ROOT, TRAINER, Job, children_of, frozen, read_or_empty
from tests.rig.runs import Experiment, run
from tests.rig.scans import write_dataset


@pytest.fixture
def experiment(container):
    experiment = Experiment(container.folder)
    experiment.config.write_text(experiment.config.read_text().replace("staging: shm", "staging: auto"))
    write_dataset(experiment.data)
    return experiment


def test_docker_stop_then_the_same_command_resumes_and_results_are_the_users(container, experiment):
    for path in (experiment.folder, *experiment.folder.rglob("*")):
        os.chown(path, 1234, 1234)
    command = container.command("--config", "cfg.yaml", "--set", "train.steps=500")
    run([*command, "--set", "output=calm"])
    with Job(command, container.folder / "log") as job:
        reach(experiment, job, 25)
        container.docker("stop")
        assert job.wait() == 75
    stopped = experiment.step()
    output = run(command)
    assert f"resumed from step {stopped}\n" in output and "mean Dice" in output
    assert "/dev/shm" not in output  # Docker's 64 MiB are enough for this run
    assert experiment.result()[0] == (experiment.folder / "calm/model.safetensors").read_bytes()
    assert {path.stat().st_uid for path in experiment.out.rglob("*")} == {1234}


@pytest.mark.parametrize("user", ["0", "54321:54321"])
def test_it_trains_as_any_user_without_capabilities_on_a_read_only_root(container, experiment, user):
    experiment.folder.chmod(0o777)
    options = ["--cap-drop", "ALL", "--read-only", "--shm-size", "16k", "--user", user]
    output = run(container.command("--config", "cfg.yaml", options=options))
    assert "the init holds it in memory" in output and "not on a volume" not in output


@pytest.mark.parametrize("output", ["/out", "/dev/shm/out"])
def test_an_output_on_no_volume_is_refused_beside_data_on_one(container, experiment, output):
    command = container.command("--config", "cfg.yaml", "--set", f"output={output}", "--set", "train.steps=1")
    assert f"{output}: is on no volume" in run(command, 73)
    assert "not on a volume" in run(container.command("doctor", output), 0 if FLAVOR == "cpu" else 69)


@pytest.mark.parametrize("in_pod", [False, True])
def test_with_everything_built_in_only_a_pod_is_refused_and_docker_is_told_how_to_copy(container, experiment, in_pod):
    options = ["--name", container.name, "--network", "none"] + ["-e", "KUBERNETES_SERVICE_HOST=127.0.0.1"] * in_pod
    run(["docker", "create", *options, IMAGE, "--config", "cfg.yaml", "--set", "train.steps=1"])
    run(["docker", "cp", f"{experiment.folder}/.", f"{container.name}:/workspace"])
    output = run(["docker", "start", "--attach", container.name], 73 if in_pod else 0)
    if in_pod:
        assert "persistent volume" in output
    else:
        run(re.search("run: (docker cp .*)", output)[1], shell=True, cwd=experiment.folder)
        assert (experiment.out / "model.safetensors").exists()


@pytest.mark.skipif(FLAVOR == "cpu", reason="it is about the CUDA images")
@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_without_a_gpu_only_device_cpu_trains(container, experiment, device):
    command = container.command("--config", "cfg.yaml", "--set", "train.steps=1")
    assert "Start the container with --gpus" in run([*command, "--set", f"device={device}"], 69)
    run([*command, "--set", "device=cpu"])


def test_the_memory_guard_gets_a_direct_checkpoint_and_the_same_weights(container, experiment):
    command = container.command(
        "--config", "cfg.yaml", "--set", "train.steps=600", options=["--memory", "1g", "--shm-size", "2g"]
    )
    run([*command, "--set", "output=calm"])
    with Job(command, container.folder / "log") as job:
        reach(experiment, job, 25)
        # A neighbour in the container takes half, grows slowly, and goes once the guard has acted.
        hog = (
            "head -c 512M /dev/zero >/dev/shm/hog;"
            "until [ -e enough ]; do head -c 8M /dev/zero >>/dev/shm/hog; sleep 0.02; done; rm /dev/shm/hog"
        )
        run(["docker", "exec", "--detach", container.name, "sh", "-c", hog])
        job.wait_for_log("memory guard:")
        (container.folder / "enough").touch()
        assert job.wait() == 0, job.log
    assert "written directly to disk" in job.log and re.search(
        "restarting to free its memory(.|\n)*resumed from step", job.log
    )
    assert experiment.events("stopped")[0]["cause"] == "memory_guard"
    assert experiment.result()[0] == (experiment.folder / "calm/model.safetensors").read_bytes()


def test_a_missing_config_names_the_mount_to_add():
    assert '-v "$PWD:/workspace"' in run(
        ["docker", "run", "--rm", "--network", "none", IMAGE, "--config", "cfg.yaml"], 78
    )


@pytest.mark.skipif(not HIPPOCAMPUS.exists(), reason="Task04_Hippocampus is not beside the checkout")
def test_a_config_of_two_paths_trains_on_real_data(container):
    (container.folder / "cfg.yaml").write_text("output: out\ndata: {datasets: [{path: /data}]}\n")
    mount = ["-v", f"{HIPPOCAMPUS.resolve()}:/data:ro"]
    flags = ["--set", "train.steps=10", *([] if FLAVOR == "cpu" else ["--set", "device=cpu"])]
    assert "Posterior" in run(container.command("--config", "cfg.yaml", *flags, options=mount))
    assert "patch_size: [40, 56, 40]" in read_or_empty(container.folder / "out/config.yaml")


@pytest.mark.skipif(FLAVOR != "cpu", reason="one flavor is enough, and the others are large")
def test_the_tarball_runs_the_demo_from_any_folder_of_the_bare_base(tmp_path):
    with tarfile.open(next(ROOT.glob("dist/*-cpu.tar.gz"))) as tarball:
        tarball.extractall(tmp_path / "some where", filter="data")
    (folder,) = (tmp_path / "some where").iterdir()
    base = run([ROOT / "docker/base-image"]).splitlines()[-1]
    demo = [
        "/some where/bin/trainer-init",
        "--",
        "/some where/bin/trainer",
        "demo",
        "/tmp/demo",
        "--set",
        "train.steps=30",
    ]
    assert "mean Dice" in run(
        ["docker", "run", "--rm", "--network", "none", "-v", f"{folder}:/some where:ro", base, *demo]
    )


@pytest.mark.skipif(not COCO.exists(), reason="the COCO pictures are not there")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["vit_base", "swin_tiny"])
def test_a_full_size_transformer_is_killed_and_ends_the_same_with_dockers_small_shm(container, name):
    experiment = Experiment(container.folder)
    experiment.config.write_text(
        f"output: out\ndata: {{datasets: [{{path: /coco}}]}}\nmodel: {{name: {name}}}\ncheckpoint: {{every_steps: 3}}\n"
        "train: {steps: 10, batch_size: 2, gradient_accumulation: 2, precision: bf16}\n"
    )
    command = container.command("--config", "cfg.yaml", options=["-v", f"{COCO}:/coco:ro"])
    run([*command, "--set", "output=calm"])
    with Job(command, container.folder / "log") as job:
        job.wait_until(experiment.durable, "a checkpoint")
        container.docker("kill")
        assert job.wait() == 137
    assert "the init holds it in memory" in job.log
    run(command)
    assert 0 < experiment.events("resumed")[0]["step"] < 10
    assert experiment.result()[0] == (experiment.folder / "calm/model.safetensors").read_bytes()


def test_the_health_check_and_a_status_from_outside(container, experiment):
    def health():
        return container.docker("inspect", "--format", "{{.State.Health.Status}}").strip()

    def state():
        return json.loads(run([TRAINER, "status", experiment.out, "--json"]))["state"]

    for path in (experiment.folder, *experiment.folder.rglob("*")):
        os.chown(path, 1234, 1234)
    often = ["--health-interval", "2s", "--health-retries", "1"]
    with Job(
        container.command("--config", "cfg.yaml", "--set", "train.steps=1000000", options=often),
        container.folder / "log",
    ) as job:
        reach(experiment, job, 25)
        job.wait_until(lambda: health() == "healthy", "health")
        assert "training" in run(["docker", "exec", container.name, "trainer", "status"])
        with frozen(children_of(container.init_of(job))[0]):
            job.wait_until(lambda: health() == "unhealthy", "ill health")
        job.wait_until(lambda: state() == "training", "training")
        container.docker("pause")
        job.wait_until(lambda: state() == "paused", "a pause")
        container.docker("kill")
        assert job.wait() == 137
    assert state() == "dead"


@pytest.mark.parametrize("limit", [2, 5, 9, 14])
def test_a_limit_on_threads_that_is_too_low_is_named(container, experiment, limit):
    command = container.command("--config", "cfg.yaml", "--set", "train.threads=4", options=[f"--pids-limit={limit}"])
    output = run(command, 70)
    assert (
        f"allows {limit} processes and threads. Raise docker run --pids-limit" in output and "Replace it" not in output
    )
