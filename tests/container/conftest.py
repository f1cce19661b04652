"""These tests need a Docker engine and the image of `make image`; ci/containers runs them."""

import os
import subprocess
import sys
import uuid

import pytest

from tests.entrypoint.checks import scenario
from tests.rig.processes import ROOT, Job, wait_for
from tests.rig.runs import run

FLAVOR = os.environ.get("FLAVOR", "cpu")
IMAGE = os.environ.get("TRAINER_IMAGE", f"trainer:{FLAVOR}")


class Container:
    """One container at a time, with `folder` as its /workspace."""

    def __init__(self, folder, network="none"):
        self.folder = folder
        self.network = network
        self.name = f"trainer-test-{uuid.uuid4().hex[:12]}"
        self.options = []

    def command(self, *arguments, options=()):
        mount = ["-v", f"{self.folder}:/workspace"] if self.folder else []
        return [
            "docker",
            "run",
            "--rm",
            "--name",
            self.name,
            "--network",
            self.network,
            *mount,
            *self.options,
            *options,
            IMAGE,
            *arguments,
        ]

    def start(self, flags, name):
        """A scenario under the image's init. The image has no Python, so it borrows the tests' own."""
        borrowed = [word for path in (sys.prefix, ROOT / "tests") for word in ("-v", f"{path}:{path}:ro")]
        options = [*borrowed, "--entrypoint", "trainer-init", "-e", "TRAINER_INIT_RESTARTS=0"]
        return Job(self.command(*flags, "--", *scenario(name, "/workspace"), options=options), self.folder / "log")

    def docker(self, *verb):
        return run(["docker", *verb, self.name])

    def remove(self):
        subprocess.run(["docker", "rm", "--force", self.name], capture_output=True, check=False)
        wait_for(lambda: not run(["docker", "ps", "-aq", "--filter", f"name={self.name}"]), "its removal", pause=0.1)

    def init_of(self, _job):
        return int(self.docker("inspect", "--format", "{{.State.Pid}}"))


@pytest.fixture
def container(tmp_path):
    container = Container(tmp_path)
    yield container
    container.remove()


@pytest.fixture
def network():
    """One with no way out."""
    run(["docker", "network", "create", "--internal", name := f"trainer-test-{uuid.uuid4().hex[:12]}"])
    yield name
    run(["docker", "network", "rm", name])
