"""These tests need a Docker engine and the image of `make image`; ci/containers runs them."""

import os
import sys
import uuid

import pytest

from tests.entrypoint.checks import scenario
from tests.rig.processes import ROOT, Job
from tests.rig.runs import run

IMAGE = os.environ.get("TRAINER_IMAGE", "trainer:cpu")


class Container:
    """One container at a time, with `folder` as its /workspace."""

    def __init__(self, folder):
        self.folder = folder
        self.name = f"trainer-test-{uuid.uuid4().hex[:12]}"
        self.options = []

    def command(self, *arguments, options=()):
        mount = ["-v", f"{self.folder}:/workspace"]
        return [
            "docker",
            "run",
            "--rm",
            "--name",
            self.name,
            "--network",
            "none",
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

    def init_of(self, _job):
        return int(self.docker("inspect", "--format", "{{.State.Pid}}"))


@pytest.fixture
def container(tmp_path):
    container = Container(tmp_path)
    yield container
    run(["sh", "-c", f"docker rm --force {container.name} || true"])
