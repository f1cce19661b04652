import subprocess

import pytest

from tests.entrypoint.checks import scenario
from tests.rig.processes import INIT, Job

NAMESPACE = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Place:
    def __init__(self, folder, wrapper):
        self.folder = folder
        self.wrapper = wrapper

    def start(self, flags, name, **options):
        return Job([*self.wrapper, INIT, *flags, "--", *scenario(name, self.folder)], self.folder / "log", **options)

    def init_of(self, job):
        return job.child() if self.wrapper else job.pid


@pytest.fixture(scope="session")
def namespace():
    if subprocess.run([*NAMESPACE, "true"], check=False).returncode:
        pytest.skip("this machine does not permit user and PID namespaces")
    return NAMESPACE


@pytest.fixture
def plain(tmp_path):
    return Place(tmp_path, [])


@pytest.fixture(params=["plain", "PID 1"])
def place(request, tmp_path):
    return Place(tmp_path, request.getfixturevalue("namespace") if request.param == "PID 1" else [])
