import shutil
import subprocess

import pytest

from tests.rig.runs import Experiment
from tests.rig.scans import write_dataset


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """An undisturbed run. Tests only read it."""
    experiment = Experiment(tmp_path_factory.mktemp("reference"))
    write_dataset(experiment.data)
    experiment.run()
    return experiment


@pytest.fixture
def experiment(tmp_path, reference):
    experiment = Experiment(tmp_path)
    shutil.copytree(reference.data, experiment.data)
    return experiment


@pytest.fixture
def mount_tmpfs():
    mounted = []

    def mount(path, size):
        path.mkdir()
        if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], check=False).returncode:
            pytest.skip("a small file system needs the right to mount")
        mounted.append(path)

    yield mount
    for path in mounted:
        subprocess.run(["umount", "--lazy", path], check=True)
