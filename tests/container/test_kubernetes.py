"""The manifests under k8s/, from the API server to a finished run."""

import contextlib
import json
import os

import pytest

from tests.container.cluster import Cluster, docker_options
from tests.container.conftest import Container
from tests.e2e.faults import reach
from tests.rig.processes import ROOT, Job, wait_for
from tests.rig.runs import CONFIG, Experiment
from tests.rig.scans import write_dataset

SMALL = (
    CONFIG.replace("out\n", "/workspace/out\n", 1).replace("path: data", "path: /workspace/data").replace("shm", "auto")
)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with contextlib.ExitStack() as jobs:
        yield Cluster(tmp_path_factory.mktemp("cluster"), jobs)


@pytest.fixture
def cluster(servers):
    yield servers
    servers.clear()


def overlay(folder, base, **fields):
    """As a user would write one."""
    folder.mkdir()
    kustomization = {"namespace": "trainer", "resources": [os.path.relpath(ROOT / "k8s" / base, folder)], **fields}
    (folder / "kustomization.yaml").write_text(json.dumps(kustomization))
    return folder


@pytest.fixture
def start_pod(cluster, tmp_path, network):
    (claim := tmp_path / "claim").mkdir()
    started = []

    def start(pod):
        started.append(container := Container(None, network))
        command = container.command(*pod["spec"]["containers"][0]["args"], options=docker_options(cluster, pod, claim))
        return container, Job(command, tmp_path / f"{container.name}.log")

    yield start
    for container in started:
        container.remove()


@pytest.mark.parametrize(("name", "count"), [("one-gpu", 1), ("multi-node", 2), ("elastic", 4)])
def test_the_restricted_level_admits_the_pods_and_their_config_asks_for_a_gpu(cluster, start_pod, name, count):
    cluster.kubectl("apply", "--warnings-as-errors", "--validate=strict", "-k", ROOT / "k8s" / name)
    pods = cluster.pending_pods(count)
    assert all(pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] for pod in pods)
    assert "violates PodSecurity" in cluster.kubectl("run", "plain", "--image=trainer", code=1)
    for job in [start_pod(pod)[1] for pod in pods]:
        assert job.wait() == 69 and "0 GPUs are visible" in job.log


@pytest.mark.parametrize(("name", "count"), [("one-gpu", 1), ("multi-node", 2)])
def test_pods_train_through_an_eviction(cluster, start_pod, tmp_path, name, count):
    experiment = Experiment(tmp_path / "claim")
    write_dataset(experiment.data)
    config = {
        "name": "trainer",
        "behavior": "replace",
        "literals": ["config.yaml=" + SMALL.replace("batch_size: 2", "batch_size: 8")],
    }
    cluster.kubectl("apply", "-k", overlay(tmp_path / "mine", name, configMapGenerator=[config]))
    running = [(pod, *start_pod(pod)) for pod in cluster.pending_pods(count)]
    pod, container, job = running.pop()
    reach(experiment, job, 25)
    container.docker("stop")
    assert job.wait() == 75, job.log
    cluster.report_exit(pod, 75)

    known = {pod["metadata"]["name"] for pod, _, _ in running}
    (pod,) = (pod for pod in cluster.pending_pods(count) if pod["metadata"]["name"] not in known)
    for each, _, job in [*running, (pod, *start_pod(pod))]:
        assert job.wait() == 0, job.log
        assert "not on a volume" not in job.log
        cluster.report_exit(each, 0)
    wait_for(lambda: cluster.job_has("Complete"), "the Job to complete", pause=0.2)
    assert "failed" not in cluster.get("job", "trainer")["status"]
    assert len(experiment.events("resumed")) == 1 and (experiment.out / "model.safetensors").stat().st_uid == 1000


@pytest.mark.parametrize(
    ("code", "disrupted", "fails", "counted"),
    [
        *((code, False, True, 1) for code in (64, 65, 70, 73, 78)),
        (69, False, False, 1),
        (74, False, False, 1),
        (70, True, False, 0),
    ],
)
def test_the_failure_policy_follows_the_exit_codes(cluster, code, disrupted, fails, counted):
    cluster.kubectl("apply", "-k", ROOT / "k8s/one-gpu")
    (pod,) = cluster.pending_pods(1)
    cluster.report_exit(pod, code, [{"type": "DisruptionTarget", "status": "True"}] * disrupted)
    if fails:
        wait_for(lambda: cluster.job_has("Failed"), "the Job to fail", pause=0.2)
    else:
        cluster.pending_pods(1)
    assert cluster.get("job", "trainer")["status"].get("failed", 0) == counted


def test_the_soak_is_admitted(cluster):
    cluster.kubectl("apply", "--warnings-as-errors", "--validate=strict", "-k", ROOT / "k8s/soak")
    ((container,),) = (pod["spec"]["containers"] for pod in cluster.pending_pods(1, "trainer-soak"))
    assert "violates PodSecurity" in cluster.kubectl("run", "plain", "-n", "trainer-soak", "--image=trainer", code=1)
    assert container["image"] == "trainer-soak:cuda121" and "72h" in container["args"]


def test_the_spot_job_is_admitted_and_needs_no_claim(cluster):
    cluster.kubectl("apply", "--warnings-as-errors", "--validate=strict", "-k", ROOT / "k8s/spot")
    (pod,) = cluster.pending_pods(1)
    assert not cluster.get("pvc")["items"] and not any(
        "persistentVolumeClaim" in each for each in pod["spec"]["volumes"]
    )
    (config,) = (each["configMap"]["name"] for each in pod["spec"]["volumes"] if "configMap" in each)
    assert "remote: s3://" in cluster.get("configmap", config)["data"]["config.yaml"]
